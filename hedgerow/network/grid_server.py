"""A Grid's gRPC server: it decides who is let in, and keeps a link per node. It runs on the event loop."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from threading import Event

import grpc
from cryptography import x509

from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name
from hedgerow.common.text import plural
from hedgerow.network import commands, wire
from hedgerow.network.certificates import Credentials, name_of, serial_of, warn_of_expiry
from hedgerow.network.compression.exchange import Held, announced
from hedgerow.network.link import NodeLink
from hedgerow.network.roster import Roster, UnconfirmedRosterError
from hedgerow.network.traffic import Traffic

log = logging.getLogger(__name__)

MAX_STREAMS = 4
"""One name's open streams: its link, those that ask to succeed it, and those that are slow to close."""

MAX_COMMANDS = 16
"""One name's commands at a time."""

ROSTER_SECONDS, FAREWELL_SECONDS, QUIET_SECONDS = 1.0, 5.0, 10.0

_WINDOWS = {str(window): window for window in range(1, wire.MAX_WINDOW + 1)}
_OPTIONS = wire.CHANNEL_OPTIONS | {
    "grpc.so_reuseport": 0,  # or a second server would silently share the port
    "grpc.keepalive_time_ms": 10_000,
    "grpc.http2.max_ping_strikes": 0,
    "grpc.max_concurrent_streams": 1,
    "grpc.max_connection_idle_ms": 10_000,  # a connection with no stream
}


class GridServer:
    """Admits the nodes on `roster`, and hands commands to `service`, if there is one."""

    def __init__(self, roster: Roster, service: commands.Service | None = None) -> None:
        self.changed = Event()
        """Is set whenever a node comes or goes, or the roster changes."""
        self.departures: dict[int, float] = {}
        """When each node's last connection ended."""
        self._service = service
        self.links: dict[int, NodeLink] = {}
        self.traffic: defaultdict[int, Traffic] = defaultdict(Traffic)
        self.certificates: dict[int, x509.Certificate] = {}
        """The certificate with which each node last connected, or its renewal."""
        self._roster = roster
        self._held: dict[int, Held] = {}
        """The models that each node may have held when its last connection ended."""
        self._streams: Counter[str] = Counter()
        self._commands: Counter[str] = Counter()
        self._told: dict[tuple[str, str], float] = {}
        self._closing = False

    async def open(self, addresses: Sequence[str], credentials: Credentials, issuers: bytes) -> int:
        """Listen on `addresses`, and return the port. They all take the first one's, which may be 0.

        Callers' certificates come from the authority of `credentials`, or from one of `issuers`.
        """
        _allow_files(MAX_STREAMS * len(self._roster.names()) + 1024)
        self._server = grpc.aio.server(options=list(_OPTIONS.items()))
        methods = {wire.METHOD: grpc.stream_stream_rpc_method_handler(self._join)}
        if self._service:
            methods[commands.METHOD] = grpc.stream_stream_rpc_method_handler(self._command)
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(wire.SERVICE, methods)])
        identity = (credentials.key_file.read_bytes(), credentials.certificate_file.read_bytes())
        tls = grpc.ssl_server_credentials([identity], credentials.authority_file.read_bytes() + issuers, True)
        port = 0
        for stated in addresses:
            address = f"{stated.rpartition(':')[0]}:{port}" if port else stated
            try:
                port = self._server.add_secure_port(address, tls)
            except RuntimeError:
                raise HedgerowError(
                    f"cannot listen on {address}: the port is in use, or the address is not this machine's"
                ) from None
        await self._server.start()
        self._watcher = asyncio.create_task(self._watch(credentials.certificate))
        return port

    async def close(self, finished: bool) -> None:
        self._closing = True
        self._watcher.cancel()
        if finished:
            for link in self.links.values():
                link.signal(wire.Signal.FINISHED)
        await self._server.stop(grace=FAREWELL_SECONDS if finished else None)

    def available(self) -> list[int]:
        self.enforce_roster()
        return sorted(node for node, link in self.links.items() if not (link.abandoned or link.ended))

    def free_models(self) -> None:
        for link in self.links.values():
            if link.held:
                link.signal(wire.Signal.FORGET)

    def refuses(self, certificate: x509.Certificate) -> HedgerowError | None:
        """Why the roster, as last read, does not admit `certificate`."""
        try:
            self._roster.admit(certificate)
        except HedgerowError as error:
            return error
        return None

    def note_certificate(self, node: int, certificate: x509.Certificate) -> None:
        """A connection keeps the certificate that it was opened with, though that may have been renewed."""
        known = self.certificates.get(node, certificate)
        is_outdated = known.not_valid_after_utc > certificate.not_valid_after_utc
        self.certificates[node] = (
            known if is_outdated and serial_of(known) == serial_of(certificate) else certificate
        )

    async def _watch(self, own: x509.Certificate) -> None:
        while True:
            for certificate in (own, *(self.certificates[node] for node in self.links)):
                warn_of_expiry(certificate)
            await asyncio.sleep(ROSTER_SECONDS)
            self.enforce_roster()

    def enforce_roster(self) -> None:
        if self._roster.refresh():
            self.changed.set()
            for link in self.links.values():
                if error := self.refuses(link.certificate):
                    link.end(error)

    async def _join(self, _: object, call: grpc.aio.ServicerContext) -> None:
        certificate = _caller(call)
        name, said = name_of(certificate), dict(call.invocation_metadata())
        self._streams[name] += 1
        try:
            if self._streams[name] > MAX_STREAMS:
                await call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{name} has too many streams open")
            try:
                node = await self._admit(certificate, said.get(wire.VERSION_KEY))
            except HedgerowError as error:
                self._tell(logging.WARNING, "refused %s: %s", name, error)
                may_retry = isinstance(error, UnconfirmedRosterError)
                code = grpc.StatusCode.FAILED_PRECONDITION if may_retry else grpc.StatusCode.PERMISSION_DENIED
                await call.abort(code, str(error))
            link = NodeLink(
                call, certificate, self.traffic[node], _WINDOWS.get(said.get(wire.WINDOW_KEY, ""), 1)
            )
            before = self.links[node].may_hold if node in self.links else self._held.get(node, ())
            link.held = announced(said.get(wire.MODELS_KEY, ""), before)
            if cause := await self._serve(node, link):
                self._tell(logging.WARNING, "dropped %s: %s", name, cause)
                await call.abort(grpc.StatusCode.ABORTED, str(cause))
        except grpc.aio.InternalError:
            pass  # it left before it could be told
        finally:
            self._streams[name] -= 1

    async def _command(self, _: object, call: grpc.aio.ServicerContext) -> None:
        assert self._service
        name = name_of(certificate := _caller(call))
        self._commands[name] += 1
        try:
            if self._commands[name] > MAX_COMMANDS:
                why = f"{name} is over the limit of {plural(MAX_COMMANDS, 'command')} at a time"
                await call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, why)
            self.enforce_roster()
            await commands.handle(self._service, call, certificate)
        except grpc.aio.InternalError:
            pass  # it left before it could be told
        finally:
            self._commands[name] -= 1

    async def _admit(self, certificate: x509.Certificate, version: object) -> int:
        while True:
            self.enforce_roster()
            node = self._roster.admit(certificate)
            wire.check_version(version)
            if (old := self.links.get(node)) is None or old.ended:
                return node
            # A machine that lost power leaves a stream that looks open, so ask before refusing its successor.
            if await old.responds():
                raise HedgerowError(f"{node_name(node)} is already connected; each machine needs its own kit")
            old.end()

    async def _serve(self, node: int, link: NodeLink) -> Exception | None:
        replaces, self.links[node], cause = node in self.links, link, None
        if node in self.departures or replaces:
            self._tell(logging.INFO, "%s is connected again", node_name(node))
        self.note_certificate(node, link.certificate)
        self.changed.set()
        try:
            cause = await link.serve()
        finally:
            if self.links.get(node) is link:
                del self.links[node]
                self.departures[node], self._held[node] = time.time(), link.may_hold
            if not (cause or self._closing):
                self._tell(logging.INFO, "%s is disconnected", node_name(node))
        return cause

    def _tell(self, level: int, text: str, name: str, *details: object) -> None:
        """Log `text`, unless it was lately said of the same node: no node can flood the log."""
        if (now := time.monotonic()) - self._told.get((text, name), -math.inf) > QUIET_SECONDS:
            self._told[text, name] = now
            log.log(level, text, name, *details)


def _caller(call: grpc.aio.ServicerContext) -> x509.Certificate:
    return x509.load_pem_x509_certificate(call.auth_context()["x509_pem_cert"][0])


def _allow_files(count: int) -> None:
    """Many systems allow a process 1,024 open files unless it asks for more."""
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS hides its ceiling
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
