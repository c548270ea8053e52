"""What crafting costs at 100 x 235k with 20 omniscient attackers, in calls of a rule timed in the same run.

    python benchmarks/attacks_cost.py

Closed forms are measured against Multi-Krum, and searches against the rule that they target.
"""

import time
from functools import partial
from statistics import median

import numpy as np

from hedgerow import attacks, rules

NODES, ATTACKERS, SIZE = 100, 20, 235_146

CASES = [
    *[(name, {}, "multi-krum") for name in ("ipm", "mimic", "lie", "min-max", "min-sum")],
    ("min-max", {"direction": "sgn"}, "multi-krum"),
    ("min-max", {"disguise": True}, "multi-krum"),
    ("stat-opt", {"target": "trimmed-mean"}, "multi-krum"),
    ("stat-opt", {}, "krum"),
    *[("dyn-opt", {}, rule) for rule in ("multi-krum", "bulyan", "trimmed-mean", "dnc")],
    ("adaptive-fltrust", {}, "fltrust"),
    ("adaptive-flguard", {}, "flguard"),
    *[("adaptive", {}, rule) for rule in ("multi-krum", "trimmed-mean", "dnc", "flguard", "fedavg")],
]


def milliseconds(*works, repeats=7):
    """The median time of each, taking turns, after a first call that compiles."""
    times = np.empty((repeats + 1, len(works)))
    for repeat, (index, work) in ((r, pair) for r in range(repeats + 1) for pair in enumerate(works)):
        started = time.perf_counter()
        work()
        times[repeat, index] = 1000 * (time.perf_counter() - started)
    return [median(column) for column in times[1:].T]


def main():
    rng = np.random.default_rng(0)
    updates = rng.standard_normal((NODES, SIZE), np.float32) + rng.standard_normal(SIZE, np.float32) / 2
    context = rules.Context(root=updates.mean(axis=0))
    print("| Attack | Options | Rule | Crafting, ms | Rule, ms | Calls |\n" + "|---" * 6 + "|")
    for name, options, target in CASES:
        rule = rules.make(target, **({"f": ATTACKERS} if "f" in rules.RULES[target].model_fields else {}))
        rule(updates, context=context)
        attack = attacks.make(name, knowledge="omniscient", **options)
        scene = attacks.Scene(own=updates[:ATTACKERS], honest=updates[ATTACKERS:], rule=rule, context=context)
        crafting, call = milliseconds(
            partial(attack.collude, scene), partial(rule.preview, updates, context=context)
        )
        written = ", ".join(f"{key} = {str(value).lower()}" for key, value in options.items())
        print(f"| `{name}` | {written} | {target} | {crafting:.0f} | {call:.1f} | {crafting / call:.1f} |")


if __name__ == "__main__":
    main()
