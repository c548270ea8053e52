"""Tables whose runs are kept in a file as they finish, and whose rows are played side by side.

A script has a function `play(data, *run)` that returns a run's figures, and `TABLES`: by name, a table's
head, the function `row(runs, *arguments)` that makes a row, and each row's arguments.
"""

import argparse
import json
import time
from importlib import import_module
from multiprocessing.pool import ThreadPool
from pathlib import Path

from hedgerow.common.children import Child
from hedgerow.experiments.sweep.pool import ONE_THREAD
from hedgerow.experiments.sweep.worker import log_errors_only


class Runs:
    def __init__(self, path, data=None, play=None):
        self.path, self.data, self.play = path, data, play
        lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
        self.known = {tuple(line["run"]): line for line in lines}

    def __call__(self, *run):
        """One run's figures, or None if it is missing and may not be played."""
        if run not in self.known and self.play:
            started = time.process_time()
            figures = self.play(self.data, *run)
            self.known[run] = {"run": run, **figures, "seconds": round(time.process_time() - started, 1)}
            with self.path.open("a") as file:
                print(json.dumps(self.known[run]), file=file)
        return self.known.get(run)


def play_rows(script, out, data, rows):
    module = import_module(script)
    log_errors_only()  # after Flower has set its own level
    for table, arguments in rows:
        module.TABLES[table][1](Runs(out, data, module.play), *arguments)


def main(script, description, tables):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--data", type=Path, default="~/data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2, help="how many processes play rows")
    parser.add_argument("--only", default="", help="play only the rows whose first argument holds this text")
    parser.add_argument("--print", action="store_true", help="play nothing")
    options = parser.parse_args()
    out, data, jobs = options.out, options.data.expanduser(), options.jobs
    out.parent.mkdir(parents=True, exist_ok=True)
    # Plain tuples, since a child cannot unpickle a class of the script that is being run.
    rows = [(name, (*row,)) for name in options.tables for row in tables[name][2] if options.only in row[0]]

    def in_child(job):
        arguments = Path(script).stem, out, data, rows[job::jobs]
        with Child("resumable:play_rows", *arguments, environment=ONE_THREAD) as child:
            child.result()

    with ThreadPool(jobs) as threads:
        threads.map(in_child, () if options.print else range(jobs))
    runs = Runs(out)
    for head, row_of, arguments in map(tables.get, options.tables):
        lines = head, ["---"] * len(head), *filter(None, (row_of(runs, *each) for each in arguments))
        print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")
