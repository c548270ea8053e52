"""A .npz file: x and y, or x_train, y_train, x_test and y_test."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from hedgerow.errors import SettingError
from hedgerow.layout import Array
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.sources.split import LABELS, Source, Split, pixels

INPUTS = ("x", "images", "features", "data")


def read_npz(path: Path, data: DataSettings) -> Source:
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            arrays = {name.lower(): file[name] for name in file}
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        raise SettingError(f"cannot read {path} as a .npz file: {error}") from None
    except ValueError as error:
        raise SettingError(
            f"cannot read {path} ({error}); save text with .astype(str), not as objects"
        ) from None
    tests = (_part(arrays, name) for name in ("test", "val", "valid"))
    test = next((part for part in tests if not part.keys().isdisjoint(INPUTS)), None)
    train = _split(arrays | _part(arrays, "train"), path, data)
    return Source(train, _split(test, path, data, grouped=False) if test else None)


def _part(arrays: dict[str, Array], part: str) -> dict[str, Array]:
    """The arrays called `part`_x or x_`part`, as x."""
    bare = {name: name.removeprefix(f"{part}_").removesuffix(f"_{part}") for name in arrays}
    return {bare[name]: array for name, array in arrays.items() if bare[name] != name}


def _split(arrays: dict[str, Array], path: Path, data: DataSettings, grouped: bool = True) -> Split:
    def find(names: Sequence[str]) -> Array:
        for name in map(str.lower, names):
            if name in arrays:
                return np.atleast_1d(arrays[name])
        raise SettingError(f"{path} has no array called {' or '.join(names)}; it holds {', '.join(arrays)}")

    x, y = find(INPUTS), find([data.label] if data.label else [*LABELS, "labels"])
    groups = find([data.group]) if data.group and grouped and data.partition == "natural" else None
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if not x.size or y.size != len(x) or (groups is not None and groups.size != len(x)):
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise SettingError(
            f"{path} needs one or more inputs, each with one label and one group, but {shapes}"
        )
    if x.dtype.kind not in "biuf":
        raise SettingError(f"the inputs in {path} are {x.dtype}, not numbers")
    split = Split(
        x := _inputs(x, data.shape), y.ravel(), str(path), None if groups is None else groups.ravel()
    )
    if x.dtype != np.uint8 and not (finite := np.isfinite(x).reshape(len(x), -1).all(1)).all():
        raise SettingError(f"{split.where(finite.argmin())}: an input is NaN or infinite")
    return split


def _inputs(x: Array, shape: tuple[int, ...] | None) -> Array:
    """Bytes for images, with their channels first, and float32 for anything else."""
    if images := x.ndim > 2 or len(shape or ()) > 1:
        x = pixels(x)
    if x.ndim == 3 and x.dtype == np.uint8:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3, 4):
        x = x.transpose(0, 3, 1, 2)
    x = x[:, None] if x.ndim == 1 else x
    return x if images and x.dtype == np.uint8 else x.astype(np.float32, copy=False)
