"""A CSV file as a data set: a sample in each row."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hedgerow.layout import Array
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources.labels import fold
from hedgerow.tasks.sources.numbers import marks, number, numbers
from hedgerow.tasks.sources.pixels import as_images
from hedgerow.tasks.sources.sheet import Sheet
from hedgerow.tasks.sources.split import LABELS, Source, Split

LONGEST_NAME, ROWS_AT_A_TIME = 200, 128
ROW_NUMBERS = ("id", "unnamed: 0")
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def read_table(path: Path, data: DataSettings) -> Source:
    return _Table(path, data).source()


class _Cells(NamedTuple):
    """The rows' lines and inputs, and their cells in the columns of text: label, group and the first."""

    lines: Sequence[int]
    x: Array
    text: dict[int, list[str]]
    mark: str


class _Table:
    def __init__(self, path: Path, data: DataSettings) -> None:
        labels = [data.label] if data.label else LABELS
        self.data, self.sheet = data, (sheet := Sheet(path, labels))
        found = [name for name in labels if fold(name) in sheet.keys]
        if len(set(found) - {"y"}) > 1:  # Beside any of the others, y is a coordinate.
            raise sheet.fault(sheet.start, f"{' or '.join(found)} could hold the labels; set data.label")
        self.label = sheet.column(found[0])
        grouped = data.group and (data.partition == "natural" or fold(data.group) in sheet.keys)
        self.group = sheet.column(data.group) if data.group and grouped else None
        names = data.features or [
            name
            for column, name in enumerate(sheet.header)
            if column not in (self.label, self.group) and sheet.keys[column] not in ("", *ROW_NUMBERS)
        ]
        self.inputs = [sheet.column(name) for name in names]
        if not self.inputs or self.label in self.inputs:
            raise sheet.fault(sheet.start, "the inputs must be one or more columns other than the label")
        # A nameless first column holds row numbers.
        self.nameless = [] if data.features else [at for at, key in enumerate(sheet.keys) if at and not key]
        self.texts = {self.label, self.group or 0, 0}

    def source(self) -> Source:
        cells = self._read_plain() or self._read_any()
        labels, owners = np.array(self._names(cells, self.label)), None
        for column in cells.text.values():
            if fold(last := column[-1]).rstrip(":.") in TOTALS and column.count(last) == 1:
                why = f"{last.strip()!r} looks like a summary, not a sample; delete the row"
                raise self.sheet.fault(cells.lines[-1], why)
        if self.group is not None:
            groups = list(map(fold, self._names(cells, self.group)))
            numbered = all(map(str.isdecimal, groups))  # Then 2 sorts before 10.
            owners = np.array(list(map(int, groups)) if numbered else groups)
        split = Split(cells.x, labels, str(self.sheet.path), owners, cells.lines)
        features = tuple(self.sheet.header[column] for column in self.inputs)
        return Source(as_images(split) if len(self.data.shape or ()) > 1 else split, features=features)

    def _read_plain(self) -> _Cells | None:
        """What `_read_any` gives, several times faster, if each line is a whole row of plain numbers."""
        sheet, inputs = self.sheet, set(self.inputs)
        if self.nameless or self.data.decimal == "," or self.group in inputs or not sheet.body:
            return None
        codes: dict[str, int] = defaultdict(count().__next__)
        others: Any = {at: codes.__getitem__ for at in range(len(sheet.header)) if at not in inputs}
        with suppress(ValueError):
            table = np.loadtxt(sheet.body, np.float32, None, sheet.delimiter, others, ndmin=2, quotechar='"')
            whole = table.shape == (len(sheet.body), len(sheet.header)) and np.isfinite(table).all()
            odd = any('"' in cell or fold(cell) == sheet.keys[self.label] for cell in codes)
            if whole and not odd and len(codes) <= 2**24:  # float32 counts no further
                written = np.array(list(codes), object)
                text = {at: written[table[:, at].astype(int)].tolist() for at in self.texts - inputs}
                if sheet.delimiter != "," and not self.data.decimal and any("." in row for row in sheet.body):
                    self._decimal_mark()  # 1.250 may be in doubt
                lines = range(sheet.start + 1, sheet.start + 1 + len(table))
                return _Cells(lines, table.take(self.inputs, 1), text, ".")
        return None

    def _read_any(self) -> _Cells:
        mark, rows, lines, blocks = self.data.decimal or self._decimal_mark(), self._rows(), array("q"), []
        text: dict[int, list[str]] = {column: [] for column in self.texts}
        while block := list(islice(rows, ROWS_AT_A_TIME)):
            at, cells = zip(*block, strict=True)
            columns = list(zip(*cells, strict=True))
            for column, kept in text.items():
                kept += columns[column]
            blocks.append(self._values(at, columns, mark))
            lines.extend(at)
        if not lines:
            raise self.sheet.fault(self.sheet.start, "no rows follow the header")
        return _Cells(lines, np.concatenate(blocks), text, mark)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        return self.sheet.rows((self.label, self.inputs[0]), self.nameless)

    def _decimal_mark(self) -> str:
        """The mark that the first telling number shows. 1.234 and 1,234 tell nothing."""
        doubt = None
        for line, row in self._rows():
            cells = [row[column] for column in self.inputs]
            if "." in (joined := "".join(cells)) or "," in joined:
                for cell in cells:
                    if len(possible := marks(cell)) == 1:
                        return possible
                    if possible and (self.sheet.delimiter != "," or "," in cell):
                        doubt = doubt or (line, cell)
        if doubt:
            why = f'{doubt[1]!r} may be a decimal or have grouped thousands; set data.decimal to "." or ","'
            raise self.sheet.fault(doubt[0], why)
        return "."

    def _values(self, lines: Sequence[int], columns: Sequence[Sequence[str]], mark: str) -> Array:
        """Column by column, so that one of currency, or of yes and no, does not slow the others."""
        with np.errstate(over="ignore"):
            values = np.stack([numbers(columns[column], mark) for column in self.inputs], 1)
        if (finite := np.isfinite(values)).all():
            return values
        row, place = np.argwhere(~finite)[0]
        name, cell = self.sheet.header[self.inputs[place]], columns[self.inputs[place]][row].strip()
        if not cell:
            why = f"column {name!r} is empty; fill it in or delete the row"
        elif marks(cell) not in ("", mark):
            why = f"{cell!r} in column {name!r} does not use the decimal mark {mark!r}"
        else:
            why = f"{cell!r:.40} in column {name!r} is not a finite number"
            why += "; mend it, or leave the column out of data.features"
        raise self.sheet.fault(lines[row], why)

    def _names(self, cells: _Cells, column: int) -> list[str]:
        """The labels or groups. A spreadsheet may show the label 1 as 1,00."""
        written, names = cells.text[column], {}
        for text in dict.fromkeys(written):
            cell = text.strip()
            if cell.casefold() in MISSING or len(cell) > LONGEST_NAME:
                what = "no value" if len(cell) <= LONGEST_NAME else f"over {LONGEST_NAME} characters"
                why = f"column {self.sheet.header[column]!r} has {what}; mend it or delete the row"
                raise self.sheet.fault(cells.lines[written.index(text)], why)
            value = None if cell.isalnum() else number(cell, cells.mark)
            names[text] = (cell.rstrip(".") or cell) if value is None else f"{value:.15g}"
        return [names[text] for text in written]
