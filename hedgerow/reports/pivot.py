"""A sweep's cells, grouped for its charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from hedgerow.experiments.sweep import Axis, Cell, Sweep

_NO_AXIS = Axis("", ["all"], [None])


class Pivot:
    """`rows` is the axis of the rules and `columns` that of the attacks, or failing those the first axes.

    Cells that differ only in their seed are repeats. Every other axis is a `condition`.
    """

    def __init__(self, sweep: Sweep) -> None:
        self.cells = sweep.cells
        self.axes = [axis for axis in sweep.axes if axis.name != "seed"]
        rest = list(self.axes)
        rows, columns = _take(rest, "defence", "defence.rule"), _take(rest, "attack", "attack.name")
        self.rows = rows or (rest.pop(0) if rest else _NO_AXIS)
        self.columns = columns or (rest.pop(0) if rest else _NO_AXIS)
        self.conditions = rest

    def worst(self, cells: Iterable[Cell]) -> tuple[float, Cell] | None:
        """The lowest accuracy among `cells`, as a mean over seeds, with a cell that has it."""
        repeats = grouped(cells, self.axes).values()
        means = [(fmean(found), group[0]) for group in repeats if (found := scores(group, "accuracy"))]
        return min(means, key=lambda mean: mean[0], default=None)


def grouped(cells: Iterable[Cell], axes: Sequence[Axis]) -> defaultdict[tuple[str, ...], list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(cell.labels.get(axis.name, "all") for axis in axes)].append(cell)
    return groups


def scores(cells: Iterable[Cell], key: str) -> list[float]:
    """The figure `key` of those cells that have one."""
    return [score for cell in cells if (score := figures(cell).get(key)) is not None]


def figures(cell: Cell) -> dict[str, float]:
    """The numbers in a cell's summary, as one flat table."""
    if not (summary := cell.summary):
        return {}
    numbers = {
        key: value for key, value in summary.items() if isinstance(value, int | float) and key != "format"
    }
    return (
        numbers | summary["detection"] | {"seconds-per-round": summary["seconds"] / max(summary["rounds"], 1)}
    )


def _take(axes: list[Axis], *names: str) -> Axis | None:
    return next((axes.pop(index) for index, axis in enumerate(axes) if axis.name in names), None)
