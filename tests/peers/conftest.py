from contextlib import ExitStack

import pytest

from tests.commands import free_port
from tests.faults.cluster import Cluster


class Peers(Cluster):
    """A `Cluster` whose nodes are peers, by default on a ring on loopback."""

    def __init__(self, folder, nodes, rounds, changes=None, hosts=None, **options):
        self.hosts = hosts or [None] * nodes
        addresses = [f"{host.address}:9200" if host else f"127.0.0.1:{free_port()}" for host in self.hosts]
        table = {
            "federation.mode": "decentralized",
            "federation.topology": "ring",
            "network.peers": {f"node-{node}": address for node, address in enumerate(addresses)},
        }
        super().__init__(folder, nodes, rounds, table | (changes or {}), **options)

    def peer(self, node, changes=None):
        return self.command("peer", self.kit(f"node-{node}"), changes=changes, host=self.hosts[node])

    def peers(self):
        return [self.peer(node) for node in range(self.nodes)]

    def folder_of(self, node):
        return self.kit(f"node-{node}") / "run"

    def lines(self, node):
        return self.rounds(self.folder_of(node))

    def absent(self, node):
        """By round, the nodes that `node` asked and did not hear."""
        return [
            sorted(int(name.removeprefix("node-")) for name in line["reasons"]) for line in self.lines(node)
        ]


@pytest.fixture
def federate(tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Peers(tmp_path, *arguments, **options))
