"""Messages that are sent together, and the backpressure on them and on their replies."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Self, TypeVar

from flwr.app import Message

from hedgerow.network import wire
from hedgerow.network.compression.frames import Arrival, Outgoing
from hedgerow.network.compression.replies import Sent
from hedgerow.network.grid import failure

T = TypeVar("T")

Inbox = SimpleQueue[tuple[Arrival | None, bool]]
"""Replies, each with whether it holds a slot. None ends the wait."""

RECEIVING_SLOTS = 2
"""How many large replies may be arriving on fast links, or waiting to be read, at one time."""

LARGE = 4 * wire.FRAME

SENDING_BYTES = 16 * wire.FRAME
"""How much may be leaving on fast links at one time. gRPC makes each link its own copies of a frame."""

FRAME_SECONDS, PACE_SECONDS = 0.04, 0.1
"""A link has the first for each frame, which is 200 Mbit/s. Once it is the second behind, it is slow."""


class Batch:
    """Messages that are sent together. Their replies are `due` by that time of `time.monotonic`."""

    def __init__(self, request_bytes: int, inbox: Inbox, due: float) -> None:
        self.inbox, self.due = inbox, due
        self.receiving = asyncio.Semaphore(RECEIVING_SLOTS)
        self.sending = asyncio.Semaphore(SENDING_BYTES // min(request_bytes + 1, wire.FRAME))
        self.over = False
        """Whether the caller has stopped waiting."""

    def drain(self) -> None:
        """Throw away the replies that no one will take, which frees their slots for those still arriving."""
        while not self.inbox.empty():
            if self.inbox.get()[1]:
                self.receiving.release()


@dataclass
class Request:
    """A message that awaits its reply."""

    message: Message
    serial: int
    outgoing: Outgoing | None
    """Its content, until that has been written."""
    sent: Sent
    """The models that its reply is written against, for as long as one is wanted."""
    reply_limit: int
    batch: Batch
    written: asyncio.Event = field(default_factory=asyncio.Event)

    def fail(self, code: int, reason: str) -> None:
        """Give the caller an error in place of the reply."""
        self.batch.inbox.put((Arrival(failure(self.message, code, reason)), False))


class Slot:
    """One of `slots`, if given. It bounds memory, and is given up once the link proves to be slow."""

    def __init__(self, slots: asyncio.Semaphore | None) -> None:
        self._slots, self._behind = slots, 0.0

    async def __aenter__(self) -> Self:
        if self._slots:
            await self._slots.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._release()

    async def pace(self, frame: Awaitable[T]) -> T:
        """Await `frame`, and give up the slot if the link proves to be slow, so that slow links overlap."""
        if not self._slots:
            return await frame
        loop = asyncio.get_running_loop()
        started, timer = loop.time(), loop.call_later(PACE_SECONDS - self._behind, self._release)
        try:
            return await frame
        finally:
            timer.cancel()
            self._behind = max(self._behind + loop.time() - started - FRAME_SECONDS, 0.0)

    def hand_over(self) -> bool:
        """Whether the slot was still held. If so, it is now the caller who must release it."""
        slots, self._slots = self._slots, None
        return slots is not None

    def _release(self) -> None:
        if slots := self._slots:
            self._slots = None
            slots.release()
