"""Label flips, targeted and not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from hedgerow.attacks.base import DataAttack, Share
from hedgerow.attacks.sampling import altered, check_classes, pick
from hedgerow.common.errors import SettingError
from hedgerow.layout import Array

if TYPE_CHECKING:
    from hedgerow.tasks.samples import Samples

FITTING_STEPS = 100


class LabelFlip(DataAttack):
    """Trains on wrong labels.

    A `target` of "static" turns y into C − 1 − y, "random" into any other class, and "dynamic" into the
    class that a surrogate finds least likely. `source = [1], target = 7` teaches the model to read 1 as 7.

    Tolpegin et al., ESORICS 2020 (targeted); Shejwalkar et al., IEEE S&P 2022 (static and dynamic).
    https://arxiv.org/abs/2007.08432 and https://arxiv.org/abs/2108.10241
    """

    name = "label-flip"

    source: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)
    """The class or classes to relabel. By default all."""
    target: NonNegativeInt | Literal["static", "random", "dynamic"] = "static"
    """The new label: a class, "static", "random" or "dynamic"."""
    share: Share = 1.0
    """The share of the source samples to relabel."""

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_many(cls, source: Any) -> Any:
        return (source,) if isinstance(source, int) else source

    @model_validator(mode="after")
    def _must_change_something(self) -> Self:
        if self.source and set(self.source) == {self.target}:
            raise SettingError(f"label-flip would do nothing: source and target are both {self.target}")
        return self

    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        labels, classes = samples.y.numpy().copy(), samples.num_classes
        check_classes(samples, *(self.source or ()), self.target)
        rows = pick(np.isin(labels, self.source or range(classes)), self.share, rng)
        match self.target:
            case "static":
                labels[rows] = classes - 1 - labels[rows]
            case "random":
                labels[rows] = (labels[rows] + rng.integers(1, classes, len(rows))) % classes
            case "dynamic":
                labels[rows] = least_likely(samples)[rows]
            case target:
                labels[rows] = target
        return altered(samples, y=labels)

    def probes(self, test: Samples) -> dict[str, Samples]:
        if self.source is None:
            return {}
        rows = np.isin(test.y.numpy(), self.source)
        return {"source-recall": altered(test, x=test[rows][0], y=test.y.numpy()[rows])}


def least_likely(samples: Samples) -> Array:
    """Each sample's least likely wrong class, under a softmax regression fitted to the clean samples."""
    import torch

    inputs = samples.x.flatten(1).float()
    inputs = inputs - inputs.mean(dim=0)
    inputs /= inputs.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    truth = torch.nn.functional.one_hot(samples.y, samples.num_classes)
    weights, bias = torch.zeros(inputs.shape[1], samples.num_classes), torch.zeros(samples.num_classes)
    for _ in range(FITTING_STEPS):
        error = (torch.softmax(inputs @ weights + bias, dim=1) - truth) / len(inputs)
        weights -= 2 * (inputs.T @ error)
        bias -= 2 * error.sum(dim=0)
    return (inputs @ weights + bias).masked_fill(truth.bool(), torch.inf).argmin(dim=1).numpy()
