"""Tether, the default rule for peers that hear only a few others."""

from collections.abc import Callable, Mapping

import numpy as np
from pydantic import PositiveFloat, PrivateAttr

from hedgerow.layout import Array
from hedgerow.rules.algebra import clip_factors
from hedgerow.rules.base import Context
from hedgerow.rules.gossip import Neighbourhood, PeerRule
from hedgerow.rules.kernels import Floats, host
from hedgerow.rules.updates import Outcome, Updates, Why

SHARES = (1.0, 0.125)
"""The parts of a pull that are tried. Nothing between, or an attacker would be let in right up to the bar."""


def tolerated(loss: float) -> float:
    """The most that a loss may become before the rise is taken for harm, and not for noise."""
    return 1.1 * loss + 0.02


class Tether(PeerRule):
    """For peers: the mean of the neighbourhood, held within reach of the peer's own step and its own data.

    x ← x + Σ clip(δⱼ, τ) / n, where τ is the lower median of the ‖δⱼ‖, which an honest neighbour bounds if
    at most half attack. Three limits hold however many do:

    - τ is at least the peer's own step, so an attacker that echoes the peer cannot cut it off from the rest.
    - τ is at most `reach` times its longest step so far, so nobody moves it much faster than it moves itself.
    - Given `Context.loss`, a pull that would undo more than the round's training shrinks to an eighth, and
      is rejected if it still would.

    A neighbour that is merely far is clipped and not dropped, or the sides of a healed partition would stay
    apart. One that is farther than the largest τ plus 2‖x‖, the distance to −x, is rejected.

    >>> verdict = Tether()([[2.0], [5.0], [99.0]], context=Context(own=0, model=[10.0]))
    >>> verdict.update, verdict.rejected
    (array([3.]), [2])

    Hedgerow's own, after ClippedGossip (He, Karimireddy and Jaggi, 2022).
    """

    name = "tether"
    precondition = "peers"

    reach: PositiveFloat = 2.0
    """The largest radius, in the peer's own steps. Below 2, one neighbour cannot outweigh its own data."""

    _longest: float = PrivateAttr(0.0)

    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        outcome = super().aggregate(updates, f, context)
        longest = max(self._longest, float(updates.norms()[updates.row_of(context.own)]))
        outcome.remember = lambda: setattr(self, "_longest", longest)
        return outcome

    def limit(self, around: Neighbourhood) -> float:
        """The largest clipping radius τ that it may use."""
        return self.reach * max(self._longest, around.step)

    def pulls(self, around: Neighbourhood, f: int, context: Context) -> tuple[Floats, Why]:
        n, distances, limit = around.updates.n, around.distances, self.limit(around)
        radius = min(max(around.farthest((n - 1) // 2), around.step), limit)
        bound = np.inf if context.model is None else limit + 2 * around.length(context)
        pulls = around.others * (distances <= bound) * clip_factors(distances, radius) / n
        if context.loss:
            pulls *= _tried(around, pulls, context.loss)
        return (
            pulls,
            lambda row: (
                f"{distances[row]:.3g} from the peer's own model, too far to be related to it"
                if distances[row] > bound or not radius
                else "even a short step towards it raises the loss on the peer's own data"
            ),
        )

    def state(self) -> dict[str, Array]:
        return {"longest": np.array([self._longest])} if self._longest else {}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._longest = float(state["longest"][0]) if state else 0.0


def _tried(around: Neighbourhood, pulls: Floats, loss: Callable[[Array], float]) -> Floats:
    """For each row, the first of `SHARES` of its pull that the peer's own data tolerates, or else 0."""
    updates, shares = around.updates, np.zeros(len(pulls))
    own = host(updates.row(around.own))
    bar = tolerated(max(loss(np.zeros_like(own)), loss(own)))
    for row in np.flatnonzero(pulls).tolist():
        step = float(pulls[row]) * (host(updates.row(row)) - own)
        shares[row] = next((share for share in SHARES if loss(own + share * step) <= bar), 0)
    return shares
