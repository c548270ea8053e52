"""A Grid whose nodes connect over gRPC with mutual TLS, each on one long-lived stream."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import count
from queue import Empty
from typing import Any, Self, TypeVar
from weakref import WeakSet

from cryptography import x509
from flwr.app import Message, RecordDict

from hedgerow.network import flower, wire
from hedgerow.network.batch import Batch, Inbox, Request
from hedgerow.network.certificates import Credentials, name_of
from hedgerow.network.commands import Service
from hedgerow.network.compression.exchange import Rounding
from hedgerow.network.compression.frames import Outgoing
from hedgerow.network.event_loop import event_loop
from hedgerow.network.grid import StreamingGrid
from hedgerow.network.grid_server import GridServer
from hedgerow.network.mailbox import Mailbox
from hedgerow.network.roster import Roster
from hedgerow.network.traffic import Traffic

T = TypeVar("T")

REPLY_SLACK = 16 << 20


class GrpcGrid(StreamingGrid):
    """Listens on `address`, or several, until closed, and admits the nodes on `roster`.

    A node that misses a deadline is told so. Unless a `mailbox` still wants its reply, it is not offered
    again until it has caught up. A reply whose arrays exceed `reply_limit` bytes (by default twice the
    request's, plus 16 MiB) is cut off before it is buffered. `issuers` are the PEM certificates of any other
    authorities that certify its nodes, and `service` answers commands on the same port. Any thread may
    use it.

    An array that a node holds already, or returns unchanged, does not travel. With `bits` (1, 2, 4 or 8) the
    rest is rounded to so many bits for each value, in both directions.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        credentials: Credentials,
        roster: Roster,
        *,
        reply_limit: int | None = None,
        issuers: bytes = b"",
        service: Service | None = None,
        bits: int | None = None,
    ) -> None:
        super().__init__()
        credentials.check()
        self.roster = roster
        self.round_to(bits)
        self._reply_limit = reply_limit
        self._serials = count(1)
        self._certificate = credentials.certificate
        self._asked_as: dict[int, x509.Certificate] = {}
        self._server = GridServer(roster, service)
        self.changed = self._server.changed
        self._batches: WeakSet[Batch] = WeakSet()
        self._loop = event_loop()
        addresses = [address] if isinstance(address, str) else address
        self.port = self._await(self._server.open(addresses, credentials, issuers))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(finished=kind is None)

    def close(self, *, finished: bool = True) -> None:
        """Stop listening. Nodes are told to exit if the run is `finished`; otherwise they reconnect."""
        self._await(self._server.close(finished))

    def get_node_ids(self) -> list[int]:
        return self._call(self._server.available)

    def connected(self) -> list[int]:
        """The nodes that are connected, including those that are late."""
        return self._call(lambda: sorted(self._server.links))

    def connections(self) -> dict[int, float]:
        """When each connected node's connection was opened."""
        return self._call(
            lambda: {node: link.opened for node, link in self._server.links.items() if not link.ended}
        )

    def departures(self) -> dict[int, float]:
        """When each node that has been connected last lost its connection."""
        return self._call(self._server.departures.copy)

    def late(self) -> list[int]:
        """The nodes that are still busy with a request that has passed its deadline."""
        return self._call(lambda: [node for node, link in self._server.links.items() if link.late])

    def enforce_roster(self) -> None:
        """Cut off at once whoever the roster no longer admits."""
        self._call(self._server.enforce_roster)

    def note_renewal(self, certificate: x509.Certificate) -> None:
        """A node holds `certificate` from now on, though its connection was opened with an older one."""
        self._call(lambda: self._server.note_certificate(self.roster.admit(certificate), certificate))

    def round_to(self, bits: int | None) -> None:
        """Begin a run whose values travel in `bits`, or exactly."""
        self.rounding = None if bits is None else Rounding(bits)

    def free_models(self) -> None:
        """Have the nodes drop the models that they hold, once there is no more training to come."""
        self.round_to(None)
        self._call(self._server.free_models)

    def stop_waiting(self) -> None:
        """End every `stream` that is waiting for replies."""
        for batch in self._call(lambda: list(self._batches)):
            batch.inbox.put((None, False))

    def revoked(self) -> set[int]:
        def find() -> set[int]:
            self._server.enforce_roster()
            return {node for node, certificate in self._asked_as.items() if self._server.refuses(certificate)}

        return self._call(find)

    def expiries(self) -> dict[str, datetime]:
        """By name, when this machine's certificate expires, and that of each node seen and not revoked."""

        def find() -> list[x509.Certificate]:
            return [each for each in self._server.certificates.values() if not self._server.refuses(each)]

        return {name_of(each): each.not_valid_after_utc for each in (self._certificate, *self._call(find))}

    def take_traffic(self) -> dict[int, Traffic]:
        """What has crossed each node's link since this was last called."""
        return self._call(lambda: {node: traffic.take() for node, traffic in self._server.traffic.items()})

    def mailbox(self) -> Mailbox:
        return GrpcMailbox(self)

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        due, messages = math.inf if timeout is None else time.monotonic() + timeout, list(messages)
        with closing(self.mailbox()) as mailbox:
            mailbox.send(messages, due)
            sent = len(messages)
            del messages
            for _ in range(sent):
                if (reply := mailbox.receive(due)) is None:
                    break
                yield reply
                del reply  # a large one must go before the next is waited for

    def _requests(self, messages: Sequence[Message], batch: Batch) -> Iterator[Request]:
        """Messages that share their content share its frames, unless it is rounded for one node alone."""
        shared: dict[tuple[int, int | None], Outgoing] = {}
        behind = self.rounding.behind if self.rounding else ()
        for message in messages:
            node = message.metadata.dst_node_id
            if (key := (id(message.content), node if node in behind else None)) not in shared:
                shared[key] = Outgoing(message, self.rounding)
            outgoing, bare = shared[key], flower.restamp(message, RecordDict())
            limit = self._reply_limit or 2 * outgoing.size + REPLY_SLACK
            yield Request(bare, next(self._serials), outgoing, outgoing.parcel.sent, limit, batch)

    def _send(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._batches.add(request.batch)
            link = self._server.links.get(node := request.message.metadata.dst_node_id)
            if link and not link.ended:
                self._asked_as[node] = link.certificate
                link.send(request)
            else:
                request.fail(flower.NODE_GONE, "it is not connected")

    def _tell_the_late(self, batch: Batch) -> None:
        for link in self._server.links.values():
            link.tell_if_late(batch)

    def _abandon(self, batch: Batch) -> None:
        batch.over = True
        batch.drain()
        for link in self._server.links.values():
            link.forget_overdue()

    def _call(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        return self._await(call())

    def _await(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


class GrpcMailbox(Mailbox):
    """A `GrpcGrid`'s mailbox. A node that owes it a reply stays available, even once it is late."""

    def __init__(self, grid: GrpcGrid) -> None:
        self._grid, self._soon = grid, grid._loop.call_soon_threadsafe
        self._inbox, self._arrived = Inbox(), 0.0
        self._latest, self._size, self._holds_slot = Batch(0, self._inbox, math.inf), 0, False
        self._batches: WeakSet[Batch] = WeakSet()
        self._told: WeakSet[Batch] = WeakSet()
        self._rounds = 0
        """How many times it has sent requests."""
        self._asked_in: dict[int, int] = {}

    def send(self, messages: Sequence[Message], due: float) -> None:
        self.pause()
        batch = Batch(wire.body_size(messages[0]) if messages else 0, self._inbox, due)
        self._batches.add(batch)
        self._latest, self._size = batch, len(messages)
        self._rounds += bool(messages)
        self._asked_in.update((message.metadata.dst_node_id, self._rounds) for message in messages)
        self._soon(self._grid._send, list(self._grid._requests(messages, batch)))

    def receive(self, until: float) -> Message | None:
        self._release(self._holds_slot)
        try:
            wait = None if until == math.inf else max(until - time.monotonic(), 0)
            reply, self._holds_slot = self._inbox.get(timeout=wait)
        except Empty:
            for batch in [each for each in self._batches - self._told if each.due <= time.monotonic()]:
                self._told.add(batch)
                self._soon(self._grid._tell_the_late, batch)
            return None
        if reply is None:
            return None
        self._arrived, node = reply.arrived, reply.message.metadata.src_node_id
        if rounding := self._grid.rounding:
            rounding.note_missed(node, self._rounds - self._asked_in[node])
        return reply.read()

    def arrived(self) -> float:
        return self._arrived

    def pause(self) -> None:
        self._release(self._size)
        self._size = 0

    def close(self) -> None:
        self.pause()
        for batch in list(self._batches):
            self._soon(self._grid._abandon, batch)

    def _release(self, slots: int) -> None:
        """Let so many more of the latest batch's large replies arrive."""
        receiving, self._holds_slot = self._latest.receiving, False

        def release() -> None:
            for _ in range(slots):
                receiving.release()

        if slots:
            self._soon(release)
