"""Reading a CSV file, a Parquet file or a data frame into a `Sheet`, with pandas."""

from collections.abc import Callable, Collection, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hedgerow.common.errors import SettingError
from hedgerow.tasks.sources.cells import GAPS, marks, number
from hedgerow.tasks.sources.csv_layout import find_header, likely_header, lines_of, whole_rows
from hedgerow.tasks.sources.sheet import Column, Header, Sheet

PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET)
CELLS_AT_A_TIME, FEWEST_ROWS, FIRST_ROWS = 2**20, 1_000, 16
#: pandas knows these gaps at once. One spelled another way only makes its part of the column slower to read.
SPELLED_GAPS = [*GAPS, *map(str.upper, GAPS), "NaN"]
NO_MARK = "\x01"


class Roles(NamedTuple):
    """The places of the columns that are used."""

    values: Collection[int]
    """Those that may hold numbers."""
    texts: Collection[int]
    """Those to keep just as they were written."""


class NoHeaderError(SettingError):
    """The table has none of the columns sought. The message shows those that it seems to have."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"it begins with {', '.join(names)!r:.300}" if any(names) else "it is empty")


def read_sheet(
    table: Path | Any, names: Sequence[str], roles: Callable[[Sheet], Roles], mark: str | None
) -> Sheet:
    """The table in a file or a data frame, whose header has one of `names`.

    `roles` is given the sheet when only its header is known. The decimal `mark` is by default found.
    """
    if not isinstance(table, Path):
        sheet = _from_frame(table, "the data frame", names, roles, mark)
    elif table.suffix.lower() in PARQUET:
        sheet = _from_frame(_read_parquet(table), str(table), names, roles, mark)
    else:
        sheet = _read_csv(table, names, roles, mark)
    if not len(sheet):
        sheet.check()
        raise SettingError(f"{sheet.where(sheet.start)}: no rows follow the header")
    return sheet


def _read_parquet(path: Path) -> Any:
    import pandas as pd

    try:
        return pd.read_parquet(path, engine="pyarrow")
    except ImportError:
        raise SettingError(f"to read {path}, pip install 'hedgerow[parquet]'") from None
    except (OSError, ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise SettingError(f"cannot read {path} as a Parquet file: {error!s:.200}") from None


def _from_frame(
    frame: Any, origin: str, names: Sequence[str], roles: Callable[[Sheet], Roles], mark: str | None
) -> Sheet:
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    sheet = Sheet(origin, Header([str(name) for name in frame.columns]))
    if not any(map(sheet.header.count, names)):
        raise NoHeaderError(sheet.header.names)
    used = roles(sheet)
    sheet.lines, sheet.columns = np.arange(1, len(frame) + 1), _columns(frame, used)
    sheet.mark = mark or _shown_mark(sheet.columns, used) or _settle_mark(sheet, used, ".,")
    return sheet


def _read_csv(path: Path, names: Sequence[str], roles: Callable[[Sheet], Roles], mark: str | None) -> Sheet:
    lines = lines_of(path)
    if not (header := find_header(lines, names)):
        raise NoHeaderError(likely_header(lines))
    sheet, delimiter = Sheet(str(path), Header(header.cells), header.end), header.delimiter
    used = roles(sheet)
    body = whole_rows(lines, delimiter, sheet, max([*used.values, *used.texts], default=0) + 1)
    del lines
    if not len(sheet):
        return sheet
    if delimiter == "," and b'"' not in body:  # then no cell holds a comma
        mark = mark or "."
    parts = []
    if not mark:
        # Only whole numbers are parsed until some cell shows the mark, and then the reading starts again.
        for part in _parts(body, delimiter, sheet, used, NO_MARK):
            parts.append(part)
            if mark := _shown_mark(part, used):
                break
    if mark:
        parts = list(_parts(body, delimiter, sheet, used, mark))
    sheet.columns = [_joined(pieces) for pieces in zip(*parts, strict=True)]
    sheet.mark = mark or _settle_mark(sheet, used, "," if delimiter == "," else ".,")
    return sheet


def _parts(body: bytes, delimiter: str, sheet: Sheet, used: Roles, mark: str) -> Iterator[list[Column]]:
    """The columns, some rows at a time, so that one odd cell does not turn a million numbers into text."""
    import pandas as pd

    places = list(range(len(sheet.header.names)))
    reader = pd.read_csv(
        BytesIO(body),
        sep=delimiter,
        names=places,
        usecols=places,
        index_col=False,
        dtype=dict.fromkeys(used.texts, object),
        na_values={at: SPELLED_GAPS for at in places if at not in used.texts},
        keep_default_na=False,
        decimal=mark,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
        iterator=True,
    )
    most = max(CELLS_AT_A_TIME // len(places), FEWEST_ROWS)
    done, size = 0, FIRST_ROWS if mark == NO_MARK else most
    with reader:
        while done < len(sheet):
            yield _columns(reader.get_chunk(size), used)
            done, size = done + size, min(size * FIRST_ROWS, most)


def _columns(frame: Any, used: Roles) -> list[Column]:
    return [_column(cells, at in used.texts) for at, (_, cells) in enumerate(frame.items())]


def _column(cells: Any, as_text: bool) -> Column:
    if cells.dtype.kind in "iuf" and not as_text:
        numbers = cells.to_numpy(float, na_value=np.nan)
        small = cells.dtype.kind != "f" and np.abs(numbers).max(initial=0) <= 2**24
        return Column(numbers.astype(np.float32) if small else numbers)
    try:
        codes, values = cells.factorize()
    except (TypeError, NotImplementedError):  # Parquet's lists and records
        codes, values = cells.map(str, na_action="ignore").factorize()
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()]
    no_numbers = np.broadcast_to(np.float32("nan"), len(cells))
    return Column(no_numbers, texts, codes.astype(np.int32))


def _joined(pieces: Sequence[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0]
    numbers = np.concatenate([piece.numbers for piece in pieces])
    if not any(piece.texts for piece in pieces):
        return Column(numbers)
    places: dict[str, int] = {}
    codes = []
    for piece in pieces:
        renumbered = np.array([*(places.setdefault(text, len(places)) for text in piece.texts), -1], np.int32)
        codes.append(renumbered[piece.codes] if piece.texts else np.full(len(piece.numbers), -1, np.int32))
    return Column(numbers, list(places), np.concatenate(codes))


def _numeric(columns: Sequence[Column], used: Roles) -> Iterator[Column]:
    """The columns in which a good part of the texts are numbers. A stray 1.2 among names says nothing."""
    for column in (columns[at] for at in used.values):
        some = column.texts[:100]
        if sum(number(text, ".") is not None or bool(marks(text)) for text in some) * 4 >= len(some):
            yield column


def _shown_mark(columns: Sequence[Column], used: Roles) -> str | None:
    """The mark of the first number that can have only one. 1.234 and 1,234 can have either."""
    shown = []
    for column in _numeric(columns, used):
        marked = ((code, marks(text)) for code, text in enumerate(column.texts) if "." in text or "," in text)
        if first := next(((code, mark) for code, mark in marked if len(mark) == 1), None):
            shown.append((int(np.argmax(column.codes == first[0])), first[1]))
    return min(shown, key=lambda found: found[0])[1] if shown else None


def _settle_mark(sheet: Sheet, used: Roles, doubtful: str) -> str:
    """The mark where no number shows it. A number that holds one of the `doubtful` marks is then a fault."""
    for column in _numeric(sheet.columns, used):
        rows = column.holding([any(map(text.count, doubtful)) and bool(marks(text)) for text in column.texts])
        if len(rows):
            what = f"{column.texts[column.codes[rows[0]]]!r} may be a decimal or have grouped thousands"
            sheet.add_fault(sheet.lines[rows], what, 'set data.decimal to "." or ","')
            break
    return "."
