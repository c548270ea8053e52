"""What every rule and pre-aggregator shares: its options, how f is settled, and the verdict."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, field_serializer, field_validator

from hedgerow import seeds
from hedgerow.errors import PreconditionError, SettingError
from hedgerow.layout import Array
from hedgerow.options import Options
from hedgerow.registry import Registry
from hedgerow.rules import kernels
from hedgerow.rules.updates import Id, Outcome, Source, UnusableRowsError, Updates


@dataclass(frozen=True)
class Context:
    """What a rule may know beside the updates."""

    round: int = 1
    rounds: int | None = None
    """How many rounds the run has."""
    seed: int = 0
    """The rule's only source of randomness. Keep it from the clients."""
    invalid: int = 0
    """Replies that were screened out. Each lowers a stated f by one."""
    counts: Sequence[float] | Mapping[Any, float] | Array | None = None
    """Claimed example counts, in the order of the updates or by id."""
    root: Any = None
    """The server's own update."""
    model: Any = None
    """The flat weights that were sent."""
    own: Id | None = None
    """The id of the aggregating node's own row."""
    mixing: Mapping[Any, float] | None = None
    """For a peer, each neighbour's Metropolis weight, by id."""
    laplacian: float | None = None
    """For a peer, the largest eigenvalue of the graph's Laplacian."""
    loss: Callable[[Array], float] | None = None
    """For a peer, the loss on its own data of the model after an update."""

    def generator(self, *purpose: int | str) -> np.random.Generator:
        return seeds.generator(self.seed, self.round, *purpose)


@dataclass(frozen=True)
class Verdict:
    """The aggregate, and each client's part in it."""

    update: Any
    """Shape (d,), of the same kind as the updates."""
    weights: dict[Any, float]
    """Each update's coefficient in the aggregate. Coordinate-wise rules give equal shares."""
    rejected: list[Any]
    """The ids that were left out, in the order given."""
    reasons: dict[Any, str]
    """Why, for each of them."""


def _count_or_share(f: float | None) -> float | None:
    if f is None or 0 < f < 1:
        return f
    if f < 0 or f != int(f):
        raise SettingError(f"must be a count, or a share between 0 and 1, not {f}")
    return int(f)


Attackers = Annotated[int | float | None, AfterValidator(_count_or_share)]


def count_attackers(f: float, n: int, invalid: int) -> int:
    """How many of n valid updates may be bad, given the option `f` and the replies screened out."""
    return max((f if isinstance(f, int) else int(f * (n + invalid) + 1e-9)) - invalid, 0)


def require(name: str, f: int, needed: int, n: int, after: str = "") -> None:
    if f and n < needed:
        raise PreconditionError(f"{name} with f = {f} needs at least {needed} updates{after}, not {n}")


class PreAggregator(Options):
    """A linear map of the updates, applied before a rule."""

    name: ClassVar[str]
    precondition: ClassVar[str] = "none"

    @abstractmethod
    def apply(self, updates: Updates, f: int | None, context: Context) -> Updates:
        """The rows that the next step sees. `f` is the rule's, if one was stated."""

    def rows_after(self, n: int) -> int:
        return n

    def check(self, n: int) -> None:
        """Raise a `PreconditionError` if n rows cannot do."""


class TolerantPreAggregator(PreAggregator):
    """A pre-aggregator that is told how many attackers to withstand."""

    precondition = "n > 2f"

    f: Attackers = None
    """Attackers to withstand, as a count or a share. By default the rule's stated f, or the most allowed."""

    def attackers(self, n: int, rule_f: int | None, invalid: int = 0) -> int:
        if self.f is not None:
            f = count_attackers(self.f, n, invalid)
        else:
            f = (n - 1) // 2 if rule_f is None else rule_f
        require(self.name, f, 2 * f + 1, n)
        return f

    def check(self, n: int) -> None:
        self.attackers(n, None)


class Rule(Options):
    """Turns an (n, d) matrix of updates into a `Verdict`. A subclass sets `name` and writes `aggregate`."""

    name: ClassVar[str]
    precondition: ClassVar[str] = "none"
    needs: ClassVar[frozenset[str]] = frozenset()
    """The fields of `Context` that the rule cannot do without."""

    pre: tuple[PreAggregator, ...] = ()
    """Pre-aggregators to apply first, in order: names, or tables with a `name` and options."""

    @abstractmethod
    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        """The rule itself. It changes no state, except through `Outcome.remember`."""

    def __call__(
        self, updates: Any, ids: Sequence[Id] | None = None, context: Context | None = None
    ) -> Verdict:
        """Aggregate a numpy array, a torch tensor or a list of vectors. Ids default to 0, …, n − 1."""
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
        if context.counts is not None and not isinstance(context.counts, Mapping):
            if len(context.counts) != len(ids):
                raise SettingError(f"there are {len(context.counts)} counts for {len(ids)} updates")
            context = replace(context, counts=dict(zip(ids, context.counts, strict=True)))
        try:
            outcome, weights, reasons = self._run(Updates(Source(backend, matrix, ids)), context)
        except UnusableRowsError as error:
            rows = np.flatnonzero(error.usable).tolist()
            self._require_any(len(rows))
            usable = Updates(
                Source(backend, backend.place(matrix[rows], matrix), [ids[i] for i in rows], True)
            )
            context = replace(context, invalid=context.invalid + len(ids) - len(rows))
            outcome, weights, reasons = self._run(usable, context)
            reasons = {i: reasons.get(i, _UNUSABLE) for i in ids if i in reasons or i not in weights}
            weights = {i: weights.get(i, 0.0) for i in ids}
        return Verdict(kernels.give_back(outcome.update, prototype), weights, list(reasons), reasons), outcome

    def _run(self, given: Updates, context: Context) -> tuple[Outcome, dict[Id, float], dict[Id, str]]:
        self._require_any(given.n)
        try:
            f = self.attackers(given.n, context.invalid)
        except PreconditionError:
            given.source.verify()  # Dropping a bad row lowers f, which may be enough.
            raise
        updates = given
        for step in self.pre:
            updates = step.apply(updates, None if getattr(self, "f", None) is None else f, context)
        outcome = self.aggregate(updates, f or 0, context)
        given.source.verify()
        weights = updates.attribute(outcome.weights).tolist()
        reasons = {
            given.ids[i]: _reason(outcome, updates, i) for i, weight in enumerate(weights) if not weight
        }
        return outcome, dict(zip(given.ids, weights, strict=True)), reasons

    @field_validator("pre", mode="before")
    @classmethod
    def _make_steps(cls, steps: Any) -> Any:
        return tuple(map(_step, steps if isinstance(steps, list | tuple) else [steps]))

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


def _reason(outcome: Outcome, updates: Updates, given_row: int) -> str:
    row = given_row
    if updates.mix is not None:
        shares = updates.mix[:, given_row]
        if not shares.any():
            return "clipped to nothing"
        row = given_row if updates.n == updates.mix.shape[1] and shares[given_row] else int(shares.argmax())
    return outcome.why if isinstance(outcome.why, str) else outcome.why(row)


def _step(step: Any) -> PreAggregator:
    if isinstance(step, PreAggregator):
        return step
    options = dict(step) if isinstance(step, Mapping) else {"name": step}
    return PRE_AGGREGATORS.find(options.pop("name", None)).parse(options)


_NO_CONTEXT = Context()
_UNUSABLE = "holds NaN, infinity or values too large to square"

RULES: Registry[Rule] = Registry("rule", Rule, "hedgerow.rules")  # type: ignore[type-abstract]
PRE_AGGREGATORS: Registry[PreAggregator] = Registry("pre-aggregator", PreAggregator, "hedgerow.rules")  # type: ignore[type-abstract]
