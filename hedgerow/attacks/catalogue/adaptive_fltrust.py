"""The adaptive attack on FLTrust."""

import numpy as np

from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.search import InformedAttack
from hedgerow.attacks.view import View
from hedgerow.layout import Array

COSINES = np.linspace(0, 1, 2001)[1:]


class AdaptiveFlTrust(InformedAttack):
    """Leans towards the server's update g₀ just enough to be trusted, and otherwise opposes the aggregate.

    It maximises H = sᵀ(A − A′), where A and A′ are FLTrust's output without and with the attack and
    s = sign(A). The paper climbs H by random steps. But H depends on a unit update only through its cosine c
    with g₀ and its product with s, so the optimum is c·ĝ₀ − √(1 − c²)·ŝ, with ŝ the unit part of s across
    g₀, and only c is searched. Under a rule that has no g₀, μ stands in for it.

    Cao et al., "FLTrust: Byzantine-robust Federated Learning via Trust Bootstrapping", NDSS 2021.
    https://arxiv.org/abs/2012.13995
    """

    name = "adaptive-fltrust"

    @property
    def needs_spread(self) -> bool:
        return False

    def craft_against(self, view: View, defence: KnownDefence) -> Array:
        updates = view.updates
        root = updates.vector(view.mean if defence.context.root is None else defence.context.root)
        if not (length := updates.norm_of(root)):
            return view.mean
        dots, norms = updates.dots(root), updates.norms()
        norms = np.where(norms > 0, norms, np.inf)
        trust = np.maximum(dots / (norms * length), 0)
        honest = updates.combine(trust / norms)
        signs = np.sign(honest if trust.any() else root)

        unit = root / length
        along = float((signs * unit).sum(dtype=float))
        across = signs - along * unit
        width = updates.norm_of(updates.vector(across))
        sines, weights = np.sqrt(1 - COSINES**2), len(defence.attackers) * COSINES
        pulls = COSINES * along - sines * width
        progress = ((signs * honest).sum(dtype=float) + weights * pulls) / (trust.sum() + weights)
        best = progress.argmin()
        return float(COSINES[best]) * root - float(length * sines[best] / (width or 1)) * across
