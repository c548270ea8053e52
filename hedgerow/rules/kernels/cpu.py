"""The `Backend` for numpy arrays: compiled loops over parts of the columns, a thread to each part."""

from collections.abc import Callable
from math import isqrt, prod
from typing import Any, TypeVar

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels import TINY, Floats, Indices, host, loops
from hedgerow.rules.kernels.networks import RUN, network
from hedgerow.rules.kernels.threads import in_parallel
from hedgerow.rules.kernels.vectors import HEIGHT, LANES, WIDTH

T = TypeVar("T")

PART = 800_000
"""The fewest values that are worth a second thread."""
BLOCK = 16_384
"""The most columns of a weighted sum at a time: long runs for the memory, and a total that stays in cache."""


def prepare(matrix: Array, single: bool) -> Array:
    return _plain(matrix, np.float32 if single else np.float64)


def place(values: Any, like: Array) -> Array:
    return _plain(host(values), like.dtype)


def columns(matrix: Array, chosen: Indices | slice) -> Array:
    if isinstance(chosen, slice):
        return _plain(matrix[:, chosen], matrix.dtype)
    chosen, d = np.asarray(chosen, np.intp), matrix.shape[1]
    places = chosen.argsort()
    rising, out = chosen[places], np.empty((len(matrix), len(chosen)), matrix.dtype)
    if len(rising) and not -d <= rising[0] <= rising[-1] < d:
        raise IndexError(f"a column is out of bounds for updates of {d} values")
    _split_rows(lambda rows: loops.gather(matrix[rows], rising, places, out[rows]), len(out), 4 * out.size)
    return _plain(out, out.dtype)


def fold(matrix: Array, signs: Floats, width: int) -> Floats:
    out, factors = np.zeros((len(matrix), width), matrix.dtype), signs.astype(matrix.dtype)
    _split_rows(lambda rows: loops.fold(matrix[rows], factors, out[rows]), len(out), matrix.size)
    return out.astype(float, copy=False)


def add(matrix: Array, rows: list[Array]) -> Array:
    total = np.array(rows, np.float64)
    total += matrix
    return _plain(total, np.float64)


def measure(matrix: Array, vector: Array | None) -> Floats:
    return _measure(matrix, None, vector)


def gaps(matrix: Array, point: Array) -> Floats:
    return _measure(matrix, point, None)[0]


def _measure(matrix: Array, point: Array | None, vector: Array | None) -> Floats:
    def part(start: int, stop: int) -> Floats:
        out = np.empty((2, len(matrix) + 3))
        loops.measure(matrix, point, vector, out, start, stop)
        return out[:, :-3]

    return _total(_split(part, matrix))


def gram(matrix: Array, centre: Array, exact: bool = False) -> Floats:
    n = len(matrix)
    size = n + max(HEIGHT, WIDTH)

    def part(start: int, stop: int) -> Floats:
        # The 16 columns more keep rows out of one another's cache sets.
        pitch = _padded(min(loops.PANEL, stop - start), 16) + 16
        panel = _scratch((size, pitch), np.float64 if exact else matrix.dtype)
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
    rows, block = weights.nonzero()[0], min(BLOCK, max(len(out) // 16, 2048))

    def part(start: int, stop: int) -> bool:
        return loops.combine(matrix, rows, weights, base, share, np.empty(block), out, start, stop)

    return out, all(_split(part, matrix))


def middle(matrix: Array, mix: Floats | None, trim: int, keep: int) -> tuple[Array, bool]:
    n = len(matrix if mix is None else mix)
    rows, *sparse = _sparse(mix, matrix)
    pairs = network(n, trim, keep < n - 2 * trim)
    out = np.empty(matrix.shape[1], matrix.dtype)

    def part(start: int, stop: int) -> bool:
        tiles = (_scratch((_padded(count, RUN), LANES), matrix.dtype) for count in (len(rows), n))
        return loops.middle(
            matrix, rows, *sparse, pairs, trim, keep, *tiles, np.empty(LANES), out, start, stop
        )

    return out, all(_split(part, matrix))


def _sparse(mix: Floats | None, matrix: Array) -> tuple[Indices, Array, Indices, Indices, Array]:
    """The rows that `mix` reads and their scales, then its row ends, sources and weights in compressed form.

    Those three are empty if it only picks rows and scales them.
    """
    unmixed = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, matrix.dtype)
    if mix is None:
        return np.arange(len(matrix)), np.ones(len(matrix), matrix.dtype), *unmixed
    targets, columns = np.nonzero(mix)
    ends, weights = (
        np.searchsorted(targets, np.arange(len(mix) + 1)),
        mix[targets, columns].astype(matrix.dtype),
    )
    if (np.diff(ends) == 1).all():
        return columns.copy(), weights, *unmixed
    rows = np.flatnonzero(mix.any(0))
    return rows, np.ones(len(rows), matrix.dtype), ends, rows.searchsorted(columns), weights


def _split(part: Callable[[int, int], T], matrix: Array, least: int = 1) -> list[T]:
    """`part(start, stop)` over ranges of at least `least` columns, which the shape alone decides."""
    d = matrix.shape[1]
    parts = _parts(matrix.size, d // least)
    if parts == 1:
        return [part(0, d)]
    step = _padded(-(-d // parts), LANES)
    return in_parallel(lambda index: part(index * step, min(index * step + step, d)), -(-d // step))


def _split_rows(part: Callable[[slice], None], n: int, values: int) -> None:
    """`part(rows)` over ranges of n rows, for work that reads so many `values`."""
    parts = _parts(values, n)
    in_parallel(lambda index: part(slice(index * n // parts, (index + 1) * n // parts)), parts)


def _parts(values: int, most: int) -> int:
    """Into how many parts to split a pass over so many `values`: one, or an even number."""
    return min(isqrt(4 * values // PART), most, 16) // 2 * 2 or 1


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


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
