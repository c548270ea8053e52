import os
import shutil
import signal
import socket
from datetime import UTC, datetime, timedelta
from importlib import metadata

import pytest

from hedgerow.doctor import Finding, examine, kits, machine, reach
from hedgerow.doctor.trial import trial
from hedgerow.federation import Kit, KitSet
from hedgerow.federation.enrolment import Enrolment
from hedgerow.jobs.queue import Queue
from hedgerow.network import GrpcGrid
from hedgerow.network.certificates import Authority
from hedgerow.scenario import Scenario
from hedgerow.server import listening
from tests.commands import free_port, hedgerow
from tests.faults.cluster import Command


def provision(folder, port):
    table = {"federation": {"nodes": 3}, "network": {"server": f"127.0.0.1:{port}"}}
    return KitSet.provision(Scenario.parse(table | {"defence": {"rule": "median"}}), folder).folder


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def folder(tmp_path, port):
    return provision(tmp_path / "kits", port)


def says(finding, status, words):
    assert finding.status == status and words in finding.text, finding


def test_a_healthy_client_passes_without_joining(folder):
    with listening(Kit.load(folder / "server")) as grid:
        output = hedgerow("doctor", folder / "node-0")
        assert not grid.take_traffic()
    for words in ("trains", "node-0, valid until", "480 training samples", "answers", "No faults"):
        assert words in output


def test_an_illegal_instruction_is_explained_and_the_other_checks_go_on(folder, tmp_path):
    (tmp_path / "torch.py").write_text("import signal\nsignal.raise_signal(signal.SIGILL)")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    output = hedgerow("doctor", folder / "node-0", expect=1, env=environment)
    for words in ("illegal instruction", "pip install torch==", "nothing listens", "2 faults"):
        assert words in output


def test_missing_data_is_named(folder, tmp_path):
    arguments = ["doctor", folder / "server", "--set", f"data.name={tmp_path}/none.csv"]
    output = Command(arguments, tmp_path, tmp_path / "log").exits(1)
    assert f"there is no data at {tmp_path}/none.csv" in output and "1 fault" in output


def test_a_trial_survives_whatever_its_subject_does():
    says(trial("data", lambda: 1 / 0, "mend it"), "fault", "ZeroDivisionError: division by zero; mend it")
    says(trial("data", lambda: signal.raise_signal(signal.SIGKILL), ""), "fault", "memory")
    says(trial("data", lambda: os._exit(3), "mend it"), "fault", "status 3")


def test_missing_and_mismatched_packages_are_named(monkeypatch):
    needs = ["numpy<1", "no-such-package", "nor-this; extra == 'dev'"]
    monkeypatch.setattr(metadata, "requires", lambda _: needs)
    says(machine.packages(), "fault", "is not numpy<1, and no-such-package is missing; run")


@pytest.mark.parametrize(("answer", "statuses"), [("yes", ["ok"]), ("no", ["warning"]), ("", [])])
def test_the_clock_is_judged_by_what_systemd_says(tmp_path, monkeypatch, answer, statuses):
    (tmp_path / "timedatectl").write_text(f"#!/bin/sh\necho {answer}")
    (tmp_path / "timedatectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [finding.status for finding in machine.clock()] == statuses


@pytest.mark.parametrize(
    ("days", "status", "words"),
    [(9, "fault", "clock is behind"), (-720, "warning", "kits renew"), (-800, "fault", "expired")],
)
def test_a_certificate_is_held_against_the_clock(folder, days, status, words):
    issued = datetime.now(UTC) + timedelta(days)
    Authority.load(folder / "authority").issue("node-0", folder / "node-0", now=issued)
    says(kits.certificate(Kit.load(folder / "node-0")), status, words)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["ca.crt", "node.crt", "node.key", "roster.json", "kit.toml"])
def test_a_damaged_kit_is_a_finding(folder, name, monkeypatch):
    for check in ("torch", "packages"):
        monkeypatch.setattr(machine, check, lambda: Finding("ok", "", ""))
    monkeypatch.setattr(kits, "data", lambda *_: Finding("ok", "", ""))
    monkeypatch.setattr(machine, "clock", tuple)
    file = folder / "server" / name
    whole = file.read_bytes()
    for damaged in (b"", bytes(len(whole)), whole[:9], b"[" * 10_000):
        file.write_bytes(damaged)
        assert any(finding.failed for finding in examine(file.parent))
    for place in range(0, len(whole), 23):  # some of these change nothing that matters
        file.write_bytes(whole[:place] + b"x" + whole[place + 1 :])
        assert "kit" in {finding.topic for finding in examine(file.parent)}


def test_a_key_that_others_can_read_is_noticed(folder):
    kit = Kit.load(folder / "node-0")
    kit.folder.chmod(0o755)
    assert not list(kits.key_permissions(kit))
    kit.credentials.key_file.chmod(0o644)
    says(*kits.key_permissions(kit), "warning", f"chmod 600 {kit.credentials.key_file}")


def test_a_roster_too_short_for_a_quorum_is_a_fault(folder):
    for name in ("node-0", "node-1"):
        KitSet.load(folder).revoke(name)
    says(*kits.roster(Kit.load(folder / "server")), "ok", "from 1 node")
    says(*kits.roster(Kit.load(folder / "server", changes={"defence.f": 1})), "fault", "at least 3")
    says(
        *kits.roster(Kit.load(folder / "server", changes={"network.quorum": 2})), "fault", "for a quorum of 2"
    )


def test_a_busy_port_is_noticed(folder, port):
    kit = Kit.load(folder / "server", changes={"network.listen": f"127.0.0.1:{port}"})
    says(*reach.ports(kit), "ok", "free")
    with socket.create_server(("127.0.0.1", port)):
        says(*reach.ports(kit), "warning", "network.listen")


def test_another_federations_server_is_named(folder, tmp_path, port):
    with listening(Kit.load(provision(tmp_path / "other", port) / "server")):
        says(*reach.links(Kit.load(folder / "node-0")), "fault", "another federation")


def test_a_peer_tries_each_neighbour_by_name(tmp_path):
    peers = {f"node-{node}": f"127.0.0.1:{free_port()}" for node in range(4)}
    federation = {"mode": "decentralized", "nodes": 4, "topology": "ring"}
    KitSet.provision(Scenario.parse({"federation": federation, "network": {"peers": peers}}), tmp_path)
    own, neighbour = Kit.load(tmp_path / "node-0"), Kit.load(tmp_path / "node-1")
    with GrpcGrid(peers["node-1"], neighbour.credentials, neighbour.roster()):
        found = [(finding.topic, finding.status) for finding in reach.links(own)]
    assert found == [("node-1", "ok"), ("node-3", "fault")]
    says(*kits.roster(own), "ok", "2 nodes")
    for name in ("node-1", "node-3"):
        KitSet.load(tmp_path).revoke(name)
    says(*kits.roster(own), "fault", "0 nodes, for a quorum of 1; run `hedgerow kits renew`")
    shutil.copy(provision(tmp_path / "other", 1) / "server" / "roster.json", own.folder)
    says(*kits.roster(own), "fault", "is another federation's")


def test_an_operator_learns_whether_the_server_takes_jobs(folder, tmp_path):
    operator, server = Kit.load(folder / "operator"), Kit.load(folder / "server")
    says(reach.standing_server(operator), "fault", "nothing listens")
    with listening(server):
        says(reach.standing_server(operator), "warning", "--stay")
    with Queue.open(tmp_path / "jobs") as queue, listening(server, queue=queue):
        output = Command(["doctor", folder / "operator"], folder.parent, folder.parent / "log").exits(0)
    assert "takes jobs" in output and "0 of its 3 nodes" in output and "samples" not in output


def test_a_server_that_stays_is_not_held_to_its_kits_job(folder):
    server = Kit.load(folder / "server", changes={"network.quorum": 3, "data.name": "none.csv"})
    Enrolment(server).revoke_with_tokens("node-1", 0)
    says(*kits.roster(server), "fault", "2 nodes, for a quorum of 3")
    says(*kits.roster(server, stay=True), "ok", "2 nodes")
    says(kits.data(server, stay=True), "ok", "each submitted job")
