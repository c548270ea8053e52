"""STAT-OPT: against the sign of the mean, as far as Krum or a trimmed mean allows."""

from typing import Literal

import numpy as np

from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.search import InformedAttack, picks_copies
from hedgerow.attacks.view import View
from hedgerow.layout import Array
from hedgerow.rules.krum import krum_select

KRUMS = ("krum", "multi-krum", "bulyan")
HALVINGS = 16
STRETCH = 2


class StatOpt(InformedAttack):
    """Moves every coordinate of the aggregate against the sign of μ.

    Against Krum it sends −λ·sign(μ), halving λ from an upper bound until Krum would pick it. Against a
    trimmed mean or median each attacker draws each coordinate from just beyond the honest range: between 1
    and 2 if the least honest value is 2 and μ is positive. Seeing only its own, it goes 3 to 4 σ from μ.

    Fang et al., "Local Model Poisoning Attacks to Byzantine-Robust Federated Learning", USENIX Security 2020.
    https://arxiv.org/abs/1911.11815
    """

    name = "stat-opt"

    target: Literal["krum", "trimmed-mean"] | None = None
    """The rule to aim at. By default Krum if the rule in use is built on it, and else the trimmed mean."""

    def craft_against(self, view: View, defence: KnownDefence) -> Array:
        if self.target == "krum" or (self.target is None and defence.name in KRUMS):
            return _against_krum(view, defence)
        edge, width = _beyond_the_range(view) if view.omniscient else _beyond_three_deviations(view)
        crafted = view.rng.random(view.own.shape, np.float32)
        crafted *= width
        crafted += edge
        return crafted


def _against_krum(view: View, defence: KnownDefence) -> Array:
    direction, copies = view.direction("sgn"), len(defence.attackers)
    f = defence.f if defence.name in KRUMS else copies
    updates = view.updates
    distances, dots, norms = (
        updates.squared_distances(),
        updates.dots(updates.vector(direction)),
        updates.norms(),
    )
    nearest = np.sqrt(np.sort(distances)[:, 1 : max(updates.n - 1, 2)]).sum(axis=1).min()
    length = (nearest / max(updates.n - copies - 1, 1) + norms.max()) / updates.d**0.5
    signs = np.count_nonzero(direction)
    for _ in range(HALVINGS):
        to_copy = norms**2 - 2 * length * dots + length**2 * signs
        if picks_copies(krum_select, distances, to_copy, copies, f, 1):
            break
        length /= 2
    return float(length) * direction


def _beyond_the_range(view: View) -> tuple[Array, Array]:
    from hedgerow.attacks.columns import extremes

    low, high = extremes(view.reference)
    down = view.mean > 0
    edge = np.where(down, low, high)
    return edge, np.where(down == (edge > 0), edge / STRETCH, edge * STRETCH) - edge


def _beyond_three_deviations(view: View) -> tuple[Array, Array]:
    step = view.deviation * view.direction("sgn")
    return view.mean + 3 * step, step
