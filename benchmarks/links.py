"""The tables of docs/links.md. It needs Linux.

    python benchmarks/links.py --data ~/data [frozen] [bits] [speed] [slow] [attacks]

Servers and clients are separate processes. Bytes are counted, and links shaped, by a relay in front of each
client, so they include gRPC and Hedgerow's TLS. Flower's `start_server` runs its own FedAvg, without TLS.
"""

import argparse
import logging
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import network
import network_roles as roles
import numpy as np
import shaping
import torch
from flwr.client import start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import Server, ServerConfig, SimpleClientManager, start_server, strategy
from flwr.serverapp.strategy import FedAvg
from torchvision.models import resnet18

from hedgerow.client import client_app
from hedgerow.experiments import launch
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.evaluator import Evaluator
from hedgerow.network import LocalGrid
from hedgerow.network.arrays import pack, unpack
from hedgerow.network.compression import quantiser
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.scenario import Scenario
from hedgerow.strategies import DefendedGrid, RobustStrategy
from hedgerow.tasks.samples import Samples

TARGET, CLASSES = 0.97, 5
SLOW = {"bits_per_second": 1e6, "delay": 0.05}


def frozen_resnet():
    model = resnet18(num_classes=CLASSES).requires_grad_(False).eval()
    model.fc.requires_grad_(True)
    return model


def pictures(node):
    return Samples(torch.randn(32, 3, 32, 32), torch.arange(32) % CLASSES, CLASSES)


@cache
def factory_of(task):
    """It is built before the processes are forked, and so they share it."""
    table = {"federation": {"nodes": 10}, "data": {"name": "mnist", "root": options.data}}
    if task == "frozen":
        table = {"federation": {"nodes": 3}, "model": {"name": "links:frozen_resnet"}, "training": {}}
        table["data"] = {"name": "links:pictures", "test": False}
    factory = ClientFactory(Scenario.parse(table | {"threads": 1}))
    factory.first_arrays()
    factory.preload()
    return factory


@cache
def client_of(task, node):
    return factory_of(task).trainer(node, factory_of(task).task.node_data(node))


class Progress:
    """For each round, its accuracy, its bytes up and down, and the seconds since every node was connected."""

    def __init__(self, task, target):
        self.rounds, self._target, self._evaluator = [], target, Evaluator.of(factory_of(task))

    @property
    def is_done(self):
        return bool(self._target and self.rounds and self.rounds[-1]["accuracy"] >= self._target)

    def note(self, number, arrays):
        if self.is_done:
            return
        up, down = shaping.take_bytes()
        if not number:
            self._started = time.monotonic()
            return
        line = {"seconds": time.monotonic() - self._started, "up": up, "down": down}
        self.rounds.append(line | (self._evaluator.score(arrays) if self._evaluator else {}))


def on_hedgerow(task, rounds, target=None, bits=None, is_app=False, **shape):
    app, nodes = (
        client_app(lambda context: client_of(task, context.node_id)),
        factory_of(task).scenario.federation.nodes,
    )
    case = task, rounds, target, bits, is_app
    return network.on_our_grid(_play, nodes, *case, app=app, through=partial(shaping.link, **shape))


def _play(grid, nodes, task, rounds, target, bits, is_app):
    factory, progress = factory_of(task), Progress(task, target)
    first = factory.first_arrays()
    grid.round_to(bits)
    if target:  # the rule's compiled kernels are loaded before the clock starts, as Flower's code is
        roles.train(LocalGrid(roles.client, nodes), nodes, "235k", DEFAULT_RULE, 3)
    while len(grid.get_node_ids()) < nodes:
        time.sleep(0.1)

    def note(number, arrays):
        progress.note(number, unpack(arrays))
        if progress.is_done:
            raise StopIteration

    chosen = FedAvg if is_app else partial(RobustStrategy, buffers=factory.buffers, secret=0)
    with suppress(StopIteration):
        chosen(fraction_evaluate=0.0).start(
            DefendedGrid(grid) if is_app else grid, pack(first, first.values()), rounds, evaluate_fn=note
        )
    return progress.rounds


def on_flower(task, rounds, target=None, **shape):
    def join(address, node):
        client = client_of(task, node).to_client()
        start_client(server_address=shaping.link(address, **shape), client=client, insecure=True)

    nodes = factory_of(task).scenario.federation.nodes
    return network.federation(lambda at: _start_server(at, nodes, task, rounds, target), join, range(nodes))


def _start_server(address, nodes, task, rounds, target):
    progress, manager = Progress(task, target), SimpleClientManager()

    class Stopping(strategy.FedAvg):
        def configure_fit(self, *arguments, **named):
            return [] if progress.is_done else super().configure_fit(*arguments, **named)

    def evaluate(number, arrays, _):
        manager.wait_for(nodes)
        progress.note(number, arrays)

    chosen = Stopping(
        fraction_evaluate=0.0,
        evaluate_fn=evaluate,
        on_fit_config_fn=lambda number: {"server-round": number},
        initial_parameters=ndarrays_to_parameters(list(factory_of(task).first_arrays().values())),
    )
    server = Server(client_manager=manager, strategy=chosen)
    server.set_max_workers(nodes)  # by default it serves only 4 more clients at a time than it has cores
    start_server(server_address=address, config=ServerConfig(rounds), server=server)
    return progress.rounds


def each_way(lines, nodes):
    """A node's mean bytes in a round, down and up."""
    return np.array([mean(line[way] for line in lines) / nodes for way in ("down", "up")])


def frozen():
    trained = sum(each.nbytes for each in frozen_resnet().fc.parameters())
    print(f"A frozen ResNet-18 with {trained:,} trained bytes. Bytes for each node, down and up:")
    for name, play in {
        "Hedgerow, RobustStrategy": on_hedgerow,
        "Hedgerow, Flower's FedAvg": partial(on_hedgerow, is_app=True),
        "start_server": on_flower,
    }.items():
        lines = play("frozen", 4)
        first, later = each_way(lines[:1], 3), each_way(lines[1:], 3)
        print(f"  {name}: first round {first.round()}, later {later.round()}, {(later / trained).round(2)}x")


def bits():
    print("MNIST, 10 clients, 10 rounds. Bytes for each node in a round after the first, down and up:")
    exact = None
    for bits in (None, 8, 4, 2, 1):
        lines = on_hedgerow("mnist", 10, bits=bits)
        later, whole = each_way(lines[1:], 10), each_way(lines, 10)
        exact = exact or (later.sum(), whole.sum())
        print(
            f"  {bits or 32} bits: {later.round()}, {exact[0] / later.sum():.1f}x fewer, and"
            f" {exact[1] / whole.sum():.1f}x over the run; accuracy {lines[-1]['accuracy']:.2%}"
        )


def speed():
    values = np.random.default_rng(0).standard_normal(11_000_000, np.float32)
    print(f"Seconds of CPU for {len(values):,} values:")
    for bits in quantiser.STEPS:
        started = time.process_time()
        code, encoded = quantiser.encode(values, bits), time.process_time()
        decoded, ended = quantiser.decode(code, len(values)), time.process_time()
        error = np.linalg.norm(decoded - values) / np.linalg.norm(values)
        print(
            f"  {bits} bits: {encoded - started:.3f} to round, {ended - encoded:.3f} to read; {error:.1%} off"
        )


def slow():
    print(f"MNIST, 10 clients, each on a link of 1 Mbit/s and 50 ms each way. Time to {TARGET:.0%}:")
    plays = {f"Hedgerow, bits = {bits}": partial(on_hedgerow, bits=bits) for bits in (1, 2)}
    plays["start_server"] = on_flower
    runs = {name: play("mnist", 40, TARGET, **SLOW) for name, play in plays.items()}
    for name, lines in runs.items():
        last, theirs = lines[-1], runs["start_server"][-1]["seconds"]
        on_link = len(lines) * (8 * each_way(lines, 10).sum() / SLOW["bits_per_second"] + 2 * SLOW["delay"])
        print(
            f"  {name}: {last['accuracy']:.2%} in {len(lines)} rounds and {last['seconds']:.1f} s,"
            f" {on_link:.1f} s of it on the link; {theirs / last['seconds']:.1f}x sooner"
        )


EVERYTHING = {"knowledge": "omniscient"}
ATTACKS = {
    "none": None,
    "disguised lie": {"name": "lie", "disguise": True, "z": 0.5} | EVERYTHING,
    "min-max": {"name": "min-max"} | EVERYTHING,
    "adaptive": {"name": "adaptive"} | EVERYTHING,
    "disguised adaptive": {"name": "adaptive", "disguise": True} | EVERYTHING,
    "disguised undertow": {"name": "undertow", "disguise": True} | EVERYTHING,
    "sign-flip": {"name": "sign-flip"},
    "label-flip": {"name": "label-flip"},
    "backdoor": {"name": "backdoor"},
}


def attacked(attack, bits, seed):
    table = {"seed": seed, "rounds": 25, "evaluation": {"every": 25}, "federation": {"nodes": 20}}
    table["data"] = {"name": "mnist", "root": options.data, "pool": 2, "partition": "dirichlet", "alpha": 0.5}
    table |= {"model": {"name": "fcn", "hidden": [48]}, "training": {"batch-size": 128}}
    table |= {"network": {"bits": bits}, "attack": [attack | {"nodes": 4}] if attack else []}
    with TemporaryDirectory() as folder:
        summary = launch.run(Scenario.parse(table), Path(folder) / "run")
    return 100 * summary["accuracy"], 100 * summary.get("backdoor-success", np.nan)


def attacks():
    print(f"Sieve, 4 of 20 attack; seeds {options.seeds}. Mean accuracy (%), then any backdoor's success:")
    for name in options.attacks:
        cells = []
        for bits in (None, *options.bits):
            scores = np.mean([attacked(ATTACKS[name], bits, seed) for seed in options.seeds], axis=0)
            cells.append("{} bits {:.2f}, {:.1f}".format(bits or 32, *scores).removesuffix(", nan"))
        print(f"  {name}:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (frozen, bits, speed, slow, attacks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--data", required=True, help="the folder that holds MNIST, or is to")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13], help="for the case `attacks`")
    parser.add_argument("--bits", type=int, nargs="+", default=[2, 1], help="for the case `attacks`")
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=list(ATTACKS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for name in options.cases or cases:
        cases[name]()
