"""A rule, from the arguments of a call to its verdict."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, field_serializer, field_validator

from hedgerow.common.errors import PreconditionError, SettingError
from hedgerow.common.options import Options
from hedgerow.common.registry import Registry
from hedgerow.layout import Array
from hedgerow.rules import kernels
from hedgerow.rules.base.context import Context
from hedgerow.rules.base.pre import PreAggregator, make_step
from hedgerow.rules.base.tolerance import Attackers, count_attackers, require
from hedgerow.rules.base.verdict import Verdict
from hedgerow.rules.updates import Id, Outcome, SourceMatrix, UnusableRowsError, Updates

_NO_CONTEXT = Context()


class Rule(Options):
    """Turns an (n, d) matrix of updates into a `Verdict`. A subclass sets `name` and writes `aggregate`."""

    name: ClassVar[str]
    precondition: ClassVar[str] = "none"
    needs: ClassVar[frozenset[str]] = frozenset()
    """The fields of `Context` that the rule cannot do without."""

    pre: tuple[Annotated[PreAggregator, BeforeValidator(make_step)], ...] = ()
    """Pre-aggregators to apply first, in order: names, or tables with a `name` and options."""

    @abstractmethod
    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        """The rule itself. It changes no state, except through `Outcome.remember`."""

    def __call__(
        self, updates: Any, ids: Sequence[Id] | None = None, context: Context | None = None
    ) -> Verdict:
        """Aggregate one round's updates, and move on whatever the rule remembers.

        Args:
            updates: An (n, d) numpy array or torch tensor, or a list of n vectors.
            ids: Whose each update is. By default 0, …, n − 1.
            context: What else the rule may know, such as the round and its secret seed.

        Raises:
            PreconditionError: There are too few finite updates for the stated f.
        """
        verdict, outcome = self._judge(updates, ids, context or _NO_CONTEXT)
        if outcome.remember:
            outcome.remember()
        return verdict

    def preview(
        self, updates: Any, ids: Sequence[Id] | None = None, context: Context | None = None
    ) -> Verdict:
        """The verdict that a call would give, with no state changed and no model refitted."""
        return self._judge(updates, ids, context or _NO_CONTEXT)[0]

    def attackers(self, n: int, invalid: int = 0) -> int | None:
        """The f that applies to n valid updates, or None if the rule has none."""
        return None

    def rows_seen(self, n: int) -> int:
        """How many rows the pre-aggregators leave of n."""
        for step in self.pre:
            n = step.rows_after(n)
        return n

    def check(self, n: int) -> None:
        """Raise a `PreconditionError`, saying how many are needed, if n updates can never do."""
        self._require_any(n)
        self.attackers(n)
        for step in self.pre:
            step.check(n)
            n = step.rows_after(n)

    def state(self) -> dict[str, Array]:
        """A copy of what the rule remembers between rounds."""
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:
        """Go back to an earlier `state()`."""

    def _require_any(self, n: int) -> None:
        if n < 1:
            raise PreconditionError(f"{self.name} needs at least 1 finite update, not 0")

    def _judge(self, given: Any, ids: Sequence[Id] | None, context: Context) -> tuple[Verdict, Outcome]:
        if not isinstance(context, Context):
            raise SettingError(f"context must be a rules.Context, not a {type(context).__name__}")
        backend, matrix, prototype = kernels.adopt(given)
        ids = _checked(ids, len(matrix))
        for field in self.needs:
            if getattr(context, field) is None:
                raise SettingError(f"{self.name} needs context=Context({field}=...)")
        if context.shapes and (size := sum(map(prod, context.shapes))) != matrix.shape[1]:
            raise SettingError(f"the shapes hold {size} values, but each update has {matrix.shape[1]}")
        if context.counts is not None and not isinstance(context.counts, Mapping):
            if len(context.counts) != len(ids):
                raise SettingError(f"there are {len(context.counts)} counts for {len(ids)} updates")
            context = replace(context, counts=dict(zip(ids, context.counts, strict=True)))
        try:
            outcome, seen = self._run(SourceMatrix(backend, matrix, ids), context)
        except UnusableRowsError as error:
            rows = np.flatnonzero(error.usable).tolist()
            usable = SourceMatrix(
                backend, backend.place(matrix[rows], matrix), [ids[i] for i in rows], finite=True
            )
            outcome, seen = self._run(
                usable, replace(context, invalid=context.invalid + len(ids) - len(rows))
            )
        return Verdict.of(kernels.give_back(outcome.update, prototype), outcome, seen, ids), outcome

    def _run(self, source: SourceMatrix, context: Context) -> tuple[Outcome, Updates]:
        """The outcome, and the rows that it speaks of."""
        updates = Updates(source)
        self._require_any(updates.n)
        try:
            f = self.attackers(updates.n, context.invalid)
        except PreconditionError:
            source.verify()  # Dropping a bad row lowers f, which may be enough.
            raise
        for step in self.pre:
            updates = step.apply(updates, None if getattr(self, "f", None) is None else f, context)
        outcome = self.aggregate(updates, f or 0, context)
        source.verify()
        return outcome, updates

    @field_validator("pre", mode="before")
    @classmethod
    def _listed(cls, steps: Any) -> Any:
        return steps if isinstance(steps, list | tuple) else [steps]

    @field_serializer("pre")
    def _name_steps(self, steps: tuple[PreAggregator, ...]) -> list[Any]:
        return [{"name": step.name, **step.table()} if step.table() else step.name for step in steps]


class TolerantRule(Rule):
    """A rule that is told how many attackers to withstand."""

    precondition = "n > 2f"

    f: Attackers = None
    """Attackers to withstand, as a count or a share. By default the most that the updates in hand allow."""

    def fewest(self, f: int) -> int:
        """The precondition: how many rows it takes to withstand f ≥ 1 attackers."""
        return 2 * f + 1

    def most(self, n: int) -> int:
        """The largest f that n rows allow."""
        return (n - self.fewest(0)) // (self.fewest(1) - self.fewest(0))

    def attackers(self, n: int, invalid: int = 0) -> int:
        """The f that applies to n valid updates, after `invalid` replies were screened out."""
        rows = self.rows_seen(n)
        if self.f is None:
            # Three rows can outvote one, even where the proof asks for more: f = 0 would be a plain mean.
            return max(self.most(rows), int(rows >= 3))
        f = count_attackers(self.f, n, invalid)
        require(self.name, f, self.fewest(f), rows, " after pre-aggregation" if rows < n else "")
        return f


def _checked(ids: Any, n: int) -> Sequence[Id]:
    if ids is None:
        return range(n)
    ids = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    if len(ids) != n or len(set(ids)) != n:
        raise SettingError(f"{n} updates need {n} different ids, not {len(set(ids))} among {len(ids)}")
    return ids


RULES: Registry[Rule] = Registry("rule", Rule, "hedgerow.rules")  # type: ignore[type-abstract]
"""Every rule, by name."""
