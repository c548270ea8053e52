"""A round's time and the server's peak memory through each interface, as a Markdown table. It needs Linux.

    python benchmarks/sizes.py

Every client adds a constant to the model and the rule is the median, so what is timed is the runtime.
"""

import logging
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import network
import network_roles as roles
import torch

from hedgerow.experiments import launch
from hedgerow.experiments.processes import MAX_PROCESSES
from hedgerow.network import LocalGrid
from hedgerow.record import RunDirectory
from hedgerow.scenario import Scenario

CASES = [(3, "1k", 10), (1000, "1k", 2), (10, "300 tensors", 10), (3, "25M", 2)]
LONG = (3, "1k", 5000)


def client(node):
    return roles.Nudge(node)


def model():
    return torch.nn.ParameterList(map(torch.zeros, roles.SHAPES[os.environ["HEDGEROW_SIZE"]]))


def api(nodes, size, rounds):
    return roles.train(LocalGrid(roles.client, nodes), nodes, size, "median", rounds)


def grpc(nodes, size, rounds):
    return network.on_our_grid(roles.train, nodes, size, "median", rounds)


def run(nodes, size, rounds, runtime="local"):
    """What `hedgerow run` does, but for its display and its report."""
    os.environ["HEDGEROW_SIZE"] = size
    table = {
        "rounds": rounds + 2,
        "federation": {"nodes": nodes},
        "data": {"name": "sizes:client"},
        "model": {"name": "sizes:model"},
        "defence": {"rule": "median"},
        "evaluation": {"every": 10**6},
    }
    scenario, meter = Scenario.parse(table).anchored(Path(__file__).parent), roles.Meter()

    def tick(line):
        assert len(line["weights"]) == nodes, line["reasons"]
        if line["round"] < scenario.rounds:  # the last is scored too
            meter.tick()

    with TemporaryDirectory() as folder:
        launch.run(scenario, Path(folder), runtime=runtime, observers=[tick])
        result, started = meter.result(), time.perf_counter()
        with RunDirectory.open(Path(folder), scenario, resume=True, runtime=runtime):
            return result | {"resume": time.perf_counter() - started}


def processes(nodes, size, rounds):
    return run(nodes, size, rounds, "processes") if nodes <= MAX_PROCESSES else None


def afresh(interface, case):
    with ProcessPoolExecutor(1, network.fork) as pool:
        return pool.submit(interface, *case).result()


def cell(result):
    if result is None:
        return "refused"
    milliseconds = 1e3 * result["seconds"]
    return f"{milliseconds:,.{int(milliseconds < 20)}f} ms, {result['bytes'] / 1e6:,.0f} MB"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


INTERFACES = {"`LocalGrid`": api, "`GrpcGrid`": grpc, "`run`": run, "`run --runtime processes`": processes}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    row("Nodes × parameters", *INTERFACES)
    row(*["---"] * 5)
    for case in CASES:
        row(f"{case[0]:,} × {case[1]}", *(cell(afresh(each, case)) for each in INTERFACES.values()))
    print()
    row(f"{LONG[2]:,} rounds of 3 × 1k", "A round", "Time, late ÷ early", "Memory, late ÷ early", "Resuming")
    row(*["---"] * 5)
    for name, each in INTERFACES.items():
        if each is not grpc:  # processes speak gRPC too
            result = afresh(each, LONG)
            resume = f"{1e3 * result['resume']:.0f} ms" if "resume" in result else ""
            row(name, cell(result), *(f"{ratio:.2f}" for ratio in result["drift"]), resume)
