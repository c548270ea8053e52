"""Sieve, the default rule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from pydantic import PrivateAttr

from hedgerow.common import seeds
from hedgerow.common.states import nest, part
from hedgerow.layout import Array
from hedgerow.rules.base import Context, TrustingRule, WeightedRule
from hedgerow.rules.kernels.threads import serial_blas
from hedgerow.rules.sieve.backdoors import REASON, Inspection, Suspects
from hedgerow.rules.sieve.memory import Memory
from hedgerow.rules.sieve.round import SieveRound
from hedgerow.rules.sieve.steps import STEPS, Step, judge, remembered
from hedgerow.rules.updates import Outcome, Updates


class Sieve(WeightedRule, TrustingRule):
    """A weighted mean that needs no f and no clean data, and limits the harm of what it cannot detect.

    It rejects an update that no training would give, and a node that keeps pulling against the aggregate. It
    sets apart a minority that is only unlike the rest. Claimed example counts are earned and capped.
    It learns from round to round, so give it stable ids. docs/sieve.md has the method and its limits.

    >>> verdict = Sieve()([[1.0, 2.0], [1.1, 2.1], [0.9, 2.0], [1.0, 1.9], [9999.0, 9999.0]])
    >>> verdict.rejected, verdict.update.round(1)
    ([4], array([1., 2.]))

    Hedgerow's own.
    """

    name = "sieve"
    precondition = "an honest majority"

    steps: ClassVar[tuple[Step, ...]] = STEPS

    _memory: Memory | None = PrivateAttr(None)
    _suspects: Suspects = PrivateAttr(default_factory=Suspects)

    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        memory = self._memory or Memory.blank(seeds.derive(context.seed, self.name))

        with serial_blas():
            judged = judge(SieveRound.of(updates, memory, context), self.steps)
            voters = judged.distinct(judged.factors > 0)
            inspection = Inspection.of(
                updates,
                self._suspects,
                context,
                judged.norms,
                judged.stated(),
                voters,
                float(memory.peak_norm),
            )
        outcome = inspection.outcome(judged.weights, updates.n + len(judged.absent))

        def remember() -> None:
            with serial_blas():
                self._memory = remembered(judged)
                self._suspects = inspection.remembered(outcome.weights)

        discounts = {row: why for row, why in judged.discounted().items() if outcome.weights[row]}
        return replace(
            outcome,
            why=lambda row: judged.reasons.get(row, REASON),
            remember=remember,
            apart=[*judged.apart, *outcome.apart],
            discounts={**discounts, **outcome.discounts},
        )

    def state(self) -> dict[str, Array]:
        return self._memory.state() | nest(backdoors=self._suspects.state()) if self._memory else {}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._memory = Memory.restored(state) if state else None
        self._suspects = Suspects.restored(part(state, "backdoors"))
