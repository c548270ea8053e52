"""What each command does far beyond a limit of docs/limits.md, when its memory and CPU time are capped.

python -m benchmarks.limits [CASE ...]

It prints each command's CPU seconds, and its error or what it kept. It fails if a cap ends one. Linux only.
"""

import json
import logging
import os
import resource
import subprocess
import sys
import zlib
from base64 import urlsafe_b64encode
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import NAMES, federation
from hedgerow.federation.invitations import PREFIX
from hedgerow.jobs.queue import MOST_WAITING
from hedgerow.record import read_run
from tests.commands import COMMAND

MEMORY, SECONDS = 3 * 10**9, 60

OWN_CODE = """
import time
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient

from hedgerow.rules import Outcome, Rule


class Client(NumPyClient):
    def __init__(self, size=10, metrics=None, waits=False):
        self.size, self.metrics, self.waits = size, metrics or {}, waits

    def get_parameters(self, config):
        return [np.zeros(self.size, np.float32)]

    def fit(self, parameters, config):
        while self.waits and Path("aged/rounds.jsonl").read_text().count("\\n") < 150:
            time.sleep(0.01)
        self.waits = False
        return [parameters[0] + 1], 1, self.metrics

    def evaluate(self, parameters, config):
        return 0.0, 1, self.metrics


def named():
    return Client(metrics={f"score-{number}": 1.0 for number in range(100_000)})


def listed():
    return Client(metrics={"scores": [1.0] * 1_000_000})


def large():
    return Client(size=2_000_000)


def slow(node):
    return Client(waits=node == 2)


class Thirds(Rule):
    name = "thirds"

    def aggregate(self, updates, f, context):
        kept = np.array([node % 3 > 0 for node in updates.ids])
        weights, apart = kept / max(kept.sum(), 1), np.flatnonzero(~kept).tolist()
        return Outcome(updates.combine(weights), weights, "it differs", apart=[apart])
"""


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def capped(what, *arguments, text="", result=None):
    """Print a row for the command. It must be refused, unless there is a `result` to read."""
    before = sum(os.times()[2:4])
    words = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(words, input=text, capture_output=True, text=True, preexec_fn=cap)
    seconds = sum(os.times()[2:4]) - before
    if done.returncode != (0 if result else 2):
        sys.exit(f"{what}: exit status {done.returncode}\n{done.stderr[-2000:]}")
    print(f"| {what} | {seconds:.1f} | {result() if result else done.stderr.splitlines()[-1]} |", flush=True)


def written(text):
    (file := Path(f"{next(NAMES)}.toml")).write_text(text)
    return file


def sparse(name):
    with Path(name).open("wb") as file:
        file.truncate(100 * 10**9)
    return name


def jobs():
    sparse("huge.safetensors"), sparse("huge.py")
    with federation(3) as (kits, operator, kit):
        capped("A job with 100 GB of weights", "submit", written('model.weights = "huge.safetensors"'), *kit)
        capped("A job with 100 GB of code", "submit", written('model.name = "huge:net"'), *kit)
        for _ in range(MOST_WAITING):
            operator.submit(kits.scenario)
        capped("A job for a full queue", "submit", written(""), *kit)


def token():
    squeezer = zlib.compressobj(1)
    squeezed = b"".join(squeezer.compress(bytes(10**6)) for _ in range(2500)) + squeezer.flush()
    text = PREFIX + urlsafe_b64encode(squeezed).decode()
    capped("A token that expands to 2.5 GB", "join", "-", "--out", next(NAMES), text=text)


def settings():
    categories = json.dumps(list(map(str, range(1_000_000))))
    axes = "".join(f"axes.{key} = {list(range(1, 1001))}\n" for key in ("seed", "rounds", "threads"))
    for what, command, file in (
        ("A scenario file of 100 GB", "run", sparse("huge.toml")),
        ("10⁹ nodes", "run", written("federation.nodes = 1_000_000_000")),
        ("100,000 peers", "run", written('federation = {mode = "decentralized", nodes = 100_000}')),
        ("A model of 10¹² weights", "run", written("model.hidden = [1_000_000, 1_000_000]")),
        ("10⁶ categories", "run", written(f'data = {{name = "a.csv", categories.a = {categories}}}')),
        ("A sweep of 10⁹ cells", "sweep", written(axes)),
    ):
        capped(what, command, file, "--out", next(NAMES))


def own_run(what, scenario, result, *options, out=None):
    Path("mine.py").write_text(OWN_CODE)
    out = Path(out or next(NAMES))
    capped(what, "run", written(scenario), "--out", out, *options, result=lambda: result(read_run(out)))


def metrics():
    def kept(run):
        return f"{len(run.rounds[-1]['train-metrics'])} are kept"

    for what, client in (("100,000 metric names", "named"), ("A list of 10⁶ metrics", "listed")):
        own_run(what, f'rounds = 1\nfederation.nodes = 3\ndata.name = "mine:{client}"', kept)


def apart():
    scenario = """
        extensions = ["mine.py"]
        rounds = 60
        rollback-megabytes = 0
        federation = {nodes = 180, sample = 30}
        data.name = "mine:large"
        evaluation.every = 60
        defence.rule = "thirds"
    """
    what = "60 of 180 nodes set apart, with a model of 2 million weights"
    own_run(what, scenario, lambda run: f"{len(run.summary['own-models'])} have a model of their own")


def age():
    def oldest(run):
        first = next(line["round"] for line in run.rounds if "node-2" in line["weights"])
        ages = [age for line in run.rounds for age in line.get("ages", {}).values()]
        return f"Its node first counts in round {first}, and no update is older than {max(ages, default=0)}"

    scenario = """
        rounds = 300
        federation.nodes = 3
        data.name = "mine:slow"
        evaluation.every = 300
        network = {wait-for = 0.6, deadline = 1}
    """
    own_run("An update that is 150 rounds late", scenario, oldest, "--runtime", "processes", out="aged")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    cases = {case.__name__: case for case in (jobs, token, settings, metrics, apart, age)}
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in sys.argv[1:] or cases:
            cases[name]()
