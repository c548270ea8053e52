"""How long a server waits for nodes, retries a round, and goes on skipping rounds before it gives up."""

import logging
import time
from collections.abc import Callable

from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result

from hedgerow.common.errors import HedgerowError
from hedgerow.strategies.outcome import RoundOutcome

log = logging.getLogger(__name__)

POLL_SECONDS, REMINDER_SECONDS = 0.05, 30.0
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 15.0
BRIEF_SECONDS = 3.0
"""How long errors are waited out where they are most likely a fault in the app."""
MAX_SKIPS = 5


class StalledError(HedgerowError):
    """The run cannot go on training. From `start`, `result` holds the run so far."""

    result: Result | None = None


class NoQuorumError(StalledError):
    """Too few nodes were available for as long as the run would wait."""


class Patience:
    """Bounds each wait of one run by `seconds`, and says what is being waited for."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.reason: str | None = None
        """What the run is waiting for, if anything."""
        self._skips = 0
        self._pause = FIRST_PAUSE
        self._next_reminder = 0.0
        self._since: float | None = None
        """When the run last stopped making progress."""
        self._round_since: float | None = None

    def wait_for_nodes(self, grid: Grid, quorum: Callable[[], int]) -> list[int]:
        """The available nodes in order, once there is a `quorum`."""
        started = time.monotonic() if self._round_since is None else self._round_since
        while len(nodes := sorted(grid.get_node_ids())) < (needed := quorum()):
            self._wait(f"{len(nodes)} of the {needed} nodes needed are available", started, NoQuorumError)
            time.sleep(POLL_SECONDS)
        if self._round_since is None:
            self.reason = None
        return nodes

    def retries(self, grid: Grid, available: list[int], outcome: RoundOutcome, has_trained: bool) -> bool:
        """Whether to retry the round of `outcome`. If so, it first waits for that to be worth while.

        A round that lacks nodes is never given up. One that fails on errors is, after a time, since they may
        belong to that round alone. `available` are the nodes that it was last tried with.
        """
        if outcome.may_recover:
            now = time.monotonic()
            self._since = now if self._since is None else self._since
            started = self._round_since = now if self._round_since is None else self._round_since
            if outcome.absent or now - started < self._time_for_errors(grid, outcome, has_trained):
                remedy = "; bring the missing nodes back, or revoke them" if outcome.absent else ""
                while True:
                    self._wait(f"in round {outcome.round}, {outcome.explanation}{remedy}", started)
                    time.sleep(POLL_SECONDS)
                    if time.monotonic() > now + self._pause or set(grid.get_node_ids()) - set(available):
                        break
                self._pause = min(2 * self._pause, LONGEST_PAUSE)
                return True
        self.reason = None
        self._round_since, self._pause = None, FIRST_PAUSE
        self._skips = self._skips + 1 if outcome.skipped else 0
        self._since = self._since if outcome.may_recover else None
        return False

    def check(self, outcome: RoundOutcome, *, has_trained: bool, is_last: bool) -> None:
        """Raise a `StalledError` if the run should end, and has failed, after the round of `outcome`."""
        may_recover = has_trained and self._since and time.monotonic() - self._since < self.seconds
        if self._skips >= MAX_SKIPS and (is_last or not may_recover):
            raise StalledError(f"{self._skips} rounds in a row were skipped: {outcome.explanation}")
        if is_last and outcome.skipped and (outcome.may_recover or not has_trained):
            what = "the last round was skipped" if has_trained else "no round trained the model"
            raise StalledError(f"{what}: {outcome.explanation}")

    def _time_for_errors(self, grid: Grid, outcome: RoundOutcome, has_trained: bool) -> float:
        share, is_remote = self.seconds / MAX_SKIPS, getattr(grid, "size", None) is None
        if is_remote and (has_trained or outcome.valid):
            return share
        return min(BRIEF_SECONDS, share) if (is_remote or has_trained) and not self._skips else 0

    def _wait(self, reason: str, started: float, error: type[StalledError] = StalledError) -> None:
        now = time.monotonic()
        if now - started > self.seconds:
            self._round_since = None
            raise error(f"gave up after waiting {self.seconds:g} s: {reason}")
        if self.reason is None:
            self._next_reminder = now + 1
        elif now > self._next_reminder:
            log.warning("waiting for up to %.0f s: %s", started + self.seconds - now, reason)
            self._next_reminder = now + REMINDER_SECONDS
        self.reason = reason
