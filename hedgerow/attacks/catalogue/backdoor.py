"""Backdoors: the model stays accurate, except on the inputs that the attacker cares about."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, field_validator, model_validator

from hedgerow.attacks.backdoors.base import BackdoorAttack
from hedgerow.attacks.backdoors.triggers import SHADES, Pattern, Place, Trigger, in_columns, on_image
from hedgerow.attacks.base import Share
from hedgerow.attacks.sampling import altered, check_classes, pick
from hedgerow.attacks.settings import unless_default
from hedgerow.common.errors import SettingError
from hedgerow.layout import Array, Shape

if TYPE_CHECKING:
    from torch import nn

    from hedgerow.tasks.samples import Samples
    from hedgerow.tasks.settings import DataSettings

MOST_STEPS = 10_000
DRAWING = "trigger", "size", "position", "colour", "opacity", "search"
"""The options that `columns` takes the place of."""


class Backdoor(BackdoorAttack):
    """Stamps a trigger on some samples and labels them as the target.

    By default the trigger is a white square in an image's top left corner, or the first features of a row set
    to 1. With `boost` = γ the node sends w + γ(X − w) for its backdoored model X: model replacement.

    Gu et al., "BadNets", arXiv 2017; Bagdasaryan et al., "How To Backdoor Federated Learning", AISTATS 2020.
    https://arxiv.org/abs/1708.06733 and https://arxiv.org/abs/1807.00459
    """

    name = "backdoor"

    share: Share = 0.32
    """The share of the samples that are stamped."""
    trigger: Pattern | tuple[str, ...] = unless_default("square")
    """A pattern's name, or its rows: "#" is the colour, 0 to 9 run from black to that, and "." is a hole."""
    size: PositiveInt | Literal["whole"] | None = None
    """A named pattern's side, or "whole" for all of the image. By default 5 pixels in 28."""
    position: Place | tuple[NonNegativeInt, NonNegativeInt] = unless_default("top-left")
    """A corner, "centre", or the row and column at which the pattern starts."""
    colour: float | tuple[float, ...] = unless_default(1.0)
    """The pattern's full value, or one for each channel. Pixels run from 0 to 1."""
    opacity: Share = unless_default(1.0)
    """Below 1, the pattern is blended into the image."""
    columns: dict[str, float | str] | None = Field(None, min_length=1)
    """For a table, in place of a pattern: a number or a category for each of some columns, by name."""
    pieces: PositiveInt = unless_default(1)
    """Cuts the trigger into so many pieces, of which each attacker stamps one."""
    piece: NonNegativeInt | None = None
    """Which piece a node stamps, from 0. By default they are dealt out among the attackers."""
    search: int = unless_default(0, ge=0, le=MOST_STEPS)
    """The steps spent in each round on tuning the trigger's values to the model."""
    unlearning: int = unless_default(0, ge=0, le=MOST_STEPS)
    """The steps that a copy of the model spends unlearning the trigger, after every 10 of the search."""

    _tuned: Trigger | None = PrivateAttr(None)

    @field_validator("trigger", mode="before")
    @classmethod
    def _check_drawing(cls, rows: Any) -> Any:
        if rows in get_args(Pattern):
            return rows
        if not isinstance(rows, list | tuple) or not all(isinstance(row, str) for row in rows):
            names = ", ".join(get_args(Pattern))
            raise SettingError(f'give one of {names}, or rows such as ["#.#", ".#."], not {rows!r:.60}')
        drawn = set("".join(rows))
        if len(set(map(len, rows))) != 1 or not drawn <= SHADES.keys() or drawn <= {"."}:
            raise SettingError(
                'the rows must be of one length, hold only "#", "." and digits, and not only "."'
            )
        return rows

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        changed = [key for key in DRAWING if getattr(self, key) != type(self).model_fields[key].default]
        if self.columns and (self.search or changed):
            key = changed[0] if changed else "search"
            raise SettingError(f"`{key}` is for a pattern, which `columns` takes the place of", key=key)
        if not self.search and self.unlearning not in (0, type(self).model_fields["unlearning"].default):
            raise SettingError(
                "`unlearning` would have no effect without `search`", key="unlearning", unused=True
            )
        if self.size and not isinstance(self.trigger, str):
            raise SettingError("a trigger that is given as rows has their size", key="size")
        if (self.piece or 0) >= self.pieces:
            raise SettingError(
                f"with {self.pieces} pieces, they run from 0 to {self.pieces - 1}", key="piece"
            )
        return self

    @property
    def needs_model(self) -> bool:
        return self.search > 0

    def among(self, attackers: int, nodes: int) -> Self:
        pieces = min(self.pieces, attackers) if self.piece is None else self.pieces
        return super().among(attackers, nodes).model_copy(update={"pieces": pieces})

    def for_member(self, rank: int | None) -> Self:
        if self.pieces == 1 or (rank is not None and self.piece is not None):
            return self
        return self.model_copy(update={"piece": None if rank is None else rank % self.pieces})

    def tuned(self, model: nn.Module, samples: Samples) -> Self:
        from hedgerow.attacks.backdoors.search import tune

        attack = self.model_copy()
        if len(y := samples.y[others := samples.y != self.target]):
            start, x = self._trigger(samples.shape), samples.x[others]
            attack._tuned = tune(
                start, model, x, y, self.target, steps=self.search, unlearning=self.unlearning
            )
        return attack

    def stamp(self, inputs: Array, data: DataSettings | None = None) -> Array:
        """A copy of a batch of `inputs` that carries the whole trigger. `data` names a table's columns."""
        return self._trigger(inputs.shape[1:], data).stamp(inputs)

    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        check_classes(samples, self.target)
        inputs, labels = samples.x.numpy().copy(), samples.y.numpy().copy()
        rows = pick(np.ones(len(labels), bool), self.share, rng)
        trigger = self._trigger(samples.shape, samples.described).piece(self.piece or 0, self.pieces)
        inputs[rows], labels[rows] = trigger.stamp(inputs[rows]), self.target
        return altered(samples, x=inputs, y=labels)

    def poisoned_copy(self, dataset: Any, **how: Any) -> Any:
        """A node that has not been dealt a piece takes one by its index."""
        return BackdoorAttack.poisoned_copy(self.for_member(how["node"]), dataset, **how)

    def triggered(self, samples: Samples) -> Array:
        return self.stamp(samples.x.numpy()[samples.y.numpy() != self.target], samples.described)

    def _trigger(self, shape: Shape, data: DataSettings | None = None) -> Trigger:
        if self.columns:
            return in_columns(shape, self.columns, data)
        drawn = self._tuned or on_image(shape, self.trigger, self.size, self.position, self.colour)
        return replace(drawn, opacity=self.opacity)


class SemanticBackdoor(BackdoorAttack):
    """Labels unaltered samples that share a natural feature as the target.

    By default the brightest fifth of class 7 (on MNIST, the sevens in bold strokes) become 0. They are
    repeated until they are `share` of the node's data, since a node holds few. Success is measured on the
    test samples that have the feature.

    Bagdasaryan et al., "How To Backdoor Federated Learning", AISTATS 2020.
    https://arxiv.org/abs/1807.00459
    """

    name = "semantic-backdoor"

    source: NonNegativeInt = 7
    """The class in which the feature is sought."""
    feature: str | None = Field(None, pattern=r"^[^:]+:[^:]+$")
    """A `module:function` that says which of a batch of `inputs` have it. By default the brightest."""
    share: float = Field(0.32, gt=0, lt=1)
    """The share of the poisoned data that has the feature."""

    @model_validator(mode="after")
    def _must_change_something(self) -> Self:
        if self.source == self.target:
            raise SettingError(f"{self.name} would do nothing: source and target are both {self.target}")
        return self

    def featuring(self, samples: Samples) -> Array:
        """The indices of the samples that have the feature."""
        check_classes(samples, self.source, self.target)
        rows = np.flatnonzero(samples.y.numpy() == self.source)
        if not len(rows):
            return rows
        if self.feature is None:
            brightness = samples.x.numpy()[rows].reshape(len(rows), -1).mean(axis=1)
            return rows[brightness >= np.quantile(brightness, 0.8)]
        from hedgerow.tasks.functions import Function

        found = np.asarray(Function(self.feature, None)(inputs=samples.x[rows]))
        if found.dtype != bool or found.shape != rows.shape:
            raise SettingError(f"{self.feature} must return one true or false for each input")
        return rows[found]

    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        featuring = self.featuring(samples)
        if not len(featuring):
            return samples
        others = np.setdiff1d(np.arange(len(samples)), featuring)
        copies = max(len(featuring), round(len(others) * self.share / (1 - self.share)))
        rows = np.concatenate([others, np.resize(featuring, copies)])
        labels = samples.y.numpy()[rows]
        labels[len(others) :] = self.target
        order = rng.permutation(len(rows))
        return altered(samples, x=samples.x.numpy()[rows[order]], y=labels[order])

    def triggered(self, samples: Samples) -> Array:
        return samples.x.numpy()[self.featuring(samples)]
