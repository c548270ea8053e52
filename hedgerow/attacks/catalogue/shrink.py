"""A steady pull of the weights towards zero."""

import numpy as np
from pydantic import Field, PositiveFloat

from hedgerow.attacks.collusion import ColludingAttack
from hedgerow.attacks.view import View, unit
from hedgerow.layout import Array


class Shrink(ColludingAttack):
    """Sends μ + blend·(g − μ) + distance·r·w/‖w‖, which pulls the weights w towards zero.

    g is the attacker's honest update, and r the median distance from μ of the updates that it sees. The pull
    is hardly longer than an honest deviation, and has the same direction in every round, so it adds up.

    Hedgerow's own.
    """

    name = "shrink"

    distance: PositiveFloat = 1.4
    """The length of the pull, in median distances from the mean."""
    blend: float = Field(0.3, ge=0, le=1)
    """The share of its own deviation from the mean that each attacker keeps. `disguise` keeps all of it."""

    def craft(self, view: View) -> Array:
        pulled = view.mean + self.distance * float(np.median(view.spread)) * unit(view.model)
        return pulled if self.disguise else pulled + self.blend * (view.own - view.mean)
