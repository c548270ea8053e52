"""Writing a run directory so that a run can be killed at any moment, and resumed."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Self
from zlib import crc32

import numpy as np
from pydantic_core import from_json

from hedgerow import scenario as scenarios
from hedgerow.common.errors import DivergedError, HedgerowError, SettingError
from hedgerow.common.files import copy_atomically, sha256_of, write_atomically
from hedgerow.common.names import node_name
from hedgerow.common.states import State
from hedgerow.layout import Array
from hedgerow.record.checkpoints import KeptCheckpoints, file_of, is_milestone, kept_in
from hedgerow.record.description import check_description, write_description
from hedgerow.record.folders import locked
from hedgerow.record.own_models import write_own_models
from hedgerow.record.reading import (
    CHECKPOINT,
    FORMAT,
    MODEL,
    ROUNDS,
    SCENARIO,
    SUMMARY,
    Line,
    read_summary,
    texts,
)
from hedgerow.record.resuming import KIT, check_usable, difference, fixed
from hedgerow.record.scores import recordable
from hedgerow.record.summary import Tally
from hedgerow.record.tensors import read_state, write_state, write_tensors
from hedgerow.scenario import Scenario
from hedgerow.tasks.description import Description

log = logging.getLogger(__name__)

CHECKPOINT_SHARE = 0.05
"""Checkpoints take at most this share of a run's time. The rounds since the last one are repeated."""


class RunDirectory:
    """The directory of a run in progress. Get one with `open`."""

    def __init__(self, path: Path, scenario: Scenario, runtime: str) -> None:
        self.runtime = runtime
        self.path = path
        self.scenario = scenario
        self._checkpoint, self._origin = read_state(path / CHECKPOINT)
        self.round = int(self._checkpoint.pop("round", 0))
        """The last round completed."""
        self._tally = Tally(scenario.scores)
        self._kept = KeptCheckpoints(path, scenario.rollback_megabytes)
        self._status = "running"
        self._settings = fixed(scenario.table())
        self._record_checksum = 0
        self._model: dict[str, str] = {}
        self._own_models: dict[str, Any] = {}
        self._defence: dict[str, str | None] = {}
        self._next_checkpoint = 0.0

    @classmethod
    @contextmanager
    def open(
        cls, path: Path, scenario: Scenario, *, resume: bool = False, runtime: str = KIT
    ) -> Iterator[Self]:
        """Lock `path` for `scenario`. It never writes over another run, nor into a folder of other files.

        If an exception ends the run, the summary says so.
        """
        check_usable(path, scenario, resume=resume, runtime=runtime)
        with locked(path, "run"):
            directory = cls(path, scenario, runtime)
            directory._begin()
            try:
                yield directory
            except BaseException as error:
                directory._abandon(error)
                raise

    def describe(self, description: Description) -> None:
        """Show what the model takes and gives. A new run keeps that, and a resumed one is held to it."""
        if self.round:
            check_description(self.path, description)
        else:
            write_description(self.path, description, self.scenario.model)
        description.show()

    def name_defence(self, rule: str | None, *, is_stated: bool) -> None:
        """Record which rule judges an app, if any. Unless it `is_stated` in [defence], that is left out."""
        self._defence = {"defence": rule}
        self.summarise("running")
        without = () if is_stated else ("defence",)
        write_atomically(self.path / SCENARIO, scenarios.dump(self.scenario, without=without).encode())

    @property
    def stops_early(self) -> bool:
        """Whether the round last scored ends the run, as `evaluation.patience` asks."""
        return self.scenario.evaluation.is_out_of_patience(self._tally.scored_round, self._tally.best_round)

    def may_stop_at(self, round: int) -> bool:
        """Whether the run will stop early at the next `round`, unless that scores best."""
        return self.scenario.evaluation.is_out_of_patience(round, self._tally.best_round)

    def take_checkpoint(self) -> State:
        """The state to resume from, which is empty for a new run. It is handed over once."""
        state, self._checkpoint = self._checkpoint, {}
        return state

    def append(self, line: Line) -> None:
        """Add a round's line to the record."""
        text = json.dumps(line, separators=(",", ":"), allow_nan=False).encode()
        with self._writing() as file:
            file.write(text + b"\n")
        self.round = line["round"]
        self._tally.add(line)
        self._record_checksum = checksum_of([text], self._record_checksum)

    def keep(self, state: Callable[[], State]) -> None:
        """Keep the `state` after the last round appended, if that is a round to roll back to."""
        if self._kept.is_on and self._tally.best_round == self.round:
            self._kept.hold_best(self.round, *self._snapshot(state))
        if self._kept.is_on and is_milestone(self.round) and self.round < self.scenario.rounds:
            self._kept.add(self.round, *self._snapshot(state))

    def save(self, state: Callable[[], State], *, now: bool = False) -> None:
        """Checkpoint the `state` after the last round appended, if one is due or it must be `now`."""
        if now or time.monotonic() >= self._next_checkpoint:
            started = time.monotonic()
            with self._writing() as file:
                os.fsync(file.fileno())  # the checkpoint must never be ahead of the record
            self._kept.flush()
            write_state(self.path / CHECKPOINT, *self._snapshot(state))
            self._next_checkpoint = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def check_result(self) -> None:
        """Raise an error if the rounds so far have left no model worth having."""
        if self._tally.diverged:
            raise DivergedError(f"the model diverged: its numbers are not finite at round {self.round}")
        # A peer that skips a round still keeps its own training.
        if self._tally.skipped == self.round and not self.scenario.federation.has_peers:
            raise HedgerowError(f"nothing was trained: every round in {self.path / ROUNDS} was skipped")

    def rescore(self, scores: Mapping[str, float]) -> None:
        """Take `scores` as the final model's, if its round was not scored at the time."""
        if self._tally.scored_round < self.round:
            self._tally.rescore(recordable(scores))

    def save_model(self, arrays: Mapping[str, Array]) -> None:
        """Write the final model."""
        write_tensors(self.path / MODEL, arrays)
        self._model = {"model-sha256": sha256_of(self.path / MODEL)}

    def save_own_models(self, models: Mapping[int, State], scores: Mapping[int, Mapping[str, float]]) -> None:
        """Write the models of the nodes set apart. One without `scores` has those that its node gave it."""
        given = {node_name(node): recordable(values) for node, values in scores.items()}
        self._own_models = write_own_models(self.path, models, self._tally.summary().get("sites", {}) | given)

    def summarise(self, status: str, **extras: Any) -> dict[str, Any]:
        """Write summary.json. `status` is "running", "finished", "stopped" or "failed"."""
        scenario, self._status = self.scenario, status
        attackers = {node_name(node): attack.name for node, attack in scenario.attackers.items()}
        summary = {
            "format": FORMAT,
            "status": status,
            "runtime": self.runtime,
            **self._tally.summary(),
            "attackers": attackers,
            **self._model,
            **self._own_models,
            **self._defence,
            **extras,
        }
        if scenario.federation.has_peers:
            summary["graph"] = scenario.graph.table()
        write_summary(self.path, summary)
        return summary

    def _snapshot(self, state: Callable[[], State]) -> tuple[State, dict[str, Any]]:
        """A checkpoint's arrays, and its origin."""
        origin = {"settings": self._settings, "record": self._record_checksum}
        return state() | {"round": np.array(self.round)}, origin

    def _abandon(self, error: BaseException) -> None:
        if self._status == "running":
            stopped = isinstance(error, KeyboardInterrupt)
            with suppress(HedgerowError):  # a full disk must not hide the first error
                self.summarise("stopped" if stopped else "failed", error=str(error) or None)
                self._kept.flush()

    def _begin(self) -> None:
        """Cut the record back to the checkpoint. Nothing is changed until both are known to be sound."""
        path, kept = self.path, 0
        if self._origin:
            kept = self._recall()
        elif (path / MODEL).exists():
            raise SettingError(f"{path} has no {CHECKPOINT} to go on from; choose another folder")
        elif (path / ROUNDS).exists() and (path / ROUNDS).stat().st_size:
            log.warning("%s has no checkpoint, so the run starts again from round 1", path)
        self._kept.forget_after(self.round)
        if self._kept.is_on and self._is_extended():
            copy_atomically(path / CHECKPOINT, file_of(path, self.round))
        self.summarise("running")
        write_atomically(path / SCENARIO, scenarios.dump(self.scenario).encode())
        with self._writing() as file:
            file.truncate(kept)

    def _is_extended(self) -> bool:
        """Whether the run had finished, and is to have more rounds."""
        return 0 < self.round < self.scenario.rounds and read_summary(self.path)["status"] == "finished"

    def _recall(self) -> int:
        """Take in the rounds up to the checkpoint, and return their length in the record."""
        path, scenario = self.path, self.scenario
        if key := difference(self._origin["settings"], scenario.table()):
            raise SettingError(f"{path / CHECKPOINT} is of a run with another {key}; choose another folder")
        if self.round > scenario.rounds and not scenario.app:
            raise SettingError(f"rounds: {path} already has {self.round}, more than {scenario.rounds}")
        self._record_checksum = checksum_of(islice(texts(path), self.round))
        if self._record_checksum != self._origin["record"]:
            raise HedgerowError(
                f"{path / ROUNDS} does not hold the {self.round} rounds that {CHECKPOINT} was written after;"
                " restore the two from one copy, or choose another folder"
            )
        kept, length = kept_in(path), 0
        for text in islice(texts(path), self.round):
            self._tally.add(from_json(text))
            length += len(text)
            if self._tally.best_round in kept:
                self._kept.best = self._tally.best_round
        return length

    @contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        try:
            with (self.path / ROUNDS).open("ab") as file:
                yield file
        except OSError as error:
            raise HedgerowError(f"cannot write {self.path / ROUNDS}: {error.strerror}") from None


def write_summary(run: Path, summary: Mapping[str, Any]) -> None:
    write_atomically(run / SUMMARY, json.dumps(summary, indent=1).encode() + b"\n")


def checksum_of(lines: Iterable[bytes], checksum: int = 0) -> int:
    """What ties a checkpoint to the lines before it, whatever their line ends."""
    for text in lines:
        checksum = crc32(text.rstrip(), checksum)
    return checksum
