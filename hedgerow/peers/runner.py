"""A peer on its own machine: it runs its rounds in step with its neighbours, and keeps its own record."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from flwr.app import RecordDict
from prometheus_client import CollectorRegistry

from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_name, node_names
from hedgerow.federation import Kit
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.recording import Observer, conclude, record_rounds
from hedgerow.monitoring import Monitor, serving
from hedgerow.peers.fetcher import Fetcher
from hedgerow.peers.membership import NEAREST_PEERS, Membership
from hedgerow.peers.memory import check_memory, model_bytes
from hedgerow.peers.peer import Peer, proxy_view
from hedgerow.peers.quorum import quorum
from hedgerow.peers.store import KEPT_ROUNDS, PublishedModel, Stage
from hedgerow.peers.transport import Transport
from hedgerow.record import Line, RunDirectory
from hedgerow.record.merging import merged
from hedgerow.record.resuming import finished_already
from hedgerow.scenario import Scenario
from hedgerow.scenario.sections import NODE_METRICS
from hedgerow.strategies import RoundOutcome
from hedgerow.strategies.replies import Answer
from hedgerow.strategies.screening import Rejection
from hedgerow.tasks.compute import prepare_torch

log = logging.getLogger(__name__)

LONGEST_RETRY = 30.0


def run_peer(
    kit: Kit,
    out: Path,
    observers: Iterable[Observer] = (),
    *,
    factory: ClientFactory | None = None,
    default_metrics: str | None = NODE_METRICS,
) -> dict[str, Any]:
    """Run the peer of `kit`, going on with whatever run `out` holds, and return its summary."""
    scenario, node, name = kit.scenario, kit.node, kit.credentials.name
    kit.credentials.check()
    if node not in scenario.graph.members:
        raise SettingError(f"{name} is idle in this federation, so it has nothing to do")
    if summary := finished_already(out, scenario, resume=True):
        return _own(summary, out, name)
    shared, factory = factory is not None, factory or ClientFactory(scenario)
    check_memory(factory, [other for other in scenario.graph.learners if shared or other == node])
    prepare_torch(scenario.device, scenario.threads)
    peer = Peer(factory, node, kit.manifest.secret) if node in scenario.graph.learners else None
    if not shared:
        factory.task.release()
    _announce_drill(scenario, node)
    registry = CollectorRegistry()
    with RunDirectory.open(out, scenario, resume=True) as directory:
        _own(directory.summarise("running"), out, name)
        directory.describe(factory.task.description())
        if peer and (state := directory.take_checkpoint()):
            peer.restore(state)
        with (
            serving(registry, scenario.monitoring.address, default_metrics),
            Transport(kit, model_bytes(factory)) as transport,
        ):
            runner = Runner(scenario, transport, peer)
            monitor = Monitor(registry, scenario, name, lambda: runner.sources, lambda: runner.quorum)
            monitor.expiries = transport.grid.expiries
            monitor.begin(directory)
            with monitor.watching(runner.reachable):
                lines = runner.lines(directory.round)
                record_rounds(directory, lines, peer.state if peer else dict, [monitor.observe, *observers])
            if not peer:
                return directory.summarise("finished")
            if not runner.missing:
                return conclude(directory, peer.model, peer.evaluator)
            log.warning("the run ended split: %s finished without %s", name, node_names(runner.missing))
            return conclude(directory, peer.model, peer.evaluator, split=list(map(node_name, runner.missing)))


class Runner:
    """Runs a peer's rounds on a network. Without a `peer` it is a proxy, which only follows the others'."""

    def __init__(self, scenario: Scenario, transport: Transport, peer: Peer | None) -> None:
        graph, node = scenario.graph, transport.node
        self._scenario, self._transport, self._peer = scenario, transport, peer
        self._store, self._fetcher = transport.store, Fetcher(transport, peer.models if peer else None)
        self._membership = Membership(transport, self._fetcher)
        self._deadline = scenario.network.deadline
        self._readers = graph.readers(node)
        self.sources = graph.sources.get(node, self._readers)
        self.quorum = quorum(scenario, node)
        self.missing: list[int] = []
        """Once the run is over, the learners that this peer ended it without."""
        self._heard_from: dict[int, bool] = {}
        """Whether each source that was asked for its trained model in this round answered."""
        self._stalled_since: float | None = None
        """When this round was first found to lack peers."""
        in_step = graph.settings.has_leader or not peer
        waited_for = self.sources if node in graph.aggregators else ()
        self._stragglers = [] if in_step else [reader for reader in self._readers if reader not in waited_for]
        """The readers that could fall behind unnoticed, since this peer need not hear from them."""

    def reachable(self) -> list[int]:
        """The sources to which a route begins with a connected neighbour."""
        graph, node = self._scenario.graph, self._transport.node
        connected = set(self._transport.grid.connected())
        gone = set(graph.neighbours(node)) - connected
        return sorted(graph.upstream(node, gone).intersection(self.sources))

    def lines(self, completed: int) -> Iterator[Line]:
        """Run the rounds after `completed`, and yield a line for each."""
        last, name = self._scenario.rounds, node_name(self._transport.node)
        self._publish_round(completed)
        if completed < last:
            self._assemble(completed + 1)
        while (number := self._store.completed + 1) <= last:
            self._heard_from.clear()
            view = self._run_round(self._peer, number) if self._peer else self._watch(number)
            if number == last:
                self.missing = self._membership.finish(last)
            view["links"] = self._transport.take_links()
            yield merged(number, {name: view}, self._scenario.scores)
            if number < last and not self._scenario.network.quorum:
                heard = [node for node, is_there in self._heard_from.items() if is_there]
                self._membership.keep_majority(heard, self._heard_from.keys() - heard)
            if number < last - 1 and self._fetcher.is_behind:
                yield from self.catch_up(number)

    def catch_up(self, number: int) -> Iterator[Line]:
        """Skip from the round `number` to the one that the others have reached, or to the last."""
        self._fetcher.is_behind = False
        if (reached := min(self._membership.reached(), self._scenario.rounds - 1)) > number:
            log.info("the others are ahead; skipping to round %d", reached + 1)
            self._publish_round(reached)
            for missed in range(number + 1, reached + 1):
                yield merged(missed, {}, self._scenario.scores)

    def _publish_round(self, completed: int) -> None:
        """Publish the model as that round's, since followers that are further behind need one now."""
        if self._peer:
            self._store.post("settled", completed, PublishedModel(RecordDict({"arrays": self._peer.model})))
        self._store.complete(completed)

    def _assemble(self, number: int) -> None:
        """Under leaders only the first one waits for everyone. The rest wait for it, and for those nearby."""
        graph, node = self._scenario.graph, self._transport.node
        needed, partners = self.quorum, [*self.sources, *self._readers]
        if graph.settings.has_leader and (leader := graph.leader_order(number)[0]) != node:
            needed, partners = min(needed, NEAREST_PEERS // 2), [leader]
        self._membership.assemble(self.sources, needed, {*partners, *graph.neighbours(node)})

    def _run_round(self, peer: Peer, number: int) -> Line:
        trained = peer.train(number)
        if number > KEPT_ROUNDS:  # posting this round takes down an earlier one
            list(self._fetcher.fetch(self._stragglers, "done", number - KEPT_ROUNDS, self._deadline))
        self._store.post("trained", number, trained)
        self._fetcher.forget_broken_routes()
        self._stalled_since = None
        self._store.post("settled", number, peer.settle(partial(self._fetch, number), self._await_absent))
        self._store.complete(number)
        return peer.account()

    def _fetch(self, number: int, origins: Sequence[int], stage: Stage) -> Iterator[Answer]:
        for node, answer in self._fetcher.fetch(origins, stage, number, self._deadline):
            if stage == "trained":
                self._heard_from[node] = not isinstance(answer, Rejection) or answer.invalid
            yield node, answer
            del answer  # a large one must go before the next is waited for

    def _await_absent(self, outcome: RoundOutcome) -> bool:
        """Wait for one of those without whom a round could not be settled. False if that would not help."""
        if not outcome.may_recover:
            return False
        absent = [node for node, why in outcome.rejections.items() if why.kind in ("absent", "error")]
        if self._stalled_since is None:
            self._stalled_since = time.monotonic()
        # A peer may answer that it is there, and still fail to send its model.
        with self._store.waiting():
            time.sleep(min((time.monotonic() - self._stalled_since) / 4, LONGEST_RETRY))
        why = f"round {outcome.round} cannot be settled, as {outcome.skipped}"
        self._membership.wait_for(absent, 1, why, self._stalled_since)
        self._fetcher.forget_broken_routes()
        return True

    def _watch(self, number: int) -> Line:
        """Wait for every peer that is there, whoever else says that the run is over."""
        started = time.perf_counter()
        while True:
            answers = dict(self._fetcher.fetch(self.sources, "done", number, inf))
            if self._transport.finished or not all(isinstance(a, Rejection) for a in answers.values()):
                break
            self._membership.wait_for(self.sources, self.quorum)
        self._store.complete(number)
        return proxy_view(number, time.perf_counter() - started)


def _own(summary: dict[str, Any], out: Path, name: str) -> dict[str, Any]:
    """Peers share a scenario, so nothing else keeps one from going on with another's run."""
    if others := summary.get("peers", {}).keys() - {name}:
        raise SettingError(f"{out} holds the run of {min(others)}, and this is {name}; choose another folder")
    return summary


def _announce_drill(scenario: Scenario, node: int) -> None:
    if attack := scenario.attackers.get(node):
        log.info("drill: %s runs the attack %s", node_name(node), attack.name)
    if any(attack.omniscient for attack in scenario.attack):
        log.warning("drill: an omniscient attack is shown the models of %s", node_name(node))
