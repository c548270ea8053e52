"""What every reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hedgerow.layout import Array
from hedgerow.tasks.settings import Pixels

#: What the column or array of labels is called, unless the settings say.
LABELS = ("label", "class", "target", "y")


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
    """Inputs and their labels as written.

    `groups` says whose each sample is, `names` what the labels 0, 1, … stand for, `indexed` that they are
    class indices already, and `origin` and `lines` where a message should point.
    """

    x: Array | Lazy
    labels: Array
    origin: str
    groups: Array | None = None
    lines: Sequence[int] | None = None
    names: tuple[str, ...] | None = None
    indexed: bool = False
    pixels: Pixels | Literal["either"] | None = None
    """The scale that a user's images show. Those of 0 and 1 alone could be on either."""

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, row: Any) -> str:
        return f"{self.origin}, " + (f"line {self.lines[row]}" if self.lines else f"sample {row}")


@dataclass
class Source:
    """A data set. `features` are the names of a table's input columns."""

    train: Split
    test: Split | None = None
    features: tuple[str, ...] | None = None
