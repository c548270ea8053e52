"""Where most of the updates lie, and how far out each one is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow.rules.algebra import clip_factors, lowest, median, recentred, squared_distances
from hedgerow.rules.kernels import Floats, Mask

RADIUS = 1.5, 2.5
"""The least and the most that the radius can be, in typical distances."""
FAR = 3.0
"""An update this many radii out is set apart, or rejected if it is also implausibly long."""
NEAR = 0.2
"""Updates share a vote if they are closer than this share of the usual distance to a nearest neighbour."""
NEAR_ON_AVERAGE = 0.3
"""The same for moving averages. Those of copies that were each rounded to 2 bits lie at about 0.14."""


def votes(gram: Floats, share: float = NEAR) -> Floats:
    """1 for an update that stands alone, and down to 1/k for each of k near-duplicates.

    Independent noise keeps honest updates apart. Near-duplicates would seem the most typical of all.
    """
    apart = np.sqrt(squared_distances(gram))
    near = share * median(np.partition(apart, min(1, len(gram) - 1))[:, :2].max(1))
    return 1 / (1 - np.minimum(apart, near) / near).sum(1) if near else np.ones(len(gram))


@dataclass(frozen=True)
class Spread:
    """One view of the updates, about a centre that a minority cannot drag away."""

    given: Floats
    """The Gram matrix about any point."""
    centre: Floats
    """As weights on the rows."""
    typical: float
    """The typical distance from the centre, which is the unit of the rest."""
    distances: Floats
    radius: float
    """How far out an update may lie at full weight: the more the voters' distances vary, the farther."""

    @classmethod
    def of(cls, gram: Floats, voters: Mask, unit: float = 0.0) -> Self:
        """The `voters` settle the centre and the typical distance, which is at least `unit`."""
        apart = squared_distances(gram if voters.all() else gram[voters][:, voters])
        half = len(apart) // 2
        core = lowest(apart[np.partition(apart, half)[:, half].argmin()], half + 1)
        weights = np.zeros(len(gram))
        weights[np.flatnonzero(voters)[core]] = 1
        for _ in range(4):
            centre = weights / weights.sum()
            pull = gram @ centre
            distances = np.sqrt(np.maximum(gram.diagonal() - 2 * pull + pull @ centre, 0))
            # If most voters agree exactly, the last term keeps the ratios finite.
            typical = max(median(distances[voters]), unit, 1e-100 * distances.max()) or 1.0
            weights = voters * clip_factors(distances, typical) ** 2
        ratios = distances[voters] / (median(distances[voters]) or typical)
        radius = np.clip(np.exp(4 * median(np.abs(np.log(np.maximum(ratios, 1e-9))))), *RADIUS)
        return cls(gram, centre, typical, distances / typical, float(radius))

    @property
    def gram(self) -> Floats:
        """The Gram matrix about the centre."""
        return recentred(self.given, self.centre) / self.typical / self.typical

    @property
    def far(self) -> Mask:
        return self.distances > FAR * self.radius

    @property
    def factors(self) -> Floats:
        """What clips each update to the radius."""
        return clip_factors(self.distances, self.radius)
