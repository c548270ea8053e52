"""Executes a sweep's runs on a Ray cluster, whose machines need Hedgerow and the data but no shared disk."""

import logging
import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.files import write_atomically
from hedgerow.experiments.sweep.pool import ONE_THREAD
from hedgerow.record.checkpoints import FOLDER as KEPT
from hedgerow.record.reading import CHECKPOINT, SUMMARY
from hedgerow.record.sweeps import Ending
from hedgerow.scenario import Scenario

PRIVATE = (CHECKPOINT, f"{KEPT}/")
POLL_SECONDS = 0.5


class RayPool:
    """A worker pool on Ray. A run's files come back when it ends, so one that is cut short starts again."""

    def __init__(self, address: str, size: int | None = None) -> None:
        if not find_spec("ray"):
            raise SettingError("--ray needs Ray: pip install 'hedgerow[ray]'")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        try:
            ray.init(address, runtime_env={"env_vars": ONE_THREAD}, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise HedgerowError(f"cannot reach a Ray cluster at {address}: {error}") from None
        resources = ray.cluster_resources()
        self.size = size or max(int(resources.get("CPU", 1)), 1)
        self._gpus = resources.get("GPU", 0)
        self._closed = Event()

    def run(self, scenario: Scenario, out: Path, on_round: Callable[[int], None]) -> Ending:
        import ray

        if scenario.device != "cpu" and not self._gpus:
            return Ending("failed", f'device: the cluster has no GPU, so "{scenario.device}" cannot be used')
        task = ray.remote(run_remotely).options(num_cpus=1, num_gpus=int(scenario.device != "cpu"))
        promise = task.remote(scenario.table())
        while not ray.wait([promise], timeout=POLL_SECONDS)[0]:
            if self._closed.is_set():
                return Ending("pending")  # Ray ends a job's tasks when its driver leaves
        try:
            ending, files = ray.get(promise)
        except ray.exceptions.RayError as error:
            return Ending("failed", str(error).strip().splitlines()[-1])
        for name in sorted(files, key=lambda name: name != SUMMARY):  # which marks the folder as a run's
            write_atomically(out / name, files[name], private=name.startswith(PRIVATE))
        return ending

    def close(self) -> None:
        self._closed.set()


def run_remotely(table: dict[str, Any]) -> tuple[Ending, dict[str, bytes]]:
    """Run the scenario `table`, and return its ending and its run directory's files by their paths."""
    from hedgerow.experiments.sweep.worker import log_errors_only, run

    log_errors_only()
    with TemporaryDirectory(prefix="hedgerow-") as folder:
        ending, files = run(table, Path(folder)), filter(Path.is_file, Path(folder).rglob("[!.]*"))
        return ending, {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
