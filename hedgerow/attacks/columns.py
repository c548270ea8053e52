"""Statistics of each column of a wide matrix, in one compiled pass. Import it on first use."""

from collections.abc import Callable

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels.compiler import compiled
from hedgerow.rules.kernels.threads import in_parallel

WIDTH = 32_768
"""The columns that one thread takes at a time: their running sums stay in its cache."""


def deviation(matrix: Array, mean: Array) -> Array:
    """The sample standard deviation of each column about `mean`."""
    squares = np.zeros(matrix.shape[1])
    _by_columns(lambda start, stop: _add_squares(matrix, mean, squares, start, stop), matrix)
    return np.sqrt(squares / max(len(matrix) - 1, 1)).astype(matrix.dtype)


def extremes(matrix: Array) -> tuple[Array, Array]:
    """The least and the greatest value of each column."""
    low, high = matrix[0].copy(), matrix[0].copy()
    _by_columns(lambda start, stop: _widen(matrix, low, high, start, stop), matrix)
    return low, high


def _by_columns(work: Callable[[int, int], None], matrix: Array) -> None:
    columns = matrix.shape[1]
    in_parallel(lambda part: work(part * WIDTH, min((part + 1) * WIDTH, columns)), -(-columns // WIDTH))


@compiled
def _add_squares(matrix: Array, mean: Array, squares: Array, start: int, stop: int) -> None:
    centre, sums = mean[start:stop], squares[start:stop]
    for index in range(len(matrix)):
        row = matrix[index, start:stop]
        for column in range(len(row)):
            sums[column] += np.float64(row[column] - centre[column]) ** 2


@compiled
def _widen(matrix: Array, low: Array, high: Array, start: int, stop: int) -> None:
    lows, highs = low[start:stop], high[start:stop]
    for index in range(len(matrix)):
        row = matrix[index, start:stop]
        for column in range(len(row)):
            lows[column] = min(lows[column], row[column])
            highs[column] = max(highs[column], row[column])
