"""Writing a run directory so that a run can be killed at any moment, and resumed."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from hedgerow import scenario as scenarios
from hedgerow.errors import HedgerowError, SettingError
from hedgerow.files import write_atomically
from hedgerow.layout import Array
from hedgerow.names import node_name
from hedgerow.record import reading
from hedgerow.record.folders import check_vacant, locked
from hedgerow.record.reading import CHECKPOINT, FORMAT, MODEL, ROUNDS, SCENARIO, SUMMARY, Line
from hedgerow.record.summary import Tally
from hedgerow.record.tensors import read_tensors, write_tensors
from hedgerow.scenario import Scenario
from hedgerow.states import State

log = logging.getLogger(__name__)

CHECKPOINT_SHARE = 0.05
"""Checkpoints take at most this share of a run's time. The rounds since the last one are played again."""

KIT = "kit"
"""The runtime of a server or a peer that was started from its kit."""

FREE_TO_CHANGE = {
    *("title", "description", "rounds", "device", "threads", "network", "monitoring", "evaluation"),
    *("data.root", "data.code", "model.code"),
}


class RunDirectory:
    """The directory of a run in progress. Get one with `open`."""

    def __init__(self, path: Path, scenario: Scenario, runtime: str) -> None:
        self.runtime = runtime
        self.path = path
        self.scenario = scenario
        self._checkpoint = read_tensors(path / CHECKPOINT)
        self.round = int(self._checkpoint.pop("round", 0))
        """The last round played."""
        self.tally = Tally()
        self._next_checkpoint = 0.0

    @classmethod
    @contextmanager
    def open(
        cls, path: Path, scenario: Scenario, *, resume: bool = False, runtime: str = KIT
    ) -> Iterator[Self]:
        """Lock `path` for `scenario`. It never writes over another run, nor into a folder of other files."""
        check_usable(path, scenario, resume=resume, runtime=runtime)
        with locked(path, "run"):
            directory = cls(path, scenario, runtime)
            directory._begin()
            yield directory

    def take_checkpoint(self) -> State:
        """The state to resume from, which is empty for a new run. It is handed over once."""
        state, self._checkpoint = self._checkpoint, {}
        return state

    def append(self, line: Line) -> None:
        with self._writing() as file:
            file.write(_encode(line))
        self.round = line["round"]
        self.tally.add(line)

    def save(self, state: Callable[[], State], *, now: bool = False) -> None:
        """Checkpoint the `state` after the last round appended, if one is due or it must be `now`."""
        if now or time.monotonic() >= self._next_checkpoint:
            started = time.monotonic()
            with self._writing() as file:
                os.fsync(file.fileno())  # the checkpoint must never be ahead of the record
            write_tensors(self.path / CHECKPOINT, state() | {"round": np.array(self.round)})
            self._next_checkpoint = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def save_model(self, arrays: Mapping[str, Array]) -> None:
        write_tensors(self.path / MODEL, arrays)

    def summarise(self, status: str, **extras: Any) -> dict[str, Any]:
        """Write summary.json. `status` is "running", "finished", "stopped" or "failed"."""
        scenario = self.scenario
        attackers = {node_name(node): attack.name for node, attack in scenario.attackers.items()}
        summary = {
            "format": FORMAT,
            "status": status,
            "runtime": self.runtime,
            **self.tally.summary(),
            "attackers": attackers,
            **extras,
        }
        if scenario.federation.has_peers:
            summary["graph"] = scenario.graph.table()
        write_atomically(self.path / SUMMARY, json.dumps(summary, indent=1).encode() + b"\n")
        return summary

    def _begin(self) -> None:
        scenario = self.scenario
        lines = reading.read_rounds(self.path)[: self.round] if self.round else []
        if len(lines) < self.round:
            raise HedgerowError(f"{self.path / ROUNDS} ends before round {self.round}, which is checkpointed")
        if self.round > scenario.rounds:
            raise SettingError(f"rounds: {self.path} already has {self.round}, more than {scenario.rounds}")
        for line in lines:
            self.tally.add(line)
        self.summarise("running")
        write_atomically(self.path / SCENARIO, scenarios.dump(scenario).encode())
        write_atomically(self.path / ROUNDS, b"".join(map(_encode, lines)))

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        try:
            with (self.path / ROUNDS).open("ab") as file:
                yield file
        except OSError as error:
            raise HedgerowError(f"cannot write {self.path / ROUNDS}: {error.strerror}") from None


def check_usable(path: Path, scenario: Scenario, *, resume: bool, runtime: str) -> None:
    """Refuse `path` unless it is new, or empty, or holds the beginning of `scenario` and is to be resumed."""
    if not (path / SUMMARY).exists():
        check_vacant(path)
        return
    began = reading.read_summary(path).get("runtime")
    if not (path / CHECKPOINT).exists() and not (path / MODEL).exists():
        return  # it never completed a round
    if not resume:
        raise SettingError(f"{path} already holds a run; pass --resume to go on with it, or choose another")
    if key := difference(scenarios.read(path / SCENARIO), scenario.table()):
        raise SettingError(f"{path} holds a run with another {key}; undo that, or choose another folder")
    # Simulated nodes must not carry on a real run, and each runtime keeps its nodes' state in its own place.
    nodes_have_state = scenario.federation.has_peers or scenario.training.client_momentum
    if began != runtime and (KIT in (began, runtime) or nodes_have_state):
        how = "from its kit" if began == KIT else f"with `hedgerow run --runtime {began}`"
        raise SettingError(f"{path} was begun {how}; go on with it in the same way")


def difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """The first key by which two scenarios, as tables, describe different runs."""
    before, after = _fixed(first), _fixed(second)
    return next((key for key in before | after if before.get(key) != after.get(key)), None)


def finished_already(
    path: Path, scenario: Scenario, *, resume: bool, runtime: str = KIT
) -> dict[str, Any] | None:
    """The summary, if `path` holds the whole run. A folder that cannot be used for the run is refused."""
    check_usable(path, scenario, resume=resume, runtime=runtime)
    summary = reading.read_summary(path) if (path / SUMMARY).exists() else {}
    if (summary.get("status"), summary.get("rounds")) != ("finished", scenario.rounds):
        return None
    log.info("%s is finished already; raise `rounds` to go on", path)
    return summary


def _fixed(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key, the settings that a resumed run must keep."""
    fixed: dict[str, Any] = {}
    for key, value in table.items():
        if prefix + key not in FREE_TO_CHANGE:
            fixed |= _fixed(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return fixed


def _encode(line: Line) -> bytes:
    return json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n"
