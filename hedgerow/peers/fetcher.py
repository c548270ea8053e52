"""Fetching from other peers within a deadline, whoever is slow, dead or in the way."""

import random
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread

from flwr.app import RecordDict

from hedgerow.common.text import printable
from hedgerow.network.compression.patches import Arrays
from hedgerow.network.wire import WireError
from hedgerow.peers.compression import PeerModels
from hedgerow.peers.protocol import Blocked, PeerStatus, ProtocolError, Question, Want, is_for_model
from hedgerow.peers.shared_settings import SharedSettings
from hedgerow.peers.transport import Transport
from hedgerow.strategies.replies import Answer
from hedgerow.strategies.screening import Rejection

POLL_SECONDS, LONGEST_PAUSE, LONGEST_BLOCK = 0.05, 5.0, 30.0

REFILL = 0.1
"""The share of a deadline by which each request restores a peer's credit, up to one deadline."""


@dataclass
class _Request:
    """One question to one peer, put again and again until it is answered."""

    origin: int
    want: Want
    round: int
    allowed: float
    credit: float
    """The share of `allowed` by which it may be extended."""
    started: float
    excused: float = 0.0
    """How much of the time was spent by that peer in waiting for others."""

    @property
    def due(self) -> float:
        return self.started + self.allowed * (1 + self._extension)

    def credit_left(self) -> float:
        overrun = (time.monotonic() - self.started) / self.allowed - 1
        return min(self.credit - min(max(overrun, 0), self._extension) + REFILL, 1)

    @property
    def _extension(self) -> float:
        return min(self.excused / self.allowed, self.credit)


class Fetcher:
    """Asks other peers, each on a thread. One that misses a deadline is not waited for until it has answered.

    The time that a peer spends waiting for a third extends its deadline. Otherwise one frozen peer would
    make its neighbours late, and they theirs. That time is its own claim, so any overrun is charged to
    a credit that refills slowly.
    """

    def __init__(self, transport: Transport, models: PeerModels | None = None) -> None:
        self.statuses: dict[int, PeerStatus] = {}
        """What each peer last said of itself."""
        self.answered: set[int] = set()
        """Those who have answered, however late, since this was last cleared."""
        self.is_behind = False
        """Whether a peer no longer held the round that it was asked for."""
        self._transport, self._models = transport, models
        self._pending: dict[tuple[int, bool], _Request] = {}
        """By peer, at most one request about a round, and one that asks only whether it is there."""
        self._credits: defaultdict[int, float] = defaultdict(lambda: 1.0)
        self._routes: dict[int, list[int]] = {}
        self._broken_routes: set[tuple[int, ...]] = set()

    def fetch(
        self, origins: Sequence[int], want: Want, number: int, seconds: float, avoid: Collection[int] = ()
    ) -> Iterator[Answer]:
        """One answer from each of `origins`, as they come. None is asked by way of a node in `avoid`."""
        arrivals: SimpleQueue[Answer] = SimpleQueue()
        late = [origin for origin in origins if (origin, bool(number)) in self._pending]
        waiting = {
            origin: _Request(origin, want, number, seconds, self._credits[origin], time.monotonic())
            for origin in origins
            if origin not in late
        }
        for origin, request in waiting.items():
            self._pending[origin, bool(number)] = request
            Thread(target=self._run, args=(request, set(avoid), arrivals), daemon=True).start()
        yield from (
            (origin, Rejection("absent", "it has yet to answer for an earlier round")) for origin in late
        )
        with self._transport.store.waiting():
            while waiting and (left := max(each.due for each in waiting.values()) - time.monotonic()) > 0:
                try:
                    answer = arrivals.get(timeout=min(left, LONGEST_BLOCK))
                except Empty:
                    continue
                del waiting[answer[0]]
                yield answer
        yield from ((origin, Rejection("absent", "it did not reply in time")) for origin in waiting)

    def is_late(self, node: int) -> bool:
        """Whether `node` has yet to answer for a round."""
        return (node, True) in self._pending

    def forget_broken_routes(self) -> None:
        """Until this is called, no model is asked for along a route that was found broken."""
        self._broken_routes = set()

    def _run(self, request: _Request, avoid: set[int], arrivals: "SimpleQueue[Answer]") -> None:
        """Try the route that last worked, and then others that share no relay with those that failed."""
        origin, is_model = request.origin, is_for_model(request.want)
        graph, node = self._transport.graph, self._transport.node
        find = graph.route if is_model else graph.path
        answer: RecordDict | Rejection = Rejection("absent", "no route leads to it")
        try:
            route = (self._routes.pop(origin, None) if is_model else None) or find(origin, node, avoid)
            while route:
                if not (
                    is_model and any(tuple(route[at:]) in self._broken_routes for at in range(len(route)))
                ):
                    answer = self._persist(request, route)
                if not isinstance(answer, Rejection):
                    self.answered.add(origin)
                    if is_model:
                        self._routes[origin] = route
                    break
                avoid.update(route[1:-1])
                route = find(origin, node, avoid) if route[1:-1] else None
        finally:
            if request.round:
                self._credits[origin] = request.credit_left()
            del self._pending[origin, bool(request.round)]
            arrivals.put((origin, answer))

    def _persist(self, request: _Request, route: list[int]) -> RecordDict | Rejection:
        """Ask along `route` until the answer comes, or the route fails."""
        transport, pause, heard = self._transport, POLL_SECONDS, time.monotonic()
        deadline, origin, want = transport.network.deadline, request.origin, request.want
        held = self._models.held(origin, want) if self._models and is_for_model(want) else {}
        while not transport.is_closed:
            asked, nonce = time.monotonic(), secrets.token_bytes(16)
            question = Question(
                want=want,
                round=request.round,
                route=route,
                nonce=nonce,
                job=transport.job.digest,
                held=list(held),
                may_wait=request.origin not in transport.faults,  # one with another job may never get there
            )
            if isinstance(content := transport.ask(question), Rejection):
                return content
            if question.is_relayed and Blocked.is_in(content):
                if not (blocked := Blocked.of(content)).is_full or asked - heard > deadline:
                    self._broken_routes.add(tuple(route[-blocked.hops - 2 :]))
                    return Rejection("absent", printable(blocked.reason))
            elif isinstance(status := self._status(question, content), Rejection):
                return status
            elif status.round >= request.round:
                self.is_behind |= status.round > request.round
                return self._read(request, content, held)
            else:
                heard = time.monotonic()
                request.excused = max(heard - status.busy - request.started, 0)
            time.sleep(max(asked + pause * random.uniform(0.5, 1) - time.monotonic(), 0))
            pause = min(2 * pause, LONGEST_PAUSE, deadline / 8)
        return Rejection("absent", "this peer is stopping")

    def _read(
        self, request: _Request, content: RecordDict, held: Mapping[str, Arrays]
    ) -> RecordDict | Rejection:
        if not (self._models and is_for_model(request.want)):
            return content
        try:
            return self._models.read(request.origin, request.want, content, held)
        except WireError as error:
            return Rejection("malformed", str(error))

    def _status(self, question: Question, content: RecordDict) -> PeerStatus | Rejection:
        """The status in an answer, if the peer that was asked gave it and runs the same job."""
        transport, origin = self._transport, question.route[0]
        try:
            if question.is_relayed:
                transport.signer.verify(question, content)
            status = PeerStatus.of(content)
            difference = SharedSettings.is_in(content) and next(
                transport.job.differences(SharedSettings.of(content)), None
            )
        except ProtocolError as error:
            # A relay's fault is not the origin's, and must not use up one of the rule's f.
            return Rejection("absent" if question.is_relayed else "malformed", str(error))
        if difference:
            transport.report(origin, fault := f"it runs another job: {difference}")
            return Rejection("absent", fault)
        transport.faults.pop(origin, None)
        self.statuses[origin] = status
        return status
