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
SLIGHT = 0.3
"""The least noise in a drop, in median drops, so that a steady but slight rise is no evidence."""
FADE = 0.9
"""The decay of the evidence, in each round that counts."""
CONCAVE = -2.5, -1.5
"""The t-statistics of a node's curvature at which it is rejected, and at which it has full weight."""


def before_step(nodes: NodeRecords, sketches: Floats, step: Floats) -> NodeRecords:
    """With what the next round compares the updates that made this `step` with."""
    return replace(nodes, along=sketches @ step, lengths=np.linalg.norm(sketches, axis=1))


def after(nodes: NodeRecords, sketches: Floats, step: Floats, paired: Mask, voters: Mask) -> NodeRecords:
    """With the evidence of the updates that follow `step`. The `paired` nodes were in the last round.

    A falling learning rate shortens an update, which raises a negative product. That is not held against it.
    """
    lengths = np.linalg.norm(sketches, axis=1)
    shrinkage = np.minimum(lengths, nodes.lengths) / np.maximum(nodes.lengths, 1e-200)
    drops = (np.maximum(nodes.along, shrinkage * nodes.along) - sketches @ step) * paired
    if (heard := voters & paired).sum() < 3 or (drops[heard] > 0).mean() < AGREED:
        return nodes
    usual = median(np.abs(drops[heard]))
    drops = np.clip(drops, -LARGEST * usual, LARGEST * usual) / usual
    fade = np.where(paired, FADE, 1)
    return replace(
        nodes,
        curvatures=fade * nodes.curvatures + drops,
        curvature_squares=fade**2 * nodes.curvature_squares + drops**2 + SLIGHT**2 * paired,
    )


def factors(nodes: NodeRecords) -> Floats:
    """The share of its weight that each node keeps."""
    return np.interp(nodes.curvatures / np.sqrt(np.maximum(nodes.curvature_squares, 1e-200)), CONCAVE, (0, 1))
