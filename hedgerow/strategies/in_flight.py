"""The requests to train that are open from round to round, and the replies that are kept.

Each update's age comes from the server's own note of its request. Times are those of `time.monotonic`.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flwr.app import ArrayRecord, Error, Message

from hedgerow.network import flower
from hedgerow.network.mailbox import Mailbox
from hedgerow.strategies.staleness import MAX_AGE


@dataclass
class TrainingRequest:
    """What a node was asked in a `round`."""

    round: int
    model: ArrayRecord | None
    """What it was sent, for as long as its update can count."""
    is_own: bool
    """Whether that was the node's own model, and not the main one."""
    sent: float
    due: float
    expected: float
    """When it will reply, if it takes as long as it last did."""
    missed: int | None = None
    """The round in which it became overdue."""

    @property
    def is_slow(self) -> bool:
        """Whether its node is expected to miss the deadline."""
        return self.expected > self.due

    @property
    def overdue(self) -> float:
        """The time from which its node is taken for silent."""
        return 2 * self.expected - self.sent if self.is_slow else self.due


@dataclass
class KeptReply:
    """A node's reply `message` to `request`."""

    message: Message
    request: TrainingRequest
    first_round: int | None = None
    """The first round in which it was judged."""

    def answering(self, request: Message) -> Message:
        """The same, as a reply to a later `request`."""
        if self.request.model is None or not self.message.has_content():
            return Message(self.message.error, reply_to=request)
        if _form(self.request.model) != _form(_model_in(request)):
            return Message(Error(flower.NODE_GONE, "its reply is to another model"), reply_to=request)
        return Message(self.message.content, reply_to=request)


class InFlight:
    """Holds at most one open request and one reply for each node of `mailbox`."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self.round = 0
        self.busy: dict[int, TrainingRequest] = {}
        self.latest: dict[int, KeptReply] = {}
        self.behind: set[int] = set()
        """The nodes whose last reply came after its round or its deadline."""
        self._took: dict[int, float] = {}
        """The seconds that each node's last update took."""

    def begin(self, server_round: int, nodes: Collection[int]) -> None:
        """Take the replies that have come, and let go of what cannot count in a round of `nodes` or later."""
        self.round = server_round
        for request in self.busy.values():
            if server_round - request.round > MAX_AGE:
                request.model = None
        while self.busy and (kept := self.receive(until=0)):
            self.latest[kept.message.metadata.src_node_id] = kept
        self.latest = {
            node: kept
            for node, kept in self.latest.items()
            if server_round - kept.request.round <= MAX_AGE and (node in nodes or node in self.behind)
        }

    def send(self, messages: Sequence[Message], timeout: float, apart: Collection[int]) -> None:
        """Send `messages`, of which those to the nodes `apart` hold their own models."""
        now, models = time.monotonic(), dict[int, ArrayRecord]()
        for message in messages:
            node, key = message.metadata.dst_node_id, id(message.content)
            if key not in models:
                models[key] = _model_in(message).copy()  # an app may empty its own record
            times = now, now + timeout, now + self._took.get(node, 0)
            self.busy[node] = TrainingRequest(self.round, models[key], node in apart, *times)
        self.mailbox.send(messages, now + timeout)

    def receive(self, until: float) -> KeptReply | None:
        """The next reply with the request that it closes, or None if there is none `until` then."""
        if (reply := self.mailbox.receive(until)) is None:
            return None
        node, arrived = reply.metadata.src_node_id, self.mailbox.arrived()
        request = self.busy.pop(node)
        if reply.has_content():
            self._took[node] = arrived - request.sent
        is_behind = request.round < self.round or arrived > request.due
        (self.behind.add if is_behind else self.behind.discard)(node)
        if request.model is None:
            why = f"its reply is {self.round - request.round} rounds old, and counts only up to {MAX_AGE}"
            reply = flower.restamp(reply, Error(flower.NODE_GONE, why))
        return KeptReply(reply, request)

    def expected(self, nodes: Collection[int]) -> dict[int, TrainingRequest]:
        """The open requests of those of `nodes` that are not overdue."""
        now = time.monotonic()
        return {node: each for node, each in self.busy.items() if node in nodes and each.overdue > now}


def _model_in(request: Message) -> ArrayRecord:
    return next(iter(request.content.array_records.values()))


def _form(model: ArrayRecord) -> dict[str, int]:
    return {name: len(array.data) for name, array in model.items()}
