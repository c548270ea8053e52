"""What an operator does to a running server, from their own machine: jobs, status, and who takes part."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.files import write_atomically
from hedgerow.common.names import OPERATOR, node_index
from hedgerow.common.text import plural
from hedgerow.federation.kit import AUTHORITY, Kit
from hedgerow.jobs.code import weights_of
from hedgerow.jobs.queue import LARGEST_SUBMISSION, ResultFile, Submission
from hedgerow.jobs.signing import Job
from hedgerow.network.commands import send
from hedgerow.network.diagnosis import UnreachableError
from hedgerow.record import Line
from hedgerow.record.folders import check_vacant
from hedgerow.scenario import Scenario

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Operator:
    """The holder of an operator's kit. Each method is one or more commands to the kit's server."""

    kit: Kit

    @classmethod
    def load(cls, folder: Path, changes: Mapping[str, Any] | None = None) -> Self:
        """`folder` is the operator's kit, or the folder that `provision` made."""
        if (folder / AUTHORITY).is_dir():
            folder /= OPERATOR
        if not folder.exists() and (folder.parent / AUTHORITY).is_dir():
            raise SettingError(
                f"there is no {folder}; `hedgerow kits renew {folder.parent} operator` makes it"
            )
        return cls(Kit.load(folder, "operator", changes))

    def status(self) -> dict[str, Any]:
        """The nodes, the queue and the running job's progress, as `hedgerow status --json` prints them."""
        return self._ask("status")

    def size(self) -> int:
        """The `federation.nodes` that takes in every node which is not revoked."""
        members = (node["name"] for node in self.status()["nodes"] if node["state"] != "revoked")
        return max(map(node_index, members), default=0) + 1

    def submit(self, scenario: Scenario) -> int:
        """Sign `scenario`, queue it, and return its job's id."""
        return self.submit_sweep(scenario.title, {"": scenario}, None)

    def submit_sweep(self, title: str, runs: Mapping[str, Scenario], manifest: dict[str, Any] | None) -> int:
        """Queue `runs`, by their names in the sweep directory that `manifest` describes, as one job."""
        first = max(time.time_ns() // 1000, self._ask("serial") + 1)
        jobs, size = {}, 0
        for serial, (name, scenario) in enumerate(runs.items(), first):
            # As it grows, since huge weights, or a sweep's many copies of them, would fill the memory.
            _check_size(size + (file.stat().st_size if (file := weights_of(scenario)) else 0))
            jobs[name] = Job.signed(scenario, self.kit.credentials, serial)
            size += len(jobs[name].encode())
        request = Submission(title=title[:200], jobs=jobs, sweep=manifest).encode()
        _check_size(len(request))
        return json.loads(b"".join(self._send("submit", request)))

    def cancel(self, job: int) -> None:
        """Take a job out of the queue, or stop it. What it has recorded can still be fetched."""
        self._ask("cancel", job=job)

    def rounds(self, job: int, after: int = 0) -> list[Line]:
        """The next rounds after the first `after` in the job's record, as far as it is written."""
        return self._ask("rounds", job=job, after=after)

    def file(self, job: int, name: str) -> bytes:
        """One file of the job's results, as far as it is written."""
        return b"".join(self._send("file", json.dumps({"job": job, "file": name}).encode()))

    def fetch(self, job: int, out: Path) -> None:
        """Copy the run or sweep directory of a job that has ended into the new folder `out`."""
        check_vacant(out)
        draft = out.resolve().with_name(f".{out.resolve().name}.draft-{time.time_ns()}")
        try:
            for file, content in _files_in(self._send("files", json.dumps({"job": job}).encode())):
                if "\0" in (name := file.name) or draft not in (draft / name).resolve().parents:
                    raise HedgerowError(f"the server names a file outside the job's folder: {name!r:.80}")
                write_atomically(draft / name, content, private=file.private)
                os.utime(draft / name, (file.modified, file.modified))  # by which the console lists runs
            out.mkdir(exist_ok=True)
            for entry in draft.iterdir():
                entry.replace(out / entry.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def follow(self, job: int, show: Callable[[Line], None], tell: Callable[[str], None]) -> dict[str, Any]:
        """`show` each round of a job and `tell` what it waits for, and return its entry once it ends.

        It outlasts a restart of the server, for up to `network.patience` seconds.
        """
        shown, told, heard = 0, "", time.monotonic()
        while True:
            try:
                entry = self._ask("job", job=job)
                while lines := self.rounds(job, shown):
                    for line in lines:
                        show(line)
                    shown += len(lines)
                if entry["status"] not in ("queued", "running"):
                    return entry
                news, heard = _news(entry), time.monotonic()
            except UnreachableError as error:
                if time.monotonic() > heard + self.kit.scenario.network.patience:
                    raise
                news = f"{error}; trying again"
            if news and news != told:
                tell(told := news)
            time.sleep(POLL_SECONDS)

    def revoke(self, name: str) -> bool:
        """Cut the node `name` off at once, void any token for it, and say whether it was ever enrolled."""
        return self._ask("revoke", node=name, now=time.time_ns())

    def quarantine(self, name: str, lift: bool = False) -> None:
        """Send the node `name` no more models or jobs, or with `lift`, take it back."""
        self._ask("quarantine", node=name, lift=lift)

    def vouch(self, name: str, lift: bool = False) -> None:
        """Have the defence trust the node `name` from the next round on, or with `lift`, no longer."""
        self._ask("vouch", node=name, lift=lift)

    def _ask(self, command: str, **arguments: Any) -> Any:
        return json.loads(b"".join(self._send(command, json.dumps(arguments).encode())))

    def _send(self, command: str, request: bytes) -> Iterator[bytes]:
        network = self.kit.scenario.network
        return send(network.server, self.kit.credentials, command, request, network.proxy)


def _files_in(frames: Iterator[bytes]) -> Iterator[tuple[ResultFile, bytes]]:
    for header in frames:
        file, content = ResultFile.decode(header), bytearray()
        while len(content) < file.size and (frame := next(frames, b"")):
            content += frame
        if len(content) != file.size:
            raise HedgerowError(f"{file.name!r:.80} changed on the server while it was fetched; try again")
        yield file, bytes(content)


def _check_size(size: int) -> None:
    if size > LARGEST_SUBMISSION:
        raise SettingError(f"the job takes at least {size:,} bytes; the limit is {LARGEST_SUBMISSION:,}")


def _news(entry: Mapping[str, Any]) -> str:
    if entry["status"] == "queued":
        return f"waiting for {plural(entry['ahead'], 'earlier job')}" if entry["ahead"] else ""
    if entry["waiting"]:
        return f"waiting: {entry['waiting']}"
    return f"run {entry['run']} of {entry['runs']}" if entry["runs"] > 1 and "run" in entry else ""
