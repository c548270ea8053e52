"""The worker pool: warm processes on this machine that execute a sweep's runs."""

from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Protocol

from hedgerow.common.children import Child, ChildEndedError
from hedgerow.record.sweeps import Ending
from hedgerow.scenario import Scenario

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerPool(Protocol):
    """Where a sweep's runs are executed."""

    size: int
    """How many runs it can execute at once, each from a thread of the caller's."""

    def run(self, scenario: Scenario, out: Path, on_round: Callable[[int], None]) -> Ending:
        """Run or resume `scenario` in `out`, and tell `on_round` each round's number."""

    def close(self) -> None:
        """Stop all work, so that every call of `run` returns."""


class LocalPool:
    """Starts workers as they are needed and keeps them. One that dies costs its own run and no other."""

    def __init__(self, size: int | None = None) -> None:
        from joblib import cpu_count  # which knows a container's limit

        self.size = size or cpu_count()
        self._idle: SimpleQueue[tuple[Child, Connection]] = SimpleQueue()
        self._workers: list[Child] = []
        self._lock = Lock()
        self._closed = False

    def run(self, scenario: Scenario, out: Path, on_round: Callable[[int], None]) -> Ending:
        if (taken := self._take()) is None:
            return Ending("pending")
        worker, connection = taken
        with suppress(EOFError, ConnectionError):
            connection.send((scenario.table(), out))
            while isinstance(answer := connection.recv(), int):
                on_round(answer)
            self._idle.put(taken)
            return answer
        ended = ChildEndedError(worker.wait())
        return Ending(
            "failed", f"{ended}; if memory ran out, lower --jobs" if ended.exitcode < 0 else str(ended)
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.wait()

    def _take(self) -> tuple[Child, Connection] | None:
        with self._lock:
            if self._closed:
                return None
            with suppress(Empty):
                return self._idle.get_nowait()
            connection, theirs = Pipe()
            with theirs:
                worker = Child("hedgerow.experiments.sweep.worker:serve", theirs, environment=ONE_THREAD)
            self._workers.append(worker)
            return worker, connection
