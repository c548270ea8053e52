"""The compiled loops. Each reads the columns `start:stop` once, in blocks that fit the cache.

Inner loops run from 0 over slices: numba then drops its test for negative indices, and LLVM vectorises.
"""

from typing import Any

import numpy as np

from hedgerow.rules.kernels.compiler import LANES, blend, compiled, order_pair, reordered

BLOCK = 1024
"""Columns per block."""
PITCH = BLOCK + 16
"""Values from one row of a Gram panel to the next. The gap keeps rows out of one another's cache sets."""
BAND = 64
"""Rows of a Gram panel that stay in the second-level cache together."""


@reordered
def measure(matrix: Any, vector: Any, out: Any, start: int, stop: int) -> None:
    """Add each row's ‖x‖², ⟨x, v⟩ and ‖x − v‖² to `out`. An empty `vector` asks for the first alone."""
    for left in range(start, stop, 16 * BLOCK):
        right = min(left + 16 * BLOCK, stop)
        other = vector[left:right]
        for i in range(len(matrix)):
            row = matrix[i, left:right]
            square = dot = gap = 0.0
            if len(other):
                for k in range(len(row)):
                    x, v = np.float64(row[k]), np.float64(other[k])
                    square += x * x
                    dot += x * v
                    gap += (x - v) * (x - v)
            else:
                for k in range(len(row)):
                    square += np.float64(row[k]) * np.float64(row[k])
            out[0, i] += square
            out[1, i] += dot
            out[2, i] += gap if len(other) else square


@compiled
def combine(
    matrix: Any, weights: Any, base: Any, share: float, total: Any, out: Any, start: int, stop: int
) -> bool:
    """out = Σ wᵢxᵢ + share · base, summed in the doubles of `total`. Returns whether it is finite."""
    finite = True
    for left in range(start, stop, len(total)):
        right = min(left + len(total), stop)
        width = right - left
        row = base[left:right]
        for k in range(width):
            total[k] = share * row[k] if len(row) else 0.0
        for i in range(len(matrix)):
            if weights[i] != 0:
                weight, row = weights[i], matrix[i, left:right]
                for k in range(width):
                    total[k] += weight * row[k]
        target = out[left:right]
        for k in range(width):
            target[k] = total[k]
            finite &= abs(total[k]) < np.inf
    return finite


@compiled
def gram(matrix: Any, centre: Any, panel: Any, out: Any, start: int, stop: int) -> None:
    """Add the Gram matrix of the rows less `centre`, and of `centre` itself, to `out`.

    `panel` is zeroed scratch, in the precision to multiply in; it and `out` are padded to fours of rows.
    """
    n, size = len(matrix), len(out)
    for left in range(start, stop, BLOCK):
        width = min(BLOCK, stop - left)
        origin, last = centre[left : left + width], panel[n]
        for k in range(width):
            last[k] = origin[k]
        for i in range(n):
            row, target = matrix[i, left : left + width], panel[i]
            for k in range(width):
                target[k] = row[k] - last[k]
        for band in range(0, size, BAND):
            for i in range(band, size, 4):
                for j in range(band, min(band + BAND, i + 4), 4):
                    _four_by_four(panel, i, j, width, out)
    for i in range(size):
        for j in range(i):
            out[j, i] = out[i, j]


@reordered
def _four_by_four(panel: Any, i: int, j: int, width: int, out: Any) -> None:
    """Sixteen dot products at once, so that each value loaded is used four times."""
    zero = panel.dtype.type(0)
    ap = aq = ar = au = bp = bq = br = bu = cp = cq = cr = cu = dp = dq = dr = du = zero
    i, j = max(i, 0), max(j, 0)
    for k in range(width):
        a, b, c, d = panel[i, k], panel[i + 1, k], panel[i + 2, k], panel[i + 3, k]
        p, q, r, u = panel[j, k], panel[j + 1, k], panel[j + 2, k], panel[j + 3, k]
        ap, aq, ar, au = ap + a * p, aq + a * q, ar + a * r, au + a * u
        bp, bq, br, bu = bp + b * p, bq + b * q, br + b * r, bu + b * u
        cp, cq, cr, cu = cp + c * p, cq + c * q, cr + c * r, cu + c * u
        dp, dq, dr, du = dp + d * p, dq + d * q, dr + d * r, du + d * u
    sums = (ap, aq, ar, au, bp, bq, br, bu, cp, cq, cr, cu, dp, dq, dr, du)
    for k in range(16):
        out[i + k // 4, j + k % 4] += sums[k]


@compiled
def guess_centre(matrix: Any) -> int:
    """A row that is probably among the majority: of a few, the nearest to the rest on a few columns."""
    n, d = matrix.shape
    rows, columns = max(n // 8, 1), max(d // 24, 1) | 1
    best, least = 0, np.inf
    for i in range(0, n, rows):
        spread = 0.0
        for j in range(0, n, rows):
            for k in range(columns // 2, d, columns):
                spread += abs(matrix[i, k] - matrix[j, k])
        if spread < least:
            best, least = i, spread
    return best


@compiled
def middle(
    matrix: Any,
    rows: Any,
    ends: Any,
    sources: Any,
    weights: Any,
    network: Any,
    trim: int,
    keep: int,
    panel: Any,
    mixed: Any,
    total: Any,
    out: Any,
    start: int,
    stop: int,
) -> bool:
    """Sort each column of `rows`, drop `trim` from each end, and average the `keep` nearest the median.

    If `ends` is not empty, it, `sources` and `weights` are a sparse matrix that mixes the rows first.
    `panel` holds tiles of `LANES` columns, which the network sorts side by side.
    Returns whether every value read was finite.
    """
    finite = True
    for left in range(start, stop, len(panel) * LANES):
        width = min(len(panel) * LANES, stop - left)
        tiles = (width + LANES - 1) // LANES
        for i in range(len(rows)):
            row = matrix[rows[i], left : left + width]
            for k in range(width):
                finite &= abs(row[k]) < np.inf
            for t in range(width // LANES):
                for k in range(LANES):
                    panel[t, i, k] = row[t * LANES + k]
            for k in range(width % LANES):
                panel[tiles - 1, i, k] = row[(tiles - 1) * LANES + k]
        for t in range(tiles):
            tile = panel[t]
            if len(ends):
                for i in range(len(mixed)):
                    blend(mixed, i, tile, sources, weights, ends[i], ends[i + 1])
                tile = mixed
            for pair in range(len(network)):
                order_pair(tile, network[pair, 0], network[pair, 1])
            _average(tile[trim : len(tile) - trim], keep, total)
            target = out[left + t * LANES : stop]
            for k in range(min(LANES, len(target))):
                target[k] = total[k]
    return finite


@compiled
def _average(tile: Any, keep: int, total: Any) -> None:
    """total = the mean of the `keep` values nearest the median, in each lane of a sorted tile."""
    n = len(tile)
    if keep < n:
        # The nearest values are a run of `keep`, so of two that lie `keep` apart only one is in it.
        below, above = tile[(n - 1) // 2], tile[n // 2]
        for k in range(LANES):
            total[k] = np.float64(below[k]) + above[k]
        for i in range(n - keep - 1, -1, -1):
            low, high = tile[i], tile[i + keep]
            for k in range(LANES):
                a, b = low[k], high[k]
                low[k] = b if np.float64(a) + b < total[k] else a
    for k in range(LANES):
        total[k] = 0.0
    share = 1.0 / keep
    for i in range(keep):
        for k in range(LANES):
            total[k] += share * tile[i, k]


@compiled
def adamw(weights: Any, slope: Any, mean: Any, square: Any, step: int, rate: float, decay: float) -> None:
    """One AdamW step on flat float32 arrays, in one pass."""
    single = np.float32
    shrink, pace, unbias = (
        single(1 - rate * decay),
        single(rate / (1 - 0.9**step)),
        single(1 / (1 - 0.999**step)),
    )
    for k in range(len(weights)):
        mean[k] = single(0.9) * mean[k] + single(0.1) * slope[k]
        square[k] = single(0.999) * square[k] + single(0.001) * slope[k] * slope[k]
        weights[k] = shrink * weights[k] - pace * mean[k] / (np.sqrt(unbias * square[k]) + single(1e-8))
