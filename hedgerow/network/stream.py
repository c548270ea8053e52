"""One connection from a node to a Grid."""

import asyncio
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from queue import SimpleQueue
from threading import Event

import grpc
from flwr.app import Error, Message

from hedgerow.common import addresses
from hedgerow.common.text import printable
from hedgerow.network import flower, wire
from hedgerow.network.certificates import Credentials
from hedgerow.network.compression.exchange import ModelCache, Opened
from hedgerow.network.event_loop import event_loop
from hedgerow.network.grid import kind_of
from hedgerow.network.proxy import headers
from hedgerow.network.traffic import Traffic
from hedgerow.network.wire import Signal

log = logging.getLogger(__name__)

# gRPC's own resolver knows nothing of names such as raspberrypi.local. The system's does.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

Route = tuple[str, grpc.ChannelCredentials, list[tuple[str, int | str]]]

PING_SECONDS = 0.05
"""The least time between the pings that are answered."""

_OPTIONS = wire.CHANNEL_OPTIONS | {
    "grpc.keepalive_time_ms": 2_000,  # keeps a NAT's entry alive however long training takes
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,  # only `network.proxy` names one, never the environment
    "grpc.enable_retries": 0,  # retries would keep a copy of what was sent
}


def dial(address: str, credentials: Credentials, proxy: str | None = None) -> grpc.Channel:
    """A blocking channel to the server at `address`."""
    return grpc.secure_channel(*route(address, credentials, expect=None, seconds=10, proxy=proxy))


def route(
    address: str, credentials: Credentials, expect: str | None, seconds: int, proxy: str | None
) -> Route:
    """The arguments of gRPC's `secure_channel`, for one that may take `seconds` to connect.

    The certificate at `address` must hold the name `expect`, which is by default the address's host.
    """
    files = (credentials.authority_file, credentials.key_file, credentials.certificate_file)
    tls = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
    options = _OPTIONS | {"grpc.min_reconnect_backoff_ms": 1000 * seconds}  # which is the connect timeout too
    if proxy:
        options["grpc.http_connect_server"] = address
        for name, value in headers().items():
            options["grpc.http_connect_headers"] = f"{name}:{value}"
        expect = expect or addresses.split(address)[0]
    if expect:
        options["grpc.ssl_target_name_override"] = expect
    return f"dns:///{proxy or address}", tls, list(options.items())


class Stream:
    """Takes up to `window` requests at a time, each with at most `limit` bytes of arrays.

    It reads and writes on the event loop, so that pings are answered while the app trains. gRPC's blocking
    calls would need three threads for that, each of which wakes several times a second.
    """

    def __init__(
        self, route: Route, window: int, limit: int | None, traffic: Traffic, models: ModelCache
    ) -> None:
        self.inbox: SimpleQueue[tuple[int, Opened] | None] = SimpleQueue()
        self.welcomed = self.finished = self.ended = False
        self.code: grpc.StatusCode | None = None
        self.details = "it was closed"
        self._route = route
        self._limit = limit
        self._traffic = traffic
        self._models = models
        self._free_places = window
        self._pong_due = False
        self._outbox: asyncio.Queue[tuple[bytes, Message | None]] = asyncio.Queue()
        self._answered, self._closing = Event(), asyncio.Event()
        self._asked = self._missed = 0
        self._loop = event_loop()
        self._running = asyncio.run_coroutine_threadsafe(self._run(window), self._loop)

    def open(self) -> bool:
        """Wait to be let in, and say whether it was."""
        self._answered.wait()
        return self.welcomed

    def send(self, serial: int, reply: Message) -> None:
        """Queue `reply` to the request `serial`, or an error if it cannot be encoded."""
        try:
            head = wire.head_frame(reply, serial)
        except (wire.WireError, ValueError, OverflowError) as error:
            log.error("cannot send a reply: %s", error)
            reason = str(error) if isinstance(error, wire.WireError) else kind_of(error)
            reply = flower.restamp(reply, Error(flower.APP_FAILED, reason))
            head = wire.head_frame(reply, serial)
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, (head, reply))

    def close(self) -> None:
        """End the connection, and wait until it has ended."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._running.result()

    async def _run(self, window: int) -> None:
        said = [(wire.VERSION_KEY, wire.VERSION), (wire.WINDOW_KEY, str(window))]
        said.append((wire.MODELS_KEY, ",".join(self._models.digests)))
        try:
            async with grpc.aio.secure_channel(*self._route) as channel, asyncio.TaskGroup() as group:
                call = channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")(metadata=said)
                tasks = group.create_task(self._read(call)), group.create_task(self._write(call))
                tasks[0].add_done_callback(lambda _: self._closing.set())
                await self._closing.wait()
                for task in tasks:
                    task.cancel()
        except Exception:
            log.exception("the connection failed")
        finally:
            self.ended = True
            self.inbox.put(None)
            self._answered.set()

    async def _write(self, call: grpc.aio.StreamStreamCall) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # it is the reader that learns why
            while True:
                await self._put(call, *await self._outbox.get())

    async def _put(self, call: grpc.aio.StreamStreamCall, head: bytes, reply: Message | None) -> None:
        frames: Iterable[bytes] = [head]
        if reply is None:
            self._pong_due = False
        else:
            self._traffic.messages_sent += 1
            self._free_places += 1
            frames = wire.frames(head, reply)
        for frame in frames:
            self._traffic.bytes_sent += len(frame)
            await call.write(frame)

    async def _read(self, call: grpc.aio.StreamStreamCall) -> None:
        try:
            while (frame := await self._frame(call)) != Signal.FINISHED:
                await self._take(call, frame)
            self.finished = True
        except grpc.RpcError as error:
            self.code, self.details = error.code(), printable(error.details())
        except wire.WireError as error:
            self.details = str(error)
        except EOFError:
            pass

    async def _frame(self, call: grpc.aio.StreamStreamCall) -> bytes:
        if (frame := await call.read()) is grpc.aio.EOF:
            raise EOFError
        self._traffic.bytes_received += len(frame)
        return frame

    async def _take(self, call: grpc.aio.StreamStreamCall, frame: bytes) -> None:
        if not self.welcomed:
            if frame != Signal.WELCOME:
                raise wire.WireError("it does not speak Hedgerow's protocol")
            self.welcomed = True
            self._answered.set()
        elif frame == Signal.PING:
            if not self._pong_due:
                self._pong_due = True
                self._outbox.put_nowait((Signal.PONG.value, None))
            await asyncio.sleep(PING_SECONDS)
        elif frame == Signal.FORGET:
            self._models.forget()
        elif frame == Signal.LATE and self._missed < self._asked:
            self._missed += 1
            log.warning(
                "this node missed the deadline (%d of %d requests on this connection), so its reply counts"
                " late or not at all; give it less work or a faster link, or raise network.deadline",
                self._missed,
                self._asked,
            )
        else:
            incoming = wire.Incoming(frame)
            incoming.check_size(self._limit)
            if not self._free_places:
                raise wire.WireError("it sent more requests than this node takes at one time")
            self._free_places -= 1
            while incoming.missing:
                incoming.feed(await self._frame(call))
            self._traffic.messages_received += 1
            self._asked += 1
            self.inbox.put((incoming.serial, self._models.open(incoming.message())))
