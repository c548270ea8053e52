"""The time of a Sieve round, in passes over the updates, and the size of its state.

python benchmarks/sieve_cost.py
"""

from functools import partial

import numpy as np
from timing import seconds

from hedgerow import rules

SIZES = (100, 235_146), (10, 235_146), (10, 11_000_000), (10, 10_000), (1000, 20_000)


def main():
    print("| Updates | One pass (ms) | Sieve (ms) | Passes | State (MB) |\n" + "|---" * 5 + "|")
    random = np.random.default_rng(0)
    for n, d in SIZES:
        rows, sieve, mean = random.random((n, d), np.float32), rules.Sieve(), rules.make("fedavg")
        for _ in range(3):
            rows[:] = rows[random.permutation(n)]
            sieve(rows), mean(rows)
        one, whole = (seconds(partial(rule, rows), budget=0.7) for rule in (mean, sieve))
        state = sum(array.nbytes for array in sieve.state().values())
        print(
            f"| {n:,} × {d:,} | {1e3 * one:.2f} | {1e3 * whole:.1f} | {whole / one:.0f} | {state / 1e6:.1f} |"
        )


if __name__ == "__main__":
    main()
