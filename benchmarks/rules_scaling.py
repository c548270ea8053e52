"""What the rules cost by themselves, in CPU time. Each part prints its table of docs/performance-rules.md.

OMP_NUM_THREADS=1 python benchmarks/rules_scaling.py [growth] [inputs] [flguard] [first-call]
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from timing import seconds

from hedgerow import rules

SHAPES = [(3, 25_000_000), (1000, 1000), (100, 235_146), (1000, 235_146)]
ELSEWHERE = ("mda", "smea", "sieve")
"""Two refuse so many subsets, and Sieve has a benchmark of its own."""

FIRST_CALL = """
import sys, time, numpy as np
from hedgerow import rules
rule, rows = rules.make(sys.argv[1]), np.random.default_rng(0).random((10, 10_000), np.float32)
start = time.process_time()
rule(rows)
print(time.process_time() - start)
"""

cpu_seconds = partial(seconds, clock=time.process_time)


def sample(n: int, d: int) -> np.ndarray:
    """Normal updates, of which a fifth are shifted."""
    matrix = np.random.default_rng(0).standard_normal((n, d), np.float32)
    matrix[n - n // 5 :] += 1
    return matrix


def heading(n: int, d: int) -> str:
    return f"{n:,} x " + (f"{d / 1e6:.0f}M" if d >= 1e6 else f"{d / 1e3:.0f}k" if d >= 1e3 else str(d))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(headings: list[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
    for label, cells in rows.items():
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def milliseconds(name: str, matrix: np.ndarray, pre: tuple[str, ...] = ()) -> float:
    """A round after the first, so that a rule with memory has some, at f = n/5."""
    kind = rules.RULES[name]
    rule = rules.make(name, pre=pre, **({"f": len(matrix) // 5 or None} if "f" in kind.model_fields else {}))
    known = {"root": matrix[0], "model": matrix[1], "own": 0}
    call = partial(rule, matrix, context=rules.Context(**{field: known[field] for field in kind.needs}))
    if kind.state is not rules.Rule.state or matrix.size <= 1e6:  # Or load kernels and build networks.
        call()
    return 1e3 * cpu_seconds(call, budget=0.05)


def growth() -> None:
    cases = {f"`{name}`": (name, ()) for name in rules.RULES if name not in ELSEWHERE}
    cases |= {f"`{step}` + `trimmed-mean`": ("trimmed-mean", (step,)) for step in rules.PRE_AGGREGATORS}
    times: dict[str, list[float]] = {label: [] for label in cases}
    for shape in SHAPES:
        matrix = sample(*shape)
        for label, (name, pre) in cases.items():
            times[label].append(milliseconds(name, matrix, pre))
    table(
        ["Rule", *(heading(*shape) for shape in SHAPES), "Growth"],
        {label: [*map(figure, row), f"{row[-1] / row[-2]:.0f}x"] for label, row in times.items()},
    )


def inputs() -> None:
    import torch

    matrix = sample(20, 235_146)
    kinds = {
        "numpy float32": matrix,
        "torch float32": torch.from_numpy(matrix),
        "numpy float64": matrix.astype(float),
        "numpy float16": matrix.astype(np.float16),
        "torch float16": torch.from_numpy(matrix).half(),
        "numpy float32, transposed": np.asfortranarray(matrix),
        "A list of vectors": list(matrix),
    }
    timed = [rules.make(name, f=4) for name in ("multi-krum", "trimmed-mean")]
    rows = {}
    for label, given in kinds.items():
        calls = [partial(rule, given) for rule in timed]
        rows[label] = [figure(1e3 * min(map(cpu_seconds, [call] * 2))) for call in calls]  # One may compile.
    table(["Input", *(f"`{rule.name}`" for rule in timed)], rows)


def flguard() -> None:
    """The round that ends with a refit on five rounds of updates, and one that only filters."""
    matrix, rows = sample(100, 407_050), {}
    for width in (256, 3072):
        rule, times = rules.FLGuard(width=width), []
        for number in range(1, 6):
            start = time.process_time()
            rule(matrix, context=rules.Context(round=number))
            times.append(time.process_time() - start)
        rows[str(width)] = [figure(1e3 * times[4]), figure(1e3 * min(times[1:4]))]
    table(["Width", "A round with a refit", "A round that filters"], rows)


def first_call() -> None:
    """In new processes that share a kernel cache, which starts empty."""
    rows = {}
    for name in ("multi-krum", "trimmed-mean"):
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, "-c", FIRST_CALL, name], {"NUMBA_CACHE_DIR": cache}
            times = [float(subprocess.check_output(command, env=os.environ | environment)) for _ in range(2)]
        rows[f"`{name}`"] = [f"{value:.1f} s" for value in times]
    table(["Rule", "After installing", "In each later process"], rows)


PARTS = {"growth": growth, "inputs": inputs, "flguard": flguard, "first-call": first_call}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
