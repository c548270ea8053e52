"""The commands that a server takes: the operator's, a device's request to join, and a node's to renew."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from cryptography import x509
from pydantic import Field

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.names import node_index
from hedgerow.federation.invitations import INVITED
from hedgerow.federation.kit import Kit
from hedgerow.federation.permissions import permitted_part
from hedgerow.jobs.job import Document
from hedgerow.jobs.queue import LARGEST_SUBMISSION, Queue, ResultFile, Submission
from hedgerow.network import wire
from hedgerow.network.certificates import name_of
from hedgerow.record.reading import ROUNDS, texts
from hedgerow.server.job_grid import JobGrid
from hedgerow.server.status import StatusTracker
from hedgerow.tasks.settings import NODE, DataSettings, is_function, is_present

log = logging.getLogger(__name__)

LARGEST_REQUEST, ROUNDS_AT_A_TIME = 8192, 200
CANCEL_SECONDS = 10.0
"""How long `cancel` waits for the job to stop, so that it can be fetched at once."""


class Arguments(Document):
    """The arguments of an operator's command."""

    job: int = 0
    after: int = Field(0, ge=0, le=10**9)
    file: str = ""
    node: str = ""
    lift: bool = False
    now: int = 0


class Control:
    """The `Service` of the server whose kit is `kit`. Without a `queue`, it takes no jobs."""

    def __init__(self, kit: Kit, grid: JobGrid, status: StatusTracker, queue: Queue | None) -> None:
        self._kit, self._roster, self._status, self._jobs = kit, grid.roster, status, queue
        self._grid = grid
        self._operations: dict[str, Callable[[Arguments], Any]] = {
            "status": lambda _: status.report(self._grid, queue),
            "job": lambda given: status.report_job(self._grid, self._queue, given.job),
            "serial": lambda _: self._queue.serial,
            "cancel": self._cancel,
            "rounds": self._rounds,
            "revoke": self._revoke,
            "quarantine": self._quarantine,
            "vouch": self._vouch,
        }

    def authorize(self, command: str, caller: x509.Certificate) -> int:
        if command == "join":
            self._roster.check_invited(caller)
        elif command == "renew":
            self._roster.admit(caller)
        else:
            self._roster.check_operator(caller)
            if command not in (*self._operations, "submit", "file", "files"):
                raise HedgerowError(f"the server knows no command {command!r:.40}; match the releases")
        return LARGEST_SUBMISSION if command == "submit" else LARGEST_REQUEST

    def execute(self, command: str, caller: x509.Certificate, request: bytes) -> Iterable[bytes]:
        match command:
            case "join":
                chain = self._roster.join(caller, request)
                log.info("%s has joined", name_of(caller).removeprefix(INVITED))
                self._grid.enforce_roster()
                return [chain]
            case "renew":
                self._grid.note_renewal(certificate := self._roster.renew(caller))
                return [self._roster.chain(certificate)]
            case "file":
                return self._file(Arguments.decode(request))
            case "files":
                return self._files(Arguments.decode(request).job)
            case "submit":
                return [b"%d" % self._submit(Submission.decode(request))]
        return [json.dumps(self._operations[command](Arguments.decode(request))).encode()]

    @property
    def _queue(self) -> Queue:
        if self._jobs is None:
            raise HedgerowError("this server runs its kit's own job; start it with --stay to take others")
        return self._jobs

    def _submit(self, submission: Submission) -> int:
        enrolled = max(map(node_index, self._roster.names()), default=-1) + 1
        parts = [permitted_part(self._kit, job) for job in submission.jobs.values()]
        for part in parts:
            if (size := part.scenario["federation"]["nodes"]) > enrolled:
                raise SettingError(f"federation.nodes: the job is for {size}, and {enrolled} are enrolled")
            self._check_test_set(part.scenario)
        entry = self._queue.add(submission, [part.serial for part in parts])
        log.info("job %d is queued", entry.id)
        return entry.id

    def _check_test_set(self, job: dict[str, Any]) -> None:
        """Refuse at once a job that the server is to score on a file which it lacks."""
        data = DataSettings.parse(job["data"])
        if isinstance(data.test, str):
            key, path, advice = "data.test", data.test, "copy it there, or leave the key out"
        else:
            key, path, advice = "data.name", data.name, f"if each node has its own, put {NODE} in the name"
            is_split = data.test and job["evaluation"].get("by") != "clients"
            if not is_split or data.named or data.own or self._kit.data:
                return
        if not (NODE in path or is_function(path) or is_present(path)):
            raise SettingError(f"{key}: the server is to test on {path}, and has no such data; {advice}")

    def _cancel(self, given: Arguments) -> None:
        if not (entry := self._queue.entry(given.job)).is_open:
            raise SettingError(f"job {entry.id} has ended already: it is {entry.status}")
        self._queue.update(entry.id, status="cancelled")
        self._grid.stop_if_cancelled()
        self._status.wait_for_end(entry.id, CANCEL_SECONDS)

    def _rounds(self, given: Arguments) -> list[Any]:
        if not ((results := self._queue.results(given.job)) / ROUNDS).exists():
            return []
        return list(map(json.loads, islice(texts(results), given.after, given.after + ROUNDS_AT_A_TIME)))

    def _files(self, job: int) -> Iterator[bytes]:
        """All of the job's results in one stream, since a round trip for each file is slow on a long link."""
        if (entry := self._queue.entry(job)).is_open or self._status.job == job:
            raise SettingError(f"job {job} has not ended; wait for it, or cancel it")
        results = self._queue.results(job)
        files = [file for file in sorted(results.rglob("[!.]*")) if file.is_file()]
        if not files:
            cause = "they were deleted" if entry.status == "finished" else "it ended before its first round"
            raise HedgerowError(f"job {job} has no results on the server: {cause}")
        for file in files:
            yield ResultFile.of(file, results).encode()
            yield from _frames_of(file)

    def _file(self, given: Arguments) -> Iterator[bytes]:
        results = self._queue.results(given.job).resolve()
        if "\0" in given.file or not (
            (file := (results / given.file).resolve()).is_relative_to(results) and file.is_file()
        ):
            raise SettingError(f"job {given.job} has no file {given.file!r:.80}")
        return _frames_of(file)

    def _revoke(self, given: Arguments) -> bool:
        self._roster.revoke_with_tokens(given.node, given.now)
        self._grid.enforce_roster()
        log.warning("the operator revoked %s", given.node)
        return given.node in self._roster.names()

    def _quarantine(self, given: Arguments) -> None:
        self._roster.quarantine(given.node, given.lift)
        self._grid.enforce_roster()
        log.warning("the operator %s %s", "took back" if given.lift else "quarantined", given.node)

    def _vouch(self, given: Arguments) -> None:
        self._roster.vouch(given.node, given.lift)
        log.warning("the operator %s for %s", "no longer vouches" if given.lift else "vouches", given.node)


def _frames_of(file: Path) -> Iterator[bytes]:
    with file.open("rb") as source:
        yield from iter(lambda: source.read(wire.FRAME), b"")
