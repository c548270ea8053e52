"""The commands work with the oldest dependencies that pyproject.toml allows."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
LOWEST = Path(os.environ.get("HEDGEROW_LOWEST", Path(sys.prefix) / "lowest"))
# The version of flwr is bounded, and it narrows those of the next three. A second torch would take gigabytes.
LEFT_OUT = {"flwr", "cryptography", "fastapi", "uvicorn", "torch", "torchvision"}

# One process, since each would import torch.
SMOKE = """
import sys, grpc, numba, numpy, pandas, pydantic, typer
from typer.testing import CliRunner
from hedgerow.cli import app

assert all(each.__file__.startswith(sys.argv[1]) for each in (grpc, numba, numpy, pandas, pydantic, typer))
commands = [[name, "--help"] for name in typer.main.get_command(app).commands]
commands += [["list"], ["provision", "s.toml", "--out", "kits"], ["run", "s.toml", "--out", "run"]]
commands += [["run", "s.toml", "--out", "own", "--set", "data.name=t.csv", "--runtime", "processes"]]
commands += [["predict", "own", "t.csv", "--out", "predictions.csv"]]
for command in commands:
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, (command, result.output)
"""


@pytest.mark.skipif(not LOWEST.is_dir(), reason="the oldest versions are not installed; run `make lowest`")
def test_the_commands_work_with_the_lowest_declared_versions(tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    installed = {
        canonicalize_name(each.name): Version(each.version) for each in distributions(path=[str(LOWEST)])
    }
    for need in map(Requirement, declared):
        if need.name not in LEFT_OUT:
            bounds = [Version(each.version) for each in need.specifier if each.operator == ">="]
            assert bounds == [installed.get(need.name)], f"run `make lowest` again, for {need.name}"
    (tmp_path / "s.toml").write_text("rounds = 1\nfederation.nodes = 3\n")
    rows = (f"{row % 7},{'abc'[row % 3]},{row % 2}\n" for row in range(60))
    (tmp_path / "t.csv").write_text("dose,ward,label\n" + "".join(rows))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (LOWEST, ROOT))),
        "NUMBA_CACHE_DIR": str(tmp_path),  # or this numba would overwrite what the other tests compiled
    }
    subprocess.run([sys.executable, "-c", SMOKE, LOWEST], env=environment, cwd=tmp_path, check=True)
