"""A peer's connections. It asks through a Grid of its own, and answers on an Uplink to each neighbour's."""

import logging
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Self

from cryptography import x509
from flwr.app import RecordDict

from hedgerow.common.addresses import to_bind
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name
from hedgerow.federation import Kit
from hedgerow.network import GrpcGrid, Uplink, wire
from hedgerow.network.grid import node_context
from hedgerow.network.roster import Roster
from hedgerow.peers.handler import RequestHandler
from hedgerow.peers.protocol import Blocked, Question
from hedgerow.peers.shared_settings import SharedSettings
from hedgerow.peers.signing import Signer
from hedgerow.peers.store import ModelStore
from hedgerow.peers.traffic import Links, by_neighbour
from hedgerow.strategies.replies import rejection_in
from hedgerow.strategies.screening import Rejection

log = logging.getLogger(__name__)

REDIAL_SECONDS = 5.0
SLACK = 1 << 16

DIRECT = 2
"""The places in a link's window that are kept for questions to the neighbour. Relayed ones get the rest."""

WAITING_SHARE = 7 / 8
"""The share of those in which a question may wait for its answer, so that the rest always keep moving."""


class Neighbours(Roster):
    """Admits only those on the roster that the topology links to this peer."""

    def __init__(self, path: Path, neighbours: Collection[int]) -> None:
        super().__init__(path)
        self._neighbours = neighbours

    def admit(self, certificate: x509.Certificate) -> int:
        if (node := super().admit(certificate)) not in self._neighbours:
            raise HedgerowError(f"{node_name(node)} is not a neighbour of this peer in the topology")
        return node


class Transport:
    """Connects the peer of `kit` until it is closed. No answer may be far over `model_bytes`."""

    def __init__(self, kit: Kit, model_bytes: int) -> None:
        self.node, self.graph, self.network = kit.node, kit.scenario.graph, kit.scenario.network
        self.store = ModelStore()
        self.signer = Signer(kit.credentials, kit.roster())
        self.job = SharedSettings.from_scenario(kit.scenario)
        self.finished: set[int] = set()
        """The neighbours that said that their run was over, and have not answered since."""
        self.faults: dict[int, str] = {}
        """What is wrong with each peer that could not be dialled, or that runs another job."""
        neighbours = self.graph.neighbours(self.node)
        self._proofs = {neighbour: self.signer.proof(neighbour) for neighbour in neighbours}
        self._relayed = {neighbour: Counter[bool]() for neighbour in neighbours}
        """The relayed questions on each link, by whether they may wait."""
        self._counting, self._closed = Lock(), Event()
        address = self.network.listen or to_bind(self.network.peer(self.node))[0]
        roster = Neighbours(kit.roster().path, neighbours)
        self.grid = GrpcGrid(address, kit.credentials, roster, reply_limit=2 * model_bytes + SLACK)
        log.info("listening on %s for %s", address, ", ".join(map(node_name, neighbours)))
        self._uplinks = {neighbour: self._uplink(kit, neighbour) for neighbour in neighbours}
        for neighbour in neighbours:
            Thread(target=self._dial, args=(neighbour,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        self.grid.close(finished=kind is None)
        for uplink in self._uplinks.values():
            uplink.stop()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def ask(self, question: Question) -> RecordDict | Rejection:
        """Put `question` to the next node along its route. A relayed one gets `Blocked`, never a rejection.

        It never waits for room on the link. A relay would hold its place on one link as it waited for the
        next, and around a ring each could wait for another for good.
        """
        neighbour = question.route[question.route.index(self.node) - 1]
        if not question.is_relayed:
            return self._send(neighbour, question, None)
        room, taken = wire.MAX_WINDOW - DIRECT, self._relayed[neighbour]
        with self._counting:
            if taken.total() >= room:
                return Blocked(hops=0, is_full=True, reason="the links on the way to it are full").beside()
            may_wait = question.may_wait and taken[True] < int(room * WAITING_SHARE)
            taken[may_wait] += 1
        try:
            # With a timeout, since one that stays silent must not bar the way to those behind it for good.
            passed_on = question.model_copy(update={"may_wait": may_wait})
            answer = self._send(neighbour, passed_on, self.network.deadline)
        finally:
            with self._counting:
                taken[may_wait] -= 1
        if isinstance(answer, Rejection):
            reason = f"{node_name(neighbour)}: {answer.detail}"[:200]
            return Blocked(hops=0, is_full=False, reason=reason).beside()
        return Blocked.passed_back(answer) if Blocked.is_in(answer) else answer

    def report(self, node: int, fault: str) -> None:
        """Keep what is wrong with `node`, and log it unless that has been said."""
        if self.faults.get(node) != fault:
            log.warning("cannot work with %s: %s", node_name(node), fault)
        self.faults[node] = fault

    def take_links(self) -> Links:
        """What has crossed each link since this was last called, in asking and in answering."""
        answering = ((neighbour, uplink.take_traffic()) for neighbour, uplink in self._uplinks.items())
        return by_neighbour([*self.grid.take_traffic().items(), *answering])

    def _send(self, neighbour: int, question: Question, timeout: float | None) -> RecordDict | Rejection:
        replies = list(self.grid.stream([question.to(neighbour, self._proofs[neighbour])], timeout))
        if not replies:
            return Rejection("absent", "it did not reply in time")
        if not replies[0].has_content():
            return rejection_in(replies[0])
        self.finished.discard(neighbour)
        return replies[0].content

    def _uplink(self, kit: Kit, neighbour: int) -> Uplink:
        return Uplink(
            RequestHandler(kit, neighbour, self.store, self.signer, self.job, self.ask),
            node_context(self.node, kit.scenario.federation.nodes),
            self.network.peer(neighbour),
            kit.credentials,
            patience=self.network.patience,
            expect=node_name(neighbour),
            proxy=self.network.proxy,
            workers=wire.MAX_WINDOW,
            request_limit=0,
        )

    def _dial(self, neighbour: int) -> None:
        """Whatever is wrong with a neighbour may be fixed, and one that has finished may be given rounds."""
        while not self.is_closed:
            try:
                self._uplinks[neighbour].run()
            except HedgerowError as error:
                self.report(neighbour, str(error))
                self._closed.wait(REDIAL_SECONDS)
            else:
                self.finished.add(neighbour)
                self._closed.wait(REDIAL_SECONDS / 5)
