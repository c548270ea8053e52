"""What the attacks that search against a rule have in common."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from hedgerow.attacks.collusion import ColludingAttack
from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.view import View
from hedgerow.layout import Array
from hedgerow.rules.kernels import Floats

STEPS, FIRST_GAMMA = 12, 10.0


class InformedAttack(ColludingAttack):
    """A colluding attack that knows the rule: T1 or T2."""

    knows_rule: ClassVar[bool] = True

    def craft(self, view: View) -> Array:
        assert view.defence is not None
        return self.craft_against(view, view.defence)

    @abstractmethod
    def craft_against(self, view: View, defence: KnownDefence) -> Array:
        """As `craft`, with the `defence` to try things on."""


def largest(succeeds: Callable[[float], bool]) -> float:
    """Shejwalkar and Houmansadr's search: the last γ below 2·`FIRST_GAMMA` that succeeded, or 0."""
    gamma, step, best = FIRST_GAMMA, FIRST_GAMMA / 2, 0.0
    for _ in range(STEPS):
        if succeeds(gamma):
            best, gamma = gamma, gamma + step
        else:
            gamma -= step
        step /= 2
    return best


def picks_copies(
    select: Callable[[Floats, int, int], Array],
    distances: Floats,
    to_copy: Floats,
    copies: int,
    f: int,
    count: int,
) -> bool:
    """Whether a kind of Krum, choosing `count` rows, takes as many as it can of `copies` of one point.

    `distances` are the squared ones between the other rows, and `to_copy` theirs to that point.
    """
    rows = len(distances)
    extended = np.zeros((rows + copies, rows + copies))
    extended[:rows, :rows] = distances
    extended[rows:, :rows] = np.maximum(to_copy, 0)
    extended[:rows, rows:] = extended[rows:, :rows].T
    if len(extended) - f - 2 > 1:
        taken = select(extended, f, count) >= rows
    else:
        # Scored by one neighbour, the nearest pair always ties, so a lone copy could never win from behind.
        taken = select(extended[::-1, ::-1].copy(), f, count) < copies
    return int(taken.sum()) >= min(copies, len(taken))
