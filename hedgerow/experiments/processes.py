"""Starts a process for each kit, and sees to it that none outlives its run."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from hedgerow.errors import HedgerowError, SettingError

MAX_PROCESSES = 200


class Processes:
    """Holds a nursery: a process that loads torch and the data once, and then forks the nodes.

    The nursery ends its children when its standard input closes, which happens however this process dies.
    It has its own session, so that Ctrl-C reaches this process alone.
    """

    def __init__(self, count: int) -> None:
        if count > MAX_PROCESSES:
            raise SettingError(f"{count} nodes are more than the {MAX_PROCESSES} that run as local processes")
        command = [sys.executable, "-P", "-m", "hedgerow.experiments.nursery"]
        self._nursery = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._nursery.communicate()

    def start(self, kits: Sequence[Path], changes: Mapping[str, Any], out: Path) -> None:
        """Start the nodes of `kits`, with `changes` to their scenario. What they store goes under `out`."""
        order = {"kits": list(map(str, kits)), "changes": changes, "out": str(out)}
        assert self._nursery.stdin
        with suppress(BrokenPipeError):  # `wait_until` reports it
            self._nursery.stdin.write(json.dumps(order).encode() + b"\n")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            if self._nursery.poll() is not None:
                raise HedgerowError("a node's process could not start; its error is above")
            time.sleep(0.02)
