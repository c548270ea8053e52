"""Timing and memory helpers that the benchmarks share."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any


def seconds(
    call: Callable[..., Any],
    fresh: Callable[[], Any] | None = None,
    budget: float = 0.15,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """The best time of `call` over `budget` seconds of repeats, and at least one.

    With `fresh`, each repeat is `call(fresh())`, and making that argument is not timed.
    """
    best, end = float("inf"), clock() + budget
    while best == float("inf") or clock() < end:
        arguments = () if fresh is None else (fresh(),)
        start = clock()
        call(*arguments)
        best = min(best, clock() - start)
    return best


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most memory that Python and numpy held during `call`, beyond what they held before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
