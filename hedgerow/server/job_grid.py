"""A server's Grid: it offers the job to each node that connects, and trains with those that take it."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Lock, Thread, get_ident

from flwr.app import Message

from hedgerow.common.names import node_index, node_name
from hedgerow.federation.enrolment import Enrolment
from hedgerow.federation.kit import Kit
from hedgerow.jobs import messages
from hedgerow.jobs.signing import Job
from hedgerow.monitoring.devices import Figures, believable
from hedgerow.network import GrpcGrid
from hedgerow.network.commands import Service
from hedgerow.network.grpc_grid import GrpcMailbox
from hedgerow.network.mailbox import Mailbox
from hedgerow.record.presence import AbsenceKind

log = logging.getLogger(__name__)

IDLE_SECONDS = 10.0
"""How often the nodes are asked for their devices' figures while there is no job."""
RETRY_SECONDS = 60.0
"""How often a job is offered again to the nodes that declined it: a disk may have been mounted since."""


class CancelledError(KeyboardInterrupt):
    """The operator cancelled the job. It unwinds as Ctrl-C does, so the run is recorded as stopped."""


@dataclass(frozen=True)
class JobOffer:
    """One job's turn on the Grid, or a period without a job. The job's loop runs on `thread`."""

    job: Job | None
    is_cancelled: Callable[[], bool]
    thread: int


@dataclass(frozen=True)
class OfferResponse:
    """What a node said to an `offer`, on the connection that it opened at the time `connection`."""

    offer: JobOffer
    connection: float
    declined: str | None
    version: str | None


class JobGrid(GrpcGrid):
    """A node is available once it has taken the present job on its present connection."""

    roster: Enrolment

    def __init__(
        self, addresses: Sequence[str], kit: Kit, roster: Enrolment, service: Callable[["JobGrid"], Service]
    ) -> None:
        self.roster = roster
        self.responses: dict[int, OfferResponse] = {}
        self.devices: dict[int, Figures] = {}
        """The figures that each node last gave of its device."""
        self.refusals: dict[int, str | None] = {}
        """Why each node declined the last job that it was offered. It stays after that job has ended."""
        self._offer: JobOffer | None = None
        self._awaited: set[tuple[int, float]] = set()
        self._lock, self._closed = Lock(), False
        super().__init__(addresses, kit.credentials, roster, issuers=roster.issuers, service=service(self))
        self._offerer = Thread(target=self._keep_offering, name="job-offers", daemon=True)
        self._offerer.start()

    def offer(
        self, job: Job | None, size: int | None = None, is_cancelled: Callable[[], bool] = bool
    ) -> None:
        """Offer `job` to the first `size` nodes, or to all. Call it on the thread that runs it."""
        self.roster.size, self._offer = size, JobOffer(job, is_cancelled, get_ident())
        self.changed.set()

    @property
    def has_job(self) -> bool:
        return bool(self._offer and self._offer.job)

    def stop_if_cancelled(self) -> None:
        """Raise `CancelledError` in the loop of a cancelled job, even in the middle of a round."""
        if self._offer and self._offer.is_cancelled():
            self.stop_waiting()

    def declined(self) -> dict[int, str]:
        """The connected nodes that declined the present job, each with its reason."""
        return {node: each.declined for node, each in self._present().items() if each.declined}

    def undecided(self) -> set[int]:
        """The job's connected nodes that have yet to answer: they are loading their data."""
        return set(self.connected()).intersection(self.roster.nodes()) - self._present().keys()

    def states(self) -> dict[int, tuple[AbsenceKind, str] | None]:
        """Each of the job's nodes, with why it takes no part, if it does not."""
        members, quarantined = self.roster.nodes_and_quarantined()
        connected, responses = self.connections(), self._present()
        ready = set(super().get_node_ids()).difference(self.late())

        def state(node: int) -> tuple[AbsenceKind, str] | None:
            if node in quarantined:
                return "quarantined", ""
            if node not in connected:
                return "away", ""
            if node not in responses:
                return "loading", ""
            if reason := responses[node].declined:
                return "declined", reason
            return None if node in ready else ("late", "")

        size, enrolled = (
            self.roster.size,
            (node for node in quarantined if self.roster.serials(node_name(node))),
        )
        kept_out = {node for node in enrolled if size is None or node < size}
        return {node: state(node) for node in members | kept_out}

    def get_node_ids(self) -> list[int]:
        self.check_cancelled()
        available, members, responses = super().get_node_ids(), set(self.roster.nodes()), self._present()
        taken = {node for node, response in responses.items() if not response.declined}
        return sorted(members.intersection(available, taken))

    def revoked(self) -> set[int]:
        return super().revoked() | set(map(node_index, self.roster.quarantined))

    def vouched(self) -> set[int]:
        return set(map(node_index, self.roster.trusted))

    def mailbox(self) -> Mailbox:
        return _JobMailbox(self)

    def close(self, *, finished: bool = True) -> None:
        self._closed = True
        self.changed.set()
        self._offerer.join()
        super().close(finished=finished)

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if this thread runs a job that was cancelled."""
        if (offer := self._offer) and offer.thread == get_ident() and offer.is_cancelled():
            raise CancelledError("the operator cancelled the job")

    def _present(self) -> dict[int, OfferResponse]:
        """The responses that still hold."""
        connections = self.connections()
        return {
            node: response
            for node, response in self.responses.copy().items()
            if response.offer is self._offer and response.connection == connections.get(node)
        }

    def _keep_offering(self) -> None:
        asked_at = time.monotonic()
        while not self._closed:
            self.changed.wait(IDLE_SECONDS / 2)
            self.changed.clear()
            if (offer := self._offer) is None:
                continue
            settled = {*self._present()}
            if time.monotonic() > asked_at + (RETRY_SECONDS if offer.job else IDLE_SECONDS):
                settled, asked_at = settled - self.declined().keys() if offer.job else set(), time.monotonic()
            members, quarantined = self.roster.nodes_and_quarantined()
            settled |= quarantined
            with self._lock:
                due = {each for each in self.connections().items() if each[0] not in settled} - self._awaited
                self._awaited |= due
            if due:
                Thread(target=self._make_offer, args=(offer, dict(due), members), daemon=True).start()

    def _make_offer(self, offer: JobOffer, connections: dict[int, float], members: set[int]) -> None:
        """There is no deadline: a node may have a data set to download first."""
        contents, offers = {}, []
        for node in connections:
            job, name = offer.job if node in members else None, node_name(node)
            audience = job and job.audience(name)  # nodes that share their content share its frames
            if audience not in contents:
                contents[audience] = messages.offer(job and job.for_node(name))
            offers.append(Message(contents[audience], node, messages.OFFER))
        try:
            for reply in self.stream(offers):
                node = reply.metadata.src_node_id
                # A lost connection gets a response too, so that no node can have itself asked without end.
                self.responses[node] = response = OfferResponse(
                    offer, connections[node], *messages.answered(reply)
                )
                if reply.has_content() and offer.job and node in members:
                    if response.declined not in (None, self.refusals.get(node)):
                        log.warning("%s declines the job: %s", node_name(node), response.declined)
                    self.refusals[node] = response.declined
                self._settle({node: connections.pop(node)})
        finally:
            self._settle(connections)

    def _settle(self, connections: dict[int, float]) -> None:
        with self._lock:
            self._awaited -= connections.items()
        self.changed.set()

    def note_device(self, reply: Message) -> None:
        """Keep the figures that `reply` gives of its device."""
        for record in reply.content.metric_records.values() if reply.has_content() else ():
            if figures := believable(record):
                node = reply.metadata.src_node_id
                self.devices[node] = {**self.devices.get(node, {}), **figures}


class _JobMailbox(GrpcMailbox):
    """Ends the wait of a job that is cancelled, and notes the devices' figures."""

    _grid: JobGrid

    def send(self, messages: Sequence[Message], due: float) -> None:
        self._grid.check_cancelled()
        super().send(messages, due)

    def receive(self, until: float) -> Message | None:
        if (reply := super().receive(until)) is None:
            self._grid.check_cancelled()
        else:
            self._grid.note_device(reply)
        return reply
