"""A rule's verdicts, scored against the ground truth of a drill."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

from hedgerow.common.options import kebab
from hedgerow.common.scores import Score

REJECTION_SCORES = (
    Score("recall", "poison rejected", is_share=True),
    Score("false-positive-rate", "honest updates rejected", higher_is_better=False, is_share=True),
)
APART_SCORES = (
    Score("poison-apart", "poison set apart", higher_is_better=None, is_share=True),
    Score("honest-apart", "honest updates set apart", higher_is_better=False, is_share=True),
    Score("poison-kept-out", "poison kept out", is_share=True),
    Score("honest-kept-out", "honest updates kept out", higher_is_better=False, is_share=True),
)
"""An update is kept out if it is rejected or set apart. Poison that is not set apart may have been rejected,
so a low share is neither good nor bad."""


@dataclass(frozen=True)
class Detection:
    """How many updates met each fate. Add the rounds' to score a run."""

    caught: int = 0
    missed: int = 0
    wronged: int = 0
    cleared: int = 0
    missed_apart: int = 0
    """Of the poisoned updates that were not rejected, those that were set apart."""
    cleared_apart: int = 0
    """The same, of the honest ones."""

    @classmethod
    def of(
        cls,
        judged: Collection[int],
        rejected: Collection[int],
        attackers: Collection[int],
        apart: Collection[int] = (),
    ) -> Detection:
        """One round, from the nodes whose updates were `judged` and those `rejected` or set `apart`."""
        poisoned, honest, out = set(judged) & set(attackers), set(judged) - set(attackers), set(rejected)
        fates = poisoned & out, poisoned - out, honest & out, honest - out
        return cls(*map(len, (*fates, poisoned.intersection(apart), honest.intersection(apart))))

    @classmethod
    def read(cls, table: Mapping[str, int]) -> Detection:
        """The inverse of `table`."""
        return cls(**{key.replace("-", "_"): count for key, count in table.items()})

    def table(self) -> dict[str, int]:
        """The counts as a line of the record holds them."""
        counts = asdict(self).items()
        return {kebab(key): count for key, count in counts if self._has_apart or not key.endswith("apart")}

    def __add__(self, other: Detection) -> Detection:
        return Detection(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def scores(self) -> dict[str, float]:
        """Precision, recall and false-positive rate, and `APART_SCORES` if any node was set apart.

        Any that would be 0/0 is left out.
        """
        poisoned, honest = self.caught + self.missed, self.wronged + self.cleared
        counts = {
            "precision": (self.caught, self.caught + self.wronged),
            "recall": (self.caught, poisoned),
            "false-positive-rate": (self.wronged, honest),
        }
        if self._has_apart:
            counts |= {
                "poison-apart": (self.missed_apart, poisoned),
                "honest-apart": (self.cleared_apart, honest),
                "poison-kept-out": (self.caught + self.missed_apart, poisoned),
                "honest-kept-out": (self.wronged + self.cleared_apart, honest),
            }
        return {name: part / whole for name, (part, whole) in counts.items() if whole}

    @property
    def _has_apart(self) -> bool:
        return bool(self.missed_apart or self.cleared_apart)


def with_apart_scores(scores: Mapping[str, float]) -> dict[str, float]:
    """A summary's `detection`, with `APART_SCORES` even if no node was set apart, so that runs compare."""
    filled = dict(scores)
    for kind, rejected in (("poison", "recall"), ("honest", "false-positive-rate")):
        if rejected in scores:
            filled.setdefault(f"{kind}-apart", 0.0)
            filled.setdefault(f"{kind}-kept-out", scores[rejected])
    return filled
