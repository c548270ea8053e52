"""Times how long a large run takes to open: `python -m tests.console.opening`.

Each record is a real run's first rounds, repeated. The clock runs from asking for the page, in a browser with
an empty cache, until every chart is drawn. Each visit opens a copy that the console has not read before.
"""

import json
import shutil
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from hedgerow.experiments.launch import run
from hedgerow.record import read_run
from hedgerow.scenario import Scenario
from tests.browser import chromium
from tests.console.consoles import console_in

NODES, ROUNDS, PLAYED, VISITS = 100, 2000, 10, 3
FEDERATIONS = {"server": {}, "ring": {"mode": "decentralized", "topology": "ring"}}


def write_record(federation, path):
    table = {
        "rounds": PLAYED,
        "federation": {"nodes": NODES, **federation},
        "model": {"hidden": [8]},
        "attack": [{"name": "constant"}],
    }
    run(Scenario.parse(table), path)
    lines = read_run(path).rounds
    with (path / "rounds.jsonl").open("w") as file:
        for number in range(ROUNDS):
            print(
                json.dumps(lines[number % PLAYED] | {"round": number + 1}, separators=(",", ":")), file=file
            )


def seconds_to_open(browser, console, name):
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    started = time.perf_counter()
    page.goto(f"{console.link}#run?run={name}")
    page.wait_for_function("() => document.querySelector('[data-shown]')")
    seconds = time.perf_counter() - started
    page.close()
    return seconds


if __name__ == "__main__":
    with TemporaryDirectory() as home, console_in(Path(home)) as console, chromium() as browser:
        for name, federation in FEDERATIONS.items():
            write_record(federation, record := Path(home, name))
            times = []
            for visit in range(VISITS):
                shutil.copytree(record, console.runs / f"{name}-{visit}")
                times.append(seconds_to_open(browser, console, f"{name}-{visit}"))
            size = (record / "rounds.jsonl").stat().st_size / 1e6
            print(f"{name}, {size:.0f} MB: median {median(times):.2f} s of", *(f"{t:.2f}" for t in times))
