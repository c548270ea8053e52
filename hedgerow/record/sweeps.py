"""The sweep directory: how a cell's ending is judged and written, and reading a sweep as far as it got.

sweep.json            the axes, and each cell's labels and run
runs/NAME/            a run directory, named by a digest of its scenario
runs/NAME.json        how that run ended
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hedgerow.common.errors import DivergedError, HedgerowError, SettingError
from hedgerow.common.files import write_atomically
from hedgerow.record.detection import with_apart_scores
from hedgerow.record.folders import read_manifest
from hedgerow.record.reading import read_summary
from hedgerow.record.scores import tabled_scores

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST, RUNS = "sweep.json", "runs"

CellStatus = Literal["done", "failed", "inapplicable", "pending"]


class Ending(NamedTuple):
    """How a cell's run ended."""

    status: CellStatus
    error: str | None = None


@dataclass(frozen=True)
class Axis:
    """One setting that a sweep varies."""

    name: str
    """A dotted key such as `data.q`, a section such as `attack`, or a name of the user's own."""
    labels: list[str]
    values: list[Any]
    """For each label, the key's value, or a table of changes."""


@dataclass(frozen=True)
class Cell:
    """One combination of a sweep's axes, and its result."""

    labels: dict[str, str]
    """By the axis's name."""
    status: CellStatus
    error: str | None = None
    """Why it failed or is inapplicable. For a cell that is done, how its model diverged, if it did."""
    summary: dict[str, Any] | None = None
    """The run's summary.json, if the cell is done."""
    path: Path | None = None
    """The run directory, if the cell is applicable. Cells with the same scenario share one."""

    @cached_property
    def figures(self) -> dict[str, float]:
        """The numbers in its summary, as one flat table."""
        if not (summary := self.summary):
            return {}
        numbers = {key: value for key, value in summary.items() if isinstance(value, int | float)}
        del numbers["format"]
        scores = {score.name: value for score, value in tabled_scores(summary).items()}
        pace = {"seconds-per-round": summary["seconds"] / max(summary["rounds"], 1)}
        return scores | numbers | with_apart_scores(summary["detection"]) | pace


@dataclass(frozen=True)
class Sweep:
    """A sweep as plain data."""

    path: Path
    title: str
    description: str
    axes: list[Axis]
    cells: list[Cell]

    def counts(self) -> Counter[CellStatus]:
        """How many cells have each status."""
        return Counter(cell.status for cell in self.cells)


def described(labels: dict[str, str]) -> str:
    return ", ".join(f"{name} = {label}" for name, label in labels.items())


def is_sweep(path: Path) -> bool:
    """Whether `path` is a sweep's directory."""
    return (path / MANIFEST).is_file()


def read_sweep(path: Path) -> Sweep:
    """The sweep in the directory `path`, with the results that it has so far."""
    sweep = read_outline(path)
    cells = [read_cell(cell.labels, cell.path) if cell.path else cell for cell in sweep.cells]
    return replace(sweep, cells=cells)


def read_outline(path: Path) -> Sweep:
    """The sweep as it was before any run, which is quick to read."""
    manifest, runs = read_manifest(path / MANIFEST, "sweep", FORMAT), path / RUNS
    try:
        if not all(cell["run"].isalnum() for cell in manifest["cells"] if cell["run"]):
            raise SettingError(f"{path / MANIFEST} names runs outside its folder")
        cells = [
            Cell(cell["labels"], "pending", path=runs / cell["run"])
            if cell["run"]
            else Cell(cell["labels"], "inapplicable", cell["error"])
            for cell in manifest["cells"]
        ]
        axes = [Axis(**axis) for axis in manifest["axes"]]
        return Sweep(path, manifest["title"], manifest["description"], axes, cells)
    except (AttributeError, KeyError, TypeError):
        raise SettingError(f"{path / MANIFEST} is damaged; the sweep's command writes it again") from None


def ending_of(run: Path) -> Path:
    return run.with_suffix(".json")


def attempt(run: Callable[[], object]) -> Ending:
    """Call a cell's `run`, and say how it ended. A model that diverged is a result, and not a failure."""
    try:
        run()
    except DivergedError as error:
        return Ending("done", str(error))
    except HedgerowError as error:
        return Ending("failed", str(error))
    except Exception as error:
        log.exception("a run failed")
        return Ending("failed", f"{type(error).__name__}: {error}")
    return Ending("done")


def write_manifest(path: Path, manifest: Mapping[str, Any]) -> None:
    write_atomically(path / MANIFEST, json.dumps(manifest).encode())


def write_ending(run: Path, ending: Ending) -> None:
    write_atomically(ending_of(run), json.dumps(ending._asdict()).encode())


def read_cell(labels: dict[str, str], run: Path) -> Cell:
    """A run whose ending is missing or damaged, or whose directory was deleted, is pending."""
    try:
        ending = Ending(**json.loads(ending_of(run).read_bytes()))
        summary = read_summary(run) if ending.status == "done" else None
    except (OSError, TypeError, ValueError):
        return Cell(labels, "pending", path=run)
    return Cell(labels, ending.status, ending.error, summary, run)
