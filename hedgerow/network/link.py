"""The server's end of one node's gRPC stream. Everything here runs on the Grids' event loop."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from itertools import chain

import grpc
from cryptography import x509
from flwr.app import Message

from hedgerow.network import flower, wire
from hedgerow.network.batch import LARGE, Batch, Request, Slot
from hedgerow.network.compression.exchange import Held
from hedgerow.network.compression.frames import Arrival
from hedgerow.network.traffic import Traffic
from hedgerow.network.wire import Signal

log = logging.getLogger(__name__)

PROBE_SECONDS = 3.0


class NodeLink:
    """Sends a node up to `window` requests at a time, and takes from it one reply to each and nothing else.

    Whatever a node does, it ties up the arrays of at most one overdue request and one reply.
    """

    def __init__(
        self, call: grpc.aio.ServicerContext, certificate: x509.Certificate, traffic: Traffic, window: int
    ) -> None:
        self.certificate = certificate
        self.held: Held = ()
        """The models that the node will hold once it has read all that has been written to it."""
        self._held_earlier: deque[Held] = deque(maxlen=window)
        self.opened = time.time()
        self._call = call
        self._traffic = traffic
        self._window = window
        self._signals = [Signal.WELCOME]
        self._waiting: list[Request] = []
        self._asked: dict[int, Request] = {}
        self._pings = 0
        self._has_work, self._heard = asyncio.Event(), asyncio.Event()
        self._ending: asyncio.Future[Exception | None] = asyncio.Future()

    @property
    def late(self) -> bool:
        """Whether the node is still busy with a request that has passed its deadline."""
        return self.abandoned or any(each.batch.due < time.monotonic() for each in self._asked.values())

    @property
    def abandoned(self) -> bool:
        """Whether the node is still busy with a request whose reply is no longer wanted."""
        return any(request.batch.over for request in self._asked.values())

    @property
    def may_hold(self) -> Held:
        """The models that the node may be left with, if the stream ends before it has read its requests."""
        return tuple(dict.fromkeys(chain(self.held, *self._held_earlier)))

    @property
    def ended(self) -> bool:
        return self._ending.done()

    def send(self, request: Request) -> None:
        """Queue `request`, until the node's window has room for it."""
        self._waiting.append(request)
        self._has_work.set()

    def forget_overdue(self) -> None:
        """Drop the queued requests whose deadline has passed, and the models of those that were sent."""
        self._waiting = [request for request in self._waiting if not request.batch.over]
        for request in self._asked.values():
            if request.batch.over:
                request.sent = {}

    def tell_if_late(self, batch: Batch) -> None:
        """Tell the node, if it still owes a reply to `batch`, whose deadline has passed."""
        if any(request.batch is batch for request in self._asked.values()):
            self.signal(Signal.LATE)

    def signal(self, signal: Signal) -> None:
        if signal not in self._signals:
            self._signals.append(signal)
            self._has_work.set()

    async def responds(self) -> bool:
        """Whether the node answers a ping within `PROBE_SECONDS`."""
        self._heard.clear()
        self.signal(Signal.PING)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), PROBE_SECONDS)
        return self._heard.is_set() and not self.ended

    def end(self, cause: Exception | None = None) -> None:
        if not self.ended:
            self._ending.set_result(cause)

    async def serve(self) -> Exception | None:
        """Run until the stream ends, and return the cause if it was not an ordinary close."""
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
        for task in tasks:
            task.add_done_callback(self._task_ended)
        try:
            return await self._ending
        finally:
            for task in tasks:
                task.cancel()
            for request in (*self._asked.values(), *self._waiting):
                request.fail(flower.NODE_GONE, "the connection was lost")
            self._asked, self._waiting = {}, []
            self._heard.set()

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        log.debug("a stream ended", exc_info=error)
        self.end(error if isinstance(error, wire.WireError) else None)

    async def _write(self) -> None:
        while True:
            if self._signals:
                self._pings += (signal := self._signals.pop(0)) is Signal.PING
                self.held = () if signal is Signal.FORGET else self.held
                await self._put(signal.value)
            elif self._waiting and len(self._asked) < self._window:
                await self._ask(self._waiting.pop(0))
            else:
                self._has_work.clear()
                await self._has_work.wait()

    async def _ask(self, request: Request) -> None:
        self._asked[request.serial] = request
        self._traffic.messages_sent += 1
        self._held_earlier.appendleft(self.held)
        assert request.outgoing
        frames, self.held = request.outgoing.frames(request.message, request.serial, self.held)
        request.outgoing = None
        async with Slot(request.batch.sending) as slot:
            for frame in frames:
                await slot.pace(self._put(frame))
        request.written.set()

    async def _put(self, frame: bytes) -> None:
        self._traffic.bytes_sent += len(frame)
        await self._call.write(frame)

    async def _frame(self) -> bytes:
        if (frame := await self._call.read()) is grpc.aio.EOF:
            raise EOFError
        self._heard.set()
        self._traffic.bytes_received += len(frame)
        return frame

    async def _read(self) -> None:
        while True:
            await self._take(await self._frame())

    async def _take(self, frame: bytes) -> None:
        if frame == Signal.PONG and self._pings:
            self._pings -= 1
            return
        incoming = wire.Incoming(frame)
        if (request := self._asked.get(incoming.serial)) is None:
            raise wire.WireError("it replied to nothing, or replied twice")
        try:
            incoming.check_size(request.reply_limit)
            await request.written.wait()  # or a node could answer unread requests, and have them pile up
            await self._receive(incoming, request)
        except wire.WireError as error:
            self._asked.pop(request.serial).fail(flower.BAD_REPLY, str(error))
            raise

    async def _receive(self, incoming: wire.Incoming, request: Request) -> None:
        batch = request.batch
        async with Slot(batch.receiving if incoming.size > LARGE and not batch.over else None) as slot:
            while incoming.missing:
                (incoming.skip if batch.over else incoming.feed)(await slot.pace(self._frame()))
            self._traffic.messages_received += 1
            sent = None if batch.over else incoming.message()
            del self._asked[request.serial]
            self._has_work.set()
            if sent is not None:
                # Only the body is taken on trust: the sender and the round come from the request.
                body = sent.content if sent.has_content() else sent.error
                reply = Message(body, reply_to=request.message)
                batch.inbox.put((Arrival(reply, request.sent), slot.hand_over()))
