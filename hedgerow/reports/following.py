"""Reading a run's record quickly, and as it grows, each line once."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from pydantic_core import from_json

from hedgerow.record import Line, Run
from hedgerow.record.folders import damage_to
from hedgerow.record.reading import ROUNDS, SUMMARY, read_scenario, read_summary, texts
from hedgerow.record.schema import LineShape
from hedgerow.record.scores import declared
from hedgerow.record.summary import Tally


def run_so_far(path: Path) -> Run:
    """The run with the totals of its record, which one that is going, or was killed, has not written."""
    return Follower(path).run(read_summary(path), read_scenario(path))


class Follower:
    """Reads the record of the run in `path` as it grows."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, Lock()
        self._forget()

    def read(self) -> tuple[list[Line], dict[str, Any]]:
        """The rounds so far, and their totals."""
        with self._lock:
            unread = self._texts(self._offset - len(self._last))
            if not self._last or next(unread, b"") != self._last:  # resuming cuts it back to the checkpoint
                self._forget()
                unread = self._texts(0)
            for text in unread:
                self._add(text)
            return self._lines.copy(), self._tally.summary()

    def run(self, summary: dict[str, Any], scenario: dict[str, Any]) -> Run:
        """The run so far, with the record's totals in its `summary` unless that is the final one."""
        rounds, totals = self.read()
        is_final = (summary["status"], summary["rounds"]) == ("finished", len(rounds))
        return Run(self._path, scenario, summary if is_final else summary | totals, rounds)

    def _texts(self, offset: int) -> Iterator[bytes]:
        return texts(self._path, offset) if (self._path / ROUNDS).exists() else iter(())

    def _forget(self) -> None:
        self._lines: list[Line] = []
        self._tally = Tally(declared(read_summary(self._path) if (self._path / SUMMARY).exists() else {}))
        self._offset, self._last = 0, b""
        self._line_at = lru_cache(32)(partial(_line_at, self._path))

    def _add(self, text: bytes) -> None:
        peers = text.find(b',"peers":')
        line = _parse(self._path, text if peers < 0 else text[:peers] + b"}")
        self._tally.add(line)
        if peers >= 0:
            line["peers"] = _Peers(partial(self._line_at, self._offset))
        self._lines.append(line)
        self._offset, self._last = self._offset + len(text), text


def _parse(path: Path, text: bytes) -> Line:
    with damage_to(path / ROUNDS):
        return LineShape.check(from_json(text))


def _line_at(path: Path, offset: int) -> Line:
    return _parse(path, next(texts(path, offset), b""))


class _Peers(Mapping[str, Line]):
    """The last key of a line of peers, read on demand: it is most of the record, and little is drawn."""

    def __init__(self, whole: Callable[[], Line]) -> None:
        self._whole = whole

    def __getitem__(self, name: str) -> Line:
        return self._whole()["peers"][name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole()["peers"])

    def __len__(self) -> int:
        return len(self._whole()["peers"])
