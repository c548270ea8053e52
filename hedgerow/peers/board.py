"""What a peer holds out for others to fetch. It keeps two rounds, and nothing that was sent to it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

from hedgerow.peers.offers import Offer

KEPT_ROUNDS = 2


class Board:
    def __init__(self) -> None:
        self.completed = 0
        """The last round that the peer has settled."""
        self._offers: dict[str, dict[int, Offer]] = {"trained": {}, "settled": {}}
        self._changed = Condition()
        self._free_since: float | None = time.monotonic()

    def post(self, stage: str, number: int, offer: Offer) -> None:
        with self._changed:
            offers = self._offers[stage]
            offers[number] = offer
            if len(offers) > KEPT_ROUNDS:
                del offers[min(offers)]
            self._changed.notify_all()

    def complete(self, number: int) -> None:
        with self._changed:
            self.completed = number
            self._changed.notify_all()

    def wait(self, stage: str, number: int, seconds: float) -> tuple[int, Offer | None]:
        """The offer of the round `number`, or else the next held, and its round: 0 if none comes in time."""

        def found() -> int:
            if stage not in self._offers:
                return number if self.completed >= number else 0
            return min((held for held in self._offers[stage] if held >= number), default=0)

        with self._changed:
            held = self._changed.wait_for(found, seconds)
            return held, self._offers.get(stage, {}).get(held)

    @contextmanager
    def held_up(self) -> Iterator[None]:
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
