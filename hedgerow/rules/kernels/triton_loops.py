"""The CUDA counterparts of `loops`. Triton compiles them on first use and caches them."""
# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as the types of a kernel's arguments, so pointers and sizes have none.

from inspect import signature

import triton
import triton.language as tl


def kernel(function):
    """Compile once for all sizes and alignments, so that neither changes the order of a sum."""
    arguments = [name for name in signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=arguments, do_not_specialize_on_alignment=arguments)


@kernel
def measure(matrix, vector, out, d, span, MODE: tl.constexpr, BLOCK: tl.constexpr):
    """out[:, row, part] = ‖x‖² (mode 0), that and ⟨x, v⟩ (1), or ‖x − v‖² (2), over one span of columns."""
    row, part = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    squares, dots = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
    for left in range(0, span, BLOCK):
        columns = part * span + left + tl.arange(0, BLOCK)
        x = tl.load(matrix + row * d + columns, columns < d, 0).to(tl.float64)
        if MODE > 0:
            v = tl.load(vector + columns, columns < d, 0).to(tl.float64)
            if MODE == 1:
                dots += x * v
            else:
                x -= v
        squares += x * x
    target = out + row * tl.num_programs(1) + part
    tl.store(target, tl.sum(squares))
    tl.store(target + tl.num_programs(0) * tl.num_programs(1), tl.sum(dots))


@kernel
def combine(matrix, weights, base, out, n, d, BASE: tl.constexpr, BLOCK: tl.constexpr):
    """out = Σ wᵢxᵢ, plus weights[n] · base."""
    columns = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float64)
    if BASE:
        total += tl.load(weights + n) * tl.load(base + columns, columns < d, 0).to(tl.float64)
    row = matrix + columns
    for i in tl.range(n, loop_unroll_factor=4):
        weight = tl.load(weights + i)
        total += weight * tl.load(row, columns < tl.where(weight != 0, d, 0), 0).to(tl.float64)
        row += d
    tl.store(out + columns, total, columns < d)


@kernel
def gram(matrix, centre, out, n, d, span, TILE: tl.constexpr, BLOCK: tl.constexpr):
    """out[part] = the Gram matrix of the rows less `centre`, and of `centre`, over one span of columns."""
    part = tl.program_id(2).to(tl.int64)
    i = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    if tl.program_id(0) >= tl.program_id(1):
        total = tl.zeros([TILE, TILE], tl.float64)
        for left in range(0, span, BLOCK):
            columns = part * span + left + tl.arange(0, BLOCK)[None, :]
            origin = tl.load(centre + columns, columns < d, 0).to(tl.float64)
            first = _centred(matrix, origin, i, columns, n, d)
            second = _centred(matrix, origin, j, columns, n, d)
            total = tl.dot(first, tl.trans(second), total, out_dtype=tl.float64)
        target, across = out + part * (n + 1) * (n + 1), tl.trans(j)
        tl.store(target + i * (n + 1) + across, total, (i <= n) & (across <= i))
        tl.store(target + across * (n + 1) + i, total, (i <= n) & (across < i))


@triton.jit
def _centred(matrix, origin, rows, columns, n, d):
    values = tl.load(matrix + rows * d + columns, (rows < n) & (columns < d), 0).to(tl.float64)
    return tl.where(rows < n, values - origin, origin)


@kernel
def middle(
    matrix,
    mix,
    out,
    sources,
    n,
    d,
    trim,
    keep,
    MIX: tl.constexpr,
    NEAREST: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Sort each column, drop `trim` from each end, and average the `keep` nearest the median."""
    flat = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns, ranks = flat[:, None], tl.arange(0, ROWS)[None, :]
    if MIX:
        tile = tl.zeros([BLOCK, ROWS], matrix.dtype.element_ty)
        row = matrix + columns
        for i in tl.range(sources, loop_unroll_factor=4):
            tile += tl.load(row, columns < d, 0) * tl.load(mix + ranks * sources + i, ranks < n, 0)
            row += d
    else:
        tile = tl.load(matrix + ranks.to(tl.int64) * d + columns, (ranks < n) & (columns < d), 0)
    tile = tl.sort(tl.where(ranks < n, tile, float("inf")))
    wide, first = tile.to(tl.float64), tl.zeros([BLOCK, 1], tl.int32) + trim
    if NEAREST:
        # The nearest values are a run of `keep`. It moves up while its first is the farther of a pair.
        middles = tl.where(ranks == (n - 1) // 2, wide, 0) + tl.where(ranks == n // 2, wide, 0)
        later = tl.gather(tile, tl.broadcast_to(tl.minimum(ranks + keep, ROWS - 1), [BLOCK, ROWS]), 1)
        moves = (
            (wide + later < tl.sum(middles, 1, keep_dims=True)) & (ranks >= trim) & (ranks + keep < n - trim)
        )
        first += tl.sum(moves.to(tl.int32), 1, keep_dims=True)
    kept = tl.where((ranks >= first) & (ranks < first + keep), wide, 0)
    tl.store(out + flat, tl.sum(kept, 1) / keep, flat < d)
