"""The compiled loops. Each reads the columns `start:stop` once, in blocks that fit the cache.

Inner loops run from 0 over slices: numba then drops its test for negative indices, and LLVM vectorises.
"""

from typing import Any

import numpy as np

from hedgerow.rules.kernels.compiler import compiled, fused, reordered
from hedgerow.rules.kernels.networks import RUN
from hedgerow.rules.kernels.vectors import (
    HEIGHT,
    LANES,
    WIDTH,
    add_dots,
    average,
    blend,
    fetch,
    keep_nearer,
    merge_runs,
    prefetch,
    sort_run,
)

PANEL = 512
"""The columns of a Gram panel: `WIDTH` rows of it stay in the first-level cache."""
BAND = 32 * HEIGHT
"""Rows of a Gram panel that stay in the second-level cache together."""


@reordered
def measure(matrix: Any, point: Any, vector: Any, out: Any, start: int, stop: int) -> None:
    """Write each row's ‖x − point‖² and ⟨x − point, vector⟩ to `out`, which is padded to fours of rows.

    Either may be None, for zero, and the loop is then compiled without it.
    """
    last = len(matrix) - 1
    origin = matrix[0, start:stop] if point is None else point[start:stop]
    other = origin if vector is None else vector[start:stop]
    for i in range(0, len(matrix), 4):
        p, q = matrix[i, start:stop], matrix[min(i + 1, last), start:stop]
        r, u = matrix[min(i + 2, last), start:stop], matrix[min(i + 3, last), start:stop]
        aa = bb = cc = dd = av = bv = cv = dv = 0.0
        for k in range(len(p)):
            centre = 0.0 if point is None else np.float64(origin[k])
            a, b, c, d = p[k] - centre, q[k] - centre, r[k] - centre, u[k] - centre
            aa, bb, cc, dd = aa + a * a, bb + b * b, cc + c * c, dd + d * d
            if vector is not None:
                v = other[k]
                av, bv, cv, dv = av + a * v, bv + b * v, cv + c * v, dv + d * v
        for k in range(4):
            out[0, i + k], out[1, i + k] = (aa, bb, cc, dd)[k], (av, bv, cv, dv)[k]


@reordered
def fold(matrix: Any, signs: Any, out: Any) -> None:
    """Cut each row into pieces as wide as `out`, and add them to its row of `out`, each times its sign."""
    width = out.shape[1]
    fours = matrix.shape[1] // width // 4
    for i in range(len(matrix)):
        row, total = matrix[i], out[i]
        for j in range(fours):  # Pieces that lie far apart, since memory serves four streams faster than one.
            a, b, c, d = signs[j], signs[j + fours], signs[j + 2 * fours], signs[j + 3 * fours]
            p, q = row[j * width :], row[(j + fours) * width :]
            r, u = row[(j + 2 * fours) * width :], row[(j + 3 * fours) * width :]
            for k in range(width):
                total[k] += a * p[k] + b * q[k] + c * r[k] + d * u[k]
        for j in range(4 * fours, len(signs)):
            a, p = signs[j], row[j * width : (j + 1) * width]
            for k in range(len(p)):
                total[k] += a * p[k]


@compiled
def gather(matrix: Any, columns: Any, places: Any, out: Any) -> None:
    """out[:, places] = matrix[:, columns]. Memory serves them fastest in rising order, all rows at once."""
    for k in range(len(columns)):
        column, place = columns[k], places[k]
        for i in range(len(matrix)):
            out[i, place] = matrix[i, column]


@fused
def combine(
    matrix: Any, rows: Any, weights: Any, base: Any, share: float, total: Any, out: Any, start: int, stop: int
) -> bool:
    """out = Σ wᵢxᵢ over `rows`, plus share · base, summed in `total`. Returns whether it is finite."""
    finite, fours = True, len(rows) // 4 * 4
    for left in range(start, stop, len(total)):
        right = min(left + len(total), stop)
        width = right - left
        p = base[left:right]
        for k in range(width):
            total[k] = share * p[k] if len(p) else 0.0
        for i in range(0, fours, 4):
            a, b, c, d = weights[rows[i]], weights[rows[i + 1]], weights[rows[i + 2]], weights[rows[i + 3]]
            p, q = matrix[rows[i], left:right], matrix[rows[i + 1], left:right]
            r, u = matrix[rows[i + 2], left:right], matrix[rows[i + 3], left:right]
            for k in range(width):
                total[k] = total[k] + a * p[k] + b * q[k] + c * r[k] + d * u[k]
        for i in range(fours, len(rows)):
            a, p = weights[rows[i]], matrix[rows[i], left:right]
            for k in range(width):
                total[k] += a * p[k]
        target = out[left:right]
        for k in range(width):
            target[k] = total[k]
            finite &= abs(total[k]) < np.inf
    return finite


@compiled
def gram(matrix: Any, centre: Any, panel: Any, out: Any, start: int, stop: int) -> None:
    """Add the Gram matrix of the rows less `centre`, and of `centre` itself, to `out`.

    `panel` is scratch, in the precision to multiply in. It and `out` are padded with rows of zeros.
    """
    n, d = matrix.shape
    for left in range(start, stop, PANEL):
        width = min(PANEL, stop - left)
        origin, last = centre[left : left + width], panel[n]
        for k in range(width):
            last[k] = origin[k]
        for i in range(n):
            row, target = matrix[i, left : left + width], panel[i]
            for k in range(width):
                target[k] = row[k] - last[k]
        if width < PANEL:
            for i in range(n + 1):
                for k in range(width, panel.shape[1]):
                    panel[i, k] = 0
        coming = 0  # The row of the next panel that is loaded while this one is multiplied.
        for band in range(0, n + 1, BAND):
            end = min(band + BAND, n + 1)
            for j in range(0, end, WIDTH):
                for i in range(max(band, j - j % HEIGHT), end, HEIGHT):
                    add_dots(out, panel, i, j, width, matrix, coming * d + left + PANEL)
                    coming = min(coming + 1, n - 1)
    for i in range(n + 1):
        for j in range(i):
            out[j, i] = out[i, j]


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
    scales: Any,
    ends: Any,
    sources: Any,
    weights: Any,
    network: Any,
    trim: int,
    keep: int,
    given: Any,
    mixed: Any,
    total: Any,
    out: Any,
    start: int,
    stop: int,
) -> bool:
    """Sort each column of `rows`, drop `trim` from each end, and average the `keep` nearest the median.

    The rows are first multiplied by `scales`, and then mixed by the sparse matrix of `ends`, `sources` and
    `weights` unless that is empty.
    `given` and `mixed` are tiles of `LANES` columns, padded to whole runs, which are sorted side by side.
    Returns whether every value was finite as it was read; if not, `out` means nothing.
    """
    n, tile = (len(ends) - 1, mixed) if len(ends) else (len(rows), given)
    finite, loads = True, len(rows) // max(len(network), 1) + 1
    for left in range(start, stop, LANES):
        width = min(LANES, stop - left)
        for i in range(len(rows)):
            if width == LANES:
                finite &= fetch(given, i, scales, matrix, rows[i], left)
            else:
                for k in range(width):
                    value = matrix[rows[i], left + k]
                    given[i, k] = scales[i] * value
                    finite &= abs(value) < np.inf
        for i in range(len(ends) - 1):
            blend(mixed, i, given, sources, weights, ends[i], ends[i + 1])
        for i in range(n, len(tile)):
            for k in range(LANES):
                tile[i, k] = np.inf
        for run in range(len(tile) // RUN):
            sort_run(tile, run)
        for step in range(len(network)):
            for i in range(step * loads, min(step * loads + loads, len(rows))):
                prefetch(matrix, rows[i], left + 2 * LANES)
            merge_runs(tile, network[step, 0], network[step, 1])
        _average(tile[trim : n - trim], keep, total)
        target = out[left:stop]
        for k in range(width):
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
            keep_nearer(tile, i, i + keep, total)
    average(total, tile, keep)
