"""One round of Sieve: what its steps have found so far, and the ways in which a step may add to that."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import median, squared_distances
from hedgerow.rules.base import Context
from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.sieve import claims, running_norm, sketches
from hedgerow.rules.sieve.memory import COMPARED, Memory, NodeRecords
from hedgerow.rules.sieve.spread import NEAR_ON_AVERAGE, votes
from hedgerow.rules.updates import Updates

Reason = Callable[[int], str]
"""Gives the reason for a verdict on a row."""

NOTICEABLE = 0.75
"""A node that keeps less than this share of its weight is reported as discounted."""


def _empty() -> Array:
    return np.empty(0)


@dataclass(frozen=True)
class SieveRound:
    """A round, part of the way through the steps. Each update is judged once divided by its `work`."""

    updates: Updates
    """The updates as they were sent."""
    context: Context
    memory: Memory
    """The memory as it was before this round."""
    own: int | None
    """The row of the peer that aggregates."""
    trusted: Mask
    claims: Floats
    """Each claimed count over the median one."""
    work: Floats
    """How many times as long as the median each update is, as far as its claim explains that."""
    gram: Floats
    """The Gram matrix of the divided updates, about a point among them."""
    norms: Floats
    """The lengths of the divided updates."""
    products: Floats
    """Their Gram matrix about zero."""
    folded: Floats
    """A sketch of each update as it was sent."""
    votes: Floats
    """Each update's share of a vote, which is less than 1 among near-duplicates."""
    nodes: NodeRecords
    """What is known of those present."""
    absent: Indices
    """The rows of the others in the memory."""
    stand_ins: NodeRecords
    """The absent nodes that were last heard, whose moving averages fill up a small round."""
    sampled: bool
    """Whether those present are only a sample of the nodes."""
    factors: Floats
    """The share of its weight that each node keeps."""
    clipping: Floats
    """What clips each update to the radius of the size tests."""
    on_line: Mask
    """The updates that lie along the line on which base rates differ."""
    weights: Floats
    """Each update's coefficient in the aggregate, once the last steps have set it."""
    support: float
    """How far the smaller nodes bear out the steps that claims have led to, from 0 to 1."""

    reasons: Mapping[int, str] = field(default_factory=dict)
    """Why each row that has no weight was rejected or set apart."""
    apart: tuple[tuple[int, ...], ...] = ()
    discounts: Mapping[int, tuple[float, str]] = field(default_factory=dict)
    """For a row, the least share of its weight that any one step left it, and why."""
    is_outvoted: bool = False
    """Whether all those present would be left out for what earlier rounds have shown."""
    sketch: Array = field(default_factory=_empty)
    """The scaled view."""
    residuals: Array = field(default_factory=_empty)
    """How each update departs from its node's moving average."""
    whitened: Floats = field(default_factory=_empty)
    """The Gram matrix of the `compared` nodes' moving averages, in units of the noise."""

    @classmethod
    def of(cls, updates: Updates, memory: Memory, context: Context) -> Self:
        """The round before any test: every update has its full weight."""
        own = None if context.own is None else updates.row_of(context.own)
        gram, norms = updates.gram(), updates.norms()
        # What a peer judges are differences between models, whose lengths say nothing of work.
        counts = context.counts if own is None and isinstance(context.counts, Mapping) else {}
        claimed = claims.relative(counts, updates.ids)
        if ((work := claims.work(claimed, norms)) != 1).any():
            gram, norms = updates.scaled(1 / work).gram(), norms / work
        nodes, absent = memory.look_up(updates.ids)
        others = absent[~memory.holds(context.apart)[absent]]
        # A node last heard before all of those present has left, and makes no sample of them.
        missing = memory.nodes.last[others] >= nodes.last.min()
        recent = others[memory.nodes.counts[others] > 0][: max(COMPARED - updates.n, 0)]
        return cls(
            updates,
            context,
            memory,
            own,
            np.array([node in context.trusted for node in updates.ids]),
            claimed,
            work,
            gram,
            norms,
            (norms[:, None] ** 2 + norms**2 - squared_distances(gram)) / 2,
            sketches.folded(updates, int(memory.secret)),
            np.minimum(votes(gram), _lasting_votes(nodes)),
            nodes,
            absent,
            stand_ins=memory.nodes[recent],
            sampled=bool(4 * missing.sum() >= updates.n),
            factors=np.ones(updates.n),
            clipping=np.ones(updates.n),
            on_line=np.zeros(updates.n, bool),
            weights=np.ones(updates.n),
            support=float(memory.support),
        )

    @property
    def known(self) -> int:
        """How many nodes are compared: those present, and the stand-ins."""
        return self.updates.n + len(self.stand_ins.names)

    @property
    def kept(self) -> Indices:
        """The rows that still have weight."""
        return np.flatnonzero(self.factors)

    def compared(self) -> NodeRecords:
        """Those present, and then the stand-ins."""
        return self.nodes + self.stand_ins

    def comparable(self) -> Mask:
        """Which of the `compared` nodes have not been left out of this round."""
        return np.append(self.factors > 0, np.ones(len(self.stand_ins.names), bool))

    def voters(self) -> Mask:
        """Who settles what is typical.

        A sample can be mostly attackers, so in one, an update much longer than usual has no vote, nor has a
        node that was left out last time. When nearly all nodes are present that does not apply, so that no
        earlier mistake can cost the honest their majority. Near-duplicates never vote.
        """
        voters = self.factors > 0
        if self.sampled:
            if self.own is None:
                usual = float(self.memory.running_norm)
                voters = _narrowed(voters, running_norm.plausible(self.norms, usual))
            voters = _narrowed(voters, self.nodes.kept)
        return self.distinct(voters)

    def distinct(self, rows: Mask) -> Mask:
        """`rows` without the near-duplicates, unless that leaves none."""
        return _narrowed(rows, self.votes > 0.5)

    def smaller_half(self) -> tuple[Floats, float]:
        """The mean sketch and length of the kept updates whose claims are at most the median of those."""
        rows = self.kept[self.claims[self.kept] <= median(self.claims[self.kept])]
        return self.folded[rows].mean(0), float((self.norms * self.work)[rows].mean())

    def room(self) -> int:
        """How many more nodes can be left out, if most are honest."""
        apart = len(self.context.apart)
        return max((self.known + apart - 1) // 2 - apart - len(self.reasons), 0)

    def discounting(self, rows: Indices, factors: Floats, reason: Reason) -> Self:
        """The round with `rows` at these lower `factors`, bar those that are trusted."""
        lowered = self.factors.copy()
        lowered[rows] = factors
        lowered = np.where(self.trusted, self.factors, np.minimum(lowered, self.factors))
        shares = np.divide(lowered, self.factors, out=np.ones(len(lowered)), where=self.factors > 0)
        return replace(self.noting(shares, reason), factors=lowered)

    def noting(self, shares: Floats, reason: Reason) -> Self:
        """The round with the `reason` for which a step leaves each row only that share of its weight."""
        worse = {
            row: (float(shares[row]), reason(row))
            for row in np.flatnonzero(shares < 0.95).tolist()
            if shares[row] < self.discounts.get(row, (1,))[0]
        }
        return replace(self, discounts={**self.discounts, **worse}) if worse else self

    def setting_apart(self, rows: Iterable[int], reason: Reason) -> Self:
        """The round with `rows` left out as a group that is unlike the rest, bar those already left out."""
        group = tuple(row for row in self._judged(rows) if row not in self.reasons)
        return replace(self.rejecting(group, reason), apart=(*self.apart, group)) if group else self

    def setting_each_apart(self, rows: Mask, scores: Floats, reason: Reason) -> Self:
        """The round with `rows` set apart, each alone, from the lowest score up while there is room."""
        round, candidates = self, self._judged(np.flatnonzero(rows & (self.factors > 0)))
        room = min(self.room(), len(self.kept) - 1)
        for row in sorted(candidates, key=scores.__getitem__)[:room]:
            round = round.setting_apart([row], reason)
        return round

    def rejecting(self, rows: Iterable[int], reason: Reason) -> Self:
        """The round with `rows` left out for evidence of harm. A row keeps the first such reason."""
        rejected = self.reasons.keys() - {row for group in self.apart for row in group}
        if not (new := {row: reason(row) for row in self._judged(rows) if row not in rejected}):
            return self
        factors = self.factors.copy()
        factors[list(new)] = 0
        apart = (tuple(row for row in group if row not in new) for group in self.apart)
        return replace(
            self, factors=factors, reasons={**self.reasons, **new}, apart=tuple(filter(None, apart))
        )

    def discounted(self) -> dict[int, str]:
        """The rows with much less than the weight that they claim or were given, each with the reason."""
        if not self.discounts:
            return {}
        due = self.stated() * (self.factors > 0)
        shares = self.weights * due.sum() / np.where(due > 0, due, np.inf)
        return {
            row: f"it has {shares[row]:.0%} of its weight: {why}"
            for row, (_, why) in self.discounts.items()
            if 0 < shares[row] < NOTICEABLE
        }

    def stated(self) -> Floats:
        """The weights that the operator states, or else the claims."""
        stated = self.context.weights
        return np.array([stated[node] for node in self.updates.ids], float) if stated else self.claims

    def _judged(self, rows: Iterable[int]) -> list[int]:
        """A peer's own row is never left out, nor is a trusted one."""
        return [row for row in map(int, rows) if row != self.own and not self.trusted[row]]


def _narrowed(voters: Mask, wanted: Mask) -> Mask:
    return voters & wanted if (voters & wanted).any() else voters


def _lasting_votes(nodes: NodeRecords) -> Floats:
    """Each node's share of a vote by its moving average, in which the noise of rounding is mostly gone."""
    shares, known = np.ones(len(nodes.counts)), nodes.counts > 1
    if known.any():
        shares[known] = votes(sketches.gram(nodes.averages[known]), NEAR_ON_AVERAGE)
    return shares
