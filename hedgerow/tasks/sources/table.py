"""A CSV file, as programs and spreadsheets save it: a header, then a sample in each row."""

import csv
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from hedgerow.errors import SettingError
from hedgerow.layout import Array
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources.labels import fold
from hedgerow.tasks.sources.numbers import marks, number, numbers
from hedgerow.tasks.sources.pixels import as_images
from hedgerow.tasks.sources.split import LABELS, Source, Split

DELIMITERS = ",;\t|"
HEADER_WITHIN, LONGEST_NAME, CELLS_AT_A_TIME = 50, 200, 20_000
ROW_NUMBERS = ("id", "unnamed: 0")
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def read_table(path: Path, data: DataSettings) -> Source:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingError(f"{path}, line {line}: this is not UTF-8 text; save it as CSV UTF-8") from None
    return _Table(path, lines, data).source()


class _Table:
    def __init__(self, path: Path, lines: list[str], data: DataSettings) -> None:
        self.path, self.lines, self.data = path, lines, data
        labels = [data.label] if data.label else LABELS
        self.delimiter, self.start, self.header = self._find_header({fold(name) for name in labels})
        self.keys = [fold(name) for name in self.header]
        self.counts, self.columns = Counter(self.keys), {key: column for column, key in enumerate(self.keys)}
        found = [name for name in labels if fold(name) in self.keys]
        if len(set(found) - {"y"}) > 1:  # Beside any of the others, y is a coordinate.
            raise self._fault(self.start, f"{' or '.join(found)} could hold the labels; set data.label")
        self.label = self._column(found[0])
        grouped = data.group and (data.partition == "natural" or fold(data.group) in self.keys)
        self.group = self._column(data.group) if data.group and grouped else None
        names = data.features or [
            name
            for column, name in enumerate(self.header)
            if column not in (self.label, self.group) and self.keys[column] not in ("", *ROW_NUMBERS)
        ]
        self.inputs = [self._column(name) for name in names]
        if not self.inputs or self.label in self.inputs:
            raise self._fault(self.start, "the inputs must be one or more columns other than the label")

    def source(self) -> Source:
        mark = self.data.decimal or self._decimal_mark()
        rows, lines, blocks, labels, groups = self._rows(), array("q"), [], [], []
        # Column by column, so that one column of currency or of yes and no does not slow the others.
        while block := list(islice(rows, max(CELLS_AT_A_TIME // len(self.header), 64))):
            at, cells = zip(*block, strict=True)
            columns = list(zip(*cells, strict=True))
            labels += self._names(at, columns, self.label, mark)
            blocks.append(self._values(at, columns, mark))
            if self.group is not None:
                groups += map(fold, self._names(at, columns, self.group, mark))
            lines.extend(at)
        if not lines:
            raise self._fault(self.start, "no rows follow the header")
        self._refuse_summary(lines[-1], cells[-1])
        numbered = all(map(str.isdecimal, groups))  # Then 2 sorts before 10.
        owners = np.array(list(map(int, groups)) if numbered else groups) if groups else None
        split = Split(np.concatenate(blocks), np.array(labels), str(self.path), owners, lines)
        features = tuple(self.header[column] for column in self.inputs)
        return Source(as_images(split) if len(self.data.shape or ()) > 1 else split, features=features)

    def _refuse_summary(self, line: int, last: list[str]) -> None:
        for column in (self.label, self.group or 0, 0):
            cell = last[column].strip()
            if (
                fold(cell).rstrip(":.") in TOTALS
                and sum(cell == row[column].strip() for _, row in self._rows()) == 1
            ):
                raise self._fault(line, f"{cell!r} looks like a summary, not a sample; delete the row")

    def _find_header(self, labels: set[str]) -> tuple[str, int, list[str]]:
        """The widest early line that names the label column, under any delimiter. Titles may precede it."""
        found = [
            (delimiter, line, [cell.strip() for cell in row])
            for delimiter in DELIMITERS
            for line, text in enumerate(islice(self.lines, HEADER_WITHIN), 1)
            if delimiter in text and any(label in fold(text) for label in labels)
            for row in [_cells(text, delimiter)]
            if not labels.isdisjoint(map(fold, row))
        ]
        if not found:
            wanted = self.data.label or ", ".join(LABELS)
            raise SettingError(
                f"{self.path}: no header in lines 1 to {HEADER_WITHIN} has a column of labels ({wanted}); "
                "name the columns in a header row, and set data.label to the one that holds the labels"
            )
        return max(found, key=lambda header: sum(map(bool, header[2])))

    def _column(self, name: str) -> int:
        if (count := self.counts[fold(name)]) != 1:
            raise self._fault(self.start, f"the header has {count or 'no'} columns called {name!r}")
        return self.columns[fold(name)]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that holds anything, with its line, as wide as the header. A repeated header is none."""
        lines = (f"{line}\n" for line in self.lines[self.start :])
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width, line, label, first = len(self.header), self.start + 1, self.label, self.inputs[0]
        # A nameless first column holds row numbers.
        nameless = (
            [] if self.data.features else [column for column in range(1, width) if not self.keys[column]]
        )
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    if len(row) != width or nameless:
                        row = self._fitted(line, row, nameless)
                    if fold(row[label]) != self.keys[label] or fold(row[first]) != self.keys[first]:
                        yield line, row
                line = self.start + reader.line_num + 1
        except csv.Error as error:
            raise self._fault(line, f"{error}; is a quotation mark left open?") from None

    def _fitted(self, line: int, row: list[str], nameless: list[int]) -> list[str]:
        width = len(self.header)
        row += [""] * (width - len(row))
        if stray := "".join([*row[width:], *(row[column] for column in nameless)]).strip():
            raise self._fault(line, f"{stray!r:.40} stands in a column that the header does not name")
        return row[:width]

    def _decimal_mark(self) -> str:
        """The mark that the first telling number shows. 1.234 and 1,234 tell nothing."""
        if self.delimiter == "," and not any('"' in line for line in self.lines[self.start :]):
            return "."  # no cell has a comma
        doubt = None
        for line, row in self._rows():
            cells = [row[column] for column in self.inputs]
            if "." in (joined := "".join(cells)) or "," in joined:
                for cell in cells:
                    if len(possible := marks(cell)) == 1:
                        return possible
                    if possible and (self.delimiter != "," or "," in cell):
                        doubt = doubt or (line, cell)
        if doubt:
            why = f'{doubt[1]!r} may be a decimal or have grouped thousands; set data.decimal to "." or ","'
            raise self._fault(doubt[0], why)
        return "."

    def _values(self, lines: Sequence[int], columns: Sequence[Sequence[str]], mark: str) -> Array:
        with np.errstate(over="ignore"):
            values = np.array([numbers(columns[column], mark) for column in self.inputs]).T
        if not (finite := np.isfinite(values)).all():
            row, place = np.argwhere(~finite)[0]
            line, name, cell = (
                lines[row],
                self.header[self.inputs[place]],
                columns[self.inputs[place]][row].strip(),
            )
            if not cell:
                raise self._fault(line, f"column {name!r} is empty; fill it in or delete the row")
            if marks(cell) not in ("", mark):
                raise self._fault(line, f"{cell!r} in column {name!r} does not use the decimal mark {mark!r}")
            why = f"{cell!r:.40} in column {name!r} is not a finite number"
            raise self._fault(line, f"{why}; mend it, or leave the column out of data.features")
        return np.ascontiguousarray(values)

    def _names(
        self, lines: Sequence[int], columns: Sequence[Sequence[str]], column: int, mark: str
    ) -> list[str]:
        names: dict[str, str] = {}
        for line, cell in zip(lines, columns[column], strict=True):
            if cell not in names:
                names[cell] = self._name(line, cell.strip(), column, mark)
        return [names[cell] for cell in columns[column]]

    def _name(self, line: int, cell: str, column: int, mark: str) -> str:
        """A label or group. A spreadsheet may show the label 1 as 1,00."""
        if len(cell) > LONGEST_NAME:
            raise self._fault(line, f"{cell!r:.40} is too long for a name, at over {LONGEST_NAME} characters")
        if cell.casefold() in MISSING:
            raise self._fault(
                line, f"column {self.header[column]!r} has no value; fill it in or delete the row"
            )
        if not cell.isalnum() and (value := number(cell, mark)) is not None:
            return f"{value:.15g}"
        return cell.rstrip(".") or cell

    def _fault(self, line: int, why: str) -> SettingError:
        return SettingError(f"{self.path}, line {line}: {why}")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a huge cell: this is not the delimiter
        return []
