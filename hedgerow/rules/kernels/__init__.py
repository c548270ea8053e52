"""The passes over an (n, d) matrix that every rule stands on. CPU or GPU is chosen here alone."""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from shutil import which
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hedgerow.common.errors import SettingError

Native: TypeAlias = Any
"""A float32 or float64 array where the updates live: in numpy, or in torch on their device."""
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

TINY = 1e-24
"""Squared distances below this have lost terms to underflow in single precision."""


class Backend(Protocol):
    """Results of size n come back in numpy, and those of size d stay where the matrix is.

    A value that is not finite is no error here: it shows in the result, or in the flag beside it.
    """

    def measure(self, matrix: Native, vector: Native | None) -> Floats:
        """Two rows: each ‖x‖² and ⟨x, v⟩, in double precision. No vector means zero."""

    def gaps(self, matrix: Native, point: Native) -> Floats:
        """Each ‖x − point‖², in double precision."""

    def gram(self, matrix: Native, centre: Native, exact: bool = False) -> Floats:
        """The Gram matrix of x₁ − c, …, xₙ − c and, last, c. `exact` multiplies in double precision."""

    def central_gram(self, matrix: Native) -> Floats:
        """`gram` about a point among the majority of the rows."""

    def combine(
        self, matrix: Native, weights: Floats, base: Native | None, share: float
    ) -> tuple[Native, bool]:
        """Σ wᵢxᵢ + share · base, and whether the rows of non-zero weight are surely finite."""

    def middle(self, matrix: Native, mix: Floats | None, trim: int, keep: int) -> tuple[Native, bool]:
        """Per column of mix · matrix, drop `trim` from each end and average the `keep` nearest the median.

        The flag says whether the rows that were read are surely finite.
        """

    def columns(self, matrix: Native, chosen: Indices | slice) -> Native:
        """A matrix of those columns."""

    def fold(self, matrix: Native, signs: Floats, width: int) -> Floats:
        """Each row cut into ⌊d / width⌋ + 1 pieces, which are summed with `signs`."""

    def add(self, matrix: Native, rows: list[Native]) -> Native:
        """A new matrix, of each row plus its counterpart in `rows`, in double precision."""

    def place(self, values: Any, like: Native) -> Native:
        """`values` with the dtype and device of `like`, copied only if need be."""


def host(values: Any) -> NDArray[Any]:
    """An array, tensor or list in numpy, copied only if need be."""
    if _is_tensor(values):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()
    return np.asarray(values)


def copy(vector: Native) -> Native:
    return vector.clone() if _is_tensor(vector) else vector.copy()


def adopt(updates: Any) -> tuple[Backend, Native, Any]:
    """The backend for `updates`, their matrix as it takes it, and their prototype for `give_back`."""
    try:
        if isinstance(updates, list | tuple) and updates and _is_tensor(updates[0]):
            updates = sys.modules["torch"].stack(updates)
        elif not _is_tensor(updates):
            updates = np.asarray(updates)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SettingError(f"updates must be vectors of one length: {error}") from None
    if updates.ndim != 2 or updates.shape[1] == 0:
        raise SettingError(
            f"updates must be an (n, d) matrix with d ≥ 1, not of shape {tuple(updates.shape)}"
        )
    on_device = _is_tensor(updates) and updates.is_cuda and _triton_works()
    matrix = updates.detach() if on_device else host(updates)
    dtype = host(updates.new_empty(0, device="cpu")).dtype if on_device else matrix.dtype
    if dtype.kind not in "fiub":
        raise SettingError(f"updates must be real numbers, not {updates.dtype}")
    module = _backend("gpu" if on_device else "cpu")
    return module, module.prepare(matrix, single=dtype.kind == "f" and dtype.itemsize <= 4), updates


def give_back(vector: Native, prototype: Any) -> Any:
    """`vector` as the kind of array that the updates came in."""
    if isinstance(prototype, np.ndarray):
        return vector.astype(prototype.dtype, copy=False) if prototype.dtype.kind == "f" else vector
    tensor = sys.modules["torch"].as_tensor(vector, device=prototype.device)
    return tensor.to(prototype.dtype) if prototype.is_floating_point() else tensor


@cache
def _backend(name: str) -> Any:
    """The backend of that name, loaded on first use since numba and torch are slow to import."""
    return import_module(f"{__name__}.{name}")


@cache
def _triton_works() -> bool:
    """Whether CUDA kernels can be compiled here. If not, tensors are aggregated on the CPU and sent back."""
    if find_spec("triton") is None or not (os.environ.get("CC") or which("gcc") or which("clang")):
        return False
    return tuple(map(int, import_module("triton").__version__.split(".")[:2])) >= (3, 6)


def _is_tensor(values: Any) -> bool:
    return type(values) is not np.ndarray and isinstance(
        values, getattr(sys.modules.get("torch"), "Tensor", ())
    )
