"""The dialling end of a stream: it runs a `ClientApp` for a `GrpcGrid`, and reconnects by itself."""

import logging
import random
import time
from collections.abc import Iterator
from queue import SimpleQueue
from threading import Event, Thread

import grpc
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from hedgerow.errors import HedgerowError
from hedgerow.network import flower, wire
from hedgerow.network.certificates import Credentials
from hedgerow.network.diagnosis import UnreachableError, check_connection
from hedgerow.network.grid import answer
from hedgerow.network.wire import Signal

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY, REMINDER = 0.1, 3.0, 60.0
_OPTIONS = {
    "grpc.max_receive_message_length": wire.FRAME,
    "grpc.keepalive_time_ms": 2_000,  # keeps a NAT's entry alive however long training takes
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.min_reconnect_backoff_ms": 5_000,  # despite its name, how long a connection attempt may take
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,  # retries would keep a copy of what was sent
}


class Uplink:
    """Answers the Grid at `address` with `app`.

    It gives up after `patience` seconds without a connection, and at once for a cause that waiting cannot
    mend. The Grid's certificate must hold the name `expect`, which is by default the address's host.
    """

    def __init__(
        self,
        app: ClientApp,
        context: Context,
        address: str,
        credentials: Credentials,
        *,
        patience: float = 600.0,
        expect: str | None = None,
    ) -> None:
        self.address = address
        self.connected = False
        self._app = app
        self._context = context
        self._credentials = credentials
        self._patience = patience
        self._expect = expect
        self._stopped = Event()
        self._stream: _Stream | None = None

    def run(self) -> None:
        """Return when the Grid says that the run is finished, or after `stop`."""
        self._credentials.check()
        since, delay, told, told_at = time.monotonic(), FIRST_RETRY, "", 0.0
        while not self._stopped.is_set():
            stream = self._stream = _Stream(self.address, self._credentials, self._expect)
            self._serve(stream)
            if stream.finished or self._stopped.is_set():
                return
            if stream.welcomed:
                since, delay, told = time.monotonic(), FIRST_RETRY, ""
            cause, now = self._cause(stream), time.monotonic()
            if now - since > self._patience:
                raise HedgerowError(f"gave up after {self._patience:g} s: {cause}")
            if cause != told or now - told_at > REMINDER:
                log.warning("%s; retrying for up to %.0f s", cause, self._patience - (now - since))
                told, told_at = cause, now
            self._stopped.wait(delay * random.uniform(0.5, 1))
            delay = min(2 * delay, LAST_RETRY)

    def stop(self) -> None:
        """Make `run` return; call it from any thread."""
        self._stopped.set()
        if self._stream:
            self._stream.close()

    def _serve(self, stream: "_Stream") -> None:
        try:
            if self._stopped.is_set() or not stream.open():
                return
            self.connected = True
            log.info("%s is connected to %s", self._credentials.name, self.address)
            for serial, request in iter(stream.inbox.get, None):
                stream.send(serial, answer(self._app, request, self._context))
                del request
        finally:
            self.connected = False
            stream.close()

    def _cause(self, stream: "_Stream") -> str:
        """Why `stream` ended. Raises if trying again cannot help."""
        if stream.code == grpc.StatusCode.PERMISSION_DENIED:
            raise HedgerowError(f"{self.address} refused this node: {stream.details}")
        if stream.welcomed:
            return f"lost the connection to {self.address} ({stream.details})"
        try:
            check_connection(self.address, self._credentials, self._expect)
        except UnreachableError as error:
            return str(error)
        return f"{self.address} closed the connection; if this goes on, check the clock on that machine"


class _Stream:
    """One connection. Its own thread reads, so that pings are answered while the app trains."""

    def __init__(self, address: str, credentials: Credentials, expect: str | None) -> None:
        self.inbox: SimpleQueue[tuple[int, Message] | None] = SimpleQueue()
        self.welcomed = self.finished = False
        self.code: grpc.StatusCode | None = None
        self.details = "it was closed"
        self._outbox: SimpleQueue[tuple[bytes, Message | None] | None] = SimpleQueue()
        self._settled = Event()
        files = (credentials.authority_file, credentials.key_file, credentials.certificate_file)
        tls = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        options = _OPTIONS | ({"grpc.ssl_target_name_override": expect} if expect else {})
        self._channel = grpc.secure_channel(address, tls, list(options.items()))
        join = self._channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")
        self._call = join(self._frames(), metadata=[(wire.VERSION_KEY, wire.VERSION)])

    def open(self) -> bool:
        Thread(target=self._read, name="uplink", daemon=True).start()
        self._settled.wait()
        return self.welcomed

    def send(self, serial: int, reply: Message) -> None:
        try:
            head = wire.head_frame(reply, serial)
        except (wire.WireError, ValueError, OverflowError) as error:
            log.error("cannot send a reply: %s", error)
            reply = flower.restamp(reply, Error(flower.APP_FAILED, str(error)))
            head = wire.head_frame(reply, serial)
        self._outbox.put((head, reply))

    def close(self) -> None:
        self._outbox.put(None)
        self._channel.close()

    def _frames(self) -> Iterator[bytes]:
        for head, message in iter(self._outbox.get, None):
            yield head
            if message:
                yield from wire.body_frames(message)
            del message

    def _read(self) -> None:
        try:
            for frame in self._call:
                if frame == Signal.WELCOME:
                    self.welcomed = True
                    self._settled.set()
                elif frame == Signal.PING:
                    self._outbox.put((Signal.PONG.value, None))
                elif frame == Signal.FINISHED:
                    self.finished = True
                    self.close()
                else:
                    incoming = wire.Incoming(frame)
                    while incoming.missing:
                        incoming.feed(next(self._call, b""))
                    self.inbox.put((incoming.serial, incoming.message()))
        except grpc.RpcError as error:
            self.code, self.details = error.code(), error.details()
        except wire.WireError as error:
            self.details = str(error)
        finally:
            self.inbox.put(None)
            self._settled.set()
