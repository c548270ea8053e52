"""The node's end of a gRPC stream: it runs a `ClientApp` for a `GrpcGrid`, and reconnects by itself."""

import logging
import random
import time
from threading import Event, Semaphore, Thread

import grpc
from flwr.app import Context
from flwr.clientapp.typing import ClientAppCallable

from hedgerow.common.allocator import reuse_freed_memory
from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.network import wire
from hedgerow.network.certificates import Credentials, warn_of_expiry
from hedgerow.network.compression.exchange import ModelCache, Opened
from hedgerow.network.diagnosis import UnreachableError, check_connection
from hedgerow.network.grid import answer
from hedgerow.network.stream import Stream, route
from hedgerow.network.traffic import Traffic

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY, REMINDER = 0.1, 3.0, 60.0
FIRST_ATTEMPT, LATER_ATTEMPTS = 2, 10
"""Seconds to connect in: few at first, so that a fault is soon named, and then enough for a poor link."""


class Uplink:
    """Answers the Grid at `address` with `app`.

    It gives up after `patience` seconds without a connection, and at once for a cause that waiting cannot
    mend. The Grid's certificate must hold the name `expect`, which is by default the address's host.
    With `proxy`, an address, it connects through the HTTP proxy there.

    It answers on the thread that calls `run`, or with several `workers`, that many requests at once on other
    threads. A request whose arrays exceed `request_limit` bytes ends the connection before it is buffered.
    """

    def __init__(
        self,
        app: ClientAppCallable,
        context: Context,
        address: str,
        credentials: Credentials,
        *,
        patience: float = 600.0,
        expect: str | None = None,
        proxy: str | None = None,
        workers: int = 1,
        request_limit: int | None = None,
    ) -> None:
        if not 1 <= workers <= wire.MAX_WINDOW:
            raise SettingError(f"workers must be from 1 to {wire.MAX_WINDOW}, not {workers}")
        reuse_freed_memory()  # now, since it comes too late for a thread that is already in `run`
        self.address = address
        self._app = app
        self._context = context
        self._credentials = credentials
        self._patience = patience
        self._expect = expect
        self._proxy = proxy
        self._workers = workers
        self._idle = Semaphore(workers)
        self._request_limit = request_limit
        self._traffic = Traffic()
        self._models = ModelCache()
        self._stopped = Event()
        self._stream: Stream | None = None

    @property
    def connected(self) -> bool:
        """Whether the Grid has let this node in, and the connection still holds."""
        return (stream := self._stream) is not None and stream.welcomed and not stream.ended

    def take_traffic(self) -> Traffic:
        """What has crossed its connections since this was last called."""
        return self._traffic.take()

    def run(self) -> None:
        """Return when the Grid says that the run is finished, or after `stop`."""
        self._credentials.check()
        since, delay, told, told_at = time.monotonic(), FIRST_RETRY, "", 0.0
        while not self._stopped.is_set():
            warn_of_expiry(self._credentials.certificate)
            seconds = LATER_ATTEMPTS if told else FIRST_ATTEMPT
            way = route(self.address, self._credentials, self._expect, seconds, self._proxy)
            stream = self._stream = Stream(
                way, self._workers, self._request_limit, self._traffic, self._models
            )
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

    def _serve(self, stream: Stream) -> None:
        try:
            if self._stopped.is_set() or not stream.open():
                return
            log.info("%s is connected to %s", self._credentials.name, self.address)
            checked = time.monotonic()
            for serial, request in iter(stream.inbox.get, None):
                if time.monotonic() - checked > REMINDER:  # It is read from disk, since it may be renewed.
                    warn_of_expiry(self._credentials.certificate)
                    checked = time.monotonic()
                while not self._idle.acquire(timeout=FIRST_RETRY):  # busy for an earlier connection
                    if stream.ended:
                        return
                if self._workers == 1:
                    self._answer(stream, serial, request)
                else:
                    Thread(target=self._answer, args=(stream, serial, request), daemon=True).start()
                del request
        finally:
            stream.close()

    def _answer(self, stream: Stream, serial: int, request: Opened) -> None:
        try:
            stream.send(serial, request.compact(answer(self._app, request.message, self._context)))
        finally:
            self._idle.release()

    def _cause(self, stream: Stream) -> str:
        """Why `stream` ended. Raises if trying again cannot help."""
        if stream.code == grpc.StatusCode.PERMISSION_DENIED:
            raise HedgerowError(f"{self.address} refused this node: {stream.details}")
        if stream.welcomed:
            return f"lost the connection to {self.address} ({stream.details})"
        try:
            check_connection(self.address, self._credentials, self._expect, self._proxy)
        except UnreachableError as error:
            return str(error)
        if stream.code == grpc.StatusCode.UNAVAILABLE:
            return f"{self.address} was not ready"
        return f"{self.address} did not let this node in ({stream.details})"
