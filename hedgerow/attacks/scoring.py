"""Where verdicts and models meet the ground truth. The defence never sees any of this."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from hedgerow.attacks.base import Attack
from hedgerow.layout import Array

if TYPE_CHECKING:
    from hedgerow.tasks.samples import Samples


def attacking(assignment: Mapping[int, Attack], round: int) -> set[int]:
    """The nodes that attack in `round`. Outside its rounds an attacker counts as honest."""
    return {node for node, attack in assignment.items() if attack.active(round)}


@dataclass(frozen=True)
class Detection:
    """How many updates met each fate. Add the rounds' to score a run."""

    caught: int = 0
    missed: int = 0
    wronged: int = 0
    cleared: int = 0

    @classmethod
    def of(cls, judged: Collection[int], rejected: Collection[int], attackers: Collection[int]) -> Detection:
        """One round, from the nodes whose updates were `judged` and those of them that were `rejected`."""
        poisoned, honest, out = set(judged) & set(attackers), set(judged) - set(attackers), set(rejected)
        return cls(len(poisoned & out), len(poisoned - out), len(honest & out), len(honest - out))

    def __add__(self, other: Detection) -> Detection:
        return Detection(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def scores(self) -> dict[str, float]:
        """Precision, recall and false-positive rate, less any that would be 0/0."""
        return _ratios(
            {
                "precision": (self.caught, self.caught + self.wronged),
                "recall": (self.caught, self.caught + self.missed),
                "false-positive-rate": (self.wronged, self.wronged + self.cleared),
            }
        )


def harm(
    assignment: Mapping[int, Attack], test: Samples, confusion: Callable[[Samples], Array]
) -> dict[str, float]:
    """Whether the targeted attacks got their way: "source-recall" and "backdoor-success", where they apply.

    `confusion(samples)` is the model's matrix of counts, indexed [true, predicted].
    """
    counts: dict[str, tuple[int, int]] = {}
    for attack in {id(attack): attack for attack in assignment.values()}.values():
        for score, probe in attack.probes(test).items():
            if len(probe):
                hits, total = counts.get(score, (0, 0))
                counts[score] = (hits + int(confusion(probe).trace()), total + len(probe))
    return _ratios(counts)


def _ratios(counts: Mapping[str, tuple[int, int]]) -> dict[str, float]:
    return {name: part / whole for name, (part, whole) in counts.items() if whole}
