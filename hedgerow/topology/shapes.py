"""The named topologies. In each, a link (a, b) carries a's models to b."""

from collections.abc import Callable
from itertools import permutations

import networkx as nx
import numpy as np

from hedgerow import seeds
from hedgerow.errors import SettingError
from hedgerow.topology.settings import Role, Topology

DRAWS = 100


def links(settings: Topology, seed: int) -> list[tuple[int, int]]:
    n = settings.nodes
    match settings.shape:
        case "fully-connected":
            graph = nx.complete_graph(n)
        case "ring":
            graph = nx.cycle_graph(n)
        case "one-way-ring":
            graph = nx.cycle_graph(n, nx.DiGraph)
        case "star":
            graph = nx.star_graph(n - 1)
        case "two-cliques":
            graph = _cliques(_groups(n, 2))
            graph.add_edge((n - 1) // 2, (n + 1) // 2)
        case "clusters":
            groups = _clusters(settings)
            graph = _cliques([*groups, [group[-1] for group in groups]])
        case "random":
            graph = _drawn(lambda draw: nx.gnp_random_graph(n, settings.probability or 0.5, draw), seed)
        case "regular":
            if (degree := settings.degree or min(4, n - 1)) >= n or degree * n % 2:
                raise SettingError(
                    f"no graph of {n} nodes gives each {degree} neighbours; choose another degree"
                )
            graph = _drawn(lambda draw: _regular(degree, n, draw), seed)
        case "custom":
            graph = nx.DiGraph() if settings.directed else nx.Graph()
            graph.add_edges_from(tuple(map(settings.index, edge)) for edge in settings.edges or ())
    return sorted({*graph.edges, *(() if graph.is_directed() else ((b, a) for a, b in graph.edges))})


def roles(settings: Topology) -> list[Role]:
    """Each node's role."""
    found: list[Role] = ["aggregator"] * settings.nodes
    for group in _clusters(settings) if settings.shape == "clusters" else ():
        found[group[-1]] = "proxy"
    for name, role in (settings.roles or {}).items():
        found[settings.index(name)] = role
    return found


def _groups(nodes: int, count: int) -> list[list[int]]:
    return [group.tolist() for group in np.array_split(np.arange(nodes), count)]


def _clusters(settings: Topology) -> list[list[int]]:
    if settings.nodes < 2 * (count := settings.clusters or 2):
        raise SettingError(f"{count} clusters, each with its proxy, need at least {2 * count} nodes")
    return _groups(settings.nodes, count)


def _cliques(groups: list[list[int]]) -> nx.Graph:
    return nx.Graph(pair for group in groups for pair in permutations(group, 2))


def _regular(degree: int, nodes: int, draw: int) -> nx.Graph:
    # networkx finds a sparse regular graph at once, and may search for minutes for a dense one.
    if 2 * degree < nodes:
        return nx.random_regular_graph(degree, nodes, draw)
    return nx.complement(nx.random_regular_graph(nodes - 1 - degree, nodes, draw))


def _drawn(draw: Callable[[int], nx.Graph], seed: int) -> nx.Graph:
    """The first connected graph of `DRAWS`, or else the last, to be refused."""
    for attempt in range(DRAWS):
        if nx.is_connected(graph := draw(seeds.derive(seed, "topology", attempt))):
            break
    return graph
