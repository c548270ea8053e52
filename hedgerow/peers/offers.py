"""What peers hold out to each other in a round."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from flwr.app import RecordDict

from hedgerow.names import node_name
from hedgerow.strategies.replies import Answer

Stage = Literal["trained", "settled"]
"""A peer's model after its own training, and after it has heard the others."""

Hear = Callable[[Sequence[int], Stage], Iterable[Answer]]
"""Asks some nodes for their models at a stage of the present round, and gives one answer for each."""


@dataclass(frozen=True)
class Offer:
    """A model with its metrics. In a drill an attacker has a second, for its `victims` or else for all."""

    honest: RecordDict
    poison: RecordDict | None = None
    victims: Collection[str] | None = None

    def to(self, reader: int) -> RecordDict:
        spared = self.victims is not None and node_name(reader) not in self.victims
        return self.honest if spared or self.poison is None else self.poison
