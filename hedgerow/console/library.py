"""The runs and sweeps that the console shows. A request names one by its path under the runs folder."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from hedgerow import scenario as scenarios
from hedgerow.common.errors import SettingError
from hedgerow.console.commands import DESIGN, SWEEP_DESIGN, Command, Commands
from hedgerow.console.endings import KILLED, read_ending
from hedgerow.console.permissions import is_within
from hedgerow.federation.kit import MANIFEST as KIT_MANIFEST
from hedgerow.record import Run
from hedgerow.record.folders import is_in_use
from hedgerow.record.reading import SCENARIO, SUMMARY, read_summary
from hedgerow.record.resuming import KIT
from hedgerow.record.sweeps import MANIFEST, RUNS, Sweep, is_sweep, read_sweep
from hedgerow.reports.following import Follower

DEPTH = 3
LIVE = ("running", "stopping")

_follower = lru_cache(16)(Follower)  # more than a comparison holds


@lru_cache(64)
def _sweep(path: Path, _stamps: object) -> Sweep:
    return read_sweep(path)


class MissingError(SettingError):
    """A request names no run that the console may show."""


@dataclass(frozen=True)
class LibraryEntry:
    """A sweep or a run directory. It holds only the console's own files until its command has begun."""

    name: str
    path: Path
    command: Command | None
    attached: bool

    @property
    def is_awaited(self) -> bool:
        """Whether it is an attached folder in which nothing has run yet."""
        return not _holds_results(self.path)

    @property
    def is_sweep(self) -> bool:
        return is_sweep(self.path) or (self.path / SWEEP_DESIGN).is_file()

    @property
    def is_local(self) -> bool:
        """Whether it is no part of a sweep or of a real federation, and so may be resumed here."""
        if self.attached or self.is_sweep:
            return not self.attached and (self.path / SWEEP_DESIGN).is_file()
        return not is_sweep(self.path.parent.parent) and self.runtime != KIT

    @property
    def runtime(self) -> str:
        return read_summary(self.path)["runtime"] if (self.path / SUMMARY).exists() else "local"

    @property
    def began(self) -> float:
        """When it was last started or resumed. The folder's own time moves with every checkpoint."""
        files = (self.path / name for name in (DESIGN, SWEEP_DESIGN, SCENARIO, MANIFEST))
        return next((file.stat().st_mtime for file in files if file.exists()), 0)

    def scenario(self) -> dict[str, Any]:
        return scenarios.read(self.path / (SCENARIO if (self.path / SCENARIO).exists() else DESIGN))

    def summary(self) -> dict[str, Any]:
        """As it is now, which a run that is going, or was killed, has not written."""
        # The lock is looked at first, since a run writes its last summary before it lets go.
        now, begun = self._live_status(), (self.path / SUMMARY).exists()
        stored = read_summary(self.path) if begun else {"status": "stopped"}
        now = now or read_ending(self.path, self.path / SUMMARY)
        if not now and stored["status"] == "running":
            now = self._live_status() or KILLED
        return stored | _follower(self.path).read()[1] | now if now or not begun else stored

    def results(self) -> Run | Sweep:
        return self.sweep() if self.is_sweep else self.run()

    def run(self) -> Run:
        if self.is_sweep:
            raise SettingError(f"{self.name} is a sweep; choose among its runs")
        return _follower(self.path).run(self.summary(), self.scenario())

    def sweep(self) -> Sweep:
        """It has no axes and no cells until its command has planned it."""
        if not is_sweep(self.path):
            return Sweep(self.path, scenarios.read(self.path / SWEEP_DESIGN).get("title", ""), "", [], [])
        # A run's ending is a new file in the folder of runs.
        files = filter(Path.exists, (self.path / MANIFEST, self.path / RUNS))
        return _sweep(self.path, tuple(file.stat().st_mtime_ns for file in files))

    def sweep_status(self, sweep: Sweep) -> dict[str, Any]:
        """The status of `sweep`, which is "ended" if every cell has been tried and some failed."""
        counts = sweep.counts()
        if counts["pending"] or not sweep.cells:
            return (
                self._live_status() or read_ending(self.path, self.path / MANIFEST) or {"status": "stopped"}
            )
        return self._live_status() or {"status": "ended" if counts["failed"] else "finished"}

    def _live_status(self) -> dict[str, Any]:
        if self.command and self.command.alive:
            return {"status": "stopping" if self.command.stopping else "running", "error": None}
        return {"status": "running", "error": None} if is_in_use(self.path) else {}


class Library:
    """The runs folder, and the `attached` folders, of which one that is a kit stands for the kit's run."""

    def __init__(self, folder: Path, attached: Sequence[Path], commands: Commands) -> None:
        self.folder, self._commands = folder.resolve(), commands
        # No hidden name is looked for in the runs folder, so these cannot clash with one.
        self._attached = {f".{number}": path.resolve() for number, path in enumerate(attached)}

    def find(self, name: str) -> LibraryEntry:
        first, _, rest = name.partition("/")
        attached = first in self._attached
        home, inner = (self._attached[first], rest) if attached else (self.folder, name)
        if attached and (home / KIT_MANIFEST).is_file():
            home /= "run"
        whole = attached and not inner
        plain = whole or all(part and part[0] != "." for part in inner.split("/"))
        if not (plain and is_within(home / inner, [home]) and (whole or _holds_results(home / inner))):
            raise MissingError(f"there is no run {name!r} in {self.folder}")
        path = (home / inner).resolve()
        return LibraryEntry(name, path, self._commands.get(path), attached)

    def names(self) -> Iterator[str]:
        yield from self._attached
        for parent, folders, _ in os.walk(self.folder):
            relative = Path(parent).relative_to(self.folder)
            if found := bool(relative.parts) and _holds_results(Path(parent)):
                yield relative.as_posix()
            deeper = not found and len(relative.parts) < DEPTH
            folders[:] = [name for name in folders if deeper and name[0] != "."]

    def new_name(self, title: str) -> str:
        stem = f"{slug(title) or 'run'}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(name for name in names if not os.path.lexists(self.folder / name))


def slug(text: str) -> str:
    """`text` as part of a file's name."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40].strip("-")


def _holds_results(path: Path) -> bool:
    try:
        return any((path / name).is_file() for name in (SUMMARY, DESIGN, SWEEP_DESIGN, MANIFEST))
    except OSError:  # a name too long, or a folder that is closed to this user
        return False
