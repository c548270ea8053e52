"""Requests that outlast the wait for them, so that a reply can still be had after its round has closed."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.network import flower

FIRST_POLL, LONGEST_POLL = 0.02, 1.0


class Mailbox(ABC):
    """Sends requests at any time, and hands over one reply to each, whenever that comes.

    A reply's sender and group id are taken from its request. Use it from one thread.
    """

    @abstractmethod
    def send(self, messages: Sequence[Message], due: float) -> None:
        """Send `messages`. A node that has not replied when `time.monotonic` reaches `due` is late."""

    @abstractmethod
    def receive(self, until: float) -> Message | None:
        """The next reply, or None if there is none when `time.monotonic` reaches `until`."""

    def arrived(self) -> float:
        """When the reply that was just handed over came, by `time.monotonic`, or else the present time."""
        return time.monotonic()

    def pause(self) -> None:  # noqa: B027 (most have nothing to do)
        """Nothing will be read for a while, and no node is to be held up by that."""

    def close(self) -> None:  # noqa: B027
        """Give up the replies that are still to come."""


class PullingMailbox(Mailbox):
    """A `Mailbox` on any of Flower's Grids, by its `push_messages` and `pull_messages`."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._requests: dict[str, Message] = {}
        self._replies: deque[Message] = deque()

    def send(self, messages: Sequence[Message], due: float) -> None:
        pushed = set(self._grid.push_messages(messages)) if messages else set()
        for message in messages:
            if message.metadata.message_id in pushed:
                self._requests[message.metadata.message_id] = flower.restamp(message, RecordDict())
            else:
                self._replies.append(Message(_gone("the Grid did not take the request"), reply_to=message))

    def receive(self, until: float) -> Message | None:
        pause = FIRST_POLL
        while self._requests and not self._replies:
            self._pull()
            if self._replies or (left := until - time.monotonic()) <= 0:
                break
            time.sleep(min(pause, left))
            pause = min(1.5 * pause, LONGEST_POLL)
        return self._replies.popleft() if self._replies else None

    def _pull(self) -> None:
        for reply in self._grid.pull_messages(list(self._requests)):
            if (request := self._requests.pop(reply.metadata.reply_to_message_id, None)) is None:
                continue
            body = reply.content if reply.has_content() else reply.error
            if reply.metadata.src_node_id != request.metadata.dst_node_id:
                # A SuperLink answers in its own name for a node that it cannot reach.
                body = _gone(reply.error.reason if reply.has_error() else "another node replied for it")
            self._replies.append(Message(body, reply_to=request))


def _gone(reason: str | None) -> Error:
    return Error(flower.NODE_GONE, reason)
