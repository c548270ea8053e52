"""The record of a standing server's job, followed over the operator's link while the job runs."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from hedgerow.common.errors import SettingError
from hedgerow.federation.operator import Operator
from hedgerow.record import Line, Run
from hedgerow.record.folders import damage_to
from hedgerow.record.presence import PRESENCE, Presence
from hedgerow.record.reading import SCENARIO, SUMMARY
from hedgerow.record.schema import LineShape, ScenarioShape, SummaryShape
from hedgerow.record.scores import declared
from hedgerow.record.summary import Tally
from hedgerow.scenario.files import parse

READING_SECONDS = 1.0
"""How long one `read` asks for rounds. The next one goes on, so a long record is drawn as it arrives."""


class FollowedJob(NamedTuple):
    """A job as its page shows it. Its `entry` in the queue also says what the server is `waiting` for."""

    entry: Mapping[str, Any]
    run: Run | None
    presence: Presence | None


class JobFollower:
    """Fetches each round of the job `number` once."""

    def __init__(self, operator: Operator, number: int) -> None:
        self._operator, self._number, self._lock = operator, number, Lock()
        self._lines: list[Line] = []
        self._tally = Tally(())

    def read(self) -> Run | None:
        """The run so far. There is none until the job has begun, or if it is a sweep."""
        try:
            scenario, summary = (self._operator.file(self._number, name) for name in (SCENARIO, SUMMARY))
        except SettingError:
            return None
        with self._lock, damage_to(path := Path(f"job-{self._number}")):
            table, stored = (
                ScenarioShape.check(parse(scenario.decode())),
                SummaryShape.check(json.loads(summary)),
            )
            until = time.monotonic() + READING_SECONDS
            self._tally.scores = declared(stored)
            while self._advance() and time.monotonic() < until:
                pass
            return Run(path, table, stored | self._tally.summary(), self._lines.copy())

    def presence(self) -> Presence | None:
        """Who takes no part in the job right now. There is none unless it is running."""
        with suppress(SettingError, ValueError):
            return Presence.model_validate_json(self._operator.file(self._number, PRESENCE))
        return None

    def _advance(self) -> bool:
        """Take the next lines, and say whether there may be more."""
        known = self._lines[-1:]
        lines = self._operator.rounds(self._number, len(self._lines) - len(known))
        if lines[: len(known)] != known:  # a server that restarts cuts its record back to the checkpoint
            self._lines, self._tally = [], Tally(self._tally.scores)
            return True
        for line in lines[len(known) :]:
            self._tally.add(LineShape.check(line))
            self._lines.append(line)
        return len(lines) > len(known)
