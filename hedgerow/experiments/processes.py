"""Starts a process for each kit, and sees to it that none outlives its run."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from hedgerow.errors import HedgerowError, SettingError
from hedgerow.scenario import Scenario

MAX_PROCESSES = 200
ENDED = "ended"
"""The file that the nursery leaves in the kit of a node whose process is gone."""


def check_count(nodes: int) -> None:
    if nodes > MAX_PROCESSES:
        raise SettingError(f"{nodes} nodes are more than the {MAX_PROCESSES} that run as local processes")


class Processes:
    """Holds a nursery: a process that loads torch and the data once, and then forks the nodes.

    The nursery ends its children when its standard input closes, which happens however this process dies.
    It has its own session, so that Ctrl-C reaches this process alone.
    """

    def __init__(self, count: int) -> None:
        check_count(count)
        command = [sys.executable, "-P", "-m", "hedgerow.experiments.nursery"]
        self._nursery = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        self._temporary = TemporaryDirectory(prefix="hedgerow-")
        self.folder = Path(self._temporary.name)
        """Where the nodes' kits are to go. It is deleted once they have all ended."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._temporary:
            self._nursery.communicate()

    def start(self, names: Sequence[str], scenario: Scenario, out: Path, changes: Mapping[str, Any]) -> None:
        """Start the nodes `names`, with `changes` to their kits. What they store goes under `out`."""
        changes = {"data.code": scenario.data.code, "model.code": scenario.model.code, **changes}
        order = {"kits": [str(self.folder / name) for name in names], "changes": changes, "out": str(out)}
        assert self._nursery.stdin
        with suppress(BrokenPipeError):  # `wait_until` reports it
            self._nursery.stdin.write(json.dumps(order).encode() + b"\n")

    def has_ended(self, name: str) -> bool:
        """Whether the process of the node `name` is gone. It is an error if any has failed."""
        if self._nursery.poll():
            raise HedgerowError("a node's process failed; its error is above")
        return (self.folder / name / ENDED).exists()

    def wait_until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            if self._nursery.poll() is not None:
                raise HedgerowError("a node's process could not start; its error is above")
            time.sleep(0.02)
