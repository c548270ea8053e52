"""A table in memory: its columns of cells, where each row came from, and the faults found in it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.common.errors import SettingError
from hedgerow.layout import Array
from hedgerow.tasks.sources.cells import GAPS, fold, number

MOST_FAULTS, MOST_PLACES = 40, 5


class Column(NamedTuple):
    """Cells that are each a number, a text or a gap."""

    numbers: Array
    """NaN for a text or a gap."""
    texts: Sequence[str] = ()
    """The distinct texts."""
    codes: Array = np.empty(0, np.int32)
    """Each cell's place in `texts`, or -1. It is empty if there are no texts."""

    def parsed(self, mark: str) -> "Column":
        """The column with the texts that spell a number or a gap, such as `25%` or `n/a`, read as that."""
        if not self.texts:
            return self
        values = [number(text, mark) for text in self.texts]
        texts = [text.strip() for text in self.texts]
        stays = np.array([v is None and t.lower() not in GAPS for v, t in zip(values, texts, strict=True)])
        numbers = np.where(self.codes < 0, self.numbers, np.array(values, float)[self.codes])
        if not stays.any():
            return Column(numbers)
        codes = np.append(np.where(stays, stays.cumsum() - 1, -1), -1).astype(np.int32)[self.codes]
        return Column(numbers, [texts[code] for code in np.flatnonzero(stays)], codes)

    def holding(self, chosen: Sequence[bool]) -> NDArray[np.intp]:
        """The rows that hold one of the texts that are `chosen`."""
        return np.flatnonzero(np.array([*chosen, False])[self.codes])

    def counts(self) -> list[int]:
        """How many cells hold each text."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:].tolist()

    def written(self) -> list[str]:
        """Each cell of a column that was read as text."""
        return np.array([*self.texts, ""], object)[self.codes].tolist()


class Header:
    """The names of a table's columns, which match without regard to case or spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names]
        self.keys = [fold(name) for name in names]
        self._counts, self._places = Counter(self.keys), {key: at for at, key in enumerate(self.keys)}

    def count(self, name: str) -> int:
        return self._counts[fold(name)]

    def place(self, name: str) -> int:
        return self._places[fold(name)]


class Sheet:
    """The `columns` under a `header` that ends on line `start`, and the line or number of each row.

    Faults are collected and not raised, so that `check` can name all of them at once.
    """

    def __init__(self, origin: str, header: Header, start: int = 0) -> None:
        self.origin, self.header, self.start = origin, header, start
        self.columns: list[Column] = []
        self.lines: Array = np.empty(0, int)
        self.mark = "."
        """The decimal mark."""
        self._faults: dict[tuple[int, str], None] = {}
        self._parsed: dict[int, Column] = {}

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        """Whether just one column is called `name`. If not, that is a fault."""
        if (count := self.header.count(name)) != 1:
            self.add_fault([self.start], f"the header has {count or 'no'} columns called {name!r:.80}")
        return count == 1

    def raw(self, name: str) -> Column:
        """The column as it was read."""
        return self.columns[self.header.place(name)]

    def column(self, name: str) -> Column:
        """The column with every number and gap recognised."""
        if (at := self.header.place(name)) not in self._parsed:
            self._parsed[at] = self.columns[at].parsed(self.mark)
        return self._parsed[at]

    def where(self, line: Any) -> str:
        return f"{self.origin}, {'line' if self.start else 'row'} {line}" if line else self.origin

    def add_fault(self, lines: Sequence[int] | Array, what: str, advice: str = "") -> None:
        """Note one kind of fault on `lines`, if there are any. `what` describes that of the first."""
        if not len(lines):
            return
        first, *others = map(int, lines[:MOST_PLACES])
        more = f" and {len(lines) - MOST_PLACES:,} more" * (len(lines) > MOST_PLACES)
        also = f" (likewise {', '.join(map(str, others))}{more})" * bool(others)
        self._faults[first, f"{self.where(first)}: {what}{also}" + f"; {advice}" * bool(advice)] = None

    def faults(self) -> list[str]:
        return [text for _, text in sorted(self._faults, key=lambda fault: fault[0])]

    def check(self) -> None:
        refuse(self.faults())


def refuse(faults: Sequence[str]) -> None:
    """Raise one error for all `faults`, if there are any."""
    if faults:
        more = [f"and {len(faults) - MOST_FAULTS:,} more faults"] * (len(faults) > MOST_FAULTS)
        raise SettingError("\n".join([*faults[:MOST_FAULTS], *more]))
