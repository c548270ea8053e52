"""Which of a server's clients take no part right now, kept in the run directory for whoever watches it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Literal

from pydantic import BaseModel

from hedgerow.common.errors import HedgerowError
from hedgerow.common.files import write_atomically
from hedgerow.common.names import node_name

PRESENCE = "presence.json"
POLL_SECONDS = 0.5

AbsenceKind = Literal["away", "late", "loading", "declined", "quarantined"]
"""Why a node takes no part. A late one missed a deadline, and is still busy; one that is loading has yet to
answer the offer of the job."""


class Absence(BaseModel, defer_build=True):
    state: AbsenceKind
    since: float
    """In seconds of the Unix epoch."""
    reason: str = ""
    """Why it declined."""


class Presence(BaseModel, defer_build=True):
    """The job's nodes by name, and those of them that take no part."""

    enrolled: list[str] = []
    missing: dict[str, Absence] = {}
    quorum: int = 0

    @property
    def available(self) -> int:
        return len(self.enrolled) - len(self.missing)


def read_presence(path: Path) -> Presence | None:
    """That of the run in `path`, if it has real clients. It is true only while the run is going."""
    with suppress(OSError, ValueError):
        return Presence.model_validate_json((path / PRESENCE).read_bytes())
    return None


@contextmanager
def recording_presence(
    path: Path, states: Callable[[], Mapping[int, tuple[AbsenceKind, str] | None]], quorum: Callable[[], int]
) -> Iterator[None]:
    """Keep the presence in the run directory `path` up to date, in the middle of a round too.

    `states` gives each of the job's nodes, with its state and the reason if it takes no part.
    """
    over = Event()

    def absence(state: AbsenceKind, reason: str, before: Absence | None) -> Absence:
        since = before.since if before and before.state == state else time.time()
        return Absence(state=state, since=since, reason=reason)

    def follow() -> None:
        written = Presence()
        while not over.wait(POLL_SECONDS):
            with suppress(HedgerowError):  # the run itself reports a full disk
                nodes = {node_name(node): state for node, state in sorted(states().items())}
                missing = {
                    name: absence(*state, written.missing.get(name)) for name, state in nodes.items() if state
                }
                now = Presence(enrolled=list(nodes), missing=missing, quorum=quorum())
                if now != written:
                    write_atomically(path / PRESENCE, now.model_dump_json().encode())
                    written = now

    (path / PRESENCE).unlink(missing_ok=True)
    (thread := Thread(target=follow, name="presence", daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        (path / PRESENCE).unlink(missing_ok=True)
