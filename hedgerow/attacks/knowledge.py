"""What a single attacker knows. A coalition's knowledge is a `View`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow.layout import Array, Exchange, Layout, Vector


@dataclass(frozen=True)
class Request:
    """What the server asked of every node in one round."""

    arrays: Sequence[Array]
    layout: Layout
    exchange: Exchange
    round: int

    @classmethod
    def of(cls, arrays: Sequence[Array], config: Mapping[str, Any]) -> Self:
        buffers = [int(index) for index in config.get("buffers", "").split(",") if index]
        return cls(arrays, Layout.of(arrays, buffers), config.get("exchange", "weights"), round_of(config))

    def update(self, reply: Sequence[Array]) -> Vector:
        return self.layout.update(self.arrays, reply, self.exchange)

    def reply(self, update: Array, honest: Sequence[Array]) -> list[Array]:
        """The arrays that carry `update`, with the buffers of the `honest` reply."""
        return self.layout.reply(self.arrays, update, self.exchange, honest)


def round_of(config: Mapping[str, Any]) -> int:
    return int(config.get("server-round", 1))


@dataclass(frozen=True)
class Trained:
    """What an attacker knows on its own (T4): the request, and the reply that it would honestly give."""

    request: Request
    arrays: Sequence[Array]
    rng: np.random.Generator

    @property
    def update(self) -> Vector:
        return self.request.update(self.arrays)

    def sending(self, update: Array) -> list[Array]:
        """The reply that carries `update` instead."""
        return self.request.reply(update, self.arrays)
