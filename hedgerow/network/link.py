"""The accepting end of one node's stream. Everything here runs on the Grid's event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import SimpleQueue

import grpc
from cryptography import x509
from flwr.app import Message

from hedgerow.network import flower, wire
from hedgerow.network.grid import failure
from hedgerow.network.wire import Signal

PROBE_SECONDS = 3.0
QUEUE_SECONDS = 2.0
"""The longest that a large reply waits for its turn. A slow or frozen sender so delays no one for long."""


@dataclass
class Traffic:
    """What has crossed the links to one node, in bytes of frames and in messages."""

    bytes_sent: int = 0
    bytes_received: int = 0
    messages_sent: int = 0
    messages_received: int = 0

    def take(self) -> "Traffic":
        """The counts so far. Counting then starts again."""
        taken = replace(self)
        vars(self).update(vars(Traffic()))
        return taken


@dataclass
class Delivery:
    """A reply, and what to call once it has been dealt with."""

    reply: Message
    release: Callable[[], object] | None = None


@dataclass
class Request:
    """A message that awaits its reply. It is `overdue` once no one is waiting."""

    message: Message
    serial: int
    frames: list[bytes]
    reply_limit: int
    inbox: SimpleQueue[Delivery]
    overdue: bool = False

    def fail(self, code: int, reason: str) -> None:
        self.inbox.put(Delivery(failure(self.message, code, reason)))


class Link:
    """Sends a node its requests, and takes from it one reply to each and nothing else."""

    def __init__(
        self,
        call: grpc.aio.ServicerContext,
        certificate: x509.Certificate,
        traffic: Traffic,
        turns: asyncio.Semaphore,
    ) -> None:
        self.certificate = certificate
        self._call = call
        self._traffic = traffic
        self._turns = turns
        self._requests: dict[int, Request] = {}
        self._outbox: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._heard = asyncio.Event()
        self._ending: asyncio.Future[Exception | None] = asyncio.Future()

    @property
    def late(self) -> bool:
        """Whether the node is still busy with a request that has passed its deadline."""
        return any(request.overdue for request in self._requests.values())

    def send(self, request: Request) -> None:
        self._requests[request.serial] = request
        self._outbox.put_nowait(request.frames)
        self._traffic.messages_sent += 1

    def signal(self, signal: Signal) -> None:
        self._outbox.put_nowait([signal.value])

    async def responds(self) -> bool:
        self._heard.clear()
        self.signal(Signal.PING)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), PROBE_SECONDS)
        return self._heard.is_set()

    def end(self, cause: Exception | None = None) -> None:
        if not self._ending.done():
            self._ending.set_result(cause)

    async def serve(self) -> Exception | None:
        """Run until the stream ends, and return the cause if it was not an ordinary close."""
        self.signal(Signal.WELCOME)
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
        for task in tasks:
            task.add_done_callback(self._task_ended)
        try:
            return await self._ending
        finally:
            for task in tasks:
                task.cancel()
            for request in self._requests.values():
                request.fail(flower.NODE_GONE, "the connection was lost")

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        self.end(error if isinstance(error, wire.WireError) else None)

    async def _write(self) -> None:
        while True:
            for frame in await self._outbox.get():
                await self._call.write(frame)
                self._traffic.bytes_sent += len(frame)

    async def _frame(self) -> bytes:
        if (frame := await self._call.read()) is grpc.aio.EOF:
            raise EOFError
        self._heard.set()
        self._traffic.bytes_received += len(frame)
        return frame

    async def _read(self) -> None:
        while True:
            if (frame := await self._frame()) == Signal.PONG:
                continue
            incoming = wire.Incoming(frame)
            if (request := self._requests.get(incoming.serial)) is None:
                raise wire.WireError("it replied to nothing, or replied twice")
            try:
                await self._receive(incoming, request)
            except wire.WireError as error:
                self._requests.pop(incoming.serial).fail(flower.BAD_REPLY, str(error))
                raise
            del self._requests[incoming.serial], request

    async def _receive(self, incoming: wire.Incoming, request: Request) -> None:
        if incoming.size > request.reply_limit:
            raise wire.WireError(
                f"its reply of {incoming.size:,} bytes is over the limit of {request.reply_limit:,}"
            )
        release = await self._take_turn() if incoming.size > 4 * wire.FRAME else None
        try:
            while incoming.missing:
                frame = await self._frame()
                (incoming.skip if request.overdue else incoming.feed)(frame)
            self._traffic.messages_received += 1
            if not request.overdue:
                # Only the body is taken on trust: the sender and the round come from the request.
                sent = incoming.message()
                body = sent.content if sent.has_content() else sent.error
                request.inbox.put(Delivery(Message(body, reply_to=request.message), release))
                release = None
        finally:
            if release:
                release()

    async def _take_turn(self) -> Callable[[], None] | None:
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            return None
        return self._turns.release
