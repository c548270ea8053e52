"""Cancelling the trend of the honest updates, an attack designed against Sieve."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from hedgerow.attacks.collusion import ColludingAttack
from hedgerow.attacks.view import View
from hedgerow.layout import Array

DECAY = 0.95


class Undertow(ColludingAttack):
    """Sends μ − z(1 + jitter·ξ)·σ·sign(m), for a moving average m of μ and each attacker's own normal ξ.

    It cancels the lasting part of the honest updates instead of adding a push of its own, so training stalls
    while the coalition looks like an honest minority that the rest balance. The jitter makes its direction
    pass for one in which honest updates are noisy. It is meant to be run with `disguise`.

    Hedgerow's own.
    """

    name = "undertow"

    z: PositiveFloat = 0.5
    """The mean shift of each coordinate, in standard deviations. Sieve finds a larger one sooner."""
    jitter: NonNegativeFloat = 1.0
    """How much the shift varies between attackers and rounds, as a share of its mean."""

    def craft(self, view: View) -> Array:
        view.memory["trend"] = trend = DECAY * view.memory.get("trend", np.float32(0)) + view.mean
        sizes = self.z * (1 + self.jitter * view.rng.standard_normal((view.attackers, 1), np.float32))
        return view.mean - sizes * (view.deviation * np.sign(trend))
