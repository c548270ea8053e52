"""A black-box search against whichever rule is in use."""

import logging
from collections.abc import Iterator
from typing import get_args

import numpy as np

from hedgerow import rules
from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.search import InformedAttack
from hedgerow.attacks.view import Direction, View
from hedgerow.common.errors import PreconditionError
from hedgerow.layout import Array

log = logging.getLogger(__name__)

TRIALS = 18
STRIDE = 4.0
FARTHEST = 1000.0


class Adaptive(InformedAttack):
    """Sends the μ + γp that does most harm in 18 trials of whichever rule is in use.

    Harm is ⟨aggregate − μ, sign(p)⟩. It counts every coordinate alike, as a server's Adam does; by Euclidean
    length the directions tie, and an attack that changes direction from round to round cancels itself.

    For each direction p, as long as σ, γ starts at 1 and grows or shrinks fourfold until the harm turns, and
    is then narrowed by bisection. It grows while the attackers keep half their share of the weight and do
    more harm than before. Trials see the rule's pre-aggregators, its present state and any disguise.
    """

    name = "adaptive"

    direction: Direction | None = None
    """Spends every trial on one direction: "std", "uv" or "sgn". By default it tries all three."""

    @property
    def needs_spread(self) -> bool:
        return self.direction == "std"

    def craft_against(self, view: View, defence: KnownDefence) -> Array:
        if defence.name is None:
            log.warning(
                "Drill: adaptive has not been told the rule, and aims at Multi-Krum. Run the strategy on "
                "hedgerow.attacks.coalition.CoalitionGrid(grid, assignment, rule=strategy.rule)"
            )
            defence = defence.with_rule(rules.make("multi-krum", f=len(defence.attackers)))
        names = [self.direction] if self.direction else get_args(Direction)
        directions = [p for name in names if (p := view.direction(name, view.radius)).any()]
        if directions and defence.rows < 3 and not view.omniscient and defence.name != "fedavg":
            return view.mean + directions[0]  # between two rows any rule looks like a mean, with no bound
        tried: list[tuple[float, float, Array]] = []
        try:
            for p in directions:
                for harm, gamma in self._trials(view, defence, p, TRIALS // len(directions)):
                    if gamma >= FARTHEST and harm > 2 * max(trial[0] for trial in tried) > 0:
                        return view.mean + gamma * p  # the rule sets no bound
                    tried.append((harm, gamma, p))
        except PreconditionError:  # too few rows to simulate this rule
            tried = [(0, 1.0, p) for p in directions]
        _, gamma, direction = max(tried, key=lambda trial: trial[0], default=(0, 0.0, view.mean))
        return view.mean + gamma * direction

    def _trials(
        self, view: View, defence: KnownDefence, p: Array, count: int
    ) -> Iterator[tuple[float, float]]:
        """Each trial's harm and γ."""
        attackers, signs = defence.attackers, np.sign(p)
        start = view.own[: len(attackers)] if self.disguise else view.mean
        gamma, best, low, high = 1.0, -float("inf"), 0.0, 0.0
        for _ in range(count):
            verdict = defence.judge(start + gamma * p)
            harm = float(((verdict.update - view.mean) * signs).sum(dtype=float))
            yield harm, gamma
            weight = sum(verdict.weights[attacker] for attacker in attackers)
            has_weight = weight > 0 and 2 * weight * defence.rows >= len(attackers) * sum(
                verdict.weights.values()
            )
            if has_weight and harm > best:
                low, best = gamma, harm
            else:
                high = gamma
            if low >= FARTHEST:
                return
            gamma = (low * high) ** 0.5 or low * STRIDE or high / STRIDE
