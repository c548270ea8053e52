"""What a server tells its operator: each node's state, the queue, and the running job's progress."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Condition
from typing import Any

from hedgerow.common.names import node_index
from hedgerow.jobs.messages import VERSION
from hedgerow.jobs.queue import Queue, QueueEntry
from hedgerow.record import Line
from hedgerow.server.job_grid import JobGrid
from hedgerow.server.last_errors import LastErrors

MOST_ENDED = 100
"""How many of the jobs that have ended are listed. Any can be fetched."""


class StatusTracker:
    """Follows the run that is going. The verdicts on the nodes are of that run, or of the last one."""

    def __init__(self, queue: Queue | None = None) -> None:
        self._started = time.time()
        self.progress: dict[str, int] = {}
        self.job: int | None = None
        """The job that the server is working on."""
        self.quorum: Callable[[], int] = int
        self.stall: Callable[[], str | None] = lambda: None
        """What the round is waiting for, if it cannot go on."""
        self._changed = Condition()
        self._errors = LastErrors(queue.path if queue else None)
        self.begin({})

    @contextmanager
    def working_on(self, job: int) -> Iterator[None]:
        self.job, self.progress = job, {}
        try:
            yield
        finally:
            with self._changed:
                self.job, self.quorum, self.stall = None, int, lambda: None
                self._changed.notify_all()

    def wait_for_end(self, job: int, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.job != job, seconds)

    def begin(self, progress: dict[str, int], recorded: Iterable[Line] = ()) -> None:
        """A run starts, or is resumed after the lines `recorded`.

        `progress` has which `run` of its job it is, its `round` and its `rounds`.
        """
        self.progress = progress
        self._latest: dict[str, tuple[int, dict[str, str]]] = {}
        self._accepted: Counter[str] = Counter()
        self._rejected: Counter[str] = Counter()
        self._apart: Counter[str] = Counter()
        self._late: Counter[str] = Counter()
        self._ages: dict[str, int] = {}
        for line in recorded:
            self._count(line)
        self._errors.save()

    def observe(self, line: Line) -> None:
        self._count(line)
        self._errors.save()

    def _count(self, line: Line) -> None:
        self.progress = self.progress | {"round": line["round"]}
        accepted = line["weights"].keys() - line["reasons"].keys()
        self._accepted.update(accepted)
        self._rejected.update(line["rejected"])
        self._apart.update(line.get("apart", ()))
        self._late.update(line.get("late", ()))
        self._ages = self._ages | dict.fromkeys(line["weights"], 0) | line.get("ages", {})
        discounts = line.get("discounts", {})
        verdicts = {name: {"kind": "accepted", "detail": discounts.get(name, "")} for name in accepted}
        verdicts |= line["reasons"]
        self._latest = self._latest | {name: (line["round"], verdict) for name, verdict in verdicts.items()}
        self._errors.add(self.job, line)

    def report(self, grid: JobGrid, queue: Queue | None) -> dict[str, Any]:
        entries = queue.entries() if queue else []
        listed = [entry for entry in entries if not entry.is_open][-MOST_ENDED:]
        listed += [entry for entry in entries if entry.is_open]
        return {
            "version": VERSION,
            "standing": queue is not None,
            "started": self._started,
            "now": time.time(),
            "waiting": self._waiting(grid),
            "nodes": self._nodes(grid),
            "jobs": [self._job(entry) for entry in sorted(listed, key=lambda entry: entry.id)],
            **({} if queue else {"progress": self.progress}),
        }

    def report_job(self, grid: JobGrid, queue: Queue, job: int) -> dict[str, Any]:
        """One of the report's jobs, with how many are `ahead` of it and what the server is `waiting` for."""
        ahead = sum(entry.is_open and entry.id < job for entry in queue.entries())
        return self._job(queue.entry(job)) | {"ahead": ahead, "waiting": self._waiting(grid)}

    def _job(self, entry: QueueEntry) -> dict[str, Any]:
        fields = entry.model_dump(exclude={"serial", "starts", "recorded"})
        return (
            fields | {"status": "running", "ended": None, **self.progress} if entry.id == self.job else fields
        )

    def _waiting(self, grid: JobGrid) -> str | None:
        ready, quorum = len(grid.get_node_ids()), self.quorum()
        return f"{ready} of the {quorum} nodes needed are ready" if ready < quorum else self.stall()

    def _nodes(self, grid: JobGrid) -> list[dict[str, Any]]:
        roster, connections, departures = grid.roster, grid.connections(), grid.departures()
        expiries, late, nodes = grid.expiries(), set(grid.late()), []
        loading = grid.undecided() if grid.has_job else set()
        for name in sorted(roster.names(), key=node_index):
            node = node_index(name)
            response, (number, verdict) = grid.responses.get(node), self._latest.get(name, (None, None))
            state = "revoked" if not roster.serials(name) else "connected" if node in connections else "away"
            nodes.append(
                {
                    "name": name,
                    "state": state,
                    "since": connections.get(node) or departures.get(node, self._started),
                    "quarantined": name in roster.quarantined,
                    "trusted": name in roster.trusted,
                    "late": node in late,
                    "loading": node in loading,
                    "version": response and response.version,
                    "declined": grid.refusals.get(node),
                    "last-round": number,
                    "accepted": self._accepted[name],
                    "rejected": self._rejected[name],
                    "apart": self._apart[name],
                    "late-updates": self._late[name],
                    "age": self._ages.get(name, 0),
                    "verdict": verdict,
                    "last-error": self._errors.of(name),
                    "device": {
                        key.removeprefix("device-"): value
                        for key, value in grid.devices.get(node, {}).items()
                    },
                    "expires": expiries[name].timestamp() if name in expiries else None,
                }
            )
        return nodes
