"""The defence as an attacker who knows it sees it: something to try updates on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hedgerow.common.errors import PreconditionError
from hedgerow.layout import Array
from hedgerow.rules import Context, Rule, Verdict
from hedgerow.rules.updates import Id


class KnownDefence:
    """Simulates a round in which the `reference` updates meet one update from each of `attackers`.

    A trial is a preview, so it never moves the rule's state on. `rule` is None if the server's is no
    Hedgerow rule. Where the simulation has fewer rows than the real round's `nodes`, f shrinks in step.
    """

    def __init__(
        self,
        rule: Rule | None,
        context: Context,
        reference: Array,
        ids: Sequence[Id],
        attackers: Sequence[Id],
        nodes: int,
    ) -> None:
        self.name = rule.name if rule else None
        self.context = context
        self.attackers = attackers
        self.rows = len(ids) + len(attackers)
        self._reference, self._ids = reference, ids
        self._rule = rule and _shrunk(rule, nodes, self.rows)

    @property
    def f(self) -> int:
        """How many attackers the rule withstands; for one that is not told, as many as there are."""
        f = self._rule.attackers(self.rows) if self._rule else None
        return len(self.attackers) if f is None else f

    def has(self, feature: str) -> bool:
        """Whether the rule has this option switched on, or this part of its state filled in."""
        return bool(getattr(self._rule, feature, False))

    def with_rule(self, rule: Rule, **context: Any) -> "KnownDefence":
        """The same round under another rule."""
        changed = replace(self.context, **context)
        return KnownDefence(rule, changed, self._reference, self._ids, self.attackers, self.rows)

    def judge(self, crafted: Array) -> Verdict:
        """The verdict if the attackers send `crafted`: one update, or a row for each."""
        assert self._rule is not None
        self._matrix[len(self._ids) :] = crafted
        return self._rule.preview(self._matrix, [*self._ids, *self.attackers], self.context)

    def admits(self, crafted: Array) -> bool:
        """Whether no attacker is rejected or set apart."""
        return self.judge(crafted).reasons.keys().isdisjoint(self.attackers)

    @cached_property
    def _matrix(self) -> Array:
        matrix = np.empty((self.rows, self._reference.shape[1]), self._reference.dtype)
        matrix[: len(self._ids)] = self._reference
        return matrix


def _shrunk(rule: Rule, nodes: int, rows: int) -> Rule:
    """A copy of `rule` that shares its state, with each stated f scaled down to what `rows` allow."""

    def scaled(options: Any, factor: float | None) -> Any:
        if not (f := getattr(options, "f", None)):
            return options
        count = f * nodes if f < 1 else f
        return options.model_copy(update={"f": factor and max(round(count * factor), 1)})

    def with_f(factor: float | None) -> Rule:
        return scaled(rule, factor).model_copy(update={"pre": tuple(scaled(s, factor) for s in rule.pre)})

    try:
        (small := rule if rows == nodes else with_f(rows / nodes)).check(rows)
    except PreconditionError:
        return with_f(None)
    return small
