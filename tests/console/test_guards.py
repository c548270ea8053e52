import json
import socket
from http.client import HTTPConnection

import psutil
import pytest
import tomli_w

from hedgerow.console.design.draft import Draft
from hedgerow.console.permissions import Permissions
from tests.commands import hedgerow

POSTED = ("design", "kits", "start", "stop", "resume", "sweep/keys", "sweep/plan", "sweep/start")
POSTED += tuple(
    f"federation/{name}" for name in ("submit", "cancel", "invite", "quarantine", "revoke", "vouch")
)
ROUTES = dict.fromkeys(
    ("about", "history", "results", "comparison", "export", "federation", "federation/job")
) | {name: {"toml": "", "run": "x"} for name in POSTED}
CODE = {
    "data.name": {"data": {"name": "mine:load"}},
    "data.test": {"data": {"test": "mine:load"}},
    "model.name": {"model": {"name": "mine:build"}},
    "extensions": {"extensions": ["mine.py"]},
    "attack.0.feature": {"attack": [{"name": "semantic-backdoor", "feature": "mine:sees"}]},
}


def test_it_listens_on_loopback_alone(console):
    sockets = psutil.Process(console.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in hedgerow("console", "--port", port, expect=2, cwd=tmp_path)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_needs_the_token_in_its_header(console, route):
    for given in (None, "", "Bearer ", f"Bearer {console.token[:-1]}", "Bearer é"):
        response = console.request(
            f"/api/{route}", ROUTES[route], {"Authorization": given}, token=console.token
        )
        assert response.status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_other_sites_are_refused_even_with_the_token(console, headers):
    assert console.request("/api/design", {"toml": ""}, {"Origin": console.origin}).ok
    for path, body in (("/", None), ("/api/history", None), ("/api/design", {"toml": ""})):
        assert console.request(path, body, headers).status_code == 403


def test_the_page_cannot_be_framed_and_holds_no_secret(console):
    page = console.request("/", token=console.token)
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert console.token not in page.text + str(page.headers)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/static/../app.py", {}, 404),
        ("/static/%2e%2e/app.py", {}, 404),
        ("/..%2fapp.py", {}, 404),
        ("/", {"Content-Length": "9000000"}, 413),
    ],
)
def test_raw_requests_reach_no_other_file_and_are_bounded(console, path, headers, status):
    connection = HTTPConnection(console.origin.removeprefix("http://"))
    connection.request("GET", path, headers=headers)
    assert connection.getresponse().status == status
    connection.close()


def test_no_name_leads_out_of_the_runs_folder(console, stored, copy):
    assert console.api("results", run=copy().name)["report"]["title"] == "Stored"
    (console.runs / "linked").symlink_to(stored)
    (copy("half") / "rounds.jsonl").unlink()
    (console.runs / "half/rounds.jsonl").symlink_to(stored / "rounds.jsonl")
    outside = [f"../../{stored.name}", str(stored), "linked", "half", "", ".", "a\0b", "x" * 300, ".0"]
    for name in outside:
        console.refusal("results", expect=404, run=name)
        console.refusal("export", expect=404, run=name, kind="csv")
        console.refusal("resume", {"run": name}, 404)
    assert not {row["name"] for row in console.api("history")["rows"]} & set(outside)


def test_a_sweep_cannot_name_a_run_elsewhere(console, stored):
    cells = [{"labels": {}, "run": str(stored), "error": None}]
    (console.runs / "wayward").mkdir(parents=True)
    manifest = {"format": 1, "title": "", "description": "", "axes": [], "cells": cells}
    (console.runs / "wayward/sweep.json").write_text(json.dumps(manifest))
    assert "outside its folder" in console.refusal("results", run="wayward")


@pytest.mark.parametrize("key", CODE)
def test_code_needs_its_flag(console, tmp_path, key):
    for route in ("start", "kits", "sweep/start"):
        assert "--allow-code" in console.refusal(route, {"toml": tomli_w.dumps(CODE[key])})
    assert [fault.key for fault in Draft(CODE[key], Permissions(tmp_path)).faults] == [key]
    assert Draft(CODE[key], Permissions(tmp_path, code=True)).faults == []


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("model.name", "mlp, mine:build", "--allow-code"),
        ("data.name", "digits, /elsewhere/private.csv", "--allow-data"),
        ("extensions", '["mine.py"]', "unknown setting"),
        ("anything", '{extensions = ["mine.py"]}', "unknown setting"),
    ],
)
def test_every_cell_of_a_sweep_is_guarded(console, key, text, words):
    for route in ("sweep/plan", "sweep/start"):
        assert words in console.refusal(route, {"toml": "", "axes": [{"key": key, "text": text}]})


def test_a_stored_run_is_guarded_when_it_is_resumed(console, copy, tmp_path):
    for flag, changes in {
        "--allow-code": {"mlp": "mine:build"},
        "--allow-data": {"digits": tmp_path},
    }.items():
        scenario = copy(flag.strip("-"), **changes) / "scenario.toml"
        scenario.write_text(scenario.read_text().replace("hidden = [\n    8,\n]\n", ""))
        assert flag in console.refusal("resume", {"run": scenario.parent.name, "rounds": 9})


def test_a_design_for_a_standing_federation_is_checked_at_its_size(console, tmp_path):
    def faults(toml, size):
        return [fault["key"] for fault in console.api("design", {"toml": toml, "size": size})["faults"]]

    drill = "attack = [{name = 'noise', nodes = ['node-57']}]"
    assert (faults(drill, 100), faults(drill, 3)) == ([], ["attack.0.nodes"])
    console.runs.mkdir(exist_ok=True)
    (console.runs / "site-57.csv").symlink_to(tmp_path / "private.csv")
    own = "data.name = 'runs/site-{node}.csv'"
    assert (faults(own, 57), faults(own, 100)) == ([], ["data.name"])


def test_data_is_read_only_from_the_folders_allowed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("runs", "allowed/images/cat", "allowed/1", "allowed-not", "sets"):
        (tmp_path / folder).mkdir(parents=True)
    for link in ("allowed/linked.csv", "allowed/images/cat/1.png", "allowed/1/own.csv"):
        (tmp_path / link).symlink_to(tmp_path / "private.csv")
    permissions = Permissions(tmp_path / "runs", (tmp_path / "allowed",), str(tmp_path / "sets"), code=True)

    def refused(**data):
        return [fault.key for fault in Draft({"data": data}, permissions).faults]

    for name in ("runs/a.csv", "allowed/a.csv", "allowed/{node}.csv", "mnist"):
        assert refused(name=name) == []
    outside = [
        "private.csv",
        "allowed/../private.csv",
        "allowed-not/a.csv",
        "~/a.csv",
        "~no-one/a.csv",
        "a\0.csv",
    ]
    for name in (*outside, "allowed/linked.csv", "allowed/images", "allowed/{node}/own.csv", "sets/a.csv"):
        assert refused(name=name) == ["data.name"], name
    assert Draft({"model": {"weights": "private.pt"}}, permissions).faults[0].key == "model.weights"
    assert refused(test="private.csv") == ["data.test"]
    assert refused(name="mnist", root="allowed-not") == ["data.root"]
    assert refused(name="mine:load", code="allowed-not") == ["data.code"]
    assert Draft({"data": {"name": "mnist"}}, permissions).runnable().data.root == str(tmp_path / "sets")
