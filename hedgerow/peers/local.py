"""Every peer of a federation in one process, taking turns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from hedgerow.common.names import node_name
from hedgerow.common.states import State, nest, part
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.recording import Observer, conclude, named, record_rounds
from hedgerow.network.compression.patches import size_of
from hedgerow.peers.memory import check_memory
from hedgerow.peers.peer import Peer, proxy_view
from hedgerow.peers.store import PublishedModel, Stage
from hedgerow.peers.traffic import TrafficCounter
from hedgerow.record import Line, RunDirectory
from hedgerow.record.merging import merged
from hedgerow.record.reading import MODEL, PEERS
from hedgerow.record.tensors import write_tensors
from hedgerow.strategies.replies import Answer


class LocalPeers:
    """All the peers in this process. They give the models they would on a network where nobody fails."""

    def __init__(self, factory: ClientFactory, secret: int | str) -> None:
        self.scenario, self._graph = factory.scenario, factory.scenario.graph
        check_memory(factory, self._graph.learners)
        self.peers = {node: Peer(factory, node, f"{secret}/{node}") for node in self._graph.learners}
        self._traffic = TrafficCounter()
        self._description = factory.task.description()

    def run(self, directory: RunDirectory, observers: Iterable[Observer] = ()) -> dict[str, Any]:
        """Run the rounds that `directory` lacks, and return its summary."""
        directory.describe(self._description)
        if state := directory.take_checkpoint():
            for node, peer in self.peers.items():
                peer.restore(part(state, node_name(node)))
        lines = map(self._run_round, range(directory.round + 1, self.scenario.rounds + 1))
        record_rounds(directory, lines, self._state, observers)
        for node, peer in self.peers.items():
            write_tensors(directory.path / PEERS / node_name(node) / MODEL, named(peer.model))
        first = next(peer for node, peer in self.peers.items() if node not in self.scenario.attackers)
        return conclude(directory, first.model, first.evaluator)

    def present(self) -> list[int]:
        return self._graph.members

    def _run_round(self, number: int) -> Line:
        published: dict[Stage, dict[int, PublishedModel]] = {"settled": {}}
        published["trained"] = {node: peer.train(number) for node, peer in self.peers.items()}
        # A follower looks only to those before it in the succession, and a trainer to aggregators.
        for node in dict.fromkeys([*self._graph.leader_order(number), *self.peers]):
            published["settled"][node] = self.peers[node].settle(partial(self._fetch, published, node))
        views = {
            node_name(node): (self.peers[node].account() if node in self.peers else proxy_view(number))
            | {"links": self._traffic.take(node)}
            for node in self._graph.members
        }
        return merged(number, views, self.scenario.scores, sum)

    def _fetch(
        self,
        published: dict[Stage, dict[int, PublishedModel]],
        reader: int,
        origins: Sequence[int],
        stage: Stage,
    ) -> Iterator[Answer]:
        for origin in origins:
            offered, models = published[stage][origin], self.peers[reader].models
            arrays: Any = offered.encoded(reader, list(models.held(origin, stage)))["arrays"]
            self._traffic.carry(self._graph.route(origin, reader) or (), size_of(arrays))
            models.note(origin, stage, offered.encoder(reader))
            yield origin, offered.to(reader)

    def _state(self) -> State:
        return nest(**{node_name(node): peer.state() for node, peer in self.peers.items()})
