"""One round of Sieve: the tests in their order, and what each does to the weights."""

from dataclasses import replace

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import median
from hedgerow.rules.base import Context
from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.sieve import dissent, drift, jury, reach, sketches
from hedgerow.rules.sieve.blocs import STRENGTH, blocs
from hedgerow.rules.sieve.memory import CAPACITY, COMPANY, Memory, averaged
from hedgerow.rules.sieve.spread import Spread, votes
from hedgerow.rules.updates import Updates


class Hearing:
    """Building one weighs the updates, and changes nothing. `remembered` is the memory that follows."""

    def __init__(self, updates: Updates, memory: Memory, context: Context) -> None:
        gram = updates.gram()
        self.weights, shares = np.ones(updates.n), votes(gram)
        self._alone = shares > 0.5
        self.reasons: dict[int, str] = {}
        self._memory = memory
        self._own = None if context.own is None else updates.row_of(context.own)
        self._roll, self._absent = memory.call(updates.ids)
        self._norms = updates.norms()
        # A node last heard before all of those present has left, and makes no sample of them.
        missing = memory.roll.last[self._absent] >= self._roll.last.min()
        self._sampled = 4 * missing.sum() >= updates.n

        if self._own is not None and context.model is not None:
            self._reject_strangers(updates, self._own, context.model)
        plain = self._weigh_size(gram, self._norms, "")
        sketch = sketches.scaled(updates, int(memory.secret), self.weights)
        products = _gram(sketch)
        lengths = np.sqrt(products.diagonal())
        scaled = self._weigh_size(products, lengths, ", with each coordinate on its own scale")
        sketch += sketches.plain(updates, int(memory.secret), self.weights)
        self._learn_habits(sketch, np.minimum(plain.factors, scaled.factors))
        self._weigh_surprises()
        self._weigh_habits()
        for spread in (plain, scaled):
            self._reject_sudden_blocs(spread)
        self.weights *= shares
        self._reject_dissent(products)
        self._limit_drift()
        self.weights /= self.weights.sum() or 1
        self._length = float(self.weights @ self._norms)
        if self._sampled and self._own is None:  # A peer that has lagged must be able to leap.
            self.weights *= reach.brake(self._length, float(memory.reach))

    def remembered(self) -> Memory:
        memory, roll = self._memory, self._roll
        whitened = memory.whitened(np.vstack([roll.habits, self._trend]))
        doubts = jury.doubts(roll.doubts, _gram(self._surprises), whitened[:-1], whitened[-1])
        roll = replace(
            roll, kept=self.weights > 0, last=np.full(len(doubts), memory.rounds + 1), doubts=doubts
        )
        jurors = jury.jurors(doubts, (2 * self.weights > median(self.weights)) & (roll.heard > 1))
        return memory.after(
            roll + memory.roll[self._absent[:CAPACITY]],
            self._trend,
            self._surprises[jurors],
            reach.followed(self._length, float(memory.reach)),
        )

    def _reject_strangers(self, updates: Updates, own: int, model: Array) -> None:
        """A peer knows that it is honest, so not even a majority may take it to an unrelated model."""
        distances = np.sqrt(updates.squared_distances()[own])
        limit = 2 * (updates.norm_of(updates.vector(model, "model")) + 10 * self._norms[own])
        for row in np.flatnonzero(distances > limit).tolist():
            self._reject(row, f"{distances[row]:.3g} from the peer's own model, too far to be akin to it")

    def _weigh_size(self, gram: Floats, norms: Floats, view: str) -> Spread:
        voters = self._voters()
        # A lone voter has no spread, so the length of its update stands in.
        spread = Spread.of(gram, voters, float(norms[voters][0]) if voters.sum() == 1 else 0.0)
        self.weights = np.minimum(self.weights, spread.factors**2)
        for row in np.flatnonzero(spread.far).tolist():
            times = f"{spread.distances[row]:.3g} times" if spread.distances[row] < 1e9 else "vastly"
            self._reject(row, f"{times} farther from the centre than the typical update{view}")
        return spread

    def _learn_habits(self, rows: Floats, factors: Floats) -> None:
        memory, roll, near = self._memory, self._roll, self.weights > 0
        say = self.weights * self._voters()
        centre = say @ rows / say.sum()
        self._surprises = (rows - centre) * factors[:, None] - roll.habits
        self._surprises[~near] = 0
        heard = roll.heard + near
        self._roll = replace(
            roll, heard=heard, habits=averaged(roll.habits, roll.habits + self._surprises, heard)
        )
        self._trend = averaged(memory.trend, centre, memory.rounds + 1)
        recent = self._absent[memory.roll.heard[self._absent] > 0]
        self._company = memory.roll[recent[: max(COMPANY - len(near), 0)]]

    def _weigh_surprises(self) -> None:
        """Among unlike nodes, a sudden turn can be no farther from the centre than the others always are."""
        rows = np.flatnonzero((self.weights > 0) & (self._roll.heard > 2))
        if len(rows) > 2:
            spread = Spread.of(_gram(self._surprises[rows]), np.ones(len(rows), bool))
            self.weights[rows] = np.minimum(self.weights[rows], spread.factors**2)

    def _weigh_habits(self) -> None:
        rows = np.flatnonzero(self.weights)
        roll = self._roll[rows] + self._company
        gram, everyone = _gram(self._memory.whitened(roll.habits)), np.ones(len(roll.names), bool)
        if self._memory.surprises:
            settled = Spread.of(gram * roll.settled * roll.settled[:, None], everyone)
            self.weights[rows] = np.minimum(self.weights[rows], settled.factors[: len(rows)])
        room = self._room(len(self.weights) + len(self._company.names))
        for members, strength in blocs(Spread.of(gram, everyone), np.flatnonzero(everyone), room):
            self._reject_bloc(
                rows[members[members < len(rows)]], strength, "in their recent updates", len(members)
            )

    def _reject_sudden_blocs(self, spread: Spread) -> None:
        """Attackers in the middle can make nearly half the nodes look like a bloc, and so win the majority.

        So once there are habits to go by, a single round needs stronger evidence the nearer it comes to half.
        """
        nodes = len(self.weights)
        found = blocs(spread, np.flatnonzero(self.weights), self._room(nodes))
        margin = 1 - 2 * (len(self.reasons) + sum(len(members) for members, _ in found)) / nodes
        for members, strength in found:
            if 2 * margin * strength > STRENGTH or not self._memory.surprises:
                self._reject_bloc(members, strength, "in this round")

    def _reject_dissent(self, products: Floats) -> None:
        """Dissenters keep their vote on what is usual, so that the honest can undo a mistake."""
        weights = self.weights * (self._roll.standings >= -dissent.CREDIT)
        if weights.any():
            voters = _narrowed(self.weights > 0, self._alone)
            self._roll = replace(
                self._roll, standings=dissent.standings(self._roll.standings, products, weights, voters)
            )
        standings = self._roll.standings
        opposed = np.flatnonzero(standings < -dissent.CREDIT)
        known = len(standings) + len(self._company.names)
        for row in opposed[standings[opposed].argsort(kind="stable")][: (known - 1) // 2]:
            self._reject(row, "its updates have pointed against the aggregate, while most others' follow it")

    def _limit_drift(self) -> None:
        rows, company = np.flatnonzero(self.weights), self._company
        if len(rows) > 2:
            roll = self._roll[rows] + company[company.kept]
            habits = roll.habits * roll.settled[:, None] + self._trend
            self.weights[rows] *= drift.say(drift.balancing(_gram(habits))[: len(rows)])

    def _voters(self) -> Mask:
        """Who settles what is typical.

        A sample can be mostly attackers, so in one, an update much longer than usual has no vote, nor has a
        node that was rejected last time. When nearly all nodes are present that does not apply, so that no
        earlier mistake can cost the honest their majority. A huddle never votes.
        """
        voters = self.weights > 0
        if self._sampled:
            if self._own is None:
                voters = _narrowed(voters, reach.plausible(self._norms, float(self._memory.reach)))
            voters = _narrowed(voters, self._roll.kept)
        return _narrowed(voters, self._alone)

    def _room(self, nodes: int) -> int:
        """How many more of `nodes` can be attackers, if most are honest."""
        return (nodes - 1) // 2 - len(self.reasons)

    def _reject_bloc(self, rows: Indices, strength: float, when: str, size: int | None = None) -> None:
        for row in rows if self._own not in rows else ():
            self._reject(
                row,
                f"one of {size or len(rows)} nodes that deviate together {when}, "
                f"{min(strength, 1e6):.3g} times as strongly as any pattern among the rest",
            )

    def _reject(self, row: int, reason: str) -> None:
        if row != self._own:
            self.weights[row] = 0
            self.reasons.setdefault(int(row), reason)


def _narrowed(voters: Mask, wanted: Mask) -> Mask:
    return voters & wanted if (voters & wanted).any() else voters


def _gram(rows: Array) -> Floats:
    return (rows @ rows.T).astype(float)
