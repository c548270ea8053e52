"""Reading a sweep directory, whether its sweep is finished or still going.

sweep.json            the axes, and each cell's labels and run
runs/NAME/            a run directory, named by a digest of its scenario
runs/NAME.json        how that run ended
"""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hedgerow.record.folders import read_manifest
from hedgerow.record.reading import read_summary

FORMAT = 1
MANIFEST, RUNS = "sweep.json", "runs"

Status = Literal["done", "failed", "inapplicable", "pending"]


class Ending(NamedTuple):
    status: Status
    error: str | None = None


@dataclass(frozen=True)
class Axis:
    name: str
    """A dotted key such as `data.q`, a section such as `attack`, or a name of the user's own."""
    labels: list[str]
    values: list[Any]
    """For each label, the key's value, or a table of changes."""


@dataclass(frozen=True)
class Cell:
    labels: dict[str, str]
    """By the axis's name."""
    status: Status
    error: str | None = None
    """Why it failed or is inapplicable. For a cell that is done, how its model diverged, if it did."""
    summary: dict[str, Any] | None = None
    """The run's summary.json, if the cell is done."""
    path: Path | None = None
    """The run directory, if the cell is applicable. Cells with the same scenario share one."""


@dataclass(frozen=True)
class Sweep:
    path: Path
    title: str
    description: str
    axes: list[Axis]
    cells: list[Cell]

    def counts(self) -> Counter[Status]:
        return Counter(cell.status for cell in self.cells)


def is_sweep(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_sweep(path: Path) -> Sweep:
    manifest = read_manifest(path / MANIFEST, "sweep", FORMAT)
    cells = [
        read_cell(cell["labels"], path / RUNS / cell["run"])
        if cell["run"]
        else Cell(cell["labels"], "inapplicable", cell["error"])
        for cell in manifest["cells"]
    ]
    axes = [Axis(**axis) for axis in manifest["axes"]]
    return Sweep(path, manifest["title"], manifest["description"], axes, cells)


def ending_of(run: Path) -> Path:
    return run.with_suffix(".json")


def read_cell(labels: dict[str, str], run: Path) -> Cell:
    """A run whose ending is missing or damaged, or whose directory was deleted, is pending."""
    try:
        ending = json.loads(ending_of(run).read_bytes())
        summary = read_summary(run) if ending["status"] == "done" else None
    except (OSError, ValueError):
        return Cell(labels, "pending", path=run)
    return Cell(labels, ending["status"], ending["error"], summary, run)
