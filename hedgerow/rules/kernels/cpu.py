"""The `Backend` for numpy arrays: compiled loops over parts of the columns, a thread to each part."""

from collections.abc import Callable
from math import isqrt, prod
from typing import Any, TypeVar

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels import Floats, Indices, host, loops
from hedgerow.rules.kernels.compiler import LANES
from hedgerow.rules.kernels.networks import network
from hedgerow.rules.kernels.threads import in_parallel

T = TypeVar("T")

PART = 800_000
"""The fewest values that are worth a second thread."""
TINY = 1e-24
"""Squared distances below this have lost terms to underflow in single precision."""


def prepare(matrix: Array, single: bool) -> Array:
    return _plain(matrix, np.float32 if single else np.float64)


def place(values: Any, like: Array) -> Array:
    return _plain(host(values), like.dtype)


def columns(matrix: Array, chosen: Indices | slice) -> Array:
    return _plain(matrix[:, chosen] if isinstance(chosen, slice) else matrix.take(chosen, 1), matrix.dtype)


def add(matrix: Array, rows: list[Array]) -> Array:
    total = np.array(rows, np.float64)
    total += matrix
    return _plain(total, np.float64)


def measure(matrix: Array, vector: Array | None) -> Floats:
    other = matrix[0, :0] if vector is None else vector

    def part(start: int, stop: int) -> Floats:
        out = np.zeros((2, len(matrix)))
        loops.measure(matrix, other, out, start, stop)
        return out

    return _total(_split(part, matrix))


def gaps(matrix: Array, point: Array) -> Floats:
    def part(start: int, stop: int) -> Floats:
        out = np.empty(len(matrix) + 3)
        loops.gaps(matrix, point, out, start, stop)
        return out[:-3]

    return _total(_split(part, matrix))


def gram(matrix: Array, centre: Array, exact: bool = False) -> Floats:
    n = len(matrix)
    size = (n + 4) // 4 * 4

    def part(start: int, stop: int) -> Floats:
        panel = _scratch(
            (size, min(loops.PITCH, (stop - start + 15) // 16 * 16)), np.float64 if exact else matrix.dtype
        )
        panel[n + 1 :] = 0
        out = np.zeros((size, size))
        loops.gram(matrix, centre, panel, out, start, stop)
        return out

    products = _total(_split(part, matrix, least=16 * n))[: n + 1, : n + 1]
    squares = sorted(products.diagonal().tolist()[:n])
    in_range = sum(squares) + products[n, n] < np.inf and (n == 1 or squares[n // 2] > TINY)
    return products if in_range or exact or matrix.itemsize == 8 else gram(matrix, centre, exact=True)


def central_gram(matrix: Array) -> Floats:
    return gram(matrix, matrix[loops.guess_centre(matrix)])


def combine(matrix: Array, weights: Floats, base: Array | None, share: float) -> tuple[Array, bool]:
    out = np.empty(matrix.shape[1], matrix.dtype)
    base = matrix[0, :0] if base is None else base
    rows = weights.nonzero()[0]

    def part(start: int, stop: int) -> bool:
        return loops.combine(matrix, rows, weights, base, share, np.empty(2 * loops.BLOCK), out, start, stop)

    return out, all(_split(part, matrix))


def middle(matrix: Array, mix: Floats | None, trim: int, keep: int) -> tuple[Array, bool]:
    n = len(matrix if mix is None else mix)
    rows, *sparse = _sparse(mix, matrix)
    pairs = network(n, trim, keep < n - 2 * trim)
    out = np.empty(matrix.shape[1], matrix.dtype)
    tiles = max(1, min(loops.BLOCK, 65_536 // len(rows), matrix.shape[1] // 16) // LANES)

    def part(start: int, stop: int) -> bool:
        panel, mixed = _scratch((tiles, len(rows), LANES), matrix.dtype), _scratch((n, LANES), matrix.dtype)
        return loops.middle(
            matrix, rows, *sparse, pairs, trim, keep, panel, mixed, np.empty(LANES), out, start, stop
        )

    return out, all(_split(part, matrix))


def _sparse(mix: Floats | None, matrix: Array) -> tuple[Indices, Indices, Indices, Array]:
    """The rows that `mix` reads, then its row ends, sources and weights in compressed form."""
    if mix is None:
        nothing = np.empty(0, np.intp)
        return np.arange(len(matrix)), nothing, nothing, np.empty(0, matrix.dtype)
    rows = np.flatnonzero(mix.any(0))
    targets, sources = np.nonzero(mix[:, rows])
    ends = np.searchsorted(targets, np.arange(len(mix) + 1))
    return rows, ends, sources.copy(), mix[targets, rows[sources]].astype(matrix.dtype)


def _split(part: Callable[[int, int], T], matrix: Array, least: int = 1) -> list[T]:
    """`part(start, stop)` over ranges of at least `least` columns, which the shape alone decides."""
    d = matrix.shape[1]
    parts = min(isqrt(4 * matrix.size // PART), d // least, 16)
    if parts < 2:
        return [part(0, d)]
    step = -(-d // (parts // 2 * 2 * LANES)) * LANES
    return in_parallel(lambda index: part(index * step, min(index * step + step, d)), -(-d // step))


def _total(parts: list[Floats]) -> Floats:
    if len(parts) > 1:
        with np.errstate(all="ignore"):
            for part in parts[1:]:
                parts[0] += part
    return parts[0]


def _plain(array: Array, dtype: Any) -> Array:
    """A contiguous, aligned, read-only view or copy: the one kind of array that loops are compiled for."""
    array = np.ascontiguousarray(array, dtype)
    array = array.view() if array.flags.aligned else array.copy()
    array.setflags(write=False)
    return array


def _scratch(shape: tuple[int, ...], dtype: Any) -> Array:
    """Uninitialised memory that starts on a cache line."""
    memory = np.empty(prod(shape) + 16, dtype)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)
