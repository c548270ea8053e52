"""A table as a data set: a sample in each row, with its label in one column."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hedgerow.common.errors import SettingError
from hedgerow.layout import Array
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources.cells import GAPS, LONGEST_NAME, fold, number
from hedgerow.tasks.sources.encoding import Encoding, numbers_in
from hedgerow.tasks.sources.labels import class_indices, not_a_class
from hedgerow.tasks.sources.pixels import as_images
from hedgerow.tasks.sources.sheet import MOST_FAULTS, Sheet, refuse
from hedgerow.tasks.sources.split import LABELS, Source, Split
from hedgerow.tasks.sources.table_files import NoHeaderError, Roles, read_sheet

NEVER_INPUTS = ("", "id", "unnamed: 0")
TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def read_table(path: Path, data: DataSettings) -> Source:
    """The labels and groups, and a `sheet` with the rest. `encoded` gives the inputs, or names the faults."""
    try:
        sheet = read_sheet(path, _label_names(data), partial(_roles, data), data.decimal)
    except NoHeaderError as error:
        raise SettingError(
            f"{path} has no header with a column of labels ({', '.join(_label_names(data))}): {error};"
            " name the columns in a header row, and set data.label to the one that holds the labels",
            key="data.label",
        ) from None
    label, group = label_column(sheet, data), _group_column(sheet, data)
    _check_not_a_coordinate(sheet, label, data)
    _check_nameless_columns(sheet, data)
    _check_last_row(sheet, [label, group])
    distinct = None if data.regression else _names(sheet, label)
    labels = distinct[0][distinct[1]] if distinct else _targets(sheet, label)
    x, groups = np.empty((len(sheet), 0)), _groups(sheet, group)
    return Source(Split(x, labels, str(path), groups, sheet, distinct=distinct))


def encoded(splits: Sequence[Split], data: DataSettings, *, labelled: bool = True) -> list[Split]:
    """`splits` with the inputs of those that are tables. One error names all their faults.

    Rows that are not `labelled` are to be predicted, so none of their inputs may depend on the other rows.
    """
    faults, ready = [], []
    for split in splits:
        if (sheet := split.sheet) is not None:
            features = data.features or input_columns(sheet, data)
            if not features:
                sheet.add_fault([sheet.start], "no column other than the label can be an input")
            is_image = len(data.shape or ()) > 1
            encoding = Encoding(data.model_copy(update={"features": features}))
            split = replace(split, x=encoding.inputs(sheet, own_medians=labelled and not is_image))
            if labelled and data.classes:
                _check_labels(split, sheet, data.class_names)
            faults += sheet.faults()
            if is_image and not faults:
                split = as_images(replace(split, x=split.x[np.arange(len(sheet))]))
        ready.append(split)
    refuse(faults)
    return ready


def label_column(sheet: Sheet, data: DataSettings) -> str:
    """The label's name, as the header has it."""
    found = [name for name in _label_names(data) if sheet.header.count(name)]
    if len(set(found) - {"y"}) > 1:  # Beside any of the others, y is a coordinate.
        where = sheet.where(sheet.start)
        raise SettingError(
            f"{where}: {' or '.join(found)} could hold the labels; set data.label", key="data.label"
        )
    if not sheet.has(found[0]):
        sheet.check()
    return sheet.header.names[sheet.header.place(found[0])]


def input_columns(sheet: Sheet, data: DataSettings) -> tuple[str, ...]:
    """The stated features, or else the columns that could be inputs."""
    label = fold(label_column(sheet, data))
    if data.features:
        if label in map(fold, data.features):
            raise SettingError(
                f"the inputs must be columns other than the label, {label!r}", key="data.features"
            )
        return data.features
    others = {label, fold(data.group or ""), *NEVER_INPUTS}
    return tuple(
        name for name, key in zip(sheet.header.names, sheet.header.keys, strict=True) if key not in others
    )


def _label_names(data: DataSettings) -> Sequence[str]:
    return [data.label] if data.label else LABELS


def _group_column(sheet: Sheet, data: DataSettings) -> str | None:
    needed = data.group and (data.partition == "natural" or sheet.header.count(data.group))
    return data.group if data.group and needed and sheet.has(data.group) else None


def _roles(data: DataSettings, sheet: Sheet) -> Roles:
    header, label, group = sheet.header, label_column(sheet, data), _group_column(sheet, data)
    values = [header.place(name) for name in input_columns(sheet, data) if header.count(name)]
    texts = [header.place(group)] if group else []
    (values if data.regression else texts).append(header.place(label))
    return Roles(values, texts)


def _check_not_a_coordinate(sheet: Sheet, label: str, data: DataSettings) -> None:
    """Beside x and another column, a y with more than two numbers may as well be a position."""
    if data.label or data.features or fold(label) != "y" or not sheet.header.count("x"):
        return
    values = sheet.column(label).numbers
    others = [name for name in input_columns(sheet, data) if fold(name) != "x"]
    if others and len(np.unique(values[np.isfinite(values)])) > 2:
        raise SettingError(
            f"{sheet.where(sheet.start)}: y may be a coordinate, as x is; set data.label to y or to one of"
            f" {', '.join(others):.300}",
            key="data.label",
        )


def _check_nameless_columns(sheet: Sheet, data: DataSettings) -> None:
    """The first may hold row numbers. Cells in another would be lost unseen, unless the inputs are stated."""
    for at, key in enumerate(sheet.header.keys):
        if at and not key and not data.features:
            column = sheet.columns[at].parsed(sheet.mark)
            rows = np.union1d(np.flatnonzero(~np.isnan(column.numbers)), np.flatnonzero(column.codes >= 0))
            sheet.add_fault(
                sheet.lines[rows], f"column {at + 1} holds a value, but the header does not name it"
            )


def _check_last_row(sheet: Sheet, names: Sequence[str | None]) -> None:
    """A summary is known by a word in the first column or in one of `names`, or by its sums."""
    for column in (sheet.columns[0], *(sheet.raw(name) for name in names if name)):
        if column.texts and (code := column.codes[-1]) >= 0:
            last = column.texts[code].strip()
            if fold(last).rstrip(":.") in TOTALS and column.counts()[code] == 1:
                sheet.add_fault(
                    sheet.lines[-1:], f"{last!r} looks like a summary, not a sample", "delete the row"
                )
                return
    columns = [column.numbers for column in sheet.columns if 0 < abs(column.numbers[-1]) < np.inf]
    sums = (np.isclose(own[-1], own[:-1].sum(where=np.isfinite(own[:-1]), dtype=float)) for own in columns)
    if len(sheet) > 4 and len(columns) > 1 and all(sums):
        sheet.add_fault(
            sheet.lines[-1:], "this row holds the sums of the others, and is no sample", "delete it"
        )


def _check_labels(split: Split, sheet: Sheet, classes: Sequence[str]) -> None:
    rows = np.flatnonzero(class_indices(split, classes) < 0)
    rows = rows[split.labels[rows] != ""]
    for label in np.unique(split.labels[rows])[:MOST_FAULTS].tolist():
        sheet.add_fault(sheet.lines[rows[split.labels[rows] == label]], *not_a_class(label, classes))


def _targets(sheet: Sheet, name: str) -> Array:
    values = numbers_in(sheet, name, "the labels of a regression are numbers")
    sheet.add_fault(
        sheet.lines[np.isnan(values)], f"column {name!r} has no value", "correct it or delete the row"
    )
    return values


def _names(sheet: Sheet, name: str) -> tuple[Array, Array]:
    """The distinct labels or groups, and which each row has. Those at fault are empty."""
    column, advice = sheet.raw(name), "correct it or delete the row"
    cells = [text.strip() for text in column.texts]
    long = [len(cell) > LONGEST_NAME for cell in cells]
    empty = np.array([*(cell.casefold() in GAPS for cell in cells), True])[column.codes]
    sheet.add_fault(
        sheet.lines[column.holding(long)], f"column {name!r} has over {LONGEST_NAME} characters", advice
    )
    sheet.add_fault(sheet.lines[empty], f"column {name!r} has no value", advice)
    names = [_name(cell, sheet.mark) for cell in cells] + [""] * bool(empty.any())
    return np.array(names), column.codes


def _name(cell: str, mark: str) -> str:
    """A spreadsheet may show the label 1 as 1,00, and a sentence ends with a full stop."""
    if cell.casefold() in GAPS or len(cell) > LONGEST_NAME:
        return ""
    value = None if cell.isalnum() else number(cell, mark)
    return (cell.rstrip(".") or cell) if value is None else f"{value:.15g}"


def _groups(sheet: Sheet, name: str | None) -> Array | None:
    if name is None:
        return None
    written, position = _names(sheet, name)
    groups = [fold(group) for group in written.tolist()]
    numbered = all(map(str.isdecimal, groups))  # Then 2 sorts before 10.
    return np.array(list(map(int, groups)) if numbered else groups)[position]
