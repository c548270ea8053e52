"""From a table's cells to a model's inputs, by an encoding that the job states.

The inputs are the columns of numbers, then a 0 or 1 for each column in `gaps`, and then for each column of
text a 0 or 1 for each listed category and `HASHED` inputs for all other categories. Nothing in this depends
on what the other sites hold, so they need exchange nothing.
"""

import logging
from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from hedgerow.common.errors import SettingError
from hedgerow.common.options import unknown
from hedgerow.layout import Array
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources.cells import WORDS, category, fold, marks
from hedgerow.tasks.sources.sheet import Column, Sheet

log = logging.getLogger(__name__)

HASHED = 8
LARGEST = float(np.finfo(np.float32).max)
#: A pattern of unit length for each byte. Two categories share one of them 1 time in 256, not 1 in 8.
PATTERNS = (np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) * 2.0 - 1) / HASHED**0.5


class Inputs:
    """A table's inputs. Categories are spread out only in the rows that are taken, which saves memory."""

    def __init__(self, numbers: Array, texts: Sequence[tuple[int, Array]]) -> None:
        self._numbers, self._texts = numbers, texts
        self.shape = (len(numbers), numbers.shape[1] + sum(listed + HASHED for listed, _ in texts))

    def __getitem__(self, rows: Array) -> Array:
        numbers = self._numbers.take(rows, 0)
        texts = [_category_inputs(listed, codes[rows]) for listed, codes in self._texts]
        return np.hstack([numbers, *texts]) if texts else numbers


class Encoding:
    """The encoding that the `features`, `categories`, `gaps` and `fill` of `data` state."""

    def __init__(self, data: DataSettings) -> None:
        features = data.features or ()
        listed = {fold(name): names for name, names in (data.categories or {}).items()}
        gaps = set(map(fold, data.gaps or ()))
        self.numbers = [name for name in features if fold(name) not in listed]
        self.gaps = [name for name in self.numbers if fold(name) in gaps]
        self.texts = {name: listed[fold(name)] for name in features if fold(name) in listed}
        self.fill = {fold(name): value for name, value in (data.fill or {}).items()}
        self.width = (
            len(self.numbers) + len(self.gaps) + sum(len(own) + HASHED for own in self.texts.values())
        )
        numbers, texts = set(map(fold, self.numbers)), set(map(fold, self.texts))
        for key, known in (("categories", texts), ("gaps", numbers), ("fill", numbers)):
            if stray := [name for name in getattr(data, key) or () if fold(name) not in known]:
                kind = "input" if key == "categories" else "input of numbers"
                raise SettingError(f"data.{key}: no {kind} is called {stray[0]!r:.80}", key=f"data.{key}")

    def inputs(self, sheet: Sheet, *, own_medians: bool) -> Inputs:
        """The inputs of every row. They mean nothing if this leaves faults in `sheet`.

        With `own_medians`, a column that has no value in `fill` has its gaps filled with its own median.
        """
        numbers = np.zeros((len(self.numbers) + len(self.gaps), len(sheet)), np.float32)
        flags = {name: len(self.numbers) + at for at, name in enumerate(self.gaps)}
        for at, name in enumerate(self.numbers):
            if sheet.has(name):
                numbers[at] = numbers_in(sheet, name, "correct it, or list the column in data.categories")
                if (gaps := np.isnan(numbers[at])).any():
                    numbers[at, gaps] = self._filler(sheet, name, numbers[at], own_medians)
                    if name in flags:
                        numbers[flags[name]] = gaps
        texts = [_categories(sheet, name, listed) for name, listed in self.texts.items() if sheet.has(name)]
        return Inputs(np.ascontiguousarray(numbers.T), texts)

    def cell(self, column: str, value: float | str) -> tuple[list[int], list[float]]:
        """The inputs that stand for a column, and what they are for this number or listed category."""
        names = {fold(name): name for name in (*self.numbers, *self.texts)}
        if (name := names.get(fold(column))) is None:
            raise unknown("input column", column, names.values())
        if name in self.numbers:
            value = WORDS.get(value.lower(), value) if isinstance(value, str) else value
            if isinstance(value, str) or abs(value) > LARGEST:
                raise SettingError(f"column {name!r} holds float32 numbers, not {value!r:.40}")
            flags = [len(self.numbers) + self.gaps.index(name)] if name in self.gaps else []
            return [self.numbers.index(name), *flags], [value, *[0.0] * len(flags)]
        before = list(self.texts.values())[: list(self.texts).index(name)]
        start = len(self.numbers) + len(self.gaps) + sum(len(own) + HASHED for own in before)
        listed = list(map(category, self.texts[name]))
        if listed and category(value) not in listed:
            raise unknown(f"category of {name!r}", value, self.texts[name])
        inputs = _category_inputs(len(listed), np.array(_category_codes([category(value)], listed)))[0]
        return list(range(start, start + len(inputs))), inputs.tolist()

    def _filler(self, sheet: Sheet, name: str, values: Array, own_median: bool) -> float:
        gaps = np.isnan(values)
        if fold(name) in self.fill:
            if gaps.all() and len(gaps) > 1:
                log.warning("%s has no values in column %r", sheet.origin, name)
            return self.fill[fold(name)]
        if own_median and not gaps.all():
            return float(np.median(values[~gaps]))
        sheet.add_fault(
            sheet.lines[gaps], f"column {name!r} has no value", "fill it in, or give one in data.fill"
        )
        return 0


def numbers_in(sheet: Sheet, name: str, advice: str) -> Array:
    """A column's numbers, with NaN for its gaps. Any other cell is a fault, and is given as 0."""
    column = sheet.column(name)
    values = column.numbers
    if column.texts:
        words = [WORDS.get(text.lower()) for text in column.texts]
        known = np.array([0 if word is None else word for word in words])
        values = np.where(column.codes < 0, values, known[column.codes])
        if len(rows := column.holding([word is None for word in words])):
            cell = column.texts[column.codes[rows[0]]]
            if marks(cell):
                why, advice = f"does not use the decimal mark {sheet.mark!r}", ""
            else:
                why = "is not a number"
            sheet.add_fault(sheet.lines[rows], f"{cell!r:.40} in column {name!r} {why}", advice)
    _check_percentages(sheet, name, values)
    if (huge := np.abs(values) > LARGEST).any():
        infinite = np.isinf(values)
        if len(rows := np.flatnonzero(huge & ~infinite)):
            sheet.add_fault(sheet.lines[rows], f"{values[rows[0]]:g} in column {name!r} is beyond float32")
        values = np.where(infinite, np.nan, np.where(huge, 0, values))
    return values


def _check_percentages(sheet: Sheet, name: str, values: Array) -> None:
    """Beside 25%, which is 0.25, a bare 30 may have lost its sign."""
    raw = sheet.raw(name)
    if any(signed := [text.rstrip(") ").endswith("%") for text in raw.texts]):
        is_doubtful = np.isfinite(values) & (np.abs(values) > 1)
        is_doubtful[raw.holding(signed)] = False
        if len(rows := np.flatnonzero(is_doubtful)):
            what = f"{values[rows[0]]:g} in column {name!r} has no % sign, though others there have"
            sheet.add_fault(sheet.lines[rows], what, "write them all in one way")


def categories_in(column: Column) -> tuple[list[str], Array]:
    """The category of each distinct cell, and which of them each row has."""
    values, codes = np.unique(np.where(np.isinf(column.numbers), np.nan, column.numbers), return_inverse=True)
    if column.texts:
        codes = np.where(column.codes < 0, codes, column.codes + len(values))
    return [category(cell) for cell in (*values.tolist(), *column.texts)], codes


def _categories(sheet: Sheet, name: str, listed: Sequence[str]) -> tuple[int, Array]:
    """How many categories are listed, and the code of each row's category."""
    names, codes = categories_in(sheet.column(name))
    rows = np.array(_category_codes(names, listed), np.int32)[codes]
    if (
        any(listed)
        and (unlisted := rows >= len(listed)).all()
        and (example := names[codes[unlisted.argmax()]])
    ):
        log.warning(
            "%s has no listed category in column %r, but others such as %.40r; check their spelling",
            *(sheet.origin, name, example),
        )
    return len(listed), rows


def _category_codes(names: Sequence[str], listed: Sequence[str]) -> list[int]:
    """For each of `names`, its place in `listed`, or else the length of that plus a byte of its hash."""
    places = {category(known): at for at, known in enumerate(listed)}
    return [places[own] if own in places else len(listed) + sha256(own.encode()).digest()[0] for own in names]


def _category_inputs(listed: int, codes: Array) -> Array:
    """A row for each of `codes`: one-hot among the `listed` categories, or else a pattern after them."""
    inputs, is_listed = np.zeros((len(codes), listed + HASHED), np.float32), codes < listed
    inputs[is_listed, codes[is_listed]] = 1
    inputs[~is_listed, listed:] = PATTERNS[codes[~is_listed] - listed]
    return inputs
