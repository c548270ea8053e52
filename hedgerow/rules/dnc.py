import numpy as np
from pydantic import PositiveFloat, PositiveInt

from hedgerow.rules.algebra import lowest, mask, principal_scores, recentred
from hedgerow.rules.base import Context, TolerantRule
from hedgerow.rules.kernels import Floats, Indices
from hedgerow.rules.updates import Outcome, Updates


def dnc_scores(gram: Floats) -> Floats:
    """Each row's squared offset from the mean along the top principal direction, from any Gram matrix."""
    n = len(gram)
    return principal_scores(recentred(gram, np.full(n, 1 / n)))[1][:, 0] ** 2


def dnc_select(gram: Floats, drop: int) -> Indices:
    """The rows left when the `drop` of highest score go."""
    return lowest(dnc_scores(gram), max(len(gram) - drop, 0))


class DnC(TolerantRule):
    """The mean, without the updates that stick out along the direction of greatest variance.

    On a secret sample of coordinates, with v the top singular vector of the centred updates, the ⌊cf⌋
    largest ⟨gᵢ − μ, v⟩² are dropped. An update must survive every iteration.

    >>> DnC(f=1)([[1.0], [2.0], [3.0], [99.0]]).rejected
    [3]

    Shejwalkar and Houmansadr, "Manipulating the Byzantine: Optimizing Model Poisoning Attacks and
    Defenses for Federated Learning", 2021.
    """

    name = "dnc"

    coordinates: PositiveInt = 10_000
    """How many coordinates each iteration samples."""
    iterations: PositiveInt = 1
    """How many samples to filter on."""
    factor: PositiveFloat = 1.0
    """The c in ⌊cf⌋, the number that each iteration drops."""

    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        random = context.generator(self.name)
        kept = np.ones(updates.n, bool)
        for _ in range(self.iterations):
            sample = updates
            if updates.d > self.coordinates:
                sample = updates.columns(np.sort(random.choice(updates.d, self.coordinates, replace=False)))
            kept &= mask(dnc_select(sample.gram(), int(self.factor * f)), updates.n)
        return updates.mean(kept, "among the farthest out along the direction of greatest variance")
