"""The pages of runs, sweeps and comparisons, in a browser."""

import csv
import json
import re
import shutil

import pytest
from filelock import FileLock
from playwright.sync_api import expect

from hedgerow.common.files import sha256_of
from hedgerow.experiments.launch import run
from hedgerow.record import read_run
from hedgerow.scenario import Scenario
from tests.console.conftest import STORED
from tests.console.consoles import console_in
from tests.console.users import KEYSTROKE, PHONE, User, user_at

MARKUP = '=</script><img src=x onerror="document.title=1"><a href="x">b</a>&amp;'


def amend(path, rounds=None, **summary):
    """Change a stored run's summary, and its lines through the function `rounds`."""
    found = read_run(path)
    (path / "summary.json").write_text(json.dumps(found.summary | summary))
    if rounds:
        (path / "rounds.jsonl").write_text("".join(json.dumps(line) + "\n" for line in rounds(found.rounds)))
    return path


@pytest.fixture
def growing(console, tmp_path):
    """A ring's run directory that is in use. Each call adds one of its six rounds to the record."""
    ring = {"mode": "decentralized", "nodes": 4, "topology": "ring"}
    run(
        Scenario.parse({"rounds": 6, "federation": ring, "model": {"hidden": [8]}}),
        path := console.runs / "ring",
    )
    lines = (path / "rounds.jsonl").read_text().splitlines(True)
    amend(path, lambda _: [], status="running")

    def grow():
        with (path / "rounds.jsonl").open("a") as file:
            file.write(lines.pop(0))

    with FileLock(path / ".lock"):
        grow(), grow(), grow()
        yield grow
    shutil.rmtree(path)


def test_a_ring_with_an_attacker_is_designed_watched_and_compared(user, copy):
    user.enter({"title": "Ring", "rounds": "100000", "federation.mode": "decentralized"})
    user.enter({"federation.topology": "ring", "federation.nodes": "5"})
    expect(user.page.locator("[data-link]")).to_have_count(5)
    user.press(user.node(3))
    user.press("Run")

    early = user.plotted("accuracy")[0]["x"]
    assert user.plotted("accuracy", len(early) + 5)[0]["y"][-1] > 0.7
    (verdicts,) = user.plotted("rejections")
    assert verdicts["y"][0] == "node-3 ▲"
    assert [min(row) for row in verdicts["z"]] == [1, 0, 0, 0, 0]
    user.plotted("graph"), user.plotted("bytes"), user.plotted("resources")
    user.press("Stop")
    user.sees_status("stopped")
    expect(user.button("Resume")).to_be_visible()

    user.press("Edit a copy")
    expect(user.field("attack.0.nodes")).to_have_value("node-3")
    copy()
    user.visit("runs")
    user.press(user.page.get_by_label("Compare Ring"))
    user.press(user.page.get_by_label("Compare Stored"))
    user.press("Compare 2 runs")
    assert [trace["name"] for trace in user.plotted("accuracy")] == ["Ring", "Stored"]
    user.sees("federation.modedecentralizedcentralized", '[data-chart="Settings that differ"]')
    rows = list(csv.DictReader(user.downloaded("Export rounds").splitlines()))
    assert [row["round"] for row in rows if row["run"] == "Stored"] == ["1", "2", "3"]
    assert {row["rejected"] for row in rows if row["run"] == "Ring"} == {"node-3"}


def test_a_killed_run_has_failed_and_a_later_console_says_why(context, stored, tmp_path):
    path = shutil.copytree(stored, tmp_path / "runs" / "long")
    with console_in(tmp_path) as console:
        console.api("resume", {"run": "long", "rounds": 100_000})
        with user_at(context, console) as user:
            user.visit("run?run=long")
            user.sees("of 100,000 rounds")
            (child,) = console.children()
            child.kill()
            user.sees_status("failed")
    assert "signal 9" in read_run(path).summary["error"]
    amend(shutil.copytree(stored, tmp_path / "runs" / "unwatched"), status="running")
    with console_in(tmp_path) as console, user_at(context, console) as user:
        for name, why in {"long": "ended by signal 9", "unwatched": "was killed"}.items():
            user.visit(f"run?run={name}")
            user.sees(why, ".notice")
            user.sees_status("failed")


def test_a_failed_run_is_compared_row_for_row_and_the_exports_are_whole(user, context, copy):
    blind = {"rejected": [], "detection": {"caught": 0, "missed": 1, "wronged": 0, "cleared": 4}}
    amend(copy("failed"), lambda lines: [line | blind for line in lines], status="failed", error="gave up")
    sound = read_run(copy("sound")).summary
    user.visit("compare?run=failed&run=sound")
    rows = user.page.locator('[data-chart="Results"] tbody tr')
    accuracy = f"{sound['accuracy']:.1%}"
    expect(rows.first.locator("td")).to_have_text(["Accuracy", accuracy, accuracy])
    expect(rows.filter(has_text=re.compile("(Latest|Final) accuracy|Accuracy"))).to_have_count(1)
    expect(rows.filter(has_text="Poison rejected").locator("td")).to_have_text(
        ["Poison rejected", "0.0%", "100.0%"]
    )

    bad, good = csv.DictReader(user.downloaded("Export CSV").splitlines())
    assert (bad["status"], bad["error"], float(good["accuracy"])) == ("failed", "gave up", sound["accuracy"])
    with context.new_page() as export:
        export.set_content(
            re.sub("<script.*?</script>", "", user.downloaded("Export report"), flags=re.DOTALL)
        )
        assert export.locator("tbody tr").count() >= rows.count() > 8
        hidden = "(table) => table.offsetHeight - table.parentNode.clientHeight"
        assert export.locator("table").first.evaluate(hidden) <= 0


def test_a_sweep_is_designed_and_started_and_ends_with_its_failed_cells_counted(user, console):
    user.load("title = 'Sets'\nrounds = 2\nmodel.hidden = [8]\ndata.root = 'runs/none'")
    user.press("Sweep")
    user.type(user.page.get_by_label("Values of defence.rule"), "fedavg, medain")
    user.sees("did you mean 'median'", "dialog")
    user.type(user.page.get_by_label("Values of defence.rule"), "median")
    user.type(user.page.get_by_label("Values of seed"), "0")
    user.sees("1 cell, in 1 run.", "dialog")
    user.page.get_by_label("Setting 2").select_option("data.name")
    user.type(user.page.get_by_label("Values of data.name"), "digits, mnist")
    user.sees("2 cells", "dialog")
    user.key_in("Start the sweep")
    user.sees_status("ended")
    user.sees("2 of 2 cells, 1 failed")
    user.page.wait_for_selector('.plot[aria-busy="false"]')
    assert user.barriers() == []
    user.key_in(user.page.get_by_role("link", name="data.name = digits"))
    user.sees_status("finished")
    user.visit("runs")
    user.sees("ended 1 failed", '[data-run^="sets-"]')


def test_a_stopped_run_is_finished_where_it_is(user, copy):
    first_model = sha256_of((path := copy("short")) / "model.safetensors")
    user.visit("run?run=short")
    user.type(user.page.get_by_label("Rounds in all"), "400000")
    user.key_in("Go on to round")
    user.plotted("accuracy", 5)
    user.key_in("Stop")
    user.sees_status("stopped")
    played = len(read_run(path).rounds)
    user.press(f"Finish at round {played:,}")
    user.sees_status("finished")
    summary = read_run(path).summary
    assert summary["rounds"] == played
    assert summary["model-sha256"] == sha256_of(path / "model.safetensors") != first_model


def test_a_run_is_finished_before_its_attack_starts(console):
    def stop(line):
        if line["round"] == 2:
            raise KeyboardInterrupt

    table = STORED | {"rounds": 30, "attack": [{"name": "noise", "rounds": "20-"}]}
    with pytest.raises(KeyboardInterrupt):
        run(Scenario.parse(table), console.runs / "early", observers=[stop])
    console.api("resume", {"run": "early", "rounds": 2})
    view = console.ended("early")
    assert (view["status"], view["done"], view["total"]) == ("finished", 2, 2), view["log"]


def test_nodes_set_apart_and_a_backdoor_are_shown_and_compared_by_keyboard_alone(user, copy):
    table = STORED | {"title": "Apart", "rounds": 8, "defence": {}}
    table["attack"] = [
        {"name": "label-flip", "nodes": ["node-3"], "rounds": "1-6"},
        {"name": "backdoor", "nodes": ["node-1"], "rounds": "3-4"},
    ]
    run(Scenario.parse(table), path := user.console.runs / "keyed-apart")
    summary = read_run(amend(path, late={"node-2": {"updates": 3, "oldest": 2}})).summary
    own, apart = f"{summary['own-models']['node-3']['accuracy']:.1%}", summary["detection"]["poison-apart"]
    copy("keyed-stored")

    user.key_in(user.page.get_by_role("link", name="Runs"))
    user.key_in(user.page.get_by_label("Filter"), "k")
    user.page.keyboard.type("eyed", delay=KEYSTROKE)
    user.key_in(user.page.get_by_role("link", name="Apart"))
    expect(user.node(3)).to_contain_text("and set apart in")
    user.sees(f"{apart:.1%}", '[data-fact="Poison set apart"]')
    user.sees("after round 6", '[data-fact="Backdoor lasted"]')
    user.sees(f"node-3{own}", '[data-chart^="Models of nodes set apart"]')
    user.sees("of its weight", '[data-chart="Nodes discounted"]')
    user.sees("node-232", '[data-chart="Late updates"]')
    user.key_in(user.page.locator("summary", has_text="Scenario"))
    expect(user.page.locator("details pre")).to_be_visible()

    user.key_in(user.page.get_by_role("link", name="Runs"))
    user.key_in(user.page.get_by_label("Compare Apart"), "Space")
    user.key_in(user.page.get_by_label("Compare Stored"), "Space")
    user.key_in("Compare 2 runs")
    for row in (f"Poison set apart{apart:.1%}0.0%", "Backdoor lasted", "Late updates30"):
        user.sees(row, '[data-chart="Results"]')
    user.sees(f"node-3{own}–", '[data-chart="Models of nodes set apart: accuracy"]')
    assert [trace["name"] for trace in user.plotted("backdoor-success")] == ["Apart"]
    with user.page.expect_download() as download:
        user.key_in("Export CSV")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [float(row["poison-apart"]) for row in rows] == [apart, 0]


def test_a_comparison_has_every_score_and_each_nodes_own(user, copy):
    for name, auc in (("near", 0.75), ("far", 0.5)):
        amend(copy(name), sites={f"node-{n}": {"auc": auc, "own": n} for n in range(30)})
    user.visit("compare?run=near&run=far")
    assert len(user.plotted("auc")) == 2
    user.sees("median of the nodes' own scores", '[data-chart="auc"]')
    user.sees("node-290.750.5", """[data-chart="Each node's ROC AUC"]""")
    user.sees("Scroll for all 30 rows", """[data-chart="Each node's own"]""")


def test_a_chart_below_the_window_catches_up_once_its_run_stands_still(user, growing):
    user.visit("run?run=ring")
    drawn = "(rounds) => document.querySelector('[data-chart=time] .plot')?.data?.[0].x.length === rounds"
    user.page.wait_for_function(drawn, arg=3, polling=100)
    growing()
    user.page.wait_for_function(drawn, arg=4, polling=100)
    expect(user.page.locator("[data-chart=time]")).not_to_be_in_viewport()


def test_a_page_follows_again_after_a_request_has_failed(user, growing):
    user.visit("run?run=ring")
    user.sees("3 of 6 rounds")
    user.page.route("**/api/results*", lambda route: route.abort())
    user.sees("does not answer")
    user.sees_status("unknown")
    growing()
    user.page.unroute("**/api/results*")
    user.sees("4 of 6 rounds")
    expect(user.page.locator(".notice")).to_have_count(0)


def test_a_live_page_keeps_the_readers_place_and_a_comparison_follows_too(user, growing, copy):
    user.visit("run?run=ring")
    user.plotted("graph")
    assert user.barriers() == []
    user.key_in(user.page.get_by_role("slider"), "ArrowLeft")
    user.page.locator('[data-fact="Defence"] dd').dblclick()
    growing()
    user.plotted("accuracy", 4)
    user.sees("Round 2", ".slider")
    assert user.page.evaluate("getSelection().toString()").strip() == "tether"
    user.page.get_by_role("slider").press("End")
    growing()
    user.sees("Round 5", ".slider")

    user.visit(f"compare?run=ring&run={copy().name}")
    user.sees("5 of 6", '[data-chart="Results"]')
    growing()
    user.plotted("accuracy", 6)


def test_ten_runs_of_one_long_title_are_told_apart_and_back_keeps_the_choice(user, copy):
    for number in range(10):
        scenario = (
            copy(f"alike-{number}", Stored="A long title that says much about the run " * 3) / "scenario.toml"
        )
        scenario.write_text(scenario.read_text().replace("seed = 0", f"seed = {number}"))
    user.visit("runs")
    user.type(user.page.get_by_label("Filter"), "alike")
    ticks = user.page.get_by_role("checkbox")
    expect(ticks).to_have_count(10)
    assert len(set(user.page.locator(".runs .main").all_inner_texts())) == 10
    for tick in ticks.all():
        user.press(tick)
    user.press("Compare 10 runs")
    names = [trace["name"] for trace in user.plotted("loss")]
    assert sorted(name[-6:] for name in names) == [f"seed {number}" for number in range(10)]
    plot = user.page.locator('[data-chart="loss"] .nsewdrag').bounding_box()
    assert plot["height"] > 200
    assert plot["width"] > 400
    user.page.go_back()
    user.press(user.page.locator(".runs a").first)
    user.sees_status("finished")
    user.page.go_back()
    expect(user.page.get_by_label("Filter")).to_have_value("alike")
    expect(user.page.get_by_role("checkbox", checked=True)).to_have_count(10)


def test_an_attacker_is_coloured_by_the_rounds_in_which_it_was_asked(user, copy):
    def asked_once(lines):
        others = {"rejected": [], "reasons": {}, "attackers": [], "weights": {"node-0": 0.5, "node-1": 0.5}}
        return [line | others for line in lines[:2]] + lines[2:]

    amend(copy("sampled"), asked_once, rejections={"node-3": 1})
    user.visit("run?run=sampled")
    expect(user.node(3)).to_contain_text("rejected in 100% of the 1 round")


def test_names_stay_text_and_every_page_is_accessible_on_a_phone(user, copy, context):
    copy("first", Stored=MARKUP), copy("<b>second", Stored=MARKUP)
    user.page.set_viewport_size(PHONE)

    def check(address, ready):
        user.visit(address)
        user.page.wait_for_selector(ready)
        assert MARKUP in user.page.inner_text("main")
        assert user.page.locator('main :is(img, script, a[href="x"], td b)').count() == 0
        assert user.barriers() == []

    user.load("federation.mode = 'decentralized'\nattack = [{name = 'lie'}]")
    user.press("Sweep")
    user.sees("9 cells", "dialog")
    assert user.barriers() == []
    user.page.keyboard.press("Escape")
    expect(user.button("Sweep")).to_be_focused()
    user.key_in("Get kits")
    user.sees("Each peer's address", "dialog")
    assert user.barriers() == []
    user.key_in("Back")
    user.key_in("TOML")
    assert user.barriers() == []
    user.press("Simple")
    user.field("data.name").fill(MARKUP)
    user.press("Expert")
    check("design", ".field .fault:not(:empty)")
    check("runs", ".runs a")
    check("run?run=first", '[data-chart="time"] [aria-busy="false"]')
    check("compare?run=first&run=<b>second", '[data-page="compare"] [aria-busy="false"] .legendtext')
    assert user.page.text_content(".legendtext").startswith(f"1. {MARKUP[:18]}")
    with context.new_page() as export:
        export.set_content(user.downloaded("Export report"))
        assert User(export, None).barriers() == []


def test_the_token_leaves_the_address_and_the_page_is_useless_without_it(user, browser, console):
    assert user.page.url == f"{console.origin}/"
    with browser.new_page() as stranger:
        stranger.goto(f"{console.origin}/#runs")
        assert "holds the token" in stranger.inner_text(".notice")
