"""Curvature: whether a node asks for less of a step once it has been taken.

A loss curves upwards around its minimum, so ⟨update, step⟩ is smaller after the step than before it. This
is the secant condition, and it holds whatever the node's data. It is reversed for a node that climbs.
"""

from dataclasses import replace

import numpy as np

from hedgerow.rules.algebra import median
from hedgerow.rules.kernels import Floats, Mask
from hedgerow.rules.sieve.memory import NodeRecords

AGREED = 2 / 3
"""A round counts only if this share of the voters meet the condition, as a loss is not always convex."""
LARGEST = 30.0
"""The most that one drop counts for, in median drops, so that a spike does not hide those that follow."""
FADE = 0.9
"""The decay of the evidence, in each round that counts."""
CONCAVE = -2.5, -1.5
"""The t-statistics of a node's curvature at which it is rejected, and at which it has full weight."""


def after(nodes: NodeRecords, along: Floats, paired: Mask, voters: Mask) -> NodeRecords:
    """With a round's evidence. `along` is ⟨update, last step⟩. The `paired` nodes were in the last round."""
    drops = (nodes.along - along) * paired
    if (heard := voters & paired).sum() < 3 or (drops[heard] > 0).mean() < AGREED:
        return nodes
    usual = median(np.abs(drops[heard]))
    drops = np.clip(drops, -LARGEST * usual, LARGEST * usual) / usual
    fade = np.where(paired, FADE, 1)
    return replace(
        nodes,
        curvatures=fade * nodes.curvatures + drops,
        curvature_squares=fade**2 * nodes.curvature_squares + drops**2,
    )


def factors(nodes: NodeRecords) -> Floats:
    """The share of its weight that each node keeps."""
    return np.interp(nodes.curvatures / np.sqrt(np.maximum(nodes.curvature_squares, 1e-200)), CONCAVE, (0, 1))
