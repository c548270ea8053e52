"""The models that a peer publishes for others to fetch. It keeps two rounds, and nothing that it was sent."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Condition
from typing import Literal

from flwr.app import ArrayRecord, RecordDict

from hedgerow.common.names import node_name
from hedgerow.network.compression.versions import Model, Version
from hedgerow.peers.protocol import Want

KEPT_ROUNDS = 2

Stage = Literal["trained", "settled"]
"""A peer's model after its own training, and after it has aggregated or taken a leader's."""


@dataclass(frozen=True)
class Encoder:
    """Writes `model` for a reader that holds the models of some digests."""

    model: Model
    first: Version
    """The model that all peers start from."""
    _records: dict[tuple[str, ...], ArrayRecord] = field(default_factory=dict)

    def __call__(self, digests: Sequence[str]) -> ArrayRecord:
        useful = {self.first.digest, *(step.base for step in self.model.steps)}
        if (key := tuple(sorted(useful.intersection(digests)))) not in self._records:
            held = [self.first if digest == self.first.digest else Version(digest, {}) for digest in key]
            self._records[key] = self.model.record_for(held)
        return self._records[key]


@dataclass(frozen=True)
class PublishedModel:
    """A model with its metrics. In a drill an attacker has a second, for its `victims` or else for all."""

    honest: RecordDict
    poison: RecordDict | None = None
    victims: Collection[str] | None = None
    honest_encoder: Encoder | None = None
    poison_encoder: Encoder | None = None

    def to(self, reader: int) -> RecordDict:
        spared = self.victims is not None and node_name(reader) not in self.victims
        return self.honest if spared or self.poison is None else self.poison

    def encoder(self, reader: int) -> Encoder | None:
        return self.honest_encoder if self.to(reader) is self.honest else self.poison_encoder

    def encoded(self, reader: int, digests: Sequence[str]) -> RecordDict:
        """What travels to `reader`, which holds the models of `digests`."""
        content, encoder = self.to(reader), self.encoder(reader)
        return RecordDict({**content, "arrays": encoder(digests)}) if encoder else content


class ModelStore:
    """What a peer's own thread posts, and the threads that answer its neighbours wait for."""

    def __init__(self) -> None:
        self.completed = 0
        """The last round that the peer has settled."""
        self._held: dict[Want, dict[int, PublishedModel]] = {"trained": {}, "settled": {}, "finishers": {}}
        self._changed = Condition()
        self._free_since: float | None = time.monotonic()

    def post(self, want: Want, number: int, published: PublishedModel) -> None:
        with self._changed:
            held = self._held[want]
            held[number] = published
            if len(held) > KEPT_ROUNDS:
                del held[min(held)]
            self._changed.notify_all()

    def complete(self, number: int) -> None:
        with self._changed:
            self.completed = number
            self._changed.notify_all()

    def wait(self, want: Want, number: int, seconds: float) -> tuple[int, PublishedModel | None]:
        """What is held for the round `number`, or else the next, and its round: 0 if none comes in time."""

        def found() -> int:
            if want == "done":
                return number if self.completed >= number else 0
            return min((held for held in self._held[want] if held >= number), default=0)

        with self._changed:
            held = self._changed.wait_for(found, seconds)
            return held, self._held.get(want, {}).get(held)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Within this the peer waits for others, which is not to count against it."""
        self._free_since = None
        try:
            yield
        finally:
            self._free_since = time.monotonic()

    @property
    def busy(self) -> float:
        """The seconds since the peer last waited for others."""
        since = self._free_since
        return 0.0 if since is None else time.monotonic() - since
