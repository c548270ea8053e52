"""Messages that are sent together, and the backpressure on their replies."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Self

from flwr.app import Message

from hedgerow.network import wire
from hedgerow.network.grid import failure

TURNS = 2
"""How many large replies may be arriving at speed, or waiting to be dealt with, at one time."""

LARGE = 4 * wire.FRAME

PACE_SECONDS = 0.1
"""A sender that takes longer than this over a frame gives up its turn, and goes on beside the others."""


class Batch:
    """The replies to one call of `stream`, each with whether it holds a turn."""

    def __init__(self) -> None:
        self.inbox: SimpleQueue[tuple[Message, bool]] = SimpleQueue()
        self.turns = asyncio.Semaphore(TURNS)
        self.over = False
        """Whether the caller has stopped waiting."""

    def drain(self) -> None:
        """Throw away the replies that no one will take, so that those behind them can be skipped."""
        while not self.inbox.empty():
            if self.inbox.get()[1]:
                self.turns.release()


@dataclass
class Request:
    """A message that awaits its reply."""

    message: Message
    serial: int
    frames: list[bytes]
    reply_limit: int
    batch: Batch
    written: asyncio.Event = field(default_factory=asyncio.Event)

    def fail(self, code: int, reason: str) -> None:
        self.batch.inbox.put((failure(self.message, code, reason), False))


class Turn:
    """Holds back a reply of `size` bytes for as long as this machine is the bottleneck, and no longer."""

    def __init__(self, batch: Batch, size: int) -> None:
        self._batch = batch
        self._large = size > LARGE
        self._held = False

    async def __aenter__(self) -> Self:
        if self._large and not self._batch.over:
            self._held = await self._batch.turns.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._release()

    async def pace(self, frame: Awaitable[bytes]) -> bytes:
        if not self._held:
            return await frame
        timer = asyncio.get_running_loop().call_later(PACE_SECONDS, self._release)
        try:
            return await frame
        finally:
            timer.cancel()

    def deliver(self, reply: Message) -> None:
        """Hand over `reply`, and with it the turn, which ends when the reply has been dealt with."""
        self._batch.inbox.put((reply, self._held))
        self._held = False

    def _release(self) -> None:
        if self._held:
            self._held = False
            self._batch.turns.release()
