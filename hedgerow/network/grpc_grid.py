"""A Grid whose nodes connect over gRPC with mutual TLS, each on one long-lived stream."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Iterator
from itertools import count
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Self, TypeVar

import grpc
from cryptography import x509
from flwr.app import Message, RecordDict

from hedgerow.errors import HedgerowError
from hedgerow.names import node_name
from hedgerow.network import flower, wire
from hedgerow.network.certificates import Credentials
from hedgerow.network.grid import StreamingGrid
from hedgerow.network.link import Delivery, Link, Request, Traffic
from hedgerow.network.roster import Roster

log = logging.getLogger(__name__)
T = TypeVar("T")

REPLY_SLACK = 16 << 20
_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second server would silently share the port
    "grpc.max_receive_message_length": wire.FRAME,
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.max_ping_strikes": 0,
}


class GrpcGrid(StreamingGrid):
    """Listens on `address` until closed, and admits the nodes on `roster`.

    A node that misses a deadline is not offered again until it has caught up. A reply whose arrays exceed
    `reply_limit` bytes (by default twice the request's, plus 16 MiB) is cut off before it is buffered.
    """

    def __init__(
        self, address: str, credentials: Credentials, roster: Roster, *, reply_limit: int | None = None
    ) -> None:
        super().__init__()
        credentials.check()
        self.roster = roster
        self._traffic: defaultdict[int, Traffic] = defaultdict(Traffic)
        self._reply_limit = reply_limit
        self._links: dict[int, Link] = {}
        self._serials = count(1)
        self._turns = asyncio.Semaphore(2)
        self._loop = asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, name="grpc-grid", daemon=True).start()
        self.port = self._await(self._listen(address, credentials))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(finished=kind is None)

    def close(self, *, finished: bool = True) -> None:
        """Stop listening. Nodes are told to exit if the run is `finished`; otherwise they reconnect."""
        self._await(self._close(finished))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def get_node_ids(self) -> list[int]:
        return self._await(self._available())

    def take_traffic(self) -> dict[int, Traffic]:
        """What has crossed each node's link since this was last called."""
        return self._await(self._take_traffic())

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        deadline = None if timeout is None else time.monotonic() + timeout
        inbox: SimpleQueue[Delivery] = SimpleQueue()
        requests = self._requests(list(messages), inbox)
        self._await(self._send(requests))
        try:
            for _ in requests:
                delivery = inbox.get(
                    timeout=None if deadline is None else max(deadline - time.monotonic(), 0)
                )
                try:
                    yield delivery.reply
                finally:
                    if delivery.release:
                        self._loop.call_soon_threadsafe(delivery.release)
                    del delivery
        except Empty:
            pass
        finally:
            self._loop.call_soon_threadsafe(_abandon, requests, inbox)

    def _requests(self, messages: list[Message], inbox: SimpleQueue[Delivery]) -> list[Request]:
        bodies = {id(message.content): message for message in messages}
        frames = {key: list(wire.body_frames(message)) for key, message in bodies.items()}
        requests = []
        for message in messages:
            serial, body = next(self._serials), frames[id(message.content)]
            limit = self._reply_limit or 2 * sum(map(len, body)) + REPLY_SLACK
            envelope = flower.restamp(message, RecordDict())
            requests.append(
                Request(envelope, serial, [wire.head_frame(message, serial), *body], limit, inbox)
            )
        return requests

    def _await(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self, address: str, credentials: Credentials) -> int:
        self._server = grpc.aio.server(options=list(_OPTIONS.items()))
        methods = {wire.METHOD: grpc.stream_stream_rpc_method_handler(self._join)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(wire.SERVICE, methods)])
        identity = (credentials.key_file.read_bytes(), credentials.certificate_file.read_bytes())
        tls = grpc.ssl_server_credentials([identity], credentials.authority_file.read_bytes(), True)
        try:
            port = self._server.add_secure_port(address, tls)
        except RuntimeError:
            raise HedgerowError(
                f"cannot listen on {address}: the port is in use, or the address is not this machine's"
            ) from None
        await self._server.start()
        return port

    async def _close(self, finished: bool) -> None:
        if finished:
            for link in self._links.values():
                link.signal(wire.Signal.FINISHED)
        await self._server.stop(grace=5 if finished else None)

    async def _available(self) -> list[int]:
        self._enforce_roster()
        return sorted(node for node, link in self._links.items() if not link.late)

    async def _take_traffic(self) -> dict[int, Traffic]:
        return {node: traffic.take() for node, traffic in self._traffic.items()}

    async def _send(self, requests: list[Request]) -> None:
        for request in requests:
            if link := self._links.get(request.message.metadata.dst_node_id):
                link.send(request)
            else:
                request.fail(flower.NODE_GONE, "it is not connected")

    def _enforce_roster(self) -> None:
        if self.roster.refresh():
            for node, link in list(self._links.items()):
                try:
                    self.roster.admit(link.certificate)
                except HedgerowError as error:
                    self._links.pop(node).end(error)

    async def _join(self, _: object, call: grpc.aio.ServicerContext) -> None:
        certificate = x509.load_pem_x509_certificate(call.auth_context()["x509_pem_cert"][0])
        try:
            node = await self._admit(certificate, dict(call.invocation_metadata()).get(wire.VERSION_KEY))
        except HedgerowError as error:
            log.warning("refused a connection: %s", error)
            await call.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        link = self._links[node] = Link(call, certificate, self._traffic[node], self._turns)
        log.debug("%s connected", node_name(node))
        try:
            cause = await link.serve()
        finally:
            if self._links.get(node) is link:
                del self._links[node]
            log.debug("%s disconnected", node_name(node))
        if cause:
            log.warning("dropped %s: %s", node_name(node), cause)
            await call.abort(grpc.StatusCode.ABORTED, str(cause))

    async def _admit(self, certificate: x509.Certificate, version: object) -> int:
        self._enforce_roster()
        node = self.roster.admit(certificate)
        if version != wire.VERSION:
            raise HedgerowError(
                f"{node_name(node)} speaks protocol {version!s:.9}, not {wire.VERSION}; match the releases"
            )
        # A machine that lost power leaves a stream that looks open, so ask before refusing its successor.
        while old := self._links.get(node):
            if await old.responds():
                raise HedgerowError(f"{node_name(node)} is already connected; each machine needs its own kit")
            if self._links.get(node) is old:
                self._links.pop(node).end()
        return node


def _abandon(requests: list[Request], inbox: SimpleQueue[Delivery]) -> None:
    for request in requests:
        request.overdue, request.frames = True, []
    while not inbox.empty():
        if release := inbox.get().release:
            release()
