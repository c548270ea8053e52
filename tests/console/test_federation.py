"""A real server and its clients, watched and commanded from a browser."""

import os
import re
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

from playwright.sync_api import expect

from hedgerow.common.names import node_name
from hedgerow.console.jobs import JobFollower
from hedgerow.console.overview import overview
from hedgerow.federation.operator import Operator
from hedgerow.federation.status import notes_on
from hedgerow.record import read_run
from hedgerow.record.presence import PRESENCE, read_presence
from hedgerow.scenario import Scenario
from hedgerow.server.status import StatusTracker
from tests.apps.support import app_in
from tests.console.consoles import console_in
from tests.console.users import user_at
from tests.faults import ledger
from tests.faults.cluster import LEDGER, Cluster, Command
from tests.grids import eventually

LONG = """
title = "Long"
rounds = 4000
data.name = "ledger:client"
model.name = "ledger:model"
evaluation.every = 4000
defence.rule = "fedavg"
network.deadline = 2
"""
FORBIDDEN = [
    ({"toml": "model.name = 'mine:build'"}, "--allow-code"),
    ({"toml": "app.path = 'app'"}, "--allow-code"),
    ({"toml": "data.name = 'private.csv'"}, "--allow-data"),
    ({"toml": "", "axes": [{"key": "model.name", "text": "mlp, mine:build"}]}, "--allow-code"),
]


def shows_at_once(user, route, known, text, within="main"):
    """Once the server has `known` it, the page has `text` before it has asked `route` three more times."""
    eventually(known, 120)
    user.page.evaluate("0")  # so that the requests made meanwhile are not counted
    for _ in range(3):
        user.page.wait_for_event("request", lambda request: route in request.url)
    assert text in user.page.locator(within).first.text_content()


def test_an_attached_kit_is_awaited_and_its_page_says_who_is_away_and_what_the_server_waits_for(
    context, tmp_path
):
    def state_of(node):
        presence = read_presence(cluster.run)
        return presence and node in presence.missing and presence.missing[node].state

    def told(node, state, text):
        shows_at_once(user, "/api/results", lambda: state_of(node) == state, text)

    with (
        Cluster(tmp_path, 3, 4000, {"network.deadline": 2, "defence.rule": "fedavg"}, pace=0.3) as cluster,
        console_in(tmp_path, "--attach", cluster.kit("server"), "--kit", cluster.kit("operator")) as console,
        user_at(context, console) as user,
    ):
        user.visit("runs")
        user.sees("waiting", ".runs")
        user.press(user.page.locator(".runs a"))
        user.sees("It is shown once its server starts")
        assert console.api("federation/size") == {"nodes": 3}
        assert "node-3" in console.refusal("federation/submit", {"toml": "defence.trusted = ['node-3']"})
        assert "127.0.0.1" in console.refusal("federation/submit", {"toml": ""})
        server, clients = cluster.server(), cluster.clients()
        expect(user.node(2)).to_contain_text("rejected in 0%")
        for design, flag in FORBIDDEN:
            assert flag in console.refusal("federation/submit", design)

        console.api("federation/quarantine", {"node": "node-2"})
        told("node-2", "quarantined", "node-2 has been quarantined since")
        console.api("federation/lift", {"node": "node-2"})
        eventually(lambda: not state_of("node-2"))
        clients[2].kill()
        told("node-2", "away", "node-2 has been away since")
        expect(user.node(2)).to_have_attribute("data-role", "away")
        os.kill(clients[1].pid, signal.SIGSTOP)
        eventually(lambda: state_of("node-1") in ("late", "away"), 120)
        shows_at_once(user, "/api/results", lambda: True, "The server is waiting: it needs 2 nodes")
        expect(user.node(1)).to_have_attribute("data-role", re.compile("late|away"))
        server.kill()
        shows_at_once(user, "/api/results", lambda: True, "its process was killed")
        user.sees_status("failed")


def test_a_server_that_gives_up_waiting_has_failed_and_says_why(user, console, tmp_path):
    with Cluster(tmp_path, 3, 1, {"network.patience": 0.1}) as cluster:
        cluster.run = console.runs / "alone"
        cluster.server().exits(1)
    user.visit("run?run=alone")
    user.sees_status("failed")
    user.sees("ave up after waiting", ".notice")


def test_an_operator_runs_a_standing_federation_from_the_page(context, tmp_path):
    def confirm(button, question, verb):
        user.key_in(button)
        user.sees(question, "dialog h2")
        user.key_in(verb)
        expect(user.page.locator("dialog")).to_have_count(0)

    def submit():
        user.key_in("Submit")
        user.sees("3 nodes, node-0 to node-2", "dialog")
        user.key_in("Submit the job")

    def follow(link):
        user.key_in(user.page.get_by_role("link", name=link))

    def node(index):
        return operator.status()["nodes"][index]

    def told(known, text, within):
        shows_at_once(user, "/api/federation", known, text, within)

    app_in(tmp_path / "app", "with_numpy")
    shutil.copy(ledger.__file__, tmp_path)
    with (
        Cluster(tmp_path, 3, 1, pace=0.3, accept_code=True) as cluster,
        console_in(tmp_path, "--kit", cluster.kit("operator"), "--allow-code") as console,
        user_at(context, console) as user,
    ):
        operator, rows = (
            Operator.load(cluster.kit("operator")),
            [f'[data-device="node-{n}"]' for n in range(3)],
        )
        user.sees("The server has not answered")
        server, clients = cluster.command("server", cluster.kit("server"), "--stay"), cluster.clients()
        user.sees("3 of 3", '[data-fact="Connected"]')

        follow("Design a job")
        expect(user.field("federation.nodes")).to_have_attribute("placeholder", "3")
        expect(user.page.locator("[data-node]")).to_have_count(3)
        user.enter({"title": "App", "app.path": "app"})
        expect(user.field("rounds")).to_have_attribute("placeholder", "6")
        submit()
        user.key_in("Results of job 1")
        user.sees_status("finished")
        assert user.plotted("accuracy")[0]["x"][-1] == 6
        assert read_run(next(console.runs.glob("job-1-app-*"))).summary["accuracy"] > 0.8

        user.visit("design")
        user.load(LONG)
        submit()
        follow("Watch job 2")
        user.plotted("time", len(user.plotted("time")[0]["x"]) + 2)
        user.sees_status("running")
        user.page.go_back()

        confirm("Vouch: node-0", "Vouch for node-0?", "Vouch for node-0")
        assert node(0)["trusted"]
        user.sees("vouched", rows[0])
        confirm("Stop vouching: node-0", "for node-0?", "Stop vouching for node-0")
        assert not node(0)["trusted"]
        confirm("Quarantine: node-0", "Quarantine node-0?", "Back")
        assert not node(0)["quarantined"]
        confirm("Quarantine: node-0", "Quarantine node-0?", "Quarantine node-0")
        user.sees("quarantined", rows[0])
        confirm("Lift quarantine: node-0", "of node-0?", "Let node-0 back in")
        assert not node(0)["quarantined"]

        clients[2].kill()
        told(lambda: node(2)["state"] == "away", "away", rows[2])
        user.key_in("Need attention")
        expect(user.page.locator("[data-device] .name")).to_have_text(["node-2"])
        os.kill(clients[1].pid, signal.SIGSTOP)
        told(lambda: operator.status()["waiting"], "The server is waiting", "main")
        user.sees(re.compile("late|away"), rows[1])
        assert user.barriers() == []

        follow("Watch job 2")
        user.sees("node-2 has been away since")
        expect(user.node(2)).to_have_attribute("data-role", "away")
        expect(user.node(1)).to_have_attribute("data-role", re.compile("late|away"))
        assert user.barriers() == []
        os.kill(console.process.pid, signal.SIGSTOP)
        user.sees("may be out of date")
        expect(user.node(0)).to_have_attribute("data-role", "unknown")
        os.kill(console.process.pid, signal.SIGCONT)
        user.sees_status("running")
        confirm("Cancel", "Cancel job 2, Long?", "Back")
        user.page.go_back()

        confirm("Cancel job 2", "Cancel job 2, Long?", "Cancel job 2")
        user.sees("cancelled", '[data-job="2"]')
        confirm("Revoke: node-2", "Revoke node-2?", "Revoke node-2")
        assert node(2)["state"] == "revoked"
        user.key_in("Invite a node")
        user.key_in("Invite node-3")
        _, _, token, *options = user.page.get_by_label("The command that joins").input_value().split()
        assert user.barriers() == []
        user.key_in("Close")
        Command(["join", token, *options], tmp_path, tmp_path / "join.log").exits(0)
        user.sees("away", '[data-device="node-3"]')

        server.kill()
        told(lambda: True, "The server has not answered since", "main")
        user.sees("unknown", rows[0])


def test_a_device_is_flagged_for_what_needs_its_operator():
    sound = {"state": "connected", "since": 1, "last-round": 4, "accepted": 4, "rejected": 0, "version": "1"}
    sound |= dict.fromkeys(("quarantined", "late", "loading", "declined", "verdict", "expires", "trusted"))
    sound |= {"apart": 0, "age": 0}
    troubles = {
        "slow": {"device": {"seconds": 7}},
        "hot": {"device": {"seconds": 2, "temperature": 81}},
        "expiring": {"expires": 86_400},
        "rejected": {"verdict": {"kind": "rule", "detail": "it is far from the rest"}},
        "failing": {"verdict": {"kind": "error", "detail": "it raised MemoryError"}},
        "set apart": {"verdict": {"kind": "apart", "detail": "it differs"}, "apart": 3},
        "discounted": {"verdict": {"kind": "accepted", "detail": "it has half its weight"}},
        "late": {"age": 2, "late-updates": 1},
        "vouched": {"trusted": True},
    }
    nodes = [
        sound | {"name": node_name(index), "device": {"seconds": 2}} | trouble
        for index, trouble in enumerate([*troubles.values(), {}])
    ]
    view = overview({"nodes": nodes, "jobs": [], "waiting": None, "now": 0, "standing": True})
    assert [row["flags"] for row in view["nodes"]] == [*([flag] for flag in troubles), []]
    assert view["nodes"][4]["verdict"] == "left out of round 4: it raised MemoryError"
    assert view["nodes"][5]["rounds"] == "4 accepted, 0 rejected, 3 set apart"
    assert view["nodes"][6]["verdict"] == "discounted in round 4: it has half its weight"
    assert view["facts"]["Need attention"] == "8"


def test_a_devices_last_error_outlasts_its_round_and_its_job(stored):
    first, second, _ = read_run(stored).rounds
    tracker, grid = StatusTracker(), MagicMock(responses={}, refusals={}, devices={})
    grid.roster.names.return_value, grid.expiries.return_value = ["node-0"], {}
    with tracker.working_on(7):
        tracker.observe(first | {"reasons": {"node-0": {"kind": "error", "detail": "it raised MemoryError"}}})
    tracker.begin({})
    tracker.observe(second)
    (node,) = tracker.report(grid, None)["nodes"]
    assert notes_on(node)[-1] == "last error, in round 1 of job 7: it raised MemoryError"


def test_a_job_is_followed_through_a_restart_that_cuts_its_record_back(stored):
    lines = read_run(stored).rounds
    again = [lines[0], *(line | {"rejected": []} for line in lines[1:])]
    server = SimpleNamespace(file=lambda _, name: (stored / name).read_bytes())
    follower = JobFollower(server, 1)
    for record, rejections in ((lines[:1], 1), (lines, 3), (again, 1), (lines[:2], 2)):
        server.rounds = lambda _, after, record=record: record[after : after + 2]
        run = follower.read()
        assert (run.rounds, run.summary["rejections"]["node-3"]) == (record, rejections)


def test_a_node_that_is_loading_or_has_declined_is_not_called_late(user, console, tmp_path):
    queue = console.runs / "unready"
    with Cluster(tmp_path, 3, 1) as cluster:
        cluster.command("server", cluster.kit("server"), "--stay", "--out", queue).says("waiting for a job")
        job = Scenario.parse(LEDGER | {"federation": {"nodes": 3}}).anchored(Path(ledger.__file__).parent)
        Operator.load(cluster.kit("operator")).submit(job)
        eventually(lambda: any(queue.rglob(PRESENCE)))
        (tmp_path / "slow-0").touch()
        with (cluster.kit("node-1") / "ledger.py").open("a") as code:
            code.write("# not the job's code")
        cluster.client(0), cluster.client(1)
        user.visit(f"run?run={next(queue.rglob(PRESENCE)).parent.relative_to(console.runs)}")
        user.sees("node-1 has declined the job since")
        user.sees("node-0 has been loading its data since")
        user.sees("node-2 has been away since")
        assert " late " not in user.page.inner_text(".notice")
