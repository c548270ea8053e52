"""Each node's last error, kept beside the queue so that it outlasts its job and a restart of the server."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hedgerow.common.errors import HedgerowError
from hedgerow.common.files import write_atomically
from hedgerow.jobs.job import Document
from hedgerow.record import Line

FILE = "last-errors.json"


class NodeError(Document):
    job: int | None
    round: int
    detail: str


class _Stored(Document):
    nodes: dict[str, NodeError]


class LastErrors:
    """Without a queue's `folder` nothing is stored: a server with one run reads that run's record again.

    The runs' records hold every error, so a file that is damaged or cannot be written stops nothing.
    """

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder / FILE
        self._nodes: dict[str, NodeError] = {}
        self._has_changed = False
        if self._file and self._file.exists():
            with suppress(HedgerowError):
                self._nodes = _Stored.read(self._file).nodes

    def of(self, name: str) -> dict[str, Any] | None:
        """The `job`, `round` and `detail` of that node's last error."""
        return error.model_dump() if (error := self._nodes.get(name)) else None

    def add(self, job: int | None, line: Line) -> None:
        """Note the errors in one round of `job`."""
        for name, reason in (*line["reasons"].items(), *line.get("evaluation-errors", {}).items()):
            if reason["kind"] == "error":
                self._nodes[name] = NodeError(job=job, round=line["round"], detail=reason["detail"])
                self._has_changed = True

    def save(self) -> None:
        if self._file and self._has_changed:
            with suppress(HedgerowError):
                write_atomically(self._file, _Stored(nodes=self._nodes).encode())
                self._has_changed = False
