"""Collecting a round's replies from nodes of unequal speed: who is waited for, and whose update counts.

A node that is still busy when its round closes is not asked again. Its latest update stands in for it, so
that each node has one vote in each round for which it is drawn, however fast it is.
"""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from flwr.app import Message
from flwr.serverapp import Grid

from hedgerow.common.errors import SettingError
from hedgerow.network.grid import StreamingGrid, replies
from hedgerow.network.mailbox import Mailbox, PullingMailbox
from hedgerow.rules import Rule
from hedgerow.strategies.in_flight import InFlight, KeptReply
from hedgerow.strategies.outcome import RoundOutcome
from hedgerow.strategies.quorum import may_close_early
from hedgerow.strategies.sampling import Cohort
from hedgerow.strategies.screening import Screen
from hedgerow.strategies.staleness import MAX_AGE, rebase

log = logging.getLogger(__name__)

Timeout = TypeVar("Timeout", float, float | None)

MOST_LAG = MAX_AGE // 2
"""A round waits for a request that is so many rounds old, so that its update can count until the next."""


class Collector:
    """Collects each round's replies to training on one Grid, and keeps the requests that are still open.

    A round closes once the share `wait_for` of its nodes has replied, and by default once all have, but
    never with too few for `rule`. It does not wait for a node whose last reply missed the deadline.
    """

    def __init__(self, rule: Rule, wait_for: float | None = None) -> None:
        if wait_for is not None and not 0 < wait_for <= 1:
            raise SettingError(f"wait_for is a share of the nodes, above 0 and at most 1, not {wait_for!r}")
        self.wait_for = wait_for
        self._rule = rule
        self._grid: Grid | None = None
        self._flight: InFlight | None = None
        self._round: _Round | None = None
        self._is_reopened = False

    def collect(
        self, grid: Grid, messages: Sequence[Message], timeout: float | None, cohort: Cohort, screen: Screen
    ) -> Iterator[Message]:
        """At most one reply to each of `messages`, which may be an old one. Call `rebase` next."""
        number = int(messages[0].metadata.group_id)
        if grid is not self._grid or (self._flight and number < self._flight.round):
            self.close()
            self._grid, self._flight = grid, InFlight(mailbox) if (mailbox := self._mailbox(grid)) else None
        if not (flight := self._flight):
            yield from replies(grid, messages, timeout)
            return
        if not (self._is_reopened and self._round):
            flight.begin(number, set(cohort.nodes))
            self._round = _Round(flight, self._rule, self.wait_for, math.inf if timeout is None else timeout)
        self._is_reopened = False
        yield from self._round.collect(messages, cohort, screen.branches.keys())

    def rebase(self, screen: Screen, outcome: RoundOutcome) -> None:
        """Bring the old updates that `screen` has admitted up to date, and add their ages to `outcome`."""
        models = {}
        for node, kept in sorted(self._round.handed_over.items()) if self._round else ():
            if node in outcome.reports and kept.request.model and (age := outcome.round - kept.request.round):
                models[node], outcome.ages[node] = kept.request.model, age
                if kept.first_round == outcome.round:
                    outcome.late.append(node)
        for each in (screen, *screen.branches.values()) if models else ():
            outcome.rejections |= rebase(each, models)

    def note_busy(self, outcome: RoundOutcome) -> None:
        """Say in a judged `outcome` which of the nodes without an update were busy, and not absent."""
        outcome.busy = self._round.busy() if self._round else []
        for node in outcome.busy:
            outcome.rejections.pop(node, None)

    def reopens(self, outcome: RoundOutcome) -> bool:
        """Whether a round closed too early to be judged. If so, the next `collect` goes on with it."""
        self._is_reopened = outcome.may_recover and bool(self._round and self._round.can_go_on)
        return self._is_reopened

    def excused(self, *, is_final: bool) -> set[int]:
        """The nodes that are not asked to score a model: the slow, or for the final one the overdue."""
        if not (flight := self._flight):
            return set()
        busy = set(flight.busy)
        return busy.difference(flight.expected(busy)) if is_final else busy | flight.behind

    def extended(self, timeout: Timeout, nodes: Collection[int]) -> Timeout:
        """The `timeout` of a request to `nodes`. It is doubled if any of them must first finish training."""
        if timeout is None:
            return timeout
        return 2 * timeout if self._flight and self._flight.expected(set(nodes)) else timeout

    def close(self) -> None:
        """End a run, and give up the updates that are still to come."""
        if self._flight:
            self._flight.mailbox.close()
        self._grid = self._flight = self._round = None

    def _mailbox(self, grid: Grid) -> Mailbox | None:
        if not isinstance(grid, StreamingGrid):
            return PullingMailbox(grid) if self.wait_for else None
        if not (mailbox := grid.mailbox()) and self.wait_for:
            log.warning("wait-for has no effect here, since no reply can be late; every node is waited for")
        return mailbox


class _Round:
    """One attempt at a round. However often it is reopened, it waits for at most `timeout` seconds in all."""

    def __init__(self, flight: InFlight, rule: Rule, wait_for: float | None, timeout: float) -> None:
        self._flight, self._rule, self._wait_for, self._timeout = flight, rule, wait_for, timeout
        self._deadline: float | None = None
        self._nodes: set[int] = set()
        self._apart: Collection[int] = ()
        """Those of the `_nodes` that train their own model."""
        self._replied: set[int] = set()
        self._keeps_replies = (wait_for or 1) < 1
        """Whether it may close before all have replied, so that any reply may be needed again."""
        self.handed_over: dict[int, KeptReply] = {}
        """The kept replies that it last handed over."""

    @property
    def can_go_on(self) -> bool:
        """Whether it closed early, and more replies may yet come."""
        has_time = time.monotonic() < (self._deadline or 0)
        return self._keeps_replies and has_time and bool(self._flight.expected(self._nodes))

    def busy(self) -> list[int]:
        """The nodes at work that have no reply handed over, but for any that has just become overdue."""
        flight, nodes = self._flight, self._nodes - self.handed_over.keys()
        busy = self._replied & nodes & flight.latest.keys()  # their replies are for another round
        for node in nodes & flight.busy.keys():
            if (request := flight.busy[node]).overdue <= time.monotonic():
                request.missed = request.missed or flight.round
            if request.missed != flight.round:
                busy.add(node)
        return sorted(busy)

    def collect(
        self, messages: Sequence[Message], cohort: Cohort, apart: Collection[int]
    ) -> Iterator[Message]:
        """Ask the nodes that have yet to be, wait, and hand over each node's reply."""
        flight, requests = self._flight, {message.metadata.dst_node_id: message for message in messages}
        self._nodes, self._apart, self.handed_over, passed = set(requests), apart, {}, 0
        try:
            asked = self._replied.union(flight.busy)
            flight.send([each for node, each in requests.items() if node not in asked], self._timeout, apart)
            for reply in self._wait(cohort):
                passed += reply.has_content()
                yield reply
                del reply  # a large one must go before the next is waited for
        finally:
            flight.mailbox.pause()
        new, old = self._votes()
        # Old updates fill up a round, but never make its quorum.
        for node in new + old if passed + self._valid(new) >= cohort.needed else new:
            kept = self.handed_over[node] = flight.latest[node]
            kept.first_round = kept.first_round or flight.round
            yield kept.answering(requests[node])

    def _wait(self, cohort: Cohort) -> Iterator[Message]:
        """Wait until the round may close. It yields the replies that need not be kept."""
        expected = self._flight.expected(self._nodes)
        self._keeps_replies |= any(request.is_slow for request in expected.values())
        if self._deadline is None:
            self._deadline = time.monotonic() + self._timeout
            awaited = [node for node, request in expected.items() if not request.is_slow]
            target = math.ceil((self._wait_for or 1) * len(self._nodes) - 1e-9)
        else:
            awaited, target = list(expected), len(self._replied) + math.ceil(len(expected) / 2)
        lagging = [
            node
            for node, request in expected.items()
            if self._flight.round - request.round >= MOST_LAG and request.expected <= self._deadline
        ]

        def has_quorum() -> bool:
            return self._valid(self._votes()[0]) >= cohort.needed

        def has_votes() -> bool:
            new, old = ([node for node in nodes if node not in self._apart] for nodes in self._votes())
            return may_close_early(self._rule, len(self._nodes) + cohort.away, self._valid(new), len(old))

        yield from self._receive(awaited, lambda: len(self._replied) >= target)
        yield from self._receive(lagging, lambda: False)
        if self._keeps_replies:
            yield from self._receive(self._nodes, has_quorum)
            # The rule never sees an update to a node's own model, so that outvotes no attacker.
            voters = {node for node, request in expected.items() if not request.is_own}
            yield from self._receive(voters.difference(self._apart), has_votes)

    def _receive(self, nodes: Collection[int], is_enough: Callable[[], bool]) -> Iterator[Message]:
        """Wait for `nodes` until they are overdue, or until it `is_enough`. Then take whatever has come."""
        flight = self._flight
        awaited = dict(sorted(flight.expected(set(nodes)).items(), key=lambda item: item[1].overdue))
        while flight.busy:
            until = 0.0
            if awaited and not is_enough():
                until = min(next(reversed(awaited.values())).overdue, self._deadline or 0)
            if (kept := flight.receive(until)) is None:
                if time.monotonic() >= until:
                    return
                continue
            awaited.pop(node := kept.message.metadata.src_node_id, None)
            if node in self._nodes:
                self._replied.add(node)
            if self._keeps_replies or kept.request.round < flight.round or node not in self._nodes:
                flight.latest[node] = kept
            else:
                flight.latest.pop(node, None)
                yield kept.message
            del kept

    def _votes(self) -> tuple[list[int], list[int]]:
        """The nodes with a new reply in hand, and those with an old update that counts.

        Under `wait_for` a late update is new until it has been judged. One of a node's own model counts once,
        and only in a round in which it trains that.
        """
        flight, new, old = self._flight, list[int](), list[int]()
        expected = flight.expected(self._nodes)
        for node, kept in flight.latest.items():
            if node not in self._nodes or kept.request.is_own != (node in self._apart):
                continue
            if kept.first_round in (None, flight.round):
                is_new = self._wait_for or kept.request.round == flight.round or kept.message.has_error()
                (new if is_new else old).append(node)
            elif node in expected and kept.message.has_content() and not kept.request.is_own:
                old.append(node)
        return new, old

    def _valid(self, nodes: Collection[int]) -> int:
        """How many of `nodes` sent an update, and not an error."""
        return sum(self._flight.latest[node].message.has_content() for node in nodes)
