"""Noise on the weights, and on the training inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hedgerow.attacks.base import DataAttack, Share, SoloAttack
from hedgerow.attacks.knowledge import Trained
from hedgerow.attacks.noises import Kind, noisy
from hedgerow.attacks.sampling import altered, pick
from hedgerow.layout import Array

if TYPE_CHECKING:
    from hedgerow.tasks.samples import Samples


class Noise(SoloAttack):
    """Puts noise on every trained array of its reply.

    "gaussian" sends clamp(w + N(0, level)), within [−1, 1]; the other kinds set single entries to a bound.

    Näscher, thesis on poisoning FedStellar, University of Zurich, 2023.
    """

    name: ClassVar[str] = "noise"

    kind: Kind = "gaussian"
    """The noise: "gaussian", "salt" or "salt-and-pepper"."""
    level: Share = 0.1
    """The variance, or the chance that an entry is hit."""

    def tamper(self, honest: Trained) -> list[Array]:
        trained = honest.request.layout.spans
        return [
            noisy(array, self.kind, self.level, honest.rng) if index in trained else array
            for index, array in enumerate(honest.arrays)
        ]


class SampleNoise(DataAttack):
    """Trains on noisy inputs, with their labels unchanged.

    "salt" at `level = 0.5` turns half of each image's pixels white.

    Näscher, thesis on poisoning FedStellar, University of Zurich, 2023.
    """

    name: ClassVar[str] = "sample-noise"

    kind: Kind = "salt"
    """The noise: "gaussian", "salt" or "salt-and-pepper"."""
    level: Share = 0.8
    """The variance, or the chance that an entry is hit."""
    share: Share = 1.0
    """The share of the samples that get noise."""

    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        inputs = samples.x.numpy().copy()
        rows = pick(np.ones(len(inputs), bool), self.share, rng)
        inputs[rows] = noisy(inputs[rows], self.kind, self.level, rng)
        return altered(samples, x=inputs)
