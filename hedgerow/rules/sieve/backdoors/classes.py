"""Which classes a node holds, as its update of the last layer shows.

After a ReLU that layer's inputs are never negative. So training on data without some class lowers all of
that class's weights, and only a node that has the class raises any.
"""

from collections.abc import Sequence

import numpy as np

from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.sieve.backdoors.layer import Layer
from hedgerow.rules.updates import Updates

LACKS, HOLDS = 1e-3, 0.5
"""Of the energy in a class's weights, the share that raises them if a node lacks the class, and holds it."""


def hold_new_class(updates: Updates, layers: Sequence[Layer], rows: Indices, others: Indices) -> Mask:
    """Which of `rows` hold a class that all of the `others` lack. None do unless a layer ends the model."""
    last = max(layers, key=lambda layer: layer.start)
    if max(last.span.stop, last.bias or 0) + last.outputs < updates.d:
        return np.zeros(len(rows), bool)
    lacked = (_raised(updates, last, others) < LACKS).all(0)
    return (_raised(updates, last, rows) > HOLDS) @ lacked


def _raised(updates: Updates, layer: Layer, rows: Indices) -> Floats:
    """That share, for each row and class. An update is subtracted, so its negative values raise."""
    shares = np.zeros((len(rows), layer.outputs))
    for share, row in zip(shares, rows.tolist(), strict=True):
        weights = layer.part(updates, row, 1.0).astype(float)
        share[:] = (np.minimum(weights, 0) ** 2).sum(1) / np.maximum((weights**2).sum(1), 1e-300)
    return shares
