"""How the rules' cost grows with the number of updates, and what FLGuard's width costs.

python benchmarks/rules_scaling.py [growth] [flguard]
"""

import sys
import time
from functools import partial

import numpy as np
from timing import peak_bytes, seconds

from hedgerow import rules


def updates(n: int, d: int) -> np.ndarray:
    matrix = np.random.default_rng(0).standard_normal((n, d), np.float32)
    matrix[-(n // 5) :] += 1
    return matrix


def growth() -> None:
    """Every rule for servers, but the two that try every subset, at f = n/5."""
    large = updates(1000, 235_146)
    matrices = large[::10, :13_258].copy(), large[::10].copy(), large
    print("\n| Rule | 100 x 13k, ms | 100 x 235k, ms | 1,000 x 235k, ms | Growth | Extra memory / input |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, kind in rules.RULES.items():
        if name in ("mda", "smea") or "own" in kind.needs:
            continue
        times = []
        for matrix in matrices:
            context = rules.Context(root=matrix[0], own=0)
            rule = rules.make(name, **({"f": 0.2} if "f" in kind.model_fields else {}))
            if matrix is not large or kind.state is not rules.Rule.state:  # Compile, or gain a state.
                rule(matrix, context=context)
            preview = partial(rule.preview, matrix, context=context)
            times.append(seconds(preview))
            if matrix is matrices[1]:
                memory = peak_bytes(preview)
        cells = " | ".join(f"{1e3 * value:,.{1 if value < 0.1 else 0}f}" for value in times)
        print(
            f"| {name} | {cells} | {times[2] / times[1]:.0f}x | {memory / matrices[1].nbytes:.2f} |",
            flush=True,
        )


def flguard() -> None:
    """The round that ends with a refit on five rounds of updates, and one that only filters."""
    matrix = updates(100, 407_050)
    one_pass = min(
        seconds(lambda: np.ones(100, np.float32) @ matrix), seconds(lambda: rules.FedAvg()(matrix))
    )
    print(f"\nOne pass over 100 x 407k: {1e3 * one_pass:.1f} ms\n")
    print("| Width | Round with a refit, s | Round that filters, ms | In passes |\n|--:|--:|--:|--:|")
    for width in (256, 3072):
        rule, times = rules.FLGuard(width=width), []
        for number in range(1, 6):
            start = time.perf_counter()
            rule(matrix, context=rules.Context(round=number))
            times.append(time.perf_counter() - start)
        filtering = min(times[1:4])
        print(
            f"| {width} | {times[4]:.2f} | {1e3 * filtering:.1f} | {filtering / one_pass:.1f} |", flush=True
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["growth", "flguard"]:
        {"growth": growth, "flguard": flguard}[part]()
