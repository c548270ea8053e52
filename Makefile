PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test check

install: .venv/.installed

demo: install
	@$(BIN)/hedgerow demo

test: install
	$(BIN)/pytest -n 2 --dist worksteal

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev,bench]'
	@touch $@
