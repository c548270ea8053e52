"""The CPU time of the operator's and the consortium's commands, on a small input and on a large one.

python -m benchmarks.commands [COMMAND ...]

Each is timed as a `hedgerow` command, with its start-up, and as a call in a warm Python process. The server
is in this process, and its time counts in both.
"""

import logging
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from fastapi.testclient import TestClient

from hedgerow.console.app import create_app
from hedgerow.console.permissions import Permissions
from hedgerow.experiments.launch import run
from hedgerow.experiments.submitting import submit_file
from hedgerow.federation import KitSet, invitations
from hedgerow.federation.operator import Operator
from hedgerow.prediction import load_model
from hedgerow.record.rollback import roll_back
from hedgerow.scenario import Scenario, load
from tests.apps.support import app_in
from tests.commands import COMMAND, free_port
from tests.federation.support import serving

NAMES = (f"out-{number}" for number in count())


def cpu_seconds(call):
    before = sum(os.times()[:4])
    call()
    return sum(os.times()[:4]) - before


def compare(what, arguments, call):
    """`arguments` gives the command's, and `call` does the same in Python."""
    words = [*COMMAND, *map(str, arguments)]
    command = cpu_seconds(lambda: subprocess.run(words, check=True, capture_output=True))
    print(f"| {what} | {command:.2f} | {cpu_seconds(call):.2f} |", flush=True)


@contextmanager
def federation(nodes):
    table = {"federation": {"nodes": nodes}, "network": {"server": f"127.0.0.1:{free_port()}"}}
    kits = KitSet.provision(Scenario.parse(table), Path(next(NAMES), "kits"))
    with serving(kits):
        yield kits, Operator.load(kits.folder), ["--kit", kits.folder / "operator"]


def submit(large):
    nodes, cells = (1000, 1000) if large else (5, 10)
    Path("job.toml").write_text('attack = [{name = "sign-flip"}]')
    Path("sweep.toml").write_text(f"set.federation.nodes = 5\naxes.seed = {list(range(cells))}")
    with federation(nodes) as (_, operator, kit):
        for what, file in ((f"a drill for {nodes:,} nodes", "job"), (f"a sweep of {cells:,} runs", "sweep")):
            file = Path(f"{file}.toml")
            compare(
                f"`submit` {what}", ["submit", file, *kit], lambda file=file: submit_file(operator, file, {})
            )


def status(large):
    nodes, jobs = (1000, 300) if large else (5, 3)
    with federation(nodes) as (kits, operator, kit):
        for _ in range(jobs):
            operator.submit(kits.scenario)
        compare(f"`status` of {nodes:,} nodes and {jobs} jobs", ["status", *kit], operator.status)
        compare(
            f"`join` {nodes:,} nodes",
            ["join", kits.invite(), "--out", next(NAMES)],
            lambda: invitations.join(kits.invite(), Path(next(NAMES))),
        )


def fetch(large):
    runs = 100 if large else 1
    run(Scenario.parse({"federation": {"nodes": 5}}), one := Path(next(NAMES)))
    Path("sweep.toml").write_text(f"axes.seed = {list(range(runs))}")
    with federation(5) as (kits, operator, _):
        operator.cancel(number := submit_file(operator, Path("sweep.toml"), {})[0])
        for index in range(runs):
            shutil.copytree(one, kits.folder.parent / "queue" / str(number) / "results" / "runs" / str(index))
        seconds = cpu_seconds(lambda: operator.fetch(number, Path(next(NAMES))))
        print(f"| `fetch` {runs} runs, without the report | | {seconds:.2f} |", flush=True)


def predict(large):
    rows, random = 1_000_000 if large else 1_000, np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 8)).round(3), columns=list("abcdefgh"))
    table = table.assign(id=range(rows), ward=random.choice(list("nsew"), rows), label=table["a"] > 0)
    table[:1000].to_csv("train.csv", index=False)
    table.drop(columns="label").to_csv("new.csv", index=False)
    run(Scenario.parse({"rounds": 1, "data": {"name": "train.csv"}}), out := Path(next(NAMES)))
    compare(
        f"`predict` {rows:,} rows of 10 columns",
        ["predict", out, "new.csv", "--out", "predicted.csv"],
        lambda: load_model(out).write("new.csv", Path("predicted.csv")),
    )


def rollback(large):
    nodes, rounds = (50, 300) if large else (5, 10)
    table = {"rounds": rounds, "federation": {"nodes": nodes}, "training": {"exchange": "gradients"}}
    run(
        Scenario.parse(table | {"model": {"hidden": [16]}, "defence": {"rule": "median"}}),
        out := Path(next(NAMES)),
    )
    shutil.copytree(out, copy := Path(next(NAMES)))
    what = f"`rollback` {rounds} rounds of {nodes} nodes"
    compare(what, ["rollback", out, "best"], lambda: roll_back(copy, "best"))


def app(large):
    nodes, folder = 50 if large else 5, app_in(Path(next(NAMES)), "with_numpy")
    compare(
        f"`run` a NumPy app for 6 rounds on {nodes} nodes",
        ["run", folder, "--out", next(NAMES), "--set", f"federation.nodes={nodes}"],
        lambda: run(load(folder, {"federation.nodes": nodes}), Path(next(NAMES))),
    )


def console(large):
    nodes, cells = (1000, 1000) if large else (5, 10)
    design = {"toml": 'attack = [{name = "lie", nodes = 2}]', "size": nodes}
    edit = {"edits": [{"do": "set", "key": "network.bits", "text": "2"}]}
    axes = {"axes": [{"key": "seed", "text": ", ".join(map(str, range(cells)))}], "size": 5}
    with federation(nodes) as (kits, _, _):
        served = create_app("token", Permissions(Path("runs").resolve()), kit=kits.folder / "operator")
        page = TestClient(served, "http://localhost/api/", headers={"Authorization": "Bearer token"})
        for what, route, body in (
            (f"edits a design for {nodes:,} nodes", "design", design | edit),
            (f"plans a sweep of {cells:,} runs", "sweep/plan", design | axes),
            (f"shows a federation of {nodes:,}", "federation", None),
        ):
            ask = partial(page.request, "POST" if body else "GET", route, json=body)
            ask().raise_for_status()
            print(f"| The console {what} | | {cpu_seconds(ask):.2f} |", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    cases = {case.__name__: case for case in (submit, status, fetch, predict, rollback, app, console)}
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in sys.argv[1:] or cases:
            cases[name](large=False)
            cases[name](large=True)
