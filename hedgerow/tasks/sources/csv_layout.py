"""Where the table lies in a CSV file: its header, and which lines are its rows.

pandas reads the cells, but it cannot say on which line a row stood, and it takes a short row for one with
gaps. So it is given only whole rows.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hedgerow.common.errors import SettingError
from hedgerow.tasks.sources.cells import fold, number, plain
from hedgerow.tasks.sources.sheet import Header, Sheet

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50


class Row(NamedTuple):
    delimiter: str
    end: int
    """The line on which it ends."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def lines_of(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingError(f"{path}, line {line}: this is not UTF-8 text; save it as CSV UTF-8") from None
    # Files that were joined have a byte-order mark each, and old programs pad with NUL or end with Ctrl-Z.
    return text.replace("\ufeff", "").replace("\0", " ").replace("\x1a", " ").split("\n")


def find_header(lines: Sequence[str], names: Sequence[str]) -> Row | None:
    """The row that has a column called one of `names`. A title above it may name one too, but is shorter."""
    wanted, found = set(map(fold, names)), []
    for delimiter in DELIMITERS:
        rows = _first_rows(lines, delimiter)
        for at, row in enumerate(rows):
            if any(map(plain(" ".join(row.cells)).count, wanted)):
                named = [place for place, cell in enumerate(row.cells) if fold(cell) in wanted]
                if named and not _is_data(rows, at, named[0]):
                    found.append(row)
    return max(found, key=lambda row: row.filled, default=None)


def likely_header(lines: Sequence[str]) -> list[str]:
    """The cells of the first full row, to show to someone who must choose a column."""
    rows = [row for delimiter in DELIMITERS for row in _first_rows(lines, delimiter)]
    return max(rows, key=lambda row: row.filled).cells if rows else []


def _first_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    rows = []
    reader = csv.reader(
        (f"{line}\n" for line in lines[:HEADER_WITHIN]), delimiter=delimiter, skipinitialspace=True
    )
    with suppress(csv.Error):  # a huge cell: this is not the delimiter
        for cells in reader:
            # A header's cell may be wrapped, but one that holds whole rows has an open quotation mark.
            if not any("\n" in cell and delimiter in cell for cell in cells):
                rows.append(Row(delimiter, reader.line_num, cells))
    return rows


def _is_data(rows: Sequence[Row], at: int, place: int) -> bool:
    """Whether a row that holds a column's name, such as Y, is data. A header may show one sign, not two."""
    row, name = rows[at], fold(rows[at].cells[place])
    below_a_full_row = any(above.filled >= row.filled for above in rows[:at])
    has_numbers = any(number(cell, mark) is not None for cell in row.cells for mark in ".,")
    others = (other.cells for other in rows if len(other.cells) > place and other.cells[0] != row.cells[0])
    name_recurs = any(fold(cells[place]) == name for cells in others)
    return below_a_full_row + has_numbers + name_recurs >= 2


def whole_rows(lines: list[str], delimiter: str, sheet: Sheet, needed: int) -> bytes:
    """The rows below the header, without empty ones and repeats of it. Sets `sheet.lines`.

    A row with fewer than `needed` cells, or with more than the header has, is a fault and is left out.
    """
    width = len(sheet.header.names)
    kept, starts = np.ones(len(lines), bool), np.ones(len(lines), bool)
    kept[: sheet.start] = False
    short, stray, unclosed, first_stray, end = [], [], [], "", 0
    for at in _irregular(lines, delimiter, sheet):
        if at < end:  # within a cell that has line breaks
            continue
        rest = (f"{lines[line]}\n" for line in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, end = next(reader), at + reader.line_num
        except csv.Error:
            unclosed.append(at + 1)
            kept[at] = False
            continue
        starts[at + 1 : end] = False
        if extra := "".join(cells[width:]).strip():
            stray.append(at + 1)
            first_stray = first_stray or extra
        elif "".join(cells).strip() and not _repeats(cells, sheet.header):
            if len(cells) >= needed:
                lines[end - 1] += delimiter * (width - len(cells))
                continue
            short.append(at + 1)
        kept[at:end] = False
    sheet.add_fault(unclosed, "a quotation mark is left open, or text follows it")
    sheet.add_fault(stray, f"{first_stray!r:.40} stands in a column that the header does not name")
    sheet.add_fault(
        short, f"the row has fewer cells than the header's {width}", "add the missing ones or delete it"
    )
    sheet.lines = np.flatnonzero(kept & starts) + 1
    return "\n".join(np.array(lines, object)[kept]).encode()


def _irregular(lines: Sequence[str], delimiter: str, sheet: Sheet) -> Iterator[int]:
    """The lines that are not plainly one whole row of data."""
    delimiters, blank = len(sheet.header.names) - 1, f'{delimiter}" \t\xa0'
    name, mark = max(sheet.header.names, key=len).lower().partition("\n")[0], re.escape(delimiter)
    simply_quoted = re.compile(rf'[^"]*+(?:"[^"{mark}]*+"(?:{mark}[^"]*+|$))*+').fullmatch
    for at, line in enumerate(lines[sheet.start :], sheet.start):
        if (
            line.count(delimiter) != delimiters
            or not line.lstrip(blank)
            or name in line.lower()
            or ('"' in line and not simply_quoted(line))
        ):
            yield at


def _repeats(cells: Sequence[str], header: Header) -> bool:
    """Whether `cells` are the header again. Data may happen to match one that has only numbers."""
    same = all(fold(cell) == key for cell, key in zip(cells, header.keys, strict=False))
    return same and len(cells) >= min(2, len(header.keys)) and not all(map(str.isdecimal, header.keys))
