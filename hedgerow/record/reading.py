"""Reading a run directory, whether its run is finished or still going."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hedgerow import scenario
from hedgerow.errors import SettingError
from hedgerow.record.folders import read_manifest

FORMAT = 1
SCENARIO, ROUNDS, SUMMARY = "scenario.toml", "rounds.jsonl", "summary.json"
MODEL, CHECKPOINT, REPORT = "model.safetensors", "checkpoint.safetensors", "report.html"
PEERS = "peers"

Line = dict[str, Any]
"""One round, as a line of rounds.jsonl holds it."""


@dataclass(frozen=True)
class Run:
    """A run as plain data. The scenario is left a table, so that a run opens without its data or code."""

    path: Path
    scenario: dict[str, Any]
    summary: dict[str, Any]
    rounds: list[Line]


def read_run(path: Path) -> Run:
    summary = read_summary(path)
    return Run(path, scenario.read(path / SCENARIO), summary, read_rounds(path))


def read_summary(path: Path) -> dict[str, Any]:
    return read_manifest(path / SUMMARY, "run", FORMAT)


def read_rounds(path: Path) -> list[Line]:
    """The complete lines. What follows the last newline is a line being written, or cut off by a crash."""
    return read_rounds_from(path, 0)[0]


def read_rounds_from(path: Path, offset: int) -> tuple[list[Line], int]:
    """The complete lines that begin `offset` bytes into the record, and the offset of the next."""
    try:
        with (path / ROUNDS).open("rb") as file:
            file.seek(offset)
            *lines, rest = file.read().split(b"\n")
            return [json.loads(line) for line in lines], file.tell() - len(rest)
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot read {path / ROUNDS}: {error}") from None
