"""Chooses whose noise is learnt. Attackers who jitter their push would otherwise teach that it is noise."""

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import cosines, lowest, principal_scores
from hedgerow.rules.kernels import Floats, Indices, Mask

SHARE = 0.4
FEWEST = 32
"""Fewer jurors would miss the directions in which the others' data is noisy."""
PATTERNS = 8
FADE = 0.98


def doubts(before: Floats, surprises: Floats, habits: Array, trend: Array) -> Floats:
    """Each node's running score for two signs of such an attack, each too weak to reject it on.

    One is a large part in the round's main patterns of noise, from the Gram matrix of `surprises`. The other
    is a habit that opposes the `trend`; both of those are whitened.
    """
    if len(before) <= FEWEST:
        return FADE * before
    energies, scores = principal_scores(cosines(surprises), PATTERNS)
    leverage = (scores**2 / np.maximum(energies, 1e-9)).sum(1)
    return FADE * before + 3 * _standard(leverage) - _standard((habits @ trend).astype(float))


def jurors(doubts: Floats, eligible: Mask) -> Indices:
    rows = np.flatnonzero(eligible)
    return np.sort(rows[lowest(doubts[rows], max(int(SHARE * len(rows)), FEWEST))])


def _standard(values: Floats) -> Floats:
    return (values - values.mean()) / max(values.std(), 1e-9)
