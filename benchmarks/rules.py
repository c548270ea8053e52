"""Hedgerow's rules beside Flower's and ByzFL's, on the same updates in one run.

    pip install -e '.[bench]'
    python benchmarks/rules.py [--sizes 100x235146 ...] [--rules median nnm ...] [--avx2] [--device cuda]

Each peer runs by every path that it has, and the fastest counts. It prints the table of
docs/performance-rules.md.
"""

import argparse
import gc
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import comb
from types import SimpleNamespace
from typing import Any

import byzfl
import numba
import numpy as np
import torch
from rules_scaling import figure, heading, sample
from timing import peak_bytes, seconds

from hedgerow import rules
from hedgerow.common.allocator import reuse_freed_memory
from hedgerow.rules.kernels.threads import allowed, in_parallel

SIZES = ["10x10000", "20x235146", "24x300007", "100x235146", "13x3000017"]
MOST_SUBSETS = {"mda": 5_000, "smea": 50}
WIDEST_SMEA = 1_000_000
"""Past this, ByzFL takes many seconds for one call on a CPU."""
LONGEST_RETIMED = 0.3
"""A contender that takes fewer seconds has a second turn, in case its first met a busy machine."""
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
"""Holds every contender to AVX2 on a processor that has more. The libraries read these as they load."""

Contender = tuple[str, Callable[[Any], Any], Callable[[], Any]]
"""A label, the call to time, and what makes its argument."""


@dataclass(frozen=True)
class Cell:
    ours: float
    theirs: float
    peer: str
    memory: float

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        return (
            f"**{self.speed_up:.1f}x** ({figure(1e3 * self.ours)} / {figure(1e3 * self.theirs)} {self.peer})"
        )


def pairings(n: int, radius: float) -> dict[str, tuple[rules.Rule, Any]]:
    """By the table's row: each of our rules, with ByzFL's under the same settings if it has one."""
    f, three_steps = n // 5, byzfl.GeometricMedian(nu=1e-6)

    def chained(ours: dict[str, Any], theirs: Any) -> tuple[rules.Rule, Any]:
        trimmed_mean = byzfl.TrMean(f)
        return rules.make("trimmed-mean", f=f, pre=[ours]), lambda rows: trimmed_mean(theirs(rows))

    pairs = {
        "`median`": (rules.make("median"), byzfl.Median()),
        "`trimmed-mean`": (rules.make("trimmed-mean", f=f), byzfl.TrMean(f)),
        "`krum`": (rules.make("krum", f=f), byzfl.Krum(f)),
        "`multi-krum`": (rules.make("multi-krum", f=f), byzfl.MultiKrum(f)),
        "`bulyan`": (rules.make("bulyan", f=min(f, (n - 3) // 4)), None),
        "`geometric-median`, 3 steps": (rules.make("geometric-median", iterations=3), three_steps),
        "`geometric-median`, converged": (rules.make("geometric-median"), three_steps),
        "`centered-clipping`": (rules.make("centered-clipping", radius=100), byzfl.CenteredClipping()),
        "`caf`": (rules.make("caf", f=f), byzfl.CAF(f)),
        "`meamed`": (rules.make("meamed", f=f), byzfl.Meamed(f)),
        "`monna`": (rules.make("monna", f=f), byzfl.MoNNA(f)),
        "`mda`": (rules.make("mda", f=f), byzfl.MDA(f)),
        "`smea`": (rules.make("smea", f=f), byzfl.SMEA(f)),
        "`nnm` + `trimmed-mean`": chained({"name": "nnm"}, byzfl.NNM(f)),
        "`bucketing` + `trimmed-mean`": chained({"name": "bucketing"}, byzfl.Bucketing(2)),
        "`clipping` + `trimmed-mean`": chained(
            {"name": "clipping", "radius": radius}, byzfl.Clipping(radius)
        ),
        "`arc` + `trimmed-mean`": chained({"name": "arc"}, byzfl.ARC(f)),
    }
    return {row: pair for row, pair in pairs.items() if comb(n, f) <= MOST_SUBSETS.get(pair[0].name, np.inf)}


def flower(name: str, f: int, matrix: np.ndarray) -> Iterator[Contender]:
    """Flower's strategy and its older function on plain arrays, which is spared the decoding."""
    from flwr.app import ArrayRecord, MetricRecord, RecordDict
    from flwr.server.strategy import aggregate
    from flwr.serverapp import strategy

    logging.getLogger("flwr").setLevel(logging.ERROR)
    n = len(matrix)
    strategies = {
        "median": strategy.FedMedian(),
        "trimmed-mean": strategy.FedTrimmedAvg(beta=0.2),
        "krum": strategy.Krum(num_malicious_nodes=f),
        "multi-krum": strategy.MultiKrum(num_malicious_nodes=f, num_nodes_to_select=n - f),
        "bulyan": strategy.Bulyan(num_malicious_nodes=f),
    }
    functions = {
        "median": aggregate.aggregate_median,
        "trimmed-mean": lambda results: aggregate.aggregate_trimmed_avg(results, 0.2),
        "krum": lambda results: aggregate.aggregate_krum(results, f, 0),
        "multi-krum": lambda results: aggregate.aggregate_krum(results, f, n - f),
    }

    def reply(row: np.ndarray) -> SimpleNamespace:
        content = RecordDict({"arrays": ArrayRecord([row]), "metrics": MetricRecord({"num-examples": 1})})
        return SimpleNamespace(content=content, has_error=lambda: False)

    if name in strategies:
        yield "F", lambda got: strategies[name].aggregate_train(1, got), lambda: list(map(reply, matrix))
    if name in functions:
        yield "F", functions[name], lambda: [([row], 1) for row in matrix]


def contenders(name: str, rule: Any, theirs: Any, updates: Any) -> Iterator[Contender]:
    paths = {"T": torch.as_tensor(updates)}
    if isinstance(updates, np.ndarray):
        paths["N"] = updates
        yield from flower(name, getattr(rule, "f", None) or 0, updates)
    for label, rows in paths.items() if theirs else ():
        if name == "centered-clipping":  # Its memory is of one kind of array.
            theirs = byzfl.CenteredClipping()
        copy = (torch.clone if label == "T" else np.copy) if name in ("clipping", "arc") else None
        yield label, theirs, lambda rows=rows, copy=copy: copy(rows) if copy else rows  # Those two overwrite.


def timed(call: Callable[[Any], Any], fresh: Callable[[], Any], device: str) -> float:
    gc.freeze()  # Flower's Bulyan collects garbage for each reply; spare it the objects of other libraries.
    if device == "cpu":
        time.sleep(0.03)  # Let the last contender's threads stop spinning.
        return seconds(call, fresh, budget=0.04)

    def synchronised(value: Any) -> Any:
        torch.cuda.synchronize()
        return value

    call(fresh())
    return seconds(lambda rows: synchronised(call(rows)), lambda: synchronised(fresh()))


def best_times(contenders: list[Contender], device: str) -> list[float]:
    times = [timed(call, fresh, device) for _, call, fresh in contenders]
    return [
        min(first, timed(call, fresh, device)) if first < LONGEST_RETIMED else first
        for first, (_, call, fresh) in zip(times, contenders, strict=True)
    ]


def extra_memory(call: Callable[[], Any], device: str) -> int:
    if device == "cpu":
        return peak_bytes(call)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def compare(size: str, names: list[str] | None, device: str) -> Iterator[tuple[str, Cell]]:
    n, d = map(int, size.split("x"))
    matrix = sample(n, d)
    updates = matrix if device == "cpu" else torch.from_numpy(matrix).to(device)
    context = rules.Context(own=0)
    for row, (rule, theirs) in pairings(n, radius=d**0.5).items():
        name = row.split("`")[1]
        if (names and name not in names) or (name == "smea" and device == "cpu" and d > WIDEST_SMEA):
            continue
        if not (peers := list(contenders(name, rule, theirs, updates))):
            continue
        print(size, row, file=sys.stderr)
        ours = partial(rule, context=context)
        ours(updates), ours(updates)  # A rule with memory loads other kernels in its second round.
        memory = extra_memory(partial(ours, updates), device) / matrix.nbytes
        our_time, *times = best_times([("", ours, lambda: updates), *peers], device)
        yield row, Cell(our_time, min(times), peers[np.argmin(times)][0], memory)


@numba.njit(nogil=True)
def read(words: tuple[np.ndarray, ...]) -> int:
    """Touch every word, in four streams, and compute next to nothing."""
    total, (a, b, c, d) = np.uint32(0), words
    for k in range(len(a)):
        total = np.uint32(total ^ a[k] ^ b[k] ^ c[k] ^ d[k])
    return total


def one_read(n: int, d: int) -> float:
    """The seconds that the memory takes to serve an (n, d) matrix once to all threads."""
    parts = [tuple(part) for part in np.ones((allowed(), 4, n * d // (4 * allowed())), np.uint32)]
    read(parts[0])
    call: Contender = ("", lambda _: in_parallel(lambda part: read(parts[part]), len(parts)), lambda: None)
    return best_times([call], "cpu")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="NxD")
    parser.add_argument("--rules", nargs="+")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--avx2", action="store_true", help="leave AVX-512 unused")
    options = parser.parse_args()
    if options.avx2 and not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2)
    reuse_freed_memory()  # or the peers' temporaries cost page faults, or not, by what ran before them
    columns = {
        heading(*map(int, size.split("x"))): dict(compare(size, options.rules, options.device))
        for size in options.sizes
    }
    print(f"| Rule | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in pairings(10, radius=1.0):
        if any(row in cells for cells in columns.values()):
            print(f"| {row} | {' | '.join(str(cells.get(row, '')) for cells in columns.values())} |")
    if options.device == "cpu":
        reads = (figure(1e3 * one_read(*map(int, size.split("x")))) for size in options.sizes)
        print(f"| Reading the matrix once, with no arithmetic | {' | '.join(reads)} |")
    ratios = [cell.speed_up for cells in columns.values() for cell in cells.values()]
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe geometric mean of the {len(ratios)} speed-ups is **{mean:.1f}x**.")
    shares = (
        f"{max(c.memory for c in cells.values()):.0%} at {size}" for size, cells in columns.items() if cells
    )
    print(f"Extra memory, the result included, is at most this share of the input: {', '.join(shares)}.")


if __name__ == "__main__":
    main()
