"""Base rates: how sites differ when a model has one or two outputs.

A site's update is then mostly a push on every prediction at once, up or down as its outcome is more or less
common than the model expects. So the updates lie along one line, and an honest site can be anywhere on it.
"""

import numpy as np

from hedgerow.rules.algebra import cosines
from hedgerow.rules.kernels import Floats, Mask

OUTPUTS = 2
"""The most outputs for which one number is a site's base rate."""
COLLINEAR = 0.45
"""An update is on the line if its median cosine with the others, of either sign, is above this."""
LONGEST = 7.0
"""No base rate explains an update this many times as long as the typical one has ever been."""
SMALL = 1 / 3
"""Below this share of the median claim, a site's few samples say nothing off the line."""


def on_line(gram: Floats, voters: Mask) -> Mask:
    """Which updates lie along the `voters`' line. If those have none, none do. `gram` is about zero."""
    others = np.where(np.eye(len(gram), dtype=bool), np.nan, np.abs(cosines(gram)))[:, voters]
    return np.nanmedian(others, 1) > COLLINEAR if voters.sum() > 2 else np.zeros(len(gram), bool)


def off_line(gram: Floats, voters: Mask) -> Floats:
    """The Gram matrix of what is left of the updates without their parts along the `voters`' line."""
    shared = cosines(gram)[:, voters]
    energies, directions = np.linalg.eigh(shared[voters])
    along = shared @ directions[:, -1] * np.sqrt(gram.diagonal().clip(0) / max(energies[-1], 1))
    return gram - np.outer(along, along)
