from collections import Counter

import networkx as nx
import pytest

from hedgerow.common.errors import SettingError
from hedgerow.topology import Topology, shapes
from hedgerow.topology.graph import Graph


def graph(nodes, topology=None, seed=0, mode="decentralized", **keys):
    return Graph(Topology.parse({"mode": mode, "nodes": nodes, "topology": topology, **keys}), seed)


def led(nodes, topology=None, **keys):
    return graph(nodes, topology, mode="semi-decentralized", **keys)


@pytest.mark.parametrize(
    ("topology", "sources"),
    [
        (None, [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]),
        ("ring", [[1, 4], [0, 2], [1, 3], [2, 4], [0, 3]]),
        ("ring", [[1], [0]]),
        ("one-way-ring", [[3], [0], [1], [2]]),
        ("star", [[1, 2, 3], [0], [0], [0]]),
        ("two-cliques", [[1, 2], [0, 2], [0, 1, 3], [2, 4, 5], [3, 5], [3, 4]]),
        ("two-cliques", [[1, 2], [0, 2], [0, 1, 3], [2, 4], [3]]),
    ],
)
def test_who_hears_whom(topology, sources):
    assert list(graph(len(sources), topology).sources.values()) == sources


@pytest.mark.parametrize(("nodes", "degree"), [(10, 3), (9, 2), (60, 56)])
def test_a_regular_graph_has_its_degree(nodes, degree):
    assert {len(heard) for heard in graph(nodes, "regular", degree=degree).sources.values()} == {degree}


@pytest.mark.parametrize("topology", ["random", "regular"])
def test_a_drawn_graph_follows_the_seed(topology):
    assert graph(12, topology).sources == graph(12, topology).sources != graph(12, topology, seed=1).sources


def test_a_graph_that_networkx_draws_is_written_out():
    first = graph(12, "regular")
    assert Graph(Topology.parse(first.pinned.table()), seed=1).sources == first.sources


def test_edges_are_names_or_numbers_and_may_be_one_way():
    edges = [["node-0", "node-1"], [1, 2], [2, "node-0"], [0, 1]]
    assert graph(3, edges=edges).sources == graph(3).sources
    assert graph(3, edges=edges, directed=True).sources == graph(3, "one-way-ring").sources


def test_proxies_join_clusters_and_nobody_else_forwards():
    clusters = graph(9, "clusters", clusters=3)
    assert clusters.learners == [0, 1, 3, 4, 6, 7]
    assert clusters.neighbours(0) == [1, 2] and clusters.sources[0] == [1, 3, 4, 6, 7]
    assert clusters.route(7, 0) == [7, 8, 2, 0] and clusters.route(7, 0, avoid=[8]) is None
    assert clusters.carries([7, 8, 5, 2, 0])
    assert not any(map(clusters.carries, ([7, 8, 2, 1, 0], [7, 0], [0, 2, 0], [0, 99], [0])))


def test_under_a_leader_everyone_forwards():
    ring = led(6, "ring")
    assert ring.sources[0] == [1, 2, 3, 4, 5]
    assert ring.route(2, 0) == [2, 1, 0] and ring.route(2, 0, avoid=[1]) == [2, 3, 4, 5, 0]


def test_trainers_follow_aggregators_and_idle_nodes_take_no_part():
    ring = graph(5, "ring", roles={"node-1": "trainer", "node-4": "idle"})
    assert ring.members == [0, 1, 2, 3] and ring.sources[0] == [1]
    assert [ring.leaders(1, number) for number in (1, 2)] == [[0, 2], [2, 0]]
    assert ring.leaders(2, 1) == [2]


@pytest.mark.parametrize("seed", range(20))
def test_routes_are_as_short_as_networkx_finds(seed):
    drawn = led(12, "random", seed=seed, probability=0.25)
    links = nx.DiGraph(shapes.links(drawn.settings, seed))
    links.remove_node(5)
    lengths = nx.shortest_path_length(links, target=0)
    assert drawn.upstream(0, avoid=[5]) == lengths.keys() - {0}
    for origin in links.nodes - {0}:
        route = drawn.route(origin, 0, avoid=[5])
        assert len(route or ()) == lengths.get(origin, -1) + 1
        assert not route or (drawn.carries(route) and 5 not in route)


def test_leadership_rotates():
    def turns(federation, rounds=600):
        return [federation.leader_order(number)[0] for number in range(1, rounds + 1)]

    assert turns(led(4, roles={"node-1": "trainer"}), 5) == [0, 2, 3, 0, 2]
    drawn = turns(led(3, leader="random"))
    assert drawn == turns(led(3, leader="random")) != turns(led(3, leader="random", seed=1))
    assert min(Counter(drawn).values()) > 160
    shares = Counter(turns(led(3, capacity={"node-0": 4})))
    assert [shares[node] for node in range(3)] == pytest.approx([400, 100, 100], abs=3)
    assert sorted(led(4, leader="random").leader_order(7)) == [0, 1, 2, 3]


def test_weights_for_gossip():
    star = graph(5, "star")
    assert star.mixing(1) == {0: 1 / 5} and star.laplacian == 5
    assert graph(6, "ring").laplacian == 4


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"edges": [[0, 1], [2, 3]]}, "3 parts: node-0, node-1; node-2, node-3; node-4$"),
        ({"edges": [[0, 1], [1, 2], [2, 3], [3, 4]], "directed": True}, "5 parts"),
        ({"topology": "star", "roles": {"node-0": "idle"}}, "4 parts: node-1; node-2"),
        (
            {"topology": "ring", "roles": dict.fromkeys(["node-0", "node-1", "node-2"], "trainer")},
            "alone.*; node-1$",
        ),
        ({"topology": "random", "probability": 1e-9}, "disconnected"),
        ({"topology": "regular", "degree": 3}, "no graph of 5 nodes"),
        ({"topology": "clusters", "clusters": 3}, "at least 6"),
        ({"topology": "ring", "degree": 2}, "no effect"),
        ({"topology": "ring", "mode": "centralized"}, "needs mode"),
        ({"leader": "random"}, "semi-decentralized"),
        ({"topology": "custom"}, "needs edges"),
        ({"edges": [[0, 5]]}, "no node-5"),
        ({"edges": [[1, 1]]}, "itself"),
        ({"roles": {"alice": "proxy"}}, "not a node's name"),
        ({"roles": {f"node-{node}": "trainer" for node in range(5)}}, "an aggregator"),
        ({"nodes": 1}, "from 2 to 1,000"),
        ({"nodes": 1001, "topology": "ring"}, "from 2 to 1,000"),
        ({"nodes": 501}, "250,500 pairs"),
        ({"nodes": 1000, "topology": "regular", "degree": 400}, "400,000 pairs"),
        ({"nodes": 600, "topology": "star", "roles": {"node-0": "proxy"}}, "358,202 pairs"),
        ({"nodes": 1000, "edges": [[0, 1]]}, "999 parts: node-0, node-1; node-2;.*node-8 and 991 more$"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(keys, cause):
    with pytest.raises(SettingError, match=cause):
        graph(**{"nodes": 5} | keys)
