"""The running norm: the usual length of an update.

It bounds a sample by the rounds before it, since attackers who wait will some day be most of one.
"""

from hedgerow.rules.kernels import Floats, Mask

LONGEST = 2.0
"""The updates that are averaged may be this many times as long as was usual. Past that, the step shrinks."""
VOTE = 3.0
"""An update this many times as long as was usual has no vote on what is typical."""
OUTVOTED = 0.01
"""The share of the step that is taken from a sample which holds nothing but minority clusters."""
PACE = 1.2
"""The most that the usual length changes in a round. Equal steps up and down make it a running median."""


def plausible(norms: Floats, usual: float) -> Mask:
    """Which updates are short enough to vote."""
    return norms <= VOTE * usual


def step_share(length: float, usual: float) -> float:
    """The share of the step that is taken."""
    return LONGEST * usual / length if 0 < LONGEST * usual < length else 1.0


def followed(length: float, usual: float) -> float:
    """The usual length one round later."""
    return min(max(length, usual / PACE), usual * PACE) if usual else length
