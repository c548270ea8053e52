"""Who a peer is in touch with: waiting for a quorum or a majority, which round it is, and who finished.

Asking every peer costs about n² messages on a ring of n. So a peer does that only as a leader, or when it
loses a neighbour, and never at a moment when all the others do.
"""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count

from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name, node_names
from hedgerow.peers.fetcher import POLL_SECONDS, Fetcher
from hedgerow.peers.protocol import Finishers, ProtocolError
from hedgerow.peers.store import KEPT_ROUNDS, PublishedModel
from hedgerow.peers.transport import Transport
from hedgerow.strategies.screening import Rejection

log = logging.getLogger(__name__)

CALL_SECONDS, FIRST_REMINDER, REMINDER_SECONDS, LONGEST_PAUSE = 2.0, 3.0, 30.0, 2.0

NEAREST_PEERS = 8
"""The fewest peers that are asked which round it is, where the federation has so many."""


class Membership:
    """What the peer of `transport` knows of the others' presence, and its waits for them."""

    def __init__(self, transport: Transport, fetcher: Fetcher) -> None:
        self._transport, self._fetcher = transport, fetcher
        self._graph, self._node, self._network = transport.graph, transport.node, transport.network
        self._neighbours = self._graph.neighbours(self._node)
        self._others = [node for node in self._graph.around(self._node) if node in self._graph.sources]
        """The other learners, nearest first."""
        self._known_absent: set[int] = set()

    def assemble(self, sources: Sequence[int], quorum: int, partners: Collection[int]) -> None:
        """Wait for `quorum` of `sources`, then a while for all `partners`, unless the run is under way."""
        self.wait_for(sources, quorum)
        limit, store = time.monotonic() + self._network.gather, self._transport.store
        for there, is_news in self._poll({*partners, *self._nearest_peers()}):
            if not (missing := sorted(set(partners) - there)):
                return
            is_under_way = self._reached(there) > store.completed + KEPT_ROUNDS
            if is_under_way or (time.monotonic() >= limit and not is_news):
                log.warning("starting without %s; they may join later", node_names(missing))
                return

    def wait_for(
        self, nodes: Sequence[int], needed: int, why: str = "", since: float | None = None, late: bool = False
    ) -> None:
        """Wait until `needed` of `nodes` answer, and give up when `patience` has passed `since` then.

        One that still owes an answer for a round counts only if `late`. `why` is told to the user.
        """
        fetcher, patience, started = self._fetcher, self._network.patience, time.monotonic()
        fetcher.answered.clear()
        reminder = started + FIRST_REMINDER
        for answered, _ in self._poll(nodes):
            there = {node for node in answered if late or not fetcher.is_late(node)}
            left = (started if since is None else since) + patience - time.monotonic()
            if len(there) >= needed and (since is None or left > 0):
                return
            missing = sorted(set(nodes) - there) or nodes
            lack = why or f"{len(there)} of the {needed} peers needed are available"
            lack += f"; missing: {node_names(missing)}{self._causes(missing)}"
            if left <= 0:
                raise HedgerowError(f"gave up after waiting {patience:g} s: {lack}")
            if time.monotonic() > reminder:
                log.warning("waiting for up to %.0f s: %s", left, lack)
                reminder += REMINDER_SECONDS

    def keep_majority(self, heard: Collection[int], absent: Collection[int]) -> None:
        """After a round, wait if those `absent` from it have cut this peer off from most of the federation.

        Only the peers beside a cut notice it. The rest of their side waits for them, as for any neighbour.
        """
        if not self._known_absent.issuperset(absent):
            voters = self._enrolled(self._others)
            if len(heard) < (needed := (len(voters) + 1) // 2):
                why = f"this peer is cut off from the majority of the {len(voters) + 1}"
                self.wait_for(voters, needed, why, late=True)
                absent = set(absent) - self._fetcher.answered
        self._known_absent = set(absent)

    def reached(self) -> int:
        """The last round that most of the nearest peers, and at least two, say they have settled."""
        self._fetcher.answered.clear()
        return self._reached(
            next(there for there, is_news in self._poll(self._nearest_peers()) if not is_news)
        )

    def finish(self, last: int) -> list[int]:
        """Stay until no one needs this peer's models or relaying. Return the learners that it ends without.

        In each step neighbours pool who they know to have finished. After k steps, all within k links have.
        """
        fetcher, store, deadline = self._fetcher, self._transport.store, self._network.deadline
        answers = fetcher.fetch(self._neighbours, "done", last, deadline)
        there = [node for node, answer in answers if not isinstance(answer, Rejection)]
        ending = [node for node in there if fetcher.statuses[node].planned <= last]
        # One that was given more rounds takes no part, so nothing is known against those beyond it.
        known = {self._node} if ending == there else set(self._graph.members)
        wanted, diameter = {self._node, *self._enrolled(self._others)}, self._graph.diameter
        # The way round a broken link may be twice as long. The last step lets neighbours read the one before.
        final = 2 * diameter + 2
        for step in count(1):
            if step > diameter and known >= wanted:
                final = min(final, step + 1)
            store.post("finishers", step, PublishedModel(Finishers(nodes=sorted(known)).beside()))
            for node, answer in fetcher.fetch(list(ending), "finishers", step, deadline):
                ending.remove(node)
                if not isinstance(answer, Rejection):
                    with suppress(ProtocolError):
                        known |= set(Finishers.of(answer).nodes).intersection(self._graph.members)
                        ending.append(node)
            if step == final:
                break
        return sorted(wanted - known)

    def _poll(self, nodes: Collection[int]) -> Iterator[tuple[set[int], bool]]:
        """Repeatedly, those of `nodes` that have answered, and whether asking on may find more at once.

        The nearest are asked first, and then twice as many at a time. None is asked by way of one that has
        failed to answer, so a wait costs little.
        """
        fetcher, started, failed = self._fetcher, time.monotonic(), set[int]()
        while True:
            silent = set(nodes) - fetcher.answered
            failed &= silent
            width = len(self._neighbours) + len(nodes) - len(silent) + len(failed)
            asked = [node for node in self._graph.around(self._node, failed) if node in silent][:width]
            list(fetcher.fetch(asked, "done", 0, CALL_SECONDS, failed))
            is_news = not failed.issuperset(asked) or not fetcher.answered.isdisjoint(silent)
            failed.update(asked)
            yield fetcher.answered.intersection(nodes), is_news
            if not is_news:
                # A question to a distant peer takes the time of every relay, so it is put less often.
                hops = len(self._graph.path(asked[-1], self._node, failed) or ()) if asked else 1
                pause = hops * (POLL_SECONDS + (time.monotonic() - started) / 10)
                with self._transport.store.waiting():
                    time.sleep(min(pause, LONGEST_PAUSE + hops))

    def _nearest_peers(self) -> list[int]:
        return self._enrolled(self._others)[: max(NEAREST_PEERS, len(self._neighbours))]

    def _reached(self, there: Collection[int]) -> int:
        statuses = self._fetcher.statuses
        claims = sorted(statuses[node].completed if node in there else 0 for node in self._nearest_peers())
        return claims[(len(claims) - 1) // 2] if len(claims) > 1 else 0

    def _enrolled(self, nodes: Sequence[int]) -> list[int]:
        enrolled = self._transport.signer.enrolled()
        return [node for node in nodes if node in enrolled]

    def _causes(self, missing: Collection[int]) -> str:
        transport = self._transport
        over = "it has finished; to go on, start it again with more rounds"
        causes = transport.faults | dict.fromkeys(transport.finished.copy(), over)
        return "".join(f"\n{node_name(node)}: {causes[node]}" for node in missing if node in causes)
