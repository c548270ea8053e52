"""The reference set: the nodes whose noise is learnt.

Were it everyone, attackers who jitter their push would teach Sieve that it is noise.
"""

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import lowest
from hedgerow.rules.kernels import Floats, Indices, Mask

SHARE = 0.4
"""The share of the eligible nodes that are members."""
FEWEST = 32
"""The least number of members. Fewer would miss the directions in which the others' data is noisy."""
FADE = 0.98
"""The decay, each round, of a node's suspicion."""


def suspicions(before: Floats, residuals: Array) -> Floats:
    """Each node's running score for how much of its noise lies along the others', as a common jitter does."""
    if len(before) <= FEWEST:
        return FADE * before
    products = (residuals @ residuals.T).astype(float)
    squares = products.diagonal()
    shared = (products**2 / np.maximum(squares, 1e-18)).sum(1) - squares
    return FADE * before + (shared - shared.mean()) / max(shared.std(), 1e-9)


def members(suspicions: Floats, eligible: Mask) -> Indices:
    """The least suspect of the `eligible` rows."""
    rows = np.flatnonzero(eligible)
    return np.sort(rows[lowest(suspicions[rows], max(int(SHARE * len(rows)), FEWEST))])
