"""Arrays on disk, as safetensors: nothing in such a file is executed when it is read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from hedgerow.common.errors import HedgerowError
from hedgerow.common.files import write_atomically
from hedgerow.common.states import State
from hedgerow.layout import Array


def write_tensors(path: Path, arrays: Mapping[str, Array], *, private: bool = False) -> None:
    """Safetensors has no complex128, so such an array gains a last axis of real and imaginary parts."""
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    pairs = [name for name, array in stored.items() if array.dtype == np.complex128]
    stored |= {name: stored[name][..., None].view(np.float64) for name in pairs}
    try:
        _check_memory(2 * sum(array.nbytes for array in stored.values()))  # `save` makes two copies
    except MemoryError as error:
        raise HedgerowError(f"cannot write {path}: this machine has too little memory. {error}") from None
    write_atomically(path, save(stored, {"complex": json.dumps(pairs)} if pairs else None), private=private)


def read_tensors(path: Path) -> State:
    try:
        with safe_open(path, "numpy") as file:
            _check_memory(path.stat().st_size)
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            pairs = json.loads((file.metadata() or {}).get("complex", "[]"))
        return arrays | {name: arrays[name].view(np.complex128)[..., 0] for name in arrays.keys() & pairs}
    except (SafetensorError, OSError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(path, error) from None  # the last three are for types and shapes that numpy lacks


def write_state(path: Path, state: State, origin: Mapping[str, Any]) -> None:
    """Keep `state` with a checksum and its `origin`. It holds secrets and gradients, so it is private."""
    arrays = state | {"origin": np.frombuffer(json.dumps(origin).encode(), np.uint8)}
    write_tensors(path, arrays | {"checksum": np.array(_checksum(arrays))}, private=True)


def read_state(path: Path) -> tuple[State, dict[str, Any]]:
    """The inverse of `write_state`. Both are empty if there is no such file."""
    if not path.exists():
        return {}, {}
    state = read_tensors(path)
    if not np.array_equal(state.pop("checksum", -1), _checksum(state)):
        raise _damaged(path, "its checksum does not match")
    return state, json.loads(state.pop("origin").tobytes())


def _check_memory(size: int) -> None:
    """Raise `MemoryError` unless `size` bytes can be had. Safetensors would panic, or abort the process."""
    try:
        np.empty(size, np.uint8)
    except MemoryError:
        raise MemoryError(f"It needs {size / 1e6:,.0f} MB more") from None


def _checksum(arrays: State) -> int:
    checksum = 0
    for name in sorted(arrays):
        array = np.asarray(arrays[name], order="C")
        checksum = crc32(array.data, crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum))
    return checksum


def _damaged(path: Path, cause: object) -> HedgerowError:
    return HedgerowError(f"{path} is damaged ({cause!s:.200}); restore it, or delete it to start again")
