"""The mean time of a Sieve round, in passes over the updates, and the size of its state.

python benchmarks/sieve_cost.py
"""

import time
from itertools import pairwise
from math import prod
from unittest.mock import patch

import numpy as np

from hedgerow import rules
from hedgerow.rules.sieve.backdoors import inspection

MNIST = 784, 256, 128, 10
SIZES = (100, MNIST), (10, MNIST), (10, (3072, 2048, 2048, 256)), (10, (196, 48, 10)), (1000, (196, 96, 10))
"""The number of updates, and the widths of a dense network."""
WARM_UP, ROUNDS = 4, 24


def milliseconds(rule, rows, shapes):
    """The mean, since some rounds do more than others. The rows change hands in each."""
    random, times = np.random.default_rng(0), []
    for turn in range(WARM_UP + ROUNDS):
        ids, context = random.permutation(len(rows)).tolist(), rules.Context(shapes=shapes, round=turn + 1)
        started = time.perf_counter()
        rule(rows, ids, context=context)
        times.append(time.perf_counter() - started)
    return 1e3 * np.mean(times[WARM_UP:])


def main():
    print(
        "| Updates | One pass (ms) | Passes | With the test for backdoors | State (MB) |\n" + "|---" * 5 + "|"
    )
    for n, widths in SIZES:
        shapes = [shape for before, after in pairwise(widths) for shape in ((after, before), (after,))]
        rows, sieve = np.random.default_rng(0).random((n, sum(map(prod, shapes))), np.float32), rules.Sieve()
        one, whole = (milliseconds(rule, rows, shapes) for rule in (rules.make("fedavg"), sieve))
        with patch.object(inspection, "dense_layers", lambda _: ()):
            steps = milliseconds(rules.Sieve(), rows, shapes)
        state = sum(array.nbytes for array in sieve.state().values()) / 1e6
        print(
            f"| {n:,} × {rows.shape[1]:,} | {one:.2f} | {steps / one:.1f} | {whole / one:.1f} | {state:.1f} |"
        )


if __name__ == "__main__":
    main()
