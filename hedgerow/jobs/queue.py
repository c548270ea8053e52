"""A standing server's jobs on disk, so that the queue survives a crash.

NUMBER/submission.json   the signed job, or a sweep's jobs
NUMBER/entry.json        its status
NUMBER/results/          its run directory, or its sweep directory
last-errors.json         each node's last error
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Condition
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.files import write_atomically
from hedgerow.jobs.job import Document
from hedgerow.jobs.signing import Job
from hedgerow.record.folders import check_vacant, locked, read_manifest

FORMAT = 1
MANIFEST, SUBMISSION, ENTRY, RESULTS = "queue.json", "submission.json", "entry.json", "results"

MOST_WAITING, LARGEST_SUBMISSION = 1_000, 64 << 20

REPLAYED = "the job is no newer than one that was submitted before; a job cannot be replayed"

JobStatus = Literal["queued", "running", "finished", "failed", "cancelled"]


class Submission(Document):
    """One job, or the jobs of a sweep in the order in which they run."""

    title: str = Field(max_length=200)
    jobs: dict[Annotated[str, Field(pattern="^[0-9a-z]{0,64}$")], Job] = Field(min_length=1)
    """By the name of its run directory within the sweep. A job on its own has the name ""."""
    sweep: dict[str, Any] | None = None
    """The sweep directory's manifest."""


class QueueEntry(Document):
    """A submission's place in the queue."""

    id: int
    title: str
    runs: int
    serial: int
    """That of its last job."""
    submitted: float
    status: JobStatus = "queued"
    ended: float | None = None
    error: str | None = None
    starts: int = 0
    """How many times in a row the server has started on it, and died with no more rounds recorded."""
    recorded: int = 0
    """The most rounds that it had on record at any start."""

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


class ResultFile(Document):
    """Precedes the bytes of each file, in the stream in which a job's results are fetched."""

    name: str
    size: int
    private: bool
    modified: float = Field(ge=0, lt=2**33)
    """In seconds of the Unix epoch."""

    @classmethod
    def of(cls, file: Path, results: Path) -> Self:
        name, status = file.relative_to(results).as_posix(), file.stat()
        is_private = not status.st_mode & 0o044
        return cls(name=name, size=status.st_size, private=is_private, modified=status.st_mtime)


class Queue:
    """First in, first out. Get one with `open`; any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._changed = Condition()
        self._entries: dict[int, QueueEntry] = {}
        names = (file.parent.name for file in path.glob(f"*/{ENTRY}"))
        for number in sorted(map(int, filter(str.isdecimal, names))):
            entry = QueueEntry.read(path / str(number) / ENTRY)
            self._entries[number] = entry.model_copy(update={"id": number})

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        if (path / MANIFEST).exists():
            read_manifest(path / MANIFEST, "queue", FORMAT)
        else:
            check_vacant(path)
            write_atomically(path / MANIFEST, b'{"format": %d}\n' % FORMAT)
        with locked(path, "server"):
            yield cls(path)

    def entries(self) -> list[QueueEntry]:
        with self._changed:
            return list(self._entries.values())

    def entry(self, number: int) -> QueueEntry:
        if (entry := self._entries.get(number)) is None:
            raise SettingError(f"there is no job {number}; `hedgerow status` lists the jobs")
        return entry

    @property
    def serial(self) -> int:
        """The greatest serial number of any job that was submitted."""
        return max((entry.serial for entry in self.entries()), default=0)

    def add(self, submission: Submission, serials: list[int]) -> QueueEntry:
        """Queue `submission`, whose jobs have `serials`. It is on disk before this returns."""
        with self._changed:
            if serials != sorted(set(serials)) or serials[0] <= self.serial:
                raise HedgerowError(REPLAYED)
            if sum(entry.is_open for entry in self._entries.values()) >= MOST_WAITING:
                raise SettingError(f"the queue holds {MOST_WAITING:,} jobs, which is its limit")
            number = max(self._entries, default=0) + 1
            write_atomically(self.path / str(number) / SUBMISSION, submission.encode())
            counts = {"runs": len(serials), "serial": serials[-1], "submitted": time.time()}
            return self._save(QueueEntry(id=number, title=submission.title, **counts))

    def first(self, seconds: float | None = 0) -> QueueEntry | None:
        """The oldest entry that has not ended, waiting up to `seconds` for one."""
        with self._changed:
            return self._changed.wait_for(
                lambda: next((entry for entry in self._entries.values() if entry.is_open), None), seconds
            )

    def update(self, number: int, **changes: Any) -> QueueEntry:
        """Change an entry, unless it has ended: a cancelled job stays cancelled."""
        with self._changed:
            if not (entry := self.entry(number)).is_open:
                return entry
            entry = entry.model_copy(update=changes)
            return self._save(entry if entry.is_open else entry.model_copy(update={"ended": time.time()}))

    def submission(self, number: int) -> Submission:
        return Submission.read(self.path / str(number) / SUBMISSION)

    def results(self, number: int) -> Path:
        return self.path / str(self.entry(number).id) / RESULTS

    def _save(self, entry: QueueEntry) -> QueueEntry:
        write_atomically(self.path / str(entry.id) / ENTRY, entry.encode())
        self._entries[entry.id] = entry
        self._changed.notify_all()
        return entry
