"""The adaptive attack on FLGuard."""

import numpy as np

from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.search import InformedAttack, largest
from hedgerow.attacks.view import Direction, View
from hedgerow.layout import Array
from hedgerow.rules.flguard import FLGuard


class AdaptiveFlGuard(InformedAttack):
    """Sends μ + γp, with the largest γ that FLGuard's current networks place in both larger clusters.

    The search is that of `DynOpt`. Until the networks exist, the attackers send their honest updates. Under
    another rule they train an FLGuard of their own on what they see, and search against that.

    Lee et al., "FLGuard: Byzantine-Robust Federated Learning via Ensemble of Contrastive Models", 2023.
    https://arxiv.org/abs/2403.02846
    """

    name = "adaptive-flguard"

    direction: Direction = "std"
    """p points along −σ ("std"), −μ ("uv") or −sign(μ) ("sgn")."""

    def craft_against(self, view: View, defence: KnownDefence) -> Array:
        if defence.name == FLGuard.name:
            return self._search(view, defence)
        shadow = FLGuard()
        shadow.restore(view.memory)
        crafted = self._search(view, defence.with_rule(shadow))
        sent = np.broadcast_to(crafted, view.own.shape)[: len(defence.attackers)]
        shadow(np.concatenate([view.reference, sent]), context=defence.context)
        view.memory.update(shadow.state())
        return crafted

    def _search(self, view: View, defence: KnownDefence) -> Array:
        if not defence.has("branches"):
            return view.mean if self.disguise else view.own
        direction = view.direction(self.direction, view.radius)
        return view.mean + largest(lambda gamma: defence.admits(view.mean + gamma * direction)) * direction
