"""How much sooner `wait-for` reaches a synchronous run's accuracy, when the slow devices alone hold a class.

python benchmarks/devices.py --data ~/data [--seeds 0 1 2] [--rules sieve fedavg] [--attacks lie] [--trust]
    [--simulated]

Ten clients train on MNIST, pooled to 14 × 14, and answer a server over gRPC with TLS. Each waits so that its
reply takes `--pace` seconds. Two take ten times that, and only they have nines. Attackers do not wait at all.
With `--simulated` only those waits move the clock, so a run is repeatable, and takes seconds.
"""

import argparse
import logging
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import numpy as np
from pytest import MonkeyPatch

from hedgerow.common.names import node_name
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.evaluator import Evaluator
from hedgerow.network.arrays import unpack
from hedgerow.network.grid import node_context
from hedgerow.record import RunDirectory
from hedgerow.scenario import Scenario, override
from hedgerow.server.coordinator import Coordinator
from hedgerow.tasks.compute import prepare_torch

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.grids import grpc_grid
from tests.strategies.timed import TimedGrid, stop_clock

NODES, SAMPLES, RARE = 10, 1000, 9
SLOW, SLOWNESS, ATTACKERS = (8, 9), 10, ["node-0", "node-1"]
SPANS = {"synchronous": 5, "wait-for": 20}
"""Scores are means over so many rounds, lest a peak after a late update pass for having learnt its class."""
ATTACKS = {
    "sign-flip": {"name": "sign-flip"},
    "label-flip": {"name": "label-flip"},
    "lie": {"name": "lie", "disguise": True},
    "adaptive": {"name": "adaptive"},
}


def write_sites(root, folder, seed):
    """Each node's file, and the test set. Half of each slow node's samples are of the rare class."""
    whole = {"data": {"name": "mnist", "root": str(root), "pool": 2}, "federation": {"nodes": 1}}
    task = Scenario.parse(whole | {"defence": {"rule": "fedavg"}}).task()
    train, test = task.node_data(0), task.test
    order = np.random.default_rng(seed).permutation(len(train))
    is_rare = np.asarray(train.y)[order] == RARE
    rare, common = iter(order[is_rare]), iter(order[~is_rare])
    for node in range(NODES):
        rows = [next(rare if node in SLOW and row % 2 else common) for row in range(SAMPLES)]
        np.savez(folder / f"site-{node}.npz", x=train.x[rows], y=train.y[rows])
    np.savez(folder / "test.npz", x=test.x, y=test.y)


def real_devices(app, seconds, folder):
    """A Grid whose nodes take their `seconds` over `app`. They share one module, so they train in turn."""
    turn = Lock()

    def device(message, context):
        due = time.monotonic() + seconds[context.node_id]
        with turn:
            reply = app(message, context)
        time.sleep(max(due - time.monotonic(), 0))
        return reply

    return grpc_grid(device, NODES, folder)


@contextmanager
def simulated_devices(app, seconds, _):
    with MonkeyPatch.context() as patch:
        stop_clock(patch)
        yield TimedGrid(None, seconds, app=app)


def play(table, span):
    """For each round from the `span`th: the seconds so far, and the means of accuracy and rare recall."""
    scenario, rows = Scenario.parse(table), []
    server, clients = ClientFactory(scenario), ClientFactory(scenario)
    coordinator, evaluator = Coordinator(server, scenario.seed), Evaluator.of(server)
    app = clients.client_app({node: node_context(node, NODES) for node in range(NODES)}, scenario.drill)
    slowness = dict.fromkeys(SLOW, SLOWNESS) | dict.fromkeys(scenario.attackers, 0)
    seconds = [options.pace * slowness.get(node, 1) for node in range(NODES)]
    devices = simulated_devices if options.simulated else real_devices

    def score(_):
        accuracy = evaluator.score(unpack(coordinator.arrays))["accuracy"]
        counts = evaluator.details["confusion"][RARE]
        rows.append((time.monotonic(), 100 * accuracy, 100 * counts[RARE] / sum(counts)))

    with (
        TemporaryDirectory() as folder,
        devices(app, seconds, Path(folder)) as grid,
        RunDirectory.open(Path(folder) / "run", scenario) as directory,
    ):
        started = time.monotonic()
        summary = coordinator.run(grid, directory, [score])
    rows = np.array(rows)
    means = np.lib.stride_tricks.sliding_window_view(rows[:, 1:], span, axis=0).mean(2)
    return np.column_stack([rows[span - 1 :, 0] - started, means]), summary


def reached(curve, target, span):
    """The seconds and rounds after which both scores of `curve` were first at `target`, if they ever were."""
    rows = np.flatnonzero((curve[:, 1:] >= target).all(1))
    return (curve[rows[0], 0], rows[0] + span) if len(rows) else None


def show(what, curve, summary, *more):
    kept_out = sum(
        summary["rejections"].get(name, 0) + summary.get("apart", {}).get(name, {}).get("rounds", 0)
        for name in map(node_name, SLOW)
    )
    seconds, accuracy, recall = curve[-1]
    cells = f"{summary['rounds']} rounds in {seconds:.0f} s", f"{accuracy:.1f}%", f"nines {recall:.1f}%"
    print(f"  {what:<12}", *cells, f"slow kept out {kept_out} times", *more, sep=" | ", flush=True)


def compare(table):
    synchronous, summary = play(table | {"rounds": options.rounds}, span := SPANS["synchronous"])
    show("synchronous", synchronous, summary)
    target = synchronous[-1, 1:]
    needed, _ = reached(synchronous, target, span)
    table = override(table, {"rounds": 4 * options.rounds, "network.wait-for": 0.8})
    early, summary = play(table, span := SPANS["wait-for"])
    result = "never reached"
    if found := reached(early, target, span):
        seconds, number = found
        result = f"reached in {seconds:.0f} s (round {number}), not {needed:.0f} s: {needed / seconds:.1f}x"
    show("wait-for", early, summary, result)
    for name in options.attacks:
        attacked, summary = play(table | {"attack": [ATTACKS[name] | {"nodes": ATTACKERS}]}, span)
        show(name, attacked, summary, f"costs {early[-1, 1] - attacked[-1, 1]:.2f} points")


def parsed():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="where MNIST is, or is to be put")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--rules", nargs="+", default=["sieve"])
    parser.add_argument("--attacks", nargs="*", choices=ATTACKS, default=list(ATTACKS))
    parser.add_argument("--trust", action="store_true", help="vouch for the two slow nodes")
    parser.add_argument("--rounds", type=int, default=50, help="of the synchronous run; the others play 4x")
    parser.add_argument("--pace", type=float, default=0.2, help="the seconds that a fast device takes")
    parser.add_argument("--simulated", action="store_true", help="on a clock that only the devices move")
    return parser.parse_args()


def main():
    prepare_torch("cpu", 1)
    for seed in options.seeds:
        with TemporaryDirectory() as folder:
            write_sites(options.data, Path(folder), seed)
            for name in options.rules:
                print(f"{name}, seed {seed}")
                table = {
                    "seed": seed,
                    "federation": {"nodes": NODES},
                    "data": {"name": f"{folder}/site-{{node}}.npz", "test": f"{folder}/test.npz"},
                    "model": {"hidden": [64]},
                    "evaluation": {"by": "server", "every": 10**6},
                    "defence": {"rule": name},
                }
                if options.trust:
                    table = override(table, {"defence.trusted": list(map(node_name, SLOW))})
                compare(table)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    options = parsed()
    main()
