"""Support: how far the updates bear out the steps that claims have led to, from 0 to 1.

It falls at once when a step overshoots or favours one site, and rises slowly.
"""

import numpy as np

from hedgerow.layout import Array

FIRST = 0.9
"""The support with which a run starts."""
RECOVERY = 0.005
"""It rises by this in a round in which it does not fall."""
REVERSED = -0.6, -0.2
"""The cosines, between a long step and the next, that take away the most support and none."""
OVERSHOT = 0.5
"""The most support that one overshoot takes away."""
UNDONE = -0.3
"""The cosine, between a step and the smaller nodes' updates, that takes all support away."""
GROWN = 1.6
"""`UNDONE` applies only once their updates are this many times their least length, as noise is undone too."""


def lost_by_overshooting(step: Array, following: Array, peak_norm: float) -> float:
    """What a `step` costs if the `following` one turns back. Noise does that to a short step too."""
    with np.errstate(over="ignore"):
        is_long = np.linalg.norm(step) > peak_norm
    return float(np.interp(_cosine(step, following), REVERSED, (OVERSHOT, 0))) if is_long else 0.0


def lost_by_favouring(step: Array, updates: Array, growth: float) -> float:
    """What a `step` costs if it raised the smaller nodes' loss.

    `updates` is the sum of their mean update before and after it. By the trapezoid rule, its product with the
    step is how far their loss fell. `growth` is their length over the `least`.
    """
    return max(_cosine(step, updates) / UNDONE, 0) if growth > GROWN else 0.0


def following(before: float, lost: float) -> float:
    """The support after a round that `lost` some or none."""
    return max(before - lost, 0) if lost else min(before + RECOVERY, 1)


def least(length: float, before: float) -> float:
    """The least of the smaller nodes' lengths so far. It creeps up, as honest updates may grow slowly."""
    return min(length, 1.01 * before or length)


def _cosine(one: Array, other: Array) -> float:
    with np.errstate(all="ignore"):
        return float(
            np.nan_to_num(one @ other / np.linalg.norm(one) / np.linalg.norm(other), posinf=0, neginf=0)
        )
