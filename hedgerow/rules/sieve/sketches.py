"""Two short summaries of each update, on secret choices."""

from functools import lru_cache

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels import Floats, Indices
from hedgerow.rules.updates import Updates

WIDTH = 509
"""The length of a sketch. It is a prime, so that the rows of a layer do not fold onto one another."""
SAMPLES = 8
"""How many coordinates are summed into each entry of a `scaled` one."""


def scaled(updates: Updates, secret: int, scales: Floats, weights: Floats) -> Array:
    """Some coordinates of the updates times their `scales`, each over its root mean square by `weights`.

    That is the scale on which Adam moves, and on which harm can hide from plain distances. Rows of weight
    zero come out as zero.
    """
    columns, _ = _choices(secret, updates.d)
    sample = np.zeros((updates.n, -(-len(columns) // WIDTH) * WIDTH), np.float32)
    np.multiply(
        updates.columns(columns).array(), (scales * (weights > 0))[:, None], sample[:, : len(columns)]
    )
    squares = (weights / weights.sum()).astype(np.float32) @ np.square(sample)
    sample *= 1 / np.sqrt(np.where(squares > 0, squares * len(columns), np.inf))
    return sample.reshape(updates.n, -1, WIDTH).sum(1)


def folded(updates: Updates, secret: int) -> Floats:
    """Every coordinate, as it is, so that harm cannot hide in a few of them, such as the last layer's."""
    return updates.folded(_choices(secret, updates.d)[1], WIDTH)


def of_unit_length(rows: Floats, weights: Floats) -> Array:
    """`rows` on the scale of a `scaled` sketch, whose mean square by `weights` is about 1."""
    rows = rows * (weights > 0)[:, None]
    rows /= np.sqrt(weights @ np.einsum("ij,ij->i", rows, rows) / weights.sum()) or 1
    return np.clip(rows, -1e15, 1e15).astype("f")


def gram(rows: Array) -> Floats:
    """The Gram matrix of some sketches."""
    return (rows @ rows.T).astype(float)


@lru_cache(16)
def _choices(secret: int, size: int) -> tuple[Indices, Floats]:
    """The coordinates of a `scaled` sketch, and the signs of a `folded` one."""
    columns = np.random.default_rng(secret).choice(size, min(WIDTH * SAMPLES, size), replace=False)
    return columns, np.random.default_rng(secret).choice([-1.0, 1.0], size // WIDTH + 1)
