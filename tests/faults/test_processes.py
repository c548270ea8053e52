"""Processes that are killed, frozen, stopped, late or short of disk."""

import os
import re
import signal
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from tests.commands import started
from tests.faults.namespaces import Host, needs_namespaces
from tests.grids import eventually

ALL = [0, 1, 2]


def test_a_killed_client_is_noticed_at_once_and_taken_back(federate):
    cluster = federate(3, 4)  # the deadline is ten minutes
    cluster.hold(2, 2)
    cluster.hold(0, 3)
    server, clients = cluster.server(), cluster.clients()
    cluster.held(2, 2)
    clients[2].kill()
    cluster.held(0, 3)
    server.says("node-2 is disconnected")
    again = cluster.client(2)
    again.says("node-2 is connected")
    cluster.taken(2)
    cluster.release(0, 3)
    for command in (server, clients[0], again):
        command.exits(0)
    assert cluster.members() == [ALL, [0, 1], [0, 1], ALL]
    assert cluster.rounds()[1]["reasons"] == {
        "node-2": {"kind": "absent", "detail": "the connection was lost"}
    }
    cluster.check_ledger(4)


def test_a_frozen_client_costs_one_deadline_and_is_taken_back(federate):
    cluster = federate(3, 60, {"network.deadline": 3})
    cluster.hold(2, 2)
    server, clients = cluster.server(), cluster.clients()
    cluster.held(2, 2)
    os.kill(clients[2].pid, signal.SIGSTOP)
    cluster.pace(0.1)
    cluster.release(2, 2)
    eventually(lambda: len(cluster.rounds()) >= 5)
    os.kill(clients[2].pid, signal.SIGCONT)
    eventually(lambda: cluster.members()[-1] == ALL)
    cluster.pace(0)
    server.exits(0)
    lines = cluster.rounds()
    assert lines[1]["reasons"]["node-2"]["detail"] == "it did not reply in time"
    assert [line["reasons"] for line in lines[2:5]] == [{}, {}, {}]  # no one was waited for
    assert cluster.members()[1:5] == [[0, 1]] * 4
    assert [line["busy"] for line in lines[2:5]] == [["node-2"]] * 3
    cluster.check_ledger(60)  # one late reply does not move the median


def test_a_server_whose_clients_are_gone_says_so_gives_up_and_resumes(federate):
    cluster = federate(3, 4)
    for node in ALL:
        cluster.hold(node, 3)
    clients = cluster.clients()
    for client in clients:
        client.says("nothing listens")
    server = cluster.server({"network.patience": 10})  # the clients may take 3 s to dial again
    for node, client in enumerate(clients):
        cluster.held(node, 3)
        client.kill()
        cluster.release(node, 3)
    output = server.exits(1)
    assert "s: 0 of the 2 nodes needed are available" in output.partition("waiting for up to")[2]
    assert "gave up after waiting 10 s" in output
    assert cluster.status() == "failed"
    for command in (cluster.server(), *cluster.clients()):
        command.exits(0)
    cluster.check_ledger(4)


def test_clients_may_start_before_the_server_or_join_in_round_2(federate):
    cluster = federate(3, 3, {"network.gather": 0})
    cluster.hold(0, 2)
    for node in (0, 1):
        cluster.client(node).says("nothing listens")
    server = cluster.server()
    cluster.held(0, 2)
    cluster.client(2).says("node-2 is connected")
    cluster.taken(2)
    cluster.release(0, 2)
    assert "starting without node-2" in server.exits(0)
    assert cluster.members() == [[0, 1], [0, 1], ALL]


def test_a_client_that_is_away_at_the_end_is_named(federate):
    cluster = federate(2, 1, {"network.gather": 0.1, "network.quorum": 1})
    server, client = cluster.server(), cluster.client(0)
    assert "could not tell node-1 that the run is finished" in server.exits(0)
    client.exits(0)


STATEFUL = {
    "defence.rule": "centered-clipping",
    "training": {"server-momentum": 0.9, "client-momentum": 0.5},
    "federation.sample": 3,
}


def test_killing_the_server_and_a_client_changes_nothing_in_the_model(federate):
    """The rule, the optimiser, the clients' momentum and the sampling all have a history to keep."""
    cluster = federate(4, 6, STATEFUL)
    cluster.run = whole = cluster.folder / "whole"
    for command in (cluster.server(), *cluster.clients()):
        command.exits(0)
    first, second, _ = cluster.members()[2]

    cluster.run = cluster.folder / "broken"
    cluster.hold(first, 3)
    server, clients = cluster.server(), cluster.clients()
    cluster.held(first, 3)
    server.kill()
    clients[second].kill()
    cluster.release(first, 3)
    clients[second] = cluster.client(second)
    for command in (cluster.server(), *clients):
        command.exits(0)
    assert (cluster.run / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert [line["round"] for line in cluster.rounds()] == [1, 2, 3, 4, 5, 6]


def test_a_latecomer_brings_no_momentum_from_an_earlier_run(federate):
    cluster = federate(2, 2, {"training.client-momentum": 0.5})
    for command in (cluster.server(), *cluster.clients()):
        command.exits(0)

    cluster.run = cluster.folder / "second"
    cluster.hold(0, 1)
    server, early = cluster.server({"network.gather": 0, "network.quorum": 1}), cluster.client(0)
    cluster.held(0, 1)
    late = cluster.client(1)
    late.says("node-1 is connected")
    cluster.taken(1)
    cluster.release(0, 1)
    for command in (server, early, late):
        command.exits(0)
    assert cluster.members() == [[0], [0, 1]]
    # Node 0 alone remembers round 1: it sends a half of it, and then a quarter beside node 1's nothing.
    assert load_file(cluster.run / "model.safetensors")["ledger"][1] == 0.5 + 0.25 / 2


def test_sigterm_stops_either_side_cleanly_in_mid_round(federate):
    cluster = federate(2, 4)
    cluster.hold(0, 3)
    log, other = cluster.folder / "log", cluster.client(1)
    with (
        started("server", cluster.kit("server"), log=log, cwd=cluster.folder) as server,
        started("client", cluster.kit("node-0"), log=log, cwd=cluster.folder) as client,
    ):
        cluster.held(0, 3)
        for process in (server, client):
            process.terminate()
            assert process.wait(20) == 0, log.read_text()
    assert log.read_text().count("stopped; the same command resumes from here") == 2
    assert "Traceback" not in log.read_text()
    assert cluster.status() == "stopped"
    cluster.release(0, 3)
    for command in (cluster.server(), cluster.client(0), other):
        command.exits(0)
    cluster.check_ledger(4)


@needs_namespaces
def test_a_full_disk_is_named_and_the_last_checkpoint_survives(federate):
    cluster = federate(2, 4, size=250_000)
    cluster.hold(0, 3)
    with Host() as host:
        host.shell(f"mkdir {cluster.folder}/disk; mount -t tmpfs -o size=16m disk {cluster.folder}/disk")
        disk = Path(f"/proc/{host.pid}/root{cluster.folder}/disk")
        cluster.run = disk / "run"
        server, clients = cluster.server(), cluster.clients()
        cluster.held(0, 3)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(16 << 20))
        os.truncate(disk / "filler", (disk / "filler").stat().st_size - 500_000)  # room for half a model
        cluster.release(0, 3)
        # Round 3's checkpoint is written only if the clock says that it is due, so another may fail first.
        assert re.search(r"run/checkpoint(s/[34])?\.safetensors: No space left on device", server.exits(1))
        saved = load_file(cluster.run / "checkpoint.safetensors")
        assert saved["model/ledger"].sum() == saved["round"] > 0
        (disk / "filler").unlink()
        for command in (cluster.server(), *clients):
            command.exits(0)
        cluster.check_ledger(4)


@pytest.mark.parametrize("exists", [False, True])
def test_data_that_the_kits_job_would_not_use_is_refused(federate, exists):
    cluster = federate(3, 1, {"data": None, "model": None, "evaluation": None})
    if exists:
        (cluster.folder / "mine.csv").write_text("a,label\n1,x\n2,y\n")
        cluster.server()
    cause = "mine.csv would not be used" if exists else "there is no data at"
    client = cluster.command("client", cluster.kit("node-0"), "--data", "mine.csv")
    client.says(cause)
    eventually(lambda: not client.running)
    assert cause in cluster.command("doctor", cluster.kit("node-0"), "--data", "mine.csv").exits(1)
