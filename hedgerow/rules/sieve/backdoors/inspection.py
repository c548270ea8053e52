"""One round of the backdoor test: score the updates, add to the evidence, and take back what was put in."""

from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import Self

import numpy as np

from hedgerow.common import seeds
from hedgerow.layout import Array
from hedgerow.rules.algebra import median
from hedgerow.rules.base import Context
from hedgerow.rules.kernels import Floats, Mask, Native
from hedgerow.rules.kernels.threads import serial_blas
from hedgerow.rules.sieve.backdoors.classes import hold_new_class
from hedgerow.rules.sieve.backdoors.covariance import leading_directions
from hedgerow.rules.sieve.backdoors.layer import Layer, dense_layers
from hedgerow.rules.sieve.backdoors.scores import normalise, reference_rows, trigger_scores
from hedgerow.rules.sieve.backdoors.suspects import (
    LIMIT,
    WATCH,
    WATCHED_FOR,
    Suspect,
    Suspects,
    evidence_after,
)
from hedgerow.rules.updates import Outcome, Updates

CANDIDATES = 20
"""The most nodes that the reference is chosen from. In a larger round they are drawn in secret."""
ROWS = 8, 64
"""The fewest and the most rows in a sketch."""
WORK = 1e8
"""Within those bounds it has as many as can be whitened in about this many multiplications."""
SETTLED = 0.3
"""The usual length is at least this share of the peak. Near convergence, a few hard samples stand out."""
SMALL = 1 / 3
"""Below this share of the median claim, a score falls as the claim does: few samples differ by chance."""
REASON = "its updates tie one output to an input pattern that other nodes' data lacks, as a backdoor does"


@dataclass(frozen=True)
class Inspection:
    """What one round's updates show. The arrays have an entry for each row."""

    updates: Updates
    before: Suspects
    names: list[int]
    evidence: Floats
    """With this round's."""
    scores: Floats
    """They are 0 where no update was scored."""
    layer: Layer | None = None
    reference: Array | None = None
    """The sketches of the reference nodes."""

    @classmethod
    def of(
        cls,
        updates: Updates,
        suspects: Suspects,
        context: Context,
        lengths: Floats,
        claims: Floats,
        voters: Mask,
        peak: float = 0.0,
    ) -> Self:
        """Score each update against the `voters`, in the first dense layer that they train.

        `lengths` are the updates' norms for the same amount of work, and `claims` the weights they ask for.
        `peak` is the most that their mean has been.
        A peer's own update and those of trusted nodes gather no evidence.
        """
        names, random = [seeds.derive(node) for node in updates.ids], context.generator("backdoors")
        liable = np.array([node != context.own and node not in context.trusted for node in updates.ids])
        before = np.array([suspects[name].evidence for name in names]) * liable
        voters = voters & (before < LIMIT)
        for layer in (layers := dense_layers(context.shapes or ()) if updates.n > 2 else []):
            rows = sqrt(WORK / (layer.inputs * updates.n * min(updates.n, CANDIDATES)))
            sketches, biases = layer.sketches(updates, round(np.clip(min(rows, layer.inputs), *ROWS)), random)
            norms = normalise(sketches)
            if (moved := voters & (norms > 0)).sum() < 2:
                continue
            reference = reference_rows(sketches, random.permutation(np.flatnonzero(moved))[:CANDIDATES])
            relative = lengths / (max(median(lengths[moved]), SETTLED * peak) or 1)
            scores = trigger_scores(
                sketches, biases, relative, reference, moved, partial(hold_new_class, updates, layers)
            )
            scores *= (liable & (norms > 0)) * np.minimum(claims / (SMALL * median(claims[moved]) or 1), 1)
            return cls(
                updates, suspects, names, evidence_after(before, scores), scores, layer, sketches[reference]
            )
        return cls(updates, suspects, names, before, np.zeros(updates.n))

    def outcome(self, given: Floats, nodes: int) -> Outcome:
        """The aggregate, with each `given` weight falling to 0 as the evidence reaches the limit.

        Those that fall to 0 are set apart, each alone, and their accounts are undone. Only a minority of all
        the `nodes` can be attackers, so no more than that lose weight.
        """
        suspected = np.argsort(-self.evidence, kind="stable")[: (nodes - 1) // 2]
        shares = np.ones(self.updates.n)
        shares[suspected] = np.maximum(1 - self.evidence[suspected] / LIMIT, 0)
        weights = given * shares
        weights *= given.sum() / (weights.sum() or 1)
        return Outcome(
            self._undone(self.updates.combine(weights), weights),
            weights,
            REASON,
            apart=np.argwhere((given > 0) & (weights == 0)).tolist(),
            discounts=dict.fromkeys(np.flatnonzero((shares < 0.5) & (weights > 0)).tolist(), REASON),
        )

    def remembered(self, weights: Floats) -> Suspects:
        """The suspects after a round whose aggregate gave the rows `weights`."""
        if self.layer is None:
            return self.before
        changed, undone = {}, self._to_undo(weights)
        for row, name in enumerate(self.names):
            watched = WATCHED_FOR if self.scores[row] > WATCH else self.before[name].watched - 1
            if watched > 0 and not undone[row]:
                account = self.layer.part(self.updates, row, weights[row])
                if (earlier := self._account(row)) is not None:
                    account += earlier
                changed[name] = Suspect(float(self.evidence[row]), watched, account)
            elif self.evidence[row] or name in self.before.records:
                changed[name] = Suspect(float(self.evidence[row]))
        return self.before.after(changed, self.layer.start)

    def _to_undo(self, weights: Floats) -> Mask:
        """The suspects that are kept out, whether for this evidence or by another test."""
        return (self.evidence > 0) & (weights == 0)

    def _undone(self, aggregate: Native, weights: Floats) -> Native:
        """`aggregate`, less the accounts of the suspects that are kept out.

        Only their part in directions that the reference nodes' data barely uses is taken back. Training
        corrects the rest, and an account that was run up to do harm when undone barely reaches their data.
        """
        accounts = map(self._account, np.flatnonzero(self._to_undo(weights)).tolist())
        owed = [account for account in accounts if account is not None]
        if not owed or self.layer is None or self.reference is None:
            return aggregate
        undoing = np.zeros(self.updates.d, np.float32)
        with serial_blas():
            total, common = np.sum(owed, 0), leading_directions(self.reference)
            self.layer.of(undoing)[:] = total - total @ common @ common.T
        return aggregate - self.updates.vector(undoing)

    def _account(self, row: int) -> Array | None:
        """A row's account, if it has one in the layer that this round inspects."""
        layer, account = self.layer, self.before[self.names[row]].account
        if layer is None or account is None:
            return None
        fits = self.before.layer == layer.start and account.shape == (layer.outputs, layer.inputs)
        return account if fits else None
