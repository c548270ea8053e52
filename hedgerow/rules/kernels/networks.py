"""Sorting networks: a fixed list of compare-and-swap steps, so that many columns sort side by side."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


@lru_cache(maxsize=128)
def network(n: int, trim: int, ordered: bool) -> NDArray[np.int32]:
    """Pairs (low, high) that move the `trim` least of n values to the front and the greatest to the back.

    If `ordered`, the values between them end up sorted as well. This is Batcher's odd-even merge sort,
    depth first for the cache's sake, less the steps that cannot change what was asked for.
    """
    pairs: list[tuple[int, int]] = []
    ranked = _sort(list(range(n)), pairs)
    # Number the wires by the rank that each ends with.
    pairs = [(int(low), int(high)) for low, high in np.argsort(ranked)[np.array(pairs, int).reshape(-1, 2)]]
    # Going backwards, wires of one group may be permuted freely.
    group = [-1 if rank < trim or rank >= n - trim else rank if ordered else -2 for rank in range(n)]
    needed = []
    for low, high in reversed(pairs):
        if group[low] != group[high]:
            needed.append((low, high))
            group[low], group[high] = low, high
    return np.array(needed[::-1], np.int32).reshape(-1, 2)


def _sort(wires: list[int], pairs: list[tuple[int, int]]) -> list[int]:
    """Append the steps that sort `wires`, and return the wires from least to greatest."""
    half = len(wires) // 2
    return _merge(_sort(wires[:half], pairs), _sort(wires[half:], pairs), pairs) if half else wires


def _merge(first: list[int], second: list[int], pairs: list[tuple[int, int]]) -> list[int]:
    if not first or not second:
        return first + second
    if len(first) == len(second) == 1:
        pairs.append((first[0], second[0]))
        return first + second
    evens, odds = _merge(first[::2], second[::2], pairs), _merge(first[1::2], second[1::2], pairs)
    steps = list(zip(odds, evens[1:], strict=False))
    pairs += steps
    return [
        evens[0],
        *(wire for step in steps for wire in step),
        *odds[len(steps) :],
        *evens[len(steps) + 1 :],
    ]
