"""A worker of the pool: it executes one of a sweep's runs after another."""

import gc
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from hedgerow.experiments import launch
from hedgerow.record.sweeps import Ending, attempt
from hedgerow.scenario import build


def log_errors_only() -> None:
    """A worker's process logs only errors: the sweep reports its cells."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    logging.getLogger("hedgerow").setLevel(logging.ERROR)


def run(table: dict[str, Any], out: Path, on_round: Callable[[int], None] = lambda _: None) -> Ending:
    """Run or resume the scenario `table` in `out`. Whatever goes wrong is told in the ending."""
    table = {"rollback-megabytes": 0} | table  # cells are many, and can be run again
    observers = [lambda line: on_round(line["round"])]
    return attempt(lambda: launch.run(build(table, Path.cwd()), out, resume=True, observers=observers))


def serve(pool: Connection) -> None:
    """Execute each run that `pool` orders, and send it the rounds' numbers and then the ending."""

    def answer(what: int | Ending) -> None:
        with suppress(ConnectionError):  # the sweep was killed, and the parent watchdog is about to act
            pool.send(what)

    os.dup2(2, 1)  # what a user's code prints stays out of the sweep's results
    log_errors_only()
    with suppress(EOFError, ConnectionError):
        while True:
            table, out = pool.recv()
            ending = run(table, out, answer)
            sys.stdout.flush()
            answer(ending)
            gc.collect()
