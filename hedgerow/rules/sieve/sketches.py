"""Two short summaries of each update, on secret choices. Each has a mean square of about 1.

Rows count towards that scale by their `weights`, and those of weight zero come out as zero.
"""

import numpy as np

from hedgerow.rules.kernels import Floats
from hedgerow.rules.updates import Updates

WIDTH = 509
"""The length of a sketch. It is a prime, so that the rows of a layer do not fold onto one another."""
SAMPLES = 8
"""How many coordinates are summed into each entry of a `scaled` one."""


def scaled(updates: Updates, secret: int, weights: Floats) -> Floats:
    """Some coordinates, each over its root mean square.

    That is the scale on which Adam moves, and on which harm can hide from plain distances.
    """
    count = min(WIDTH * SAMPLES, updates.d)
    columns = np.random.default_rng(secret).choice(updates.d, count, replace=False)
    sample = np.zeros((updates.n, -(-count // WIDTH) * WIDTH))
    sample[:, :count] = updates.columns(columns).array()
    sample[weights == 0] = 0
    squares = np.einsum("i,ij,ij->j", weights / weights.sum(), sample, sample)
    sample *= 1 / np.sqrt(np.where(squares > 0, squares * count, np.inf))
    return sample.reshape(updates.n, -1, WIDTH).sum(1)


def plain(updates: Updates, secret: int, weights: Floats) -> Floats:
    """Every coordinate, as it is, so that harm cannot hide in a few of them, such as the last layer's."""
    signs = np.random.default_rng(secret).choice([-1.0, 1.0], updates.d // WIDTH + 1)
    rows = updates.folded(signs, WIDTH)
    rows[weights == 0] = 0
    return rows / (np.sqrt(np.einsum("i,ij,ij", weights / weights.sum(), rows, rows)) or 1)
