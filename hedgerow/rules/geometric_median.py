import numpy as np
from pydantic import PositiveFloat, PositiveInt

from hedgerow.rules.base import Context, TolerantRule
from hedgerow.rules.updates import Outcome, Updates


class GeometricMedian(TolerantRule):
    """Steps towards the point whose summed distance to the updates is least.

    From v = 0, each step sets βᵢ = 1 / max(ν, ‖gᵢ − v‖) and v = Σ βᵢgᵢ / Σ βᵢ. A stated f only sets how
    many updates a round must have.

    >>> GeometricMedian(iterations=50)([[1.0], [2.0], [99.0]]).update.round(3)
    array([2.])

    Pillutla et al., "Robust Aggregation for Federated Learning", 2022.
    """

    name = "geometric-median"

    iterations: PositiveInt = 3
    """Weiszfeld steps. More of them add no pass over the updates."""
    smoothing: PositiveFloat = 1e-6
    """The ν under which a distance counts as ν."""

    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        weights = 1 / np.maximum(updates.norms(), self.smoothing)
        weights /= weights.sum()
        for _ in range(self.iterations - 1):
            gram = updates.gram()
            pull = (gram * weights).sum(1)
            squares = gram.diagonal() - 2 * pull + (pull * weights).sum()
            weights = np.maximum(squares, self.smoothing**2) ** -0.5
            weights /= weights.sum()
        return updates.weighted(weights)
