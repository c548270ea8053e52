"""Taking a run directory back to a checkpoint that it kept.

Before anything changes, the run as it stands is copied to a folder within it. Then each file is replaced
whole, in an order that leaves a run that can be resumed, wherever a crash falls.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.files import copy_atomically, sha256_of, write_atomically
from hedgerow.common.names import node_index
from hedgerow.common.scores import Score
from hedgerow.common.states import State, part
from hedgerow.record.checkpoints import file_of, kept_in
from hedgerow.record.directory import checksum_of, write_summary
from hedgerow.record.folders import locked
from hedgerow.record.own_models import write_own_models
from hedgerow.record.reading import (
    CHECKPOINT,
    MODEL,
    PEERS,
    REPORT,
    ROUNDS,
    SCENARIO,
    SUMMARY,
    read_rounds_from,
    read_summary,
    texts,
)
from hedgerow.record.scores import declared, main_score, values_in
from hedgerow.record.summary import Tally
from hedgerow.record.tensors import read_state, write_tensors

BACKUP = "before-rollback-"


@dataclass(frozen=True)
class RestorePoint:
    """A round to which a run can be taken. `source` is the run directory, or backup, that keeps it."""

    round: int
    score: Score
    value: float | None
    source: Path

    def __str__(self) -> str:
        scored = "" if self.value is None else f", {self.score.phrase(self.value)}"
        return f"round {self.round}{scored}"


def restore_points(run: Path) -> list[RestorePoint]:
    """In order of round. Until a run goes on from a rollback, they include the rounds that it undid."""
    scores, points = declared(read_summary(run)), {}
    for source in (*_backups_ahead(run), run):
        lines, _ = read_rounds_from(source, 0)
        for number in _restorable(source):
            if 0 < number <= len(lines):
                values = values_in(lines[number - 1])
                points[number] = source, values
    scored = {name: value for _, each in points.values() for name, value in each.items() if value is not None}
    score = main_score(scores, scored)
    return [
        RestorePoint(number, score, values.get(score.name), source)
        for number, (source, values) in sorted(points.items())
    ]


def best_of(points: list[RestorePoint]) -> RestorePoint | None:
    """The first point with the best score, if any has a score."""
    merits = {point: point.score.merit(point.value) for point in points if point.value is not None}
    return max(merits, key=merits.__getitem__, default=None)


def roll_back(run: Path, target: str) -> tuple[RestorePoint, Path]:
    """Take `run` to `target`, a round or "best". Return that point, and the folder with the run as it was."""
    read_summary(run)
    with ExitStack() as locks:
        for folder in (run, *_peers(run)):
            locks.enter_context(locked(folder, "run"))
        point = _chosen(run, target)
        folders = [(point.source, run)]
        folders += [(peer, run / PEERS / peer.name) for peer in _peers(point.source)]
        steps = [(source, folder, min(point.round, _latest(source))) for source, folder in folders]
        steps = [step for step in steps if step[2]]  # a peer may have died before its first checkpoint
        for source, _, number in steps:
            _verified(source, number)
        try:
            backup = next(reversed(_backups_ahead(run)), None) or _back_up(run)
            # The joint record goes first: it may lag behind the peers' own, but never lead them.
            for step in steps:
                _restore(*step)
            if len(steps) > 1 and read_summary(run)["status"] != "finished":
                _adopt_model(run)
        except OSError as error:
            raise HedgerowError(f"cannot roll back {run}: {error}") from None
    return point, backup


def _chosen(run: Path, target: str) -> RestorePoint:
    points = restore_points(run)
    by_name = {str(point.round): point for point in points}
    if best := best_of(points):
        by_name["best"] = best
    if target not in by_name:
        raise SettingError(f"{run} keeps no checkpoint {target!r:.40}; it has {', '.join(by_name) or 'none'}")
    return by_name[target]


def _peers(run: Path) -> list[Path]:
    """The run directories of peers that were processes of their own."""
    return sorted(file.parent for file in (run / PEERS).glob(f"*/{SUMMARY}"))


def _latest(run: Path) -> int:
    """The last round that `run` has a checkpoint of."""
    return max(_checkpoints(run), default=0)


def _checkpoints(run: Path) -> dict[int, Path]:
    """By round. A damaged checkpoint is a reason to roll back, so it must not stand in the way."""
    try:
        state, _ = read_state(run / CHECKPOINT)
    except HedgerowError:
        state = {}
    return kept_in(run) | ({int(state["round"]): run / CHECKPOINT} if state else {})


def _restorable(run: Path) -> set[int]:
    """The rounds that `run` keeps, as does each of its peers that got so far."""
    rounds = set(_checkpoints(run))
    for kept in map(_checkpoints, _peers(run)):
        rounds = {number for number in rounds if number in kept or number > max(kept, default=0)}
    return rounds


def _backups_ahead(run: Path) -> list[Path]:
    """The backups whose record begins with all of the run's own."""
    record = _record(run)
    backups = sorted(file.parent for file in run.glob(f"{BACKUP}*/{ROUNDS}"))
    return [backup for backup in backups if _record(backup).startswith(record)]


def _record(run: Path, rounds: int | None = None) -> bytes:
    return b"".join(islice(texts(run), rounds))


def _verified(run: Path, number: int) -> State:
    """The state after that round, which must be the one that the record led to."""
    file = _checkpoints(run)[number]
    state, origin = read_state(file)
    if origin["record"] != checksum_of(islice(texts(run), number)):
        raise HedgerowError(f"{file} was not written after the rounds in {run / ROUNDS}")
    return state


def _back_up(run: Path) -> Path:
    draft = run / f".{BACKUP}draft"
    shutil.rmtree(draft, ignore_errors=True)
    try:
        ignored = shutil.ignore_patterns(".*", f"{BACKUP}*")
        shutil.copytree(run, draft, ignore=ignored, copy_function=copy_atomically)
        names: Iterator[Path] = (run / f"{BACKUP}{number}" for number in count(1))
        return draft.rename(next(name for name in names if not name.exists()))
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _restore(source: Path, run: Path, number: int) -> None:
    """Make `run` what `source` was after that round."""
    before, record = read_summary(source), _record(source, number)
    state, checkpoint = _verified(source, number), _checkpoints(source)[number]
    tally = Tally(declared(before))
    for line in read_rounds_from(source, 0)[0][:number]:
        tally.add(line)
    summary: dict[str, Any] = {
        key: before[key] for key in ("format", "runtime", "attackers", "defence", "graph") if key in before
    }
    summary |= tally.summary() | {"status": "stopped"}

    write_summary(run, summary)
    if source != run:
        copy_atomically(source / SCENARIO, run / SCENARIO)
        write_atomically(run / ROUNDS, _record(source))
        for kept, file in kept_in(source).items():
            copy_atomically(file, file_of(run, kept))
    copy_atomically(checkpoint, run / CHECKPOINT)
    write_atomically(run / ROUNDS, record)
    for kept, file in kept_in(run).items():
        if kept > number:
            file.unlink()
    (run / REPORT).unlink(missing_ok=True)
    if (before["status"], before["rounds"]) == ("finished", number) and (source / MODEL).exists():
        _write_models(run, state, summary)
        copy_atomically(source / MODEL, run / MODEL)
        write_summary(run, before)
    else:
        write_summary(run, summary | _write_models(run, state, summary))


def _write_models(run: Path, state: State, summary: dict[str, Any]) -> dict[str, Any]:
    """Write the models that `state` holds, and return what a summary says of them."""
    models = {name: model for name in _learners(summary) if (model := part(state, f"{name}/model"))}
    for name, model in models.items():
        write_tensors(run / PEERS / name / MODEL, model)
    if not (model := part(state, "model") or next(iter(models.values()), {})):
        return {}  # a proxy has none, and nor has the joint record of peers' processes
    write_tensors(run / MODEL, model)
    return {"model-sha256": sha256_of(run / MODEL), **_write_own_models(run, state, model, summary)}


def _write_own_models(run: Path, state: State, main: State, summary: dict[str, Any]) -> dict[str, Any]:
    from hedgerow.strategies.own_models import OwnModels  # Flower is slow to load, and a listing needs none

    (own := OwnModels()).restore(part(state, "strategy/own"))
    return write_own_models(run, own.arrays(main), summary.get("sites", {}))


def _adopt_model(run: Path) -> None:
    """Give a joint record the model of its first honest peer."""
    summary = read_summary(run)
    peers = summary["peers"]
    first = max(_learners(summary), key=lambda name: (peers[name]["honest"], peers[name]["rounds"]))
    copy_atomically(run / PEERS / first / MODEL, run / MODEL)
    write_summary(run, summary | {"model-sha256": sha256_of(run / MODEL)})


def _learners(summary: dict[str, Any]) -> list[str]:
    """The peers that have a model, with the honest ones first."""
    peers = summary.get("peers", {})
    return sorted(peers, key=lambda name: (not peers[name]["honest"], node_index(name)))
