"""What Sieve remembers. Its size depends on the number of nodes, up to a limit, and never on the model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from hedgerow.common import seeds
from hedgerow.common.states import State
from hedgerow.layout import Array
from hedgerow.rules.kernels import Indices, Mask
from hedgerow.rules.sieve import support
from hedgerow.rules.sieve.lapack import serial_lapack
from hedgerow.rules.sieve.sketches import WIDTH
from hedgerow.rules.updates import Id

SPAN = 10
"""About how many of a node's updates its moving average spans."""
NOISE_SPAN = 2 * WIDTH
"""About how many updates the noise is measured on."""
RIDGE = 0.03
"""Added to every variance, so that a direction in which no noise was seen does not count without limit."""
CAPACITY = 2048
"""How many absent nodes are remembered."""
COMPARED = 128
"""A round with fewer nodes is filled up to this many with the moving averages of those last heard."""

STORED_AS = {
    "counts": "heard",
    "averages": "habits",
    "suspicions": "doubts",
    "residual_count": "surprises",
    "running_norm": "reach",
}
"""The keys in a checkpoint that differ from their fields' names."""

_name = lru_cache(CAPACITY)(seeds.derive)


@dataclass(frozen=True)
class NodeRecords:
    """What is known of some nodes, a row each."""

    names: Array
    """Hashes of their ids."""
    counts: Array
    """How many updates each moving average has taken in."""
    averages: Array
    """The moving average of each node's sketch, less that of its round's centre."""
    kept: Array
    """Whether its last update had any weight."""
    last: Array
    """The round in which it was last heard, counted from 1."""
    suspicions: Array
    """How much of its noise the others share. A high score keeps it out of the reference set."""
    falls: Array
    """The fading sum of how far the steps lowered its loss, for an update of unit length."""
    expected: Array
    """The same as `falls`, for the median node of each of its rounds."""
    variance: Array
    """How much of `falls` may be chance."""
    penalties: Array
    """For a node that was rejected for opposing the steps, how far it must yet follow them. Otherwise 0."""
    losses: Array
    """The moving average of the share of its weight that the tests took."""
    shown: Array
    """The most work that its updates have shown, or 0 before the first."""
    tails: Array
    """The moving average of the tails of its updates' spectra, or 0 before the first."""
    leans: Array
    """The moving average of how far its updates lean to one sign."""
    along: Array
    """The product of its last update with that round's step, as sketches."""
    lengths: Array
    """The length of that update's sketch."""
    curvatures: Array
    """The fading sum of how far that product dropped once the step was taken, over the median drop."""
    curvature_squares: Array
    """The same sum of their squares."""

    @classmethod
    def unseen(cls, names: Array) -> Self:
        n = len(names)
        counts, last = np.zeros((2, n), np.int64)
        averages, kept = np.zeros((n, WIDTH), np.float32), np.ones(n, bool)
        typed = names, counts, averages, kept, last
        return cls(*typed, *np.zeros((len(fields(cls)) - len(typed), n)))

    @property
    def settled(self) -> Array:
        """What shrinks an average of few updates, which is mostly noise, to be no noisier than an old one."""
        return np.sqrt(np.minimum(self.counts / SPAN, 1), dtype=np.float32)

    def __getitem__(self, rows: Indices | Mask) -> "NodeRecords":
        return NodeRecords(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "NodeRecords") -> "NodeRecords":
        return NodeRecords(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def averaged(mean: Array, residual: Array, count: Array) -> Array:
    """The moving average after its `count`th value, `mean + residual`. The first `SPAN` count alike."""
    return mean + residual / np.clip(count, 1, SPAN).astype(np.float32)[..., None]


@dataclass(frozen=True)
class Memory:
    """All that Sieve carries from one round to the next."""

    nodes: NodeRecords
    """The nodes, from the one last heard backwards."""
    secret: Array
    """Chooses the sketch's coordinates."""
    rounds: Array = field(default_factory=lambda: np.zeros((), np.int64))
    noise: Array = field(default_factory=lambda: np.zeros((WIDTH, WIDTH), np.float32))
    """The covariance of sketches about their nodes' moving averages, scaled to a mean variance of 1."""
    residual_count: Array = field(default_factory=lambda: np.zeros((), np.int64))
    """How many sketches `noise` has taken in."""
    running_norm: Array = field(default_factory=lambda: np.zeros(()))
    """The usual length of an update, or 0 if none is known."""
    peak_norm: Array = field(default_factory=lambda: np.zeros(()))
    """The most that the running norm has been."""
    support: Array = field(default_factory=lambda: np.array(support.FIRST))
    """How far the smaller nodes have borne out the steps, from 0 to 1."""
    step: Array = field(default_factory=lambda: np.zeros(WIDTH))
    """The sketch of the last aggregate."""
    smaller_half: Array = field(default_factory=lambda: np.zeros(WIDTH))
    """The sketch of the smaller nodes' mean update in the same round."""
    least_norm: Array = field(default_factory=lambda: np.zeros(()))
    """The least that the smaller nodes' mean length has been, rising slowly."""

    @classmethod
    def blank(cls, secret: int) -> Self:
        return cls(NodeRecords.unseen(np.empty(0, np.int64)), np.array(secret))

    def look_up(self, ids: Sequence[Id]) -> tuple[NodeRecords, Indices]:
        """What is known of the nodes `ids`, and the rows of those that are absent."""
        names = np.array([_name(node) for node in ids])
        present = NodeRecords.unseen(names)
        _, here, there = np.intersect1d(names, self.nodes.names, return_indices=True)
        for column, known in zip(vars(present).values(), vars(self.nodes).values(), strict=True):
            column[here] = known[there]
        return present, np.delete(np.arange(len(self.nodes.names)), there)

    def holds(self, ids: Collection[Id]) -> Mask:
        """Which rows are those of the nodes `ids`."""
        return np.isin(self.nodes.names, [_name(node) for node in ids])

    def whitened(self, averages: Array) -> Array:
        """`averages` in units of the noise, which is large wherever honest nodes differ."""
        if not self.residual_count:
            return averages
        with serial_lapack() as lapack:
            return lapack.strtrs(self._root, averages.T, trans=1)[0].T

    @cached_property
    def _root(self) -> Array:
        ridged = self.noise.copy()
        ridged.flat[:: WIDTH + 1] += RIDGE
        with serial_lapack() as lapack:
            return lapack.spotrf(ridged.T, overwrite_a=True, clean=False)[0]

    def with_noise(self, residuals: Array) -> Self:
        """With the `residuals` taken in: the reference set's sketches less their moving averages."""
        if len(residuals) < 2:
            return self
        residuals = residuals - residuals.mean(0)
        units = residuals / np.maximum(np.sqrt((residuals**2).mean(1, keepdims=True)), 1e-9)
        count = np.array(self.residual_count + len(units))
        share = min(len(units) / min(int(count), NOISE_SPAN), 1)
        noise = (share / len(units) * units.T) @ units
        noise += (1 - share) * self.noise
        return replace(self, noise=noise, residual_count=count)

    def state(self) -> State:
        own = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        return {STORED_AS.get(name, name): array.copy() for name, array in (vars(self.nodes) | own).items()}

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> Self:
        """Whatever `state` lacks starts afresh."""

        def stored(blank: Any) -> Any:
            keys = {each.name: STORED_AS.get(each.name, each.name) for each in fields(blank)}
            return replace(blank, **{name: state[key].copy() for name, key in keys.items() if key in state})

        return stored(cls(stored(NodeRecords.unseen(state["names"])), state["secret"]))
