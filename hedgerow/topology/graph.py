"""A federation of peers as a graph: whose models each hears, by which route, and who leads when."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np

from hedgerow import seeds
from hedgerow.errors import SettingError
from hedgerow.names import node_name
from hedgerow.topology import shapes
from hedgerow.topology.settings import Topology

GOLDEN = (5**0.5 - 1) / 2


class Graph:
    """Every peer builds the same one from its scenario. A graph in which learning would split is refused.

    >>> ring = Graph(Topology(mode="decentralized", nodes=5, topology="ring", roles={"node-1": "proxy"}))
    >>> ring.sources[0], ring.route(2, 0)
    ([2, 4], [2, 1, 0])
    """

    def __init__(self, settings: Topology, seed: int = 0) -> None:
        self.settings, self.seed = settings, seed
        self.roles = shapes.roles(settings)
        self.members = [node for node, role in enumerate(self.roles) if role != "idle"]
        self.learners = [node for node in self.members if self.roles[node] != "proxy"]
        self.aggregators = [node for node in self.members if self.roles[node] == "aggregator"]
        if len(self.learners) < 2 or not self.aggregators:
            raise SettingError("roles must leave at least 2 nodes that train, one of them an aggregator")
        self._links = nx.DiGraph()
        self._links.add_nodes_from(self.members)
        self._links.add_edges_from(
            (a, b) for a, b in shapes.links(settings, seed) if a in self._links and b in self._links
        )
        # A leader must hear everyone, so under one every peer forwards.
        self._carriers = set(self.members) - set(() if settings.has_leader else self.learners)
        self._refuse_parts(self._links)
        self.sources = {node: self._sources(node) for node in self.learners}
        """The nodes whose models each learner takes in."""
        if not settings.has_leader:
            self._refuse_parts(nx.DiGraph(self.sources))

    def neighbours(self, node: int) -> list[int]:
        """The nodes that have a link to or from `node`. It accepts connections from no other."""
        return sorted({*nx.all_neighbors(self._links, node)})

    def readers(self, node: int) -> list[int]:
        """The learners that take in the models of `node`, or that it may forward to."""
        if node in self.learners:
            return [reader for reader in self.learners if node in self.sources[reader]]
        return sorted(self._reach(node, self._links.succ).intersection(self.learners))

    def route(self, origin: int, reader: int, avoid: Collection[int] = ()) -> list[int] | None:
        """The shortest way for the models of `origin` to reach `reader` past none of `avoid`, if any."""
        if self._links.has_edge(origin, reader):
            return [origin, reader]
        allowed = self._carriers.difference(avoid) | {origin, reader}
        try:
            return nx.shortest_path(
                nx.subgraph_view(self._links, filter_node=allowed.__contains__), origin, reader
            )
        except nx.NetworkXNoPath:
            return None

    def carries(self, route: Sequence[int]) -> bool:
        """Whether models may travel along `route`."""
        return (
            len(set(route)) == len(route) > 1
            and self._carriers.issuperset(route[1:-1])
            and all(self._links.has_edge(*link) for link in pairwise(route))
        )

    def leaders(self, node: int, round: int) -> list[int]:
        """Whose aggregate `node` takes in `round`: the first of these that it can reach and trust."""
        if self.settings.has_leader:
            return self.succession(round)
        return [node] if node in self.aggregators else _rotated(self.sources[node], round - 1)

    def succession(self, round: int) -> list[int]:
        """The leader of `round`, then those who stand in for it."""
        settings, nodes = self.settings, self.aggregators
        if settings.rotation == "random":
            return sorted(nodes, key=lambda node: seeds.derive(self.seed, "leader", round, node))
        if settings.rotation == "in-turn":
            return _rotated(nodes, round - 1)
        # Multiples of the golden ratio cover [0, 1) evenly, so turns are in proportion and spread out.
        ends = np.cumsum([(settings.capacity or {}).get(node_name(node), 1.0) for node in nodes])
        return _rotated(nodes, int(ends.searchsorted(round * GOLDEN % 1 * ends[-1])))

    def mixing(self, node: int) -> dict[int, float]:
        """The Metropolis weight of each source of `node`: 1 / (1 + the larger of their degrees)."""
        degree = len(self.sources[node])
        return {other: 1 / (1 + max(degree, len(self.sources[other]))) for other in self.sources[node]}

    @cached_property
    def laplacian(self) -> float:
        """The largest eigenvalue of the Laplacian of who hears whom, to the digits that machines agree on."""
        adjacency = nx.to_numpy_array(nx.Graph(self.sources))
        return round(float(np.linalg.eigvalsh(np.diag(adjacency.sum(1)) - adjacency)[-1]), 6)

    @cached_property
    def pinned(self) -> Any:
        """The settings with a drawn graph written out, since networkx's releases may draw differently."""
        if self.settings.shape not in ("random", "regular"):
            return self.settings
        edges = tuple((node_name(a), node_name(b)) for a, b in self._links.edges if a < b)
        return self.settings.model_copy(
            update={"edges": edges} | dict.fromkeys(("topology", "degree", "probability"))
        )

    def table(self) -> dict[str, Any]:
        """The graph as a run's summary holds it."""
        return {
            "nodes": [{"name": node_name(node), "role": role} for node, role in enumerate(self.roles)],
            "links": [[node_name(a), node_name(b)] for a, b in self._links.edges],
        }

    def _sources(self, node: int) -> list[int]:
        everyone = self.settings.has_leader
        heard = set(self.members) - {node} if everyone else self._reach(node, self._links.pred)
        return sorted(heard.intersection(self.learners if node in self.aggregators else self.aggregators))

    def _reach(self, start: int, steps: Any) -> set[int]:
        """The nodes that `steps` lead to from `start`, passing through carriers alone."""
        found, frontier = {start}, [start]
        for node in frontier:
            new = steps[node].keys() - found
            found |= new
            frontier.extend(new & self._carriers)
        return found - {start}

    def _refuse_parts(self, graph: nx.DiGraph) -> None:
        if len(parts := sorted(map(sorted, nx.strongly_connected_components(graph)))) > 1:
            listed = "; ".join(", ".join(map(node_name, part)) for part in parts)
            why = "" if graph is self._links else " (a trainer takes models from aggregators alone)"
            raise SettingError(
                f"the graph is disconnected: models cannot travel both ways between its {len(parts)} parts"
                f"{why}: {listed}"
            )


def _rotated(nodes: list[int], steps: int) -> list[int]:
    return nodes[steps % len(nodes) :] + nodes[: steps % len(nodes)]
