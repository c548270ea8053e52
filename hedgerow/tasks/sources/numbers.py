"""Numbers as spreadsheets write them: decimal commas, grouped thousands, per cent and currency signs."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hedgerow.layout import Array

OTHER = {".": ",", ",": "."}
PLAIN = str.maketrans({"−": "-", "’": " ", "'": " ", "\xa0": " ", "\u202f": " "} | dict.fromkeys("$€£¥"))
FORMS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}((\{other}\d\d)*\{other}\d{{3}}| \d{{3}})+)(\{mark}\d*)?(e[-+]?\d+)?"
    )
    for mark, other in OTHER.items()
}
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def number(cell: str, mark: str) -> float | None:
    """The value of `cell` if `mark` is the decimal mark; None if it is then no number."""
    text = cell.translate(PLAIN).strip().lower()
    if text in TRUTHS:
        return TRUTHS[text]
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1].strip()}"
    scale = "e-2" if text.endswith("%") else ""
    if FORMS[mark].fullmatch(text := text.removesuffix("%").strip()):
        with suppress(ValueError):
            return float(text.replace(OTHER[mark], "").replace(" ", "").replace(mark, ".") + scale)
    return None


def numbers(cells: Sequence[str], mark: str) -> Array:
    """The values of a column, with NaN for a cell that is no number."""
    joined = "".join(cells)
    if OTHER[mark] not in joined and "_" not in joined:
        with suppress(ValueError):
            plain = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
            return np.fromiter(map(float, plain), np.float32, len(cells))
    values = {cell: number(cell, mark) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], np.float32)


def marks(cell: str) -> str:
    """The decimal marks under which `cell` is a number, where the mark matters: ".,", for 1.234."""
    readings = {mark: number(cell, mark) for mark in OTHER}
    if readings["."] == readings[","]:
        return ""
    return "".join(mark for mark, value in readings.items() if value is not None)
