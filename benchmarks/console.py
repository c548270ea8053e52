"""Times the console: `python -m benchmarks.console`.

First, how long a large run takes to open. Each record is a real run's first rounds, repeated. Each visit
opens a copy that the console has not read, in a browser with an empty cache, and lasts until every chart is
drawn. It begins with a click in the list of runs, or with the run's own address, which must load Plotly too.

Then, how long three pages take to say that a client was killed, that another froze, and that their server was
killed. A kill is timed from the signal. A freeze is timed from the moment that the server's status has it,
which is when the client misses its deadline.
"""

import json
import logging
import os
import shutil
import signal
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from hedgerow.experiments.launch import run
from hedgerow.federation.operator import Operator
from hedgerow.record import read_run
from hedgerow.record.reading import SUMMARY
from hedgerow.scenario import Scenario, dump, override
from tests.browser import chromium
from tests.console.consoles import console_in
from tests.faults import ledger
from tests.faults.cluster import LEDGER, Cluster
from tests.grids import eventually

NODES, ROUNDS, PLAYED, VISITS = 100, 2000, 10, 3
DRAWN = """(depth) => document.querySelector(".plot")
    && [...document.querySelectorAll(".plot[aria-busy=true]")]
        .every((plot) => plot.getBoundingClientRect().top > depth)"""
HEIGHT = 768
FEDERATIONS = {"server": {}, "ring": {"mode": "decentralized", "topology": "ring"}}
NEWS = {
    "a client is killed": "node-2( has been )?away",
    "another freezes": "node-1( is connected, but has been late|connected.{0,30}late)",
    "the server is killed": "has not answered|does not answer|was killed",
}
"""What a page says of each fault."""
WATCH = """(news) => {
    window.seen = {};
    new MutationObserver(() => {
        for (const [fault, words] of Object.entries(news))
            if (RegExp(words).test(document.body.textContent)) seen[fault] ??= Date.now() / 1000;
    }).observe(document.body, { subtree: true, childList: true, characterData: true });
}"""


def write_record(federation, path):
    table = {
        "rounds": PLAYED,
        "federation": {"nodes": NODES, **federation},
        "model": {"hidden": [8]},
        "attack": [{"name": "constant"}],
    }
    run(Scenario.parse(table), path)
    (path / "scenario.toml").write_text(dump(Scenario.parse(table | {"rounds": ROUNDS})))
    lines = read_run(path).rounds
    with (path / "rounds.jsonl").open("w") as file:
        for number in range(1, ROUNDS + 1):
            line = lines[(number - 1) % PLAYED]
            for view in (line, *line.get("peers", {}).values()):  # so that no cache finds two alike
                view["round"] = number
            print(json.dumps(line, separators=(",", ":")), file=file)


def seconds_to_open(browser, console, name, way):
    """Until the charts in the window are drawn, and until all are."""
    page = browser.new_page(viewport={"width": 1366, "height": HEIGHT})
    if way == "list":
        page.goto(f"{console.link}#runs")
        page.wait_for_function("() => window.Plotly")
    started = time.perf_counter()
    if way == "list":
        page.click(f'[data-run="{name}"] a')
    else:
        page.goto(f"{console.link}#run?run={name}")
    seconds = []
    for depth in (HEIGHT, 10**6):
        page.wait_for_function(DRAWN, arg=depth)
        seconds.append(time.perf_counter() - started)
    page.close()
    return seconds


def time_opening(browser, home):
    with console_in(home) as console:
        for kind, federation in FEDERATIONS.items():
            write_record(federation, record := home / kind)
            size = (record / "rounds.jsonl").stat().st_size / 1e6
            for way in ("list", "address"):
                names = [f"{kind}-{way}-{visit}" for visit in range(VISITS)]
                for name in names:
                    shutil.copytree(record, console.runs / name, copy_function=os.link)
                times = [seconds_to_open(browser, console, name, way) for name in names]
                window, whole = map(median, zip(*times, strict=True))
                slowest = max(seconds for _, seconds in times)
                print(
                    f"{kind}, {size:.0f} MB, by {way}: {window:.2f} s for the window, {whole:.2f} s for all"
                    f" (at most {slowest:.2f})"
                )


def seconds_to_tell(browser, home):
    """By fault and page, the delay, on a standing federation of three that is in the middle of a job."""
    with (
        Cluster(home, 3, 1, pace=0.3) as cluster,
        console_in(home, "--kit", cluster.kit("operator")) as console,
    ):
        server = cluster.command("server", cluster.kit("server"), "--stay", "--out", console.runs / "queue")
        server.says("waiting for a job")
        clients, operator = cluster.clients(), Operator.load(cluster.kit("operator"))
        job = {"rounds": 4000, "federation.nodes": 3, "defence.rule": "fedavg", "network.deadline": 2}
        operator.submit(Scenario.parse(override(LEDGER, job)).anchored(Path(ledger.__file__).parent))
        eventually(lambda: all(node["accepted"] for node in operator.status()["nodes"]))
        name = next(console.runs.rglob(SUMMARY)).parent.relative_to(console.runs)
        addresses = {"federation": "federation", "job": "job?run=1", "run": f"run?run={name}"}
        pages = {title: browser.new_page() for title in addresses}
        for title, page in pages.items():
            page.goto(f"{console.link}#{addresses[title]}")
            page.wait_for_selector("[data-device], .plot[aria-busy=false]")
            page.evaluate(WATCH, NEWS)

        def freeze():
            os.kill(clients[1].pid, signal.SIGSTOP)
            eventually(lambda: operator.status()["nodes"][1]["late"])

        delays = {}
        for fault, cause in zip(NEWS, (clients[2].kill, freeze, server.kill), strict=True):
            cause()
            known = time.time()
            for title, page in pages.items():
                seen = page.wait_for_function("(fault) => seen[fault]", arg=fault, polling=100)
                delays[fault, title] = seen.json_value() - known
        for page in pages.values():
            page.close()
        return delays


def time_telling(browser, home):
    trials = [seconds_to_tell(browser, home / f"trial-{trial}") for trial in range(VISITS)]
    for fault, title in trials[0]:
        print(f"{fault}: the {title} page says so within {max(each[fault, title] for each in trials):.2f} s")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    with TemporaryDirectory() as home, chromium() as browser:
        time_opening(browser, Path(home))
        time_telling(browser, Path(home))
