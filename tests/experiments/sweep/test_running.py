import contextlib
import json
import os
import shutil
import signal
import subprocess
from importlib.util import find_spec
from secrets import token_hex
from tempfile import TemporaryDirectory

import psutil
import pytest
from filelock import FileLock

from hedgerow.common.errors import SettingError
from hedgerow.experiments import launch
from hedgerow.experiments.sweep import planning, read_sweep
from hedgerow.experiments.sweep.running import sweep
from hedgerow.experiments.sweep.worker import run as run_cell
from tests.commands import COMMAND, hedgerow, started
from tests.grids import eventually

MODELS = """
import os, signal, time
from pathlib import Path
from torch import nn

def plain():
    print("a user's model may print")
    with Path(__file__).with_name("pids").open("a") as file:
        print(os.getpid(), file=file)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

def broken():
    raise RuntimeError("no such layer")

def fatal():
    os.kill(os.getpid(), signal.SIGKILL)

def endless():
    plain()
    time.sleep(600)
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)

    def write(axes):
        base = '[set]\nrounds = 2\ndefence.rule = "fedavg"\ntraining.exchange = "gradients"'
        (tmp_path / "sweep.toml").write_text(f"{base}\n[axes]\n{axes}")
        return tmp_path / "sweep.toml"

    return write


class InProcess:
    """A worker pool and a watcher in one, for tests of what gets run."""

    size = 1

    def __init__(self):
        self.rounds = []

    def run(self, scenario, out, on_round):
        return run_cell(scenario.table(), out, on_round)

    def advance(self, run, round):
        self.rounds.append(round)

    def ignore(self, *_):
        pass

    begin = end = close = ignore


def swept(file, changes=None):
    pool = InProcess()
    return sweep(planning.load(file, changes), file.with_name("out"), lambda: pool, pool), pool.rounds


def test_a_cell_that_fails_or_kills_its_worker_costs_no_other(write, tmp_path):
    file = write("""case = [
        {label = "killed", model.name = "models:fatal"},
        {label = "[/first]", model.name = "models:plain"},
        {label = "raises", model.name = "models:broken"},
        {label = "too few", defence.rule = "krum", defence.f = 9},
        {label = "second", model.name = "models:plain", seed = 1},
    ]""")
    output = hedgerow("sweep", file, "--out", tmp_path / "out", "--jobs", 1, expect=1)
    killed, first, raises, _, second = cells = read_sweep(tmp_path / "out").cells
    assert [cell.status for cell in cells] == ["failed", "done", "failed", "inapplicable", "done"]
    assert "signal 9" in killed.error and "no such layer" in raises.error
    assert f"case = [/first]: accuracy {first.summary['accuracy']:.1%}" in output
    assert " left]" in output and "2 of 5 cells failed" in output
    assert (tmp_path / "out" / "report.html").exists()
    (worker,) = set((tmp_path / "pids").read_text().split())
    assert not psutil.pid_exists(int(worker))

    launch.run(planning.load(file).cells[-1].scenario, tmp_path / "alone")
    model = "model.safetensors"
    assert (tmp_path / "alone" / model).read_bytes() == (second.path / model).read_bytes()


def test_a_sweep_that_is_killed_leaves_no_worker(write, tmp_path):
    file, pids = write('model.name = ["models:endless"]'), tmp_path / "pids"
    with started("sweep", file, "--out", tmp_path / "out", log=tmp_path / "log") as process:
        eventually(lambda: process.poll() is not None or (pids.exists() and pids.read_text()))
        worker = psutil.Process(int(pids.read_text()))
        process.send_signal(signal.SIGKILL)
        with contextlib.suppress(psutil.NoSuchProcess):
            eventually(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    assert read_sweep(tmp_path / "out").counts() == {"pending": 1}


def test_a_sweep_runs_only_what_it_lacks(write):
    file = write("seed = [0, 1]")
    first, rounds = swept(file)
    assert rounds == [1, 2, 1, 2]
    grown, rounds = swept(file, {"seed": [2, 1, 0]})
    assert rounds == [1, 2]
    assert grown.cells[:0:-1] == first.cells
    shutil.rmtree(first.cells[0].path)
    assert swept(file)[1] == [1, 2]
    assert swept(file, {"training.batch-size": 4})[1] == [1, 2, 1, 2]


def test_a_run_that_was_cut_short_goes_on_from_its_checkpoint(write, tmp_path):
    file = write("seed = [0]")
    ((name, scenario),) = planning.load(file).runs().items()
    swept(file, {"seed": 1})
    launch.run(scenario.model_copy(update={"rounds": 1}), tmp_path / "out" / "runs" / name)
    assert swept(file)[1] == [2]


def test_a_model_that_diverges_is_a_result(write):
    file = write("training.learning-rate = [1e9]")
    (cell,) = swept(file, {"rounds": 20, "evaluation.every": 20})[0].cells
    assert cell.status == "done" and "diverged" in cell.error
    assert cell.summary["accuracy"] < 0.2
    assert swept(file, {"rounds": 20, "evaluation.every": 20})[1] == []


def test_a_tasks_own_recall_is_not_taken_for_the_defences(write, tmp_path):
    (tmp_path / "own_recall.py").write_text("def scores(output, y): return {'recall': 0.25}")
    changes = {"model.metrics": "own_recall:scores", "attack.name": "constant"}
    (cell,) = swept(write('defence = ["multi-krum"]'), changes)[0].cells
    assert (cell.figures["metrics.recall"], cell.figures["recall"]) == (0.25, 1)


def test_a_folder_that_is_not_free_is_left_alone(write, tmp_path):
    file, out = write("seed = [0]"), tmp_path / "out"
    with FileLock(out / ".lock"), pytest.raises(SettingError, match="in use by another sweep"):
        swept(file)
    (out / "thesis.tex").touch()
    with pytest.raises(SettingError, match="holds other files"):
        swept(file)
    (out / "sweep.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(SettingError, match="format 99"):
        swept(file)


def test_a_sweep_runs_on_a_ray_cluster(write, tmp_path):
    # Ray queries cloud metadata addresses, so it gets a network with nothing but loopback. The process
    # namespace ends the cluster with the shell.
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    if not (find_spec("ray") and shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs ray, unshare and ip")
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs permission to make namespaces")
    script = """
        ip link set lo up && export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 &&
        "$1" -m ray.scripts.scripts start --head --port 6379 --num-cpus 1 --object-store-memory 80000000 \
            --include-dashboard false --disable-usage-stats && "$@" --ray 127.0.0.1:6379
    """
    file = write('model.name = ["models:broken", "models:plain"]')
    command = [*isolated, "sh", "-c", script, "-", *COMMAND, "sweep", file, "--out", tmp_path / "out"]
    with TemporaryDirectory(dir="/tmp") as short:  # Ray's sockets go there, and their paths have a limit
        own = {"RAY_TMPDIR": short, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token_hex()}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | own)
    assert "1 of 2 cells failed" in done.stderr, done.stdout + done.stderr
    broken, plain = read_sweep(tmp_path / "out").cells
    assert "no such layer" in broken.error
    assert plain.summary["rounds"] == 2 and (plain.path / "model.safetensors").exists()
    assert (plain.path / "data.json").exists() and (plain.path / "code" / "models.py").exists()
    assert not (plain.path / "checkpoint.safetensors").stat().st_mode & 0o077
