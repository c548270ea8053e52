"""What peers hold out to each other in a round, and the tally of what crosses each link."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from threading import Lock
from typing import Literal

from flwr.app import RecordDict

from hedgerow.names import node_name
from hedgerow.network.link import Traffic
from hedgerow.options import kebab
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


def payload(content: RecordDict) -> int:
    """The bytes of the arrays in `content`."""
    return sum(len(array.data) for record in content.array_records.values() for array in record.values())


class Ledger:
    """One peer's bytes and messages, by neighbour. Any thread may add to it."""

    def __init__(self) -> None:
        self._links: defaultdict[int, Traffic] = defaultdict(Traffic)
        self._lock = Lock()

    def sent(self, neighbour: int, size: int) -> None:
        with self._lock:
            self._links[neighbour].bytes_sent += size
            self._links[neighbour].messages_sent += 1

    def received(self, neighbour: int, size: int) -> None:
        with self._lock:
            self._links[neighbour].bytes_received += size
            self._links[neighbour].messages_received += 1

    def take(self) -> dict[str, dict[str, int]]:
        """The counts since this was last called, as the run record holds them."""
        with self._lock:
            taken = {node: asdict(link.take()) for node, link in sorted(self._links.items())}
        return {node_name(node): {kebab(key): n for key, n in link.items()} for node, link in taken.items()}
