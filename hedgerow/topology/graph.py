"""A federation of peers as a graph: whose models each hears, by which route, and who leads when."""

from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from hedgerow.common import seeds
from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_name, node_names
from hedgerow.common.text import first_few
from hedgerow.topology import shapes
from hedgerow.topology.search import Matrix, search, shortest, steps_of
from hedgerow.topology.settings import Topology

GOLDEN = (5**0.5 - 1) / 2
MOST_PARTS = 8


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
        taking_part = np.array(self.roles) != "idle"
        self._links = shapes.matrix(settings, seed) & taking_part & taking_part[:, None]
        self._onward, self._back = steps_of(self._links), steps_of(self._links.T)
        self._either = {node: onward | self._back[node] for node, onward in self._onward.items()}
        # A leader must hear everyone, so under one every peer forwards.
        self._carriers = set(self.members) - set(() if settings.has_leader else self.learners)
        _refuse_parts(self._links, self.members, "")
        self._heard = self._reception()
        self.sources = {node: self._heard[:, node].nonzero()[0].tolist() for node in self.learners}
        """The nodes whose models each learner takes in."""
        if not settings.has_leader and len(self.aggregators) < len(self.members):
            shapes.check_pairs(int(self._heard.sum()))
            _refuse_parts(self._heard, self.learners, " (a trainer takes models from aggregators alone)")

    def neighbours(self, node: int) -> list[int]:
        """The nodes that have a link to or from `node`. It accepts connections from no other."""
        return sorted(self._either[node])

    def around(self, node: int, avoid: Collection[int] = ()) -> list[int]:
        """Nearest first, the nodes that `node` can reach over any links without passing through `avoid`."""
        return list(search(self._either, node, set(self.members).difference(avoid)))[1:]

    def readers(self, node: int) -> list[int]:
        """The learners that take in the models of `node`, or that it may forward to."""
        if node in self.sources:
            return self._heard[node].nonzero()[0].tolist()
        return sorted(search(self._onward, node, self._carriers).keys() & self.learners)

    def upstream(self, node: int, avoid: Collection[int] = ()) -> set[int]:
        """The nodes whose models can reach `node`, if those in `avoid` are gone."""
        return set(search(self._back, node, self._carriers.difference(avoid))).difference(avoid, [node])

    def route(self, origin: int, reader: int, avoid: Collection[int] = ()) -> list[int] | None:
        """The shortest way for the models of `origin` to reach `reader` past none of `avoid`, if any."""
        return shortest(self._back, origin, reader, self._carriers.difference(avoid))

    def path(self, origin: int, asker: int, avoid: Collection[int] = ()) -> list[int] | None:
        """As `route`, for what is not a model, and so may take any link either way and pass any peer."""
        return shortest(self._either, origin, asker, set(self.members).difference(avoid))

    def is_path(self, route: Sequence[int]) -> bool:
        """Whether each node of `route` is a neighbour of the next, and none comes twice."""
        return len(set(route)) == len(route) and all(b in self._either.get(a, ()) for a, b in pairwise(route))

    def carries(self, route: Sequence[int]) -> bool:
        """Whether models may travel along `route`."""
        return (
            len(set(route)) == len(route) > 1
            and self._carriers.issuperset(route[1:-1])
            and all(b in self._onward.get(a, ()) for a, b in pairwise(route))
        )

    def leaders(self, node: int, round: int) -> list[int]:
        """Whose aggregate `node` takes in `round`: the first of these that it can reach and trust."""
        if self.settings.has_leader:
            return self.leader_order(round)
        return [node] if node in self.aggregators else _rotated(self.sources[node], round - 1)

    @lru_cache(maxsize=1)  # noqa: B019  (in one process, every peer asks about the same round)
    def leader_order(self, round: int) -> list[int]:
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
    def diameter(self) -> int:
        """The most links on the shortest `path` between two members."""
        return max(len(self.path(self.around(node)[-1], node) or ()) for node in self.members) - 1

    @cached_property
    def laplacian(self) -> float:
        """The largest eigenvalue of the Laplacian of who hears whom, to the digits that machines agree on."""
        adjacency = (self._heard | self._heard.T).astype(float)
        return round(float(np.linalg.eigvalsh(np.diag(adjacency.sum(1)) - adjacency)[-1]), 6)

    @cached_property
    def pinned(self) -> Any:
        """The settings with a regular graph written out, since networkx's releases may draw differently."""
        if self.settings.shape != "regular":
            return self.settings
        edges = tuple((node_name(a), node_name(b)) for a, b in np.argwhere(np.triu(self._links)).tolist())
        return self.settings.model_copy(update={"edges": edges, "topology": None, "degree": None})

    def table(self) -> dict[str, Any]:
        """The graph as a run's summary holds it."""
        return {
            "nodes": [{"name": node_name(node), "role": role} for node, role in enumerate(self.roles)],
            "links": [[node_name(a), node_name(b)] for a, b in np.argwhere(self._links).tolist()],
        }

    def _reception(self) -> Matrix:
        """True at [a, b] if b takes in a's models. A trainer hears aggregators alone."""
        roles = np.array(self.roles)
        learns, aggregates = np.isin(roles, ("aggregator", "trainer")), roles == "aggregator"
        heard = self._links | self.settings.has_leader
        for node in self.learners if self._carriers and not self.settings.has_leader else ():
            heard[list(self.upstream(node)), node] = True
        np.fill_diagonal(heard, False)
        return heard & learns & learns[:, None] & (aggregates | aggregates[:, None])


def _refuse_parts(links: Matrix, nodes: list[int], why: str) -> None:
    if all(len(search(steps_of(way), nodes[0])) == len(nodes) for way in (links, links.T)):
        return
    import networkx as nx

    graph = nx.DiGraph({node: links[node].nonzero()[0].tolist() for node in nodes})
    parts = sorted(map(sorted, nx.strongly_connected_components(graph)))
    raise SettingError(
        f"the graph is disconnected: models cannot travel both ways between its {len(parts)} parts{why}:"
        f" {first_few(map(node_names, parts), MOST_PARTS, '; ')}"
    )


def _rotated(nodes: list[int], steps: int) -> list[int]:
    return nodes[steps % len(nodes) :] + nodes[: steps % len(nodes)]
