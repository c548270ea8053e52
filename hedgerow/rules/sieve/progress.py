"""Progress: how far each node's own loss has fallen, against the median node's.

Summed over the rounds, ⟨update, step⟩ is about that fall. Training lowers every honest node's loss, however
non-IID the data. A node whose loss does not fall is asking for something that the others do not want.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import median
from hedgerow.rules.kernels import Floats, Mask
from hedgerow.rules.sieve.memory import NodeRecords

FULL = 0.55
"""A node with this share of the median progress has full weight."""
LEAST = 0.15
"""One with less than this is set apart. In between, its weight is in proportion."""
LEAST_FOR_PEERS = -0.5
"""A peer has few neighbours, and they stand at other models, so it leaves one out only below this."""
OPPOSED = -0.3
"""One that is left out, and has less than this on firm evidence, is rejected."""
PENALTY = 3.0
"""A rejected node returns once it has made this many rounds' median progress, with no part in the steps."""
MOST_SERVED = 0.3
"""The most that one round takes off a penalty."""
CHANCE = 0.1
"""The first so much of a round's progress may be chance, and takes nothing off a penalty."""
PRIOR = 0.3
"""The standard deviation of honest nodes' progress, against which the evidence so far is weighed."""
NOISE = 0.35
"""The least standard deviation that one round's evidence is taken to have, in median progress."""
FADE = 0.98
"""The decay, each round, of the sums that progress is measured on."""
FORGIVEN = 0.25
"""A converged run has no progress to go by, so each round cancels this share of a node's shortfall."""
AGREEMENT = 0.05
"""A round whose median cosine with the step is lower is made up to this, for every node alike."""


@dataclass(frozen=True)
class Progress:
    """Some nodes' progress, each as a multiple of the median over the rounds that it took part in."""

    nodes: NodeRecords

    def after(self, gram: Floats, weights: Floats, voters: Mask, unjudged: Mask) -> Self:
        """One round later. The step is `weights` times the rows whose Gram matrix about zero is `gram`.

        An update's own part in the step counts in its favour. So that losing weight does not cost a node
        more of it, each is credited with at least the median part. A round in which the nodes' falls
        vary widely counts for less. The `unjudged` are credited with the median fall at least.
        """
        norms = np.sqrt(np.maximum(gram.diagonal(), 1e-200))
        parts, along = weights * norms, gram @ weights
        length = np.sqrt(max(float(weights @ along), 0))
        unaided = np.clip(along, -length * norms, length * norms) / norms  # whatever the rounding
        falls = unaided + np.clip(median(parts[voters]) - parts, 0, max(median(unaided[voters]), 0))
        falls += max(AGREEMENT * length - median(falls[voters]), 0)
        usual, before = median(falls[voters]), self.nodes
        deviation = max(1.5 * median(np.abs(falls[voters] - usual)), NOISE * usual)
        precision = (NOISE * usual / deviation) ** 2 if usual else 0.0
        served = (
            precision * np.clip(unaided / (usual or 1) - CHANCE, -1, MOST_SERVED) * (before.penalties > 0)
        )
        falls = np.where(unjudged, np.maximum(falls, usual), falls)
        falls, usual, deviation = precision * falls, precision * usual, precision * deviation
        nodes = replace(
            before,
            penalties=np.clip(before.penalties - served, 0, PENALTY),
            falls=FADE * before.falls + falls,
            expected=FADE * before.expected + usual,
            variance=FADE**2 * before.variance + deviation**2,
        )
        return replace(self, nodes=nodes).forgiving((before.penalties > 0) & (nodes.penalties == 0))

    def forgiving(self, shares: Array) -> Self:
        """With these `shares` of what each node has fallen behind cancelled, so that it can come back."""
        nodes = self.nodes
        forgiven = shares * np.maximum(nodes.expected - nodes.falls, 0)
        return replace(self, nodes=replace(nodes, falls=nodes.falls + forgiven))

    @property
    def measured(self) -> Floats:
        """Each node's progress so far, as if all updates had the same length."""
        return _ratio(self.nodes.falls, self.nodes.expected)

    @property
    def estimated(self) -> Floats:
        """`measured`, shrunk towards 1 while it rests on few rounds, or on rounds of disagreement."""
        prior = (PRIOR * self.nodes.expected) ** 2
        return 1 + (self.measured - 1) * _ratio(prior, prior + self.nodes.variance)

    @property
    def factors(self) -> Floats:
        """The share of its weight that each node keeps. Only being set apart takes all of it."""
        return np.clip((self.estimated - LEAST) / (FULL - LEAST), 0.05, 1)


def _ratio(values: Floats, expected: Floats) -> Floats:
    return np.divide(values, expected, out=np.ones(len(values)), where=expected > 0)
