PYTHON ?= python3
# Many tests wait for sockets and disks, so this is one more than the cores of a small machine.
WORKERS ?= 3
BIN := .venv/bin

.PHONY: install demo test check reference lowest

install: .venv/.installed

demo: .venv/.runtime
	@$(BIN)/hedgerow demo

test: install
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -rfEs

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python docs/reference.py

# The oldest dependencies that pyproject.toml allows, for tests/test_lowest.py, which says why some are left out.
lowest: install
	rm -rf .venv/lowest
	$(BIN)/pip install --quiet --no-warn-conflicts --target .venv/lowest \
		$$(sed -nE 's/^ +"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml \
			| grep -vE '^(cryptography|fastapi|flwr|torch|torchvision|uvicorn)==')

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev,bench,ray]'
	@touch $@ .venv/.runtime

$(BIN)/pip:
	$(PYTHON) -m venv .venv
