"""From labels as written to class indices that are the same on every node."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hedgerow.common.errors import SettingError
from hedgerow.tasks.settings import MOST_CLASSES
from hedgerow.tasks.sources.cells import fold
from hedgerow.tasks.sources.split import Split

FEW_CLASSES = 20


def find_classes(splits: Sequence[Split]) -> tuple[str, ...]:
    """The classes that `splits` hold between them: small whole numbers as themselves, other names sorted."""
    if len(given := {split.names for split in splits if split.names}) == 1:
        return given.pop()
    found = [split.names or _written(split)[0] for split in splits]
    # A table's labels were typed by hand. Anywhere else, "A" beside "a" is meant.
    cased = any(
        not s.sheet and len(set(map(fold, own))) < len(own) for s, own in zip(splits, found, strict=True)
    )
    names = {name if cased else fold(name) for own in found for name in own}
    if not 2 <= len(names) <= MOST_CLASSES:
        raise SettingError(
            f"a task has 2 to {MOST_CLASSES:,} classes, but {splits[0].origin} has {len(names):,}"
        )
    samples = sum(map(len, splits))
    if not splits[0].indexed and len(names) > max(FEW_CLASSES, samples / 2):
        raise SettingError(
            f"{splits[0].origin} has {len(names):,} different labels for {samples:,} samples, so they look "
            'like measurements; check data.label, or set data.task = "regression" or data.classes'
        )
    if not all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        return tuple(sorted(names))
    values = sorted(map(int, names))
    limit = MOST_CLASSES if splits[0].indexed else 2 * len(values)
    return tuple(map(str, range(values[-1] + 1) if values[0] >= 0 and values[-1] < limit else values))


def encode(split: Split, classes: Sequence[str]) -> NDArray[np.int64]:
    """The class index of each sample. A label that is no class is refused."""
    indices = class_indices(split, classes)
    if indices[row := indices.argmin()] < 0:
        label = _text(split.labels[row].item())
        named = dict(enumerate(split.names)).get(int(label), label) if split.names else label
        raise SettingError(f"{split.where(row)}: {'; '.join(not_a_class(named, classes))}")
    return indices


def not_a_class(label: str, classes: Sequence[str]) -> tuple[str, str]:
    """The fault, and what to do about it."""
    fault = f"the label {label!r} is not one of the classes ({', '.join(classes):.200})"
    return fault, "correct it, or list every class in data.classes"


def class_indices(split: Split, classes: Sequence[str]) -> NDArray[np.int64]:
    """The class index of each sample: by the name of its label, failing that by its number, or else -1."""
    written, position = _written(split)
    exact = {name: index for index, name in enumerate(classes)}
    folded = {fold(name): index for name, index in exact.items()}
    numbered = {str(index): index for index in range(len(classes))}
    if split.names and not (exact == numbered and len(split.names) == len(classes)):
        named = dict(enumerate(split.names))
        written = [named.get(int(label), label) for label in written]
    elif not any(name.isdecimal() for name in folded):
        folded = numbered | folded
    return np.array([exact.get(name, folded.get(fold(name), -1)) for name in written])[position]


def targets(split: Split) -> NDArray[np.float32]:
    """The number that a regression predicts for each sample."""
    try:
        with np.errstate(over="ignore"):
            values = split.labels.astype(np.float32)
    except ValueError as error:
        raise SettingError(f"{split.origin}: the labels of a regression are numbers; {error}") from None
    if not (finite := np.isfinite(values)).all():
        row = finite.argmin()
        raise SettingError(f"{split.where(row)}: the label {split.labels[row]} is not a finite number")
    return values


def _written(split: Split) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct labels as text, and which of them each sample has."""
    values, position = split.distinct or np.unique(split.labels, return_inverse=True)
    if values.dtype.kind == "f" and not (whole := np.isfinite(values) & (values == np.rint(values))).all():
        row = np.argmax(position == whole.argmin())
        raise SettingError(f"{split.where(row)}: the label {split.labels[row]} is not a class")
    return [_text(value) for value in values.tolist()], position


def _text(label: object) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
