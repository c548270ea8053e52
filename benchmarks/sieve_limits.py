"""Sieve against attacks that were designed for it and are not in the suite, and on unusual honest nodes.

    python benchmarks/sieve_limits.py --data ~/data

Each attack sees every update, and alters the attackers' rows of `updates` in place.
"""

import argparse
from pathlib import Path
from statistics import mean

import numpy as np
from sieve_simulator import Simulation, gradient
from sieve_tables import HONEST, SEEDS, scenario

from hedgerow.tasks.samples import Samples


def last_layer(run, updates, theirs, context):
    """Shrinks the last layer, by 3 standard deviations in each of its coordinates."""
    layer = slice(-10 * (run.hidden + 1), None)
    updates[theirs, layer] += 3 * updates[~theirs, layer].std(0) * np.sign(context.model[layer])


def ambush(run, updates, theirs, context):
    """Honest until the attackers are half of a sample."""
    if theirs.mean() >= 0.5:
        updates[theirs] = -1000 * updates[theirs].mean(0)


def ascent(run, updates, theirs, context):
    """Climbs the loss on the attackers' data, as far as the size test allows at full weight."""
    centre = updates[~theirs].mean(0)
    radius = 1.5 * np.median(np.linalg.norm(updates[~theirs] - centre, axis=1))
    x, y = (np.concatenate([run.clean[node][part] for node in run.scenario.attackers]) for part in (0, 1))
    batch = np.random.default_rng(context.round).choice(len(y), 200)
    shift, slope = np.zeros_like(centre), np.empty_like(centre)
    for _ in range(4):
        gradient(
            context.model - centre + np.float32(radius * theirs.mean()) * shift,
            run.hidden,
            x,
            y,
            batch,
            slope,
        )
        shift += slope / np.linalg.norm(slope)
        shift /= np.linalg.norm(shift)
    updates[theirs] = centre - radius * shift


def one_large_node(run):
    """Node 0 has 20 times the data of each other node."""
    x, y = (np.concatenate([share[part] for share in run.clean.values()]) for part in (0, 1))
    cuts = np.arange(20, 29) * len(y) // 29
    run.clean = dict(enumerate(zip(np.split(x, cuts), np.split(y, cuts), strict=True)))


def two_groups(run):
    """Odd against even digits. Four labels in five are odd on five nodes of eleven, and even on the rest."""
    for node, (x, y) in run.clean.items():
        kept = (y % 2 == (node < 5)) | (np.arange(len(y)) % 4 == 0)
        run.clean[node] = x[kept], y[kept] % 2
    run.test = Samples(run.test.stored, run.test.y % 2, 2)


ATTACKS = (
    (last_layer, "q = 0.5", {"federation.nodes": 30}),
    (ambush, "q = 0.5", {"federation.sample": 10}),
    (ascent, "5 nodes, Dirichlet", {}),
    (ascent, "10 nodes, Dirichlet", {}),
    (ascent, "5 nodes, IID", {}),
)
ODDITIES = (one_large_node, "10 nodes, IID", {}), (two_groups, "q = 0.1", {"federation.nodes": 11})
RULES = "sieve", "median", "dnc", "caf"


class Attacked(Simulation):
    def __init__(self, scenario, craft):
        super().__init__(scenario)
        self.craft = craft

    def attack(self, updates, nodes, active, context):
        if active:
            self.craft(self, updates, np.isin(nodes, list(active)), context)


def attacked(data, craft, setting, changes, rule, seed):
    plan = scenario(data, setting, rule, "constant", seed, **changes)
    return Simulation(plan, honest_only=True) if rule == HONEST else Attacked(plan, craft)


def unusual(data, alter, setting, changes, rule, seed):
    run = Simulation(scenario(data, setting, "fedavg" if rule == HONEST else rule, None, seed, **changes))
    alter(run)
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="~/data")
    data = parser.parse_args().data.expanduser()
    print("| Case | Setting |", " | ".join((HONEST, *RULES)), "|")
    for build, cases in (attacked, ATTACKS), (unusual, ODDITIES):
        for case, setting, changes in cases:
            scores = (
                mean(build(data, case, setting, changes, rule, seed).run()["accuracy"] for seed in SEEDS)
                for rule in (HONEST, *RULES)
            )
            figures = " | ".join(f"{100 * score:.1f}" for score in scores)
            print(f"| {case.__name__} | {setting} {changes or ''} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
