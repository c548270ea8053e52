"""What every reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.layout import Array


class Lazy:
    """Rows that are decoded when indexed, so that a node pays for its own share alone."""

    def __init__(self, count: int, read: Callable[[int], Array]) -> None:
        self._read = read
        first = read(0)
        self.shape, self.dtype = (count, *first.shape), first.dtype

    def __getitem__(self, rows: Array) -> Array:
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for position, row in enumerate(rows.tolist()):
            taken[position] = self._read(row)
        return taken


@dataclass
class Split:
    """Inputs, their labels as written, and optionally whose each sample is. `origin` is for messages."""

    x: Array | Lazy
    labels: Array
    origin: str
    groups: Array | None = None
    lines: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, row: Any) -> str:
        return f"{self.origin}, " + (f"line {self.lines[row]}" if self.lines else f"sample {row}")


@dataclass
class Source:
    """A data set. `classes`, where it has them, name the labels 0, 1, …; `features` name a table's columns."""

    train: Split
    test: Split | None = None
    classes: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
