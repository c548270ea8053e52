"""Arrays on disk, as safetensors: nothing in such a file is executed when it is read."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hedgerow.errors import HedgerowError
from hedgerow.files import write_atomically
from hedgerow.layout import Array
from hedgerow.states import State


def write_tensors(path: Path, arrays: Mapping[str, Array]) -> None:
    write_atomically(path, save({name: np.asarray(array, order="C") for name, array in arrays.items()}))


def read_tensors(path: Path) -> State:
    """The arrays at `path`, or none if there is no such file."""
    try:
        return load_file(path) if path.exists() else {}
    except (SafetensorError, OSError, TypeError) as error:
        raise HedgerowError(f"{path} is damaged ({error}); restore it, or delete it to start again") from None
