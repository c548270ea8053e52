"""Choosing an encoding from sample tables: which columns are numbers, which categories, and which neither."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from itertools import islice
from math import isnan

import numpy as np

from hedgerow.layout import Array
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources.cells import LONGEST_NAME, WORDS, fold, marks
from hedgerow.tasks.sources.encoding import LARGEST, categories_in
from hedgerow.tasks.sources.sheet import Column, Sheet

FEW = 20
"""As many distinct values as a column of codes commonly has."""
COMMON, MOST_LISTED = 5, 50
"""A category is listed if it has `COMMON` rows, so that a job names nothing that only one person has."""
SAMPLE = 10_000

NUMBERED = "row|record|case|patient|subject|customer|account|serial"
IDENTIFIER = re.compile(
    rf"(?i:(.*[\W_])?(id|index|uuid|mrn|row ?names?|({NUMBERED})[ _]?(no|nr|nbr|num|number|#)\.?))"
    r"|.*[a-z]I[Dd]|#"
)
#: The names of columns whose whole numbers are labels and not amounts, such as zip or diagnosis_code.
CODE = re.compile(
    r"(?i:(.*[\W_])?(zip[ _]?(code|[35])?|post(al)?[ _]?code|plz)|.*[a-z](?<![\W_]of)[\W_]code)"
    r"|.*[a-z](?<!Of)(Zip|Code)"
)
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DAY = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?\.?[- ]?{MONTH}[-., ]*\d{{2,4}}|{MONTH}\.? \d\d?,? \d{{4}}"
DATE = re.compile(
    rf"(\w+,? )?({DAY})([ t,].*)?|\d{{4}}[- ](0\d|1[012]|q[1-4]|{MONTH})|{MONTH}[- ]\d{{4}}"
    r"|\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?",
    re.IGNORECASE,
)
BOUND = re.compile(r"[<>≤≥]=? ?\d+|\d+\+")
#: A number with something beside it, as in <5, 90+, 12 kg or EUR 40.
QUANTITY = re.compile(
    r"([<>≤≥~≈=]+ ?|(ca\.?|approx\.?|about|usd|eur|gbp|chf|rs\.?|kr\.?|[a-z]{1,2}\$|[₹₩₽]) ?)?"
    r"[-+]?\d([\d.,．，]|\s(?=\d{3}))*"
    r"([-+*]| [^\d\s]{1,8}|[kmc]?[gml]|lbs?|h|m?s|min|k|°[cf]?)?",
    re.IGNORECASE,
)


class ColumnKind(StrEnum):
    """What a column holds, in the words that users are shown."""

    NUMBERS = "numbers"
    CATEGORIES = "categories"
    ROW_NUMBERS = "row numbers"
    IDENTIFIERS = "identifiers or free text"
    DATES = "dates or times"
    EMPTY = "no values"


def choose_encoding(
    sheets: Sequence[Sheet], names: Sequence[str], data: DataSettings
) -> tuple[DataSettings, dict[str, str]]:
    """`data` with an encoding for the columns `names`, and why any were left out. What it states stays."""
    stated = set(map(fold, data.categories or ()))
    numeric = set(map(fold, [*(data.gaps or ()), *(data.fill or ())]))
    wanted = numeric.union(map(fold, data.features or ()))
    columns = {name: [sheet.column(name) for sheet in sheets if sheet.header.count(name)] for name in names}
    kinds = {
        name: ColumnKind.CATEGORIES
        if fold(name) in stated
        else _kind(name, columns[name], is_code=fold(name) not in numeric and bool(CODE.fullmatch(name)))
        for name in names
    }
    nothing_else = not {ColumnKind.NUMBERS, ColumnKind.CATEGORIES} & set(kinds.values())
    for name, kind in kinds.items():
        if fold(name) in wanted or (nothing_else and kind is ColumnKind.ROW_NUMBERS):
            kinds[name] = (
                ColumnKind.CATEGORIES
                if kind in (ColumnKind.CATEGORIES, ColumnKind.IDENTIFIERS)
                else ColumnKind.NUMBERS
            )
    categories, gaps, fill = dict(data.categories or {}), [], dict(data.fill or {})
    filled = set(map(fold, fill))
    for name, kind in kinds.items():
        if kind is ColumnKind.CATEGORIES and fold(name) not in stated:
            categories[name] = _common_categories(columns[name])
        elif kind is ColumnKind.NUMBERS and columns[name]:
            values = np.concatenate([_values(column) for column in columns[name]])
            if len(known := values[np.abs(values) <= LARGEST]) < len(values):
                gaps.append(name)
            if len(known) and fold(name) not in filled:
                some = np.sort(known[:: len(known) // SAMPLE + 1])
                fill[name] = float(f"{some[len(some) // 2]:.7g}")
    features = tuple(
        name for name, kind in kinds.items() if kind in (ColumnKind.NUMBERS, ColumnKind.CATEGORIES)
    )
    chosen = {
        "features": features,
        "categories": categories or None,
        "gaps": (tuple(gaps) or None) if data.gaps is None else data.gaps,
        "fill": fill or None,
    }
    used = set(features)
    return data.model_copy(update=chosen), {
        name: kind.value for name, kind in kinds.items() if name not in used
    }


def _values(column: Column) -> Array:
    if not column.texts:
        return column.numbers
    words = np.array([WORDS.get(text.lower(), np.nan) for text in column.texts])
    return np.where(column.codes < 0, column.numbers, words[column.codes])


def _common_categories(columns: Sequence[Column]) -> tuple[str, ...]:
    counts: Counter[str] = Counter()
    for names, codes in map(categories_in, columns):
        for name, count in zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True):
            counts[name] += count
    common = [name for name, count in counts.items() if count >= COMMON and len(name) <= LONGEST_NAME]
    return tuple(sorted(sorted(common, key=lambda name: (-counts[name], name))[:MOST_LISTED]))


def _kind(name: str, columns: Sequence[Column], *, is_code: bool) -> ColumnKind:
    """The kind of the column `name`, from its cells in each table."""
    texts: Counter[str] = Counter()
    for column in columns:
        if column.texts:
            texts.update(dict(zip(column.texts, column.counts(), strict=True)))
    numbers = [column.numbers[np.isfinite(column.numbers)] for column in columns]
    named = bool(IDENTIFIER.fullmatch(name))
    rows = sum(len(column.numbers) for column in columns)
    if is_code and len(values := np.unique(np.concatenate([[], *numbers]))) and not (values % 1).any():
        return _kind_of_labels(len(values) + len(texts), rows)
    if words := {text: count for text, count in texts.items() if text.lower() not in WORDS}:
        return _kind_of_text(words, np.concatenate(numbers), texts.total(), rows, named)
    if not any(map(len, numbers)) and all(isnan(WORDS[text.lower()]) for text in texts):
        return ColumnKind.EMPTY
    return ColumnKind.ROW_NUMBERS if any(_numbers_rows(own, named) for own in numbers) else ColumnKind.NUMBERS


def _kind_of_text(words: dict[str, int], numbers: Array, texts: int, rows: int, named: bool) -> ColumnKind:
    """Words among measurements are typos, which must be shown and not taken for categories."""
    some = dict(islice(words.items(), SAMPLE))
    scale, filled = sum(words.values()) / sum(some.values()), len(numbers) + texts
    if 2 * scale * sum(count for word, count in some.items() if DATE.fullmatch(word)) > filled:
        return ColumnKind.DATES
    quantities = {word: count for word, count in some.items() if marks(word) or QUANTITY.fullmatch(word)}
    distinct = len(np.unique(numbers))
    measured, levels = len(numbers) + scale * sum(quantities.values()), distinct + len(quantities)
    if len(some) - len(quantities) > FEW and measured < 0.95 * filled:  # codes, of which some are numbers
        is_numeric = False
    elif levels > FEW:
        is_numeric = True
    elif 2 * measured < filled:
        is_numeric = False
    else:  # Few values, such as 0, 1, 2 and 3+, or 36 months and 60 months, are categories if they recur.
        meant = 2 * len(numbers) < filled or all(map(BOUND.fullmatch, some))
        recur = min(some.values()) >= COMMON or (meant and 2 * levels <= measured)
        is_numeric = not recur or any(map(marks, some))
    distinct += len(words)
    if named and distinct > min(FEW, rows / 2):
        return ColumnKind.IDENTIFIERS
    return ColumnKind.NUMBERS if is_numeric else _kind_of_labels(distinct, rows)


def _kind_of_labels(distinct: int, rows: int) -> ColumnKind:
    """Labels are categories unless most rows have one of their own."""
    return ColumnKind.IDENTIFIERS if distinct > max(FEW, rows / 2) else ColumnKind.CATEGORIES


def _numbers_rows(values: Array, named: bool) -> bool:
    """Whether `values` count up or down, or repeat too seldom to be anything but a number for each row."""
    count = len(values)
    if count < 3 or (values[:FEW] % 1).any() or (values % 1).any():
        return False
    if count >= FEW / 2 and abs(step := values[1] - values[0]) == 1 and (np.diff(values) == step).all():
        return True
    span = float(values.max()) - float(values.min()) + 1
    if 2 * span < count:
        return False
    distinct = len(np.unique(values))
    if named:
        return distinct > 0.9 * count or (distinct > FEW and 2 * distinct >= count)
    # Measurements in this span would have given count² / (2 span) equal pairs, or more.
    return count**2 / (2 * span) > 10 + 100 * (count - distinct)
