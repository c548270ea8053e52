"""Links that go quiet, addresses that differ, and machines that vanish without a word."""

import socket

from tests.commands import free_port
from tests.faults.namespaces import Lan, needs_namespaces
from tests.faults.proxy import Proxy
from tests.grids import eventually


def test_slow_training_outlasts_a_nat_and_idle_clients_are_not_dropped_for_pinging(federate):
    cluster = federate(3, 2)
    cluster.hold(0, 1)
    server = cluster.server()
    server.says("listening")
    with Proxy(("127.0.0.1", cluster.port), idle=3) as nat:
        behind = {"network.server": f"127.0.0.1:{nat.port}"}
        clients = [cluster.client(0, behind), cluster.client(1, behind), cluster.client(2)]
        cluster.held(0, 1)
        with socket.create_connection(("127.0.0.1", nat.port)):  # a silent link, which the NAT does cut
            eventually(lambda: nat.cuts)
        cluster.release(0, 1)
        for command in (server, *clients):
            output = command.exits(0)
            assert "lost the connection" not in output
            assert "disconnected" not in output
    assert (nat.links, nat.cuts) == (3, 1)
    assert cluster.members() == [[0, 1, 2]] * 2


def test_the_server_is_reached_by_name_and_by_ip_and_binds_another_address(federate):
    outer, inner = free_port(), free_port()
    network = {
        "server": f"localhost:{outer}",
        "names": ["127.0.0.1", "127.0.0.2"],
        "listen": f"127.0.0.2:{inner}",
    }
    cluster = federate(3, 1, {"network": network})
    with Proxy(("127.0.0.2", inner), port=outer):
        server = cluster.server()
        server.says(f"listening on 127.0.0.2:{inner}")
        cluster.client(0)
        cluster.client(1, {"network.server": f"127.0.0.1:{outer}"})
        cluster.client(2, {"network.server": f"127.0.0.2:{inner}"})
        server.exits(0)
    assert cluster.members() == [[0, 1, 2]]


def test_a_client_that_lost_power_succeeds_its_own_dead_link(federate):
    cluster = federate(3, 3)
    cluster.hold(2, 2)
    cluster.hold(0, 2)
    server = cluster.server()
    with Proxy(("127.0.0.1", cluster.port)) as nat:
        behind = {"network.server": f"127.0.0.1:{nat.port}"}
        cluster.client(0), cluster.client(1)
        first = cluster.client(2, behind)
        cluster.held(2, 2)
        nat.forget()
        first.kill()
        cluster.client(2, behind).says("node-2 is connected", seconds=25)  # sooner than keepalives would tell
        cluster.taken(2)
        cluster.release(0, 2)
        server.exits(0)
    assert cluster.members() == [[0, 1, 2], [0, 1], [0, 1, 2]]


@needs_namespaces
def test_a_server_and_clients_finish_through_packet_loss_and_a_partition(federate):
    rounds, everyone = 60, [0, 1, 2, 3, 4]
    with Lan(6) as lan:
        *hosts, centre = lan.hosts
        network = {"server": f"{centre.address}:9092", "deadline": 4}
        cluster = federate(5, rounds, {"network": network}, pace=0.1)
        lan.lose(3)
        server = cluster.server(host=centre)
        clients = [cluster.client(node, host=host) for node, host in enumerate(hosts)]
        eventually(lambda: len(cluster.rounds()) >= 3)
        lan.partition(hosts[3:])
        eventually(lambda: cluster.members()[-2:] == [[0, 1, 2]] * 2)
        cluster.pace(0.5)
        lan.heal()
        eventually(lambda: cluster.members()[-1] == everyone)
        cluster.pace(0)
        for command in (server, *clients):
            command.exits(0)
        assert lan.lost() > 50
    cluster.check_ledger(rounds)
