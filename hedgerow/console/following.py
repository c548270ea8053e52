"""Reading a run's record as it grows, each line once."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from pydantic_core import from_json

from hedgerow.errors import SettingError
from hedgerow.record import Line
from hedgerow.record.reading import ROUNDS
from hedgerow.record.summary import Tally


class Follower:
    def __init__(self, path: Path) -> None:
        self._file, self._lock = path / ROUNDS, Lock()
        self._parse = lru_cache(256)(_views)
        self._forget()

    def read(self) -> tuple[list[Line], dict[str, Any]]:
        """The rounds so far, and their totals, which summary.json has only once the run has ended."""
        with self._lock:
            try:
                self._catch_up()
            except FileNotFoundError:
                self._forget()
            except (OSError, ValueError, KeyError, TypeError) as error:
                self._forget()
                raise SettingError(f"cannot read {self._file}: {error}") from None
            return self._lines.copy(), self._tally.summary()

    def _forget(self) -> None:
        self._lines: list[Line] = []
        self._tally, self._offset, self._last = Tally(), 0, b""

    def _catch_up(self) -> None:
        with self._file.open("rb", 1 << 20) as file:
            file.seek(self._offset - len(self._last))
            if file.read(len(self._last)) != self._last:  # resuming cuts the record back to the checkpoint
                self._forget()
                file.seek(0)
            for text in file:
                if not text.endswith(b"\n"):
                    break
                head, has_peers, peers = text.partition(b',"peers":')
                line = from_json(head + b"}" if has_peers else text)
                self._tally.add(line)
                self._lines.append(
                    line | {"peers": _Peers(partial(self._parse, peers))} if has_peers else line
                )
                self._offset, self._last = self._offset + len(text), text


class _Peers(Mapping[str, Line]):
    """The last key of a line of peers, parsed on demand: it is most of the record, and little is drawn."""

    def __init__(self, views: Callable[[], dict[str, Line]]) -> None:
        self._views = views

    def __getitem__(self, name: str) -> Line:
        return self._views()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._views())

    def __len__(self) -> int:
        return len(self._views())


def _views(text: bytes) -> dict[str, Line]:
    return from_json(text.rstrip().removesuffix(b"}"))
