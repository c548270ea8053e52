"""A sweep's cells, grouped for its charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.common.scores import Score
from hedgerow.record.sweeps import Axis, Cell, Sweep

RULES, ATTACKS = ("defence", "defence.rule"), ("attack", "attack.name")
_NO_AXIS = Axis("", ["all"], [None])


class Mean(NamedTuple):
    """A score over the repeats that have it."""

    value: float
    spread: float | None
    repeats: int
    labels: dict[str, str]


class Pivot:
    """`rows` is the axis of the rules and `columns` that of the attacks, or failing those the first axes.

    Cells that differ only in their seed are repeats. Every other axis is a `condition`.
    """

    def __init__(self, sweep: Sweep) -> None:
        self.cells = sweep.cells
        self.axes = [axis for axis in sweep.axes if axis.name != "seed"]
        self.has_seeds = len(self.axes) < len(sweep.axes)
        rest = list(self.axes)
        rows, columns = _take(rest, RULES), _take(rest, ATTACKS)
        self.rows = rows or (rest.pop(0) if rest else _NO_AXIS)
        self.columns = columns or (rest.pop(0) if rest else _NO_AXIS)
        self.conditions = rest

    def worst(self, cells: Iterable[Cell], score: Score) -> Mean | None:
        means = filter(None, (mean(repeats, score) for repeats in grouped(cells, self.axes).values()))
        return min(means, key=lambda each: score.merit(each.value), default=None)


def grouped(cells: Iterable[Cell], axes: Sequence[Axis]) -> defaultdict[tuple[str, ...], list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell.labels.get(axis.name, "all") for axis in axes)].append(cell)
    return groups


def figures(cells: Iterable[Cell], key: str) -> list[float]:
    """The figure `key` of those cells that have one."""
    return [cell.figures[key] for cell in cells if key in cell.figures]


def mean(repeats: Sequence[Cell], score: Score) -> Mean | None:
    if not (values := figures(repeats, score.name)):
        return None
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return Mean(sum(values) / len(values), spread, len(values), repeats[0].labels)


def _take(axes: list[Axis], names: Sequence[str]) -> Axis | None:
    return next((axes.pop(index) for index, axis in enumerate(axes) if axis.name in names), None)
