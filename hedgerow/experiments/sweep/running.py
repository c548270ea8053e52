"""Runs whatever a sweep directory lacks of a plan."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from hedgerow.experiments.sweep.planning import Plan
from hedgerow.experiments.sweep.pool import WorkerPool
from hedgerow.record.folders import check_vacant, locked, read_manifest
from hedgerow.record.sweeps import (
    FORMAT,
    MANIFEST,
    RUNS,
    Cell,
    Sweep,
    ending_of,
    is_sweep,
    read_cell,
    read_sweep,
    write_ending,
    write_manifest,
)
from hedgerow.scenario import Scenario


class Watcher(Protocol):
    """Is told of a sweep's progress."""

    def begin(self, waiting: dict[str, Scenario], reused: int) -> None:
        """`waiting` are the runs to do, by name, and `reused` counts those that were done before."""

    def advance(self, run: str, round: int) -> None:
        """Called from any thread."""

    def end(self, run: str, cell: Cell) -> None: ...


def sweep(plan: Plan, out: Path, open_pool: Callable[[], WorkerPool], watcher: Watcher) -> Sweep:
    """Keep the runs in `out` that are done, resume those cut short, and try those that failed again."""
    runs = plan.runs()
    with _opened(out):
        write_manifest(out, plan.manifest())
        waiting = {name: runs[name] for name in runs if read_cell({}, out / RUNS / name).status != "done"}
        for name in waiting:
            ending_of(out / RUNS / name).unlink(missing_ok=True)
        watcher.begin(waiting, len(runs) - len(waiting))
        if waiting:
            _run_all(waiting, out.absolute() / RUNS, open_pool(), watcher)
        return read_sweep(out)


def _run_all(waiting: dict[str, Scenario], folder: Path, pool: WorkerPool, watcher: Watcher) -> None:
    with ThreadPoolExecutor(pool.size) as threads:
        try:
            names = {
                threads.submit(pool.run, scenario, folder / name, partial(watcher.advance, name)): name
                for name, scenario in waiting.items()
            }
            for future in as_completed(names):
                run = folder / names[future]
                write_ending(run, future.result())
                watcher.end(run.name, read_cell({}, run))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            pool.close()


@contextmanager
def _opened(out: Path) -> Iterator[None]:
    if is_sweep(out):
        read_manifest(out / MANIFEST, "sweep", FORMAT)
    else:
        check_vacant(out)
    with locked(out, "sweep"):
        yield
