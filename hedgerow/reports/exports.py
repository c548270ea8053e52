"""Results for other programs: CSV for spreadsheets, and event files for TensorBoard."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hedgerow.errors import SettingError
from hedgerow.experiments.sweep import Sweep
from hedgerow.record import Line, Run, read_run
from hedgerow.reports.pivot import figures


def csv_of(results: Run | Sweep) -> bytes:
    """A row for each round of a run, or each cell of a sweep. The byte-order mark tells Excel it is UTF-8."""
    rows = list(_cells(results) if isinstance(results, Sweep) else map(_round, results.rounds))
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    table: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows([map(_inert, row) for row in table])
    return text.getvalue().encode("utf-8-sig")


def write_tensorboard(results: Run | Sweep, folder: Path) -> None:
    """A run's curves in `folder`, or each cell's in a folder under it."""
    if any(folder.rglob("events.out.tfevents.*")):
        raise SettingError(f"{folder} already holds TensorBoard events; choose another folder")
    if isinstance(results, Run):
        _write_events(results, folder)
        return
    for number, cell in enumerate(results.cells):
        if cell.status == "done" and cell.path:
            name = re.sub(r"[^\w.=,-]+", "_", ",".join(cell.labels.values()), flags=re.ASCII)[:200]
            _write_events(read_run(cell.path), folder / f"{number}_{name}")


def _write_events(run: Run, folder: Path) -> None:
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise SettingError("the export needs TensorBoard: pip install tensorboard") from None
    writer = Writer(str(folder))
    for line in run.rounds:
        for tag, value in _round(line).items():
            if isinstance(value, int | float) and tag != "round":
                writer.add_scalar(tag, float(value), line["round"])
    writer.close()


def _round(line: Line) -> dict[str, Any]:
    return {
        **{key: value for key, value in line.items() if not isinstance(value, list | dict)},
        **{f"{phase}-seconds": seconds for phase, seconds in line["phases"].items()},
        **line["detection"],
        "rejected": " ".join(line["rejected"]),
        **{f"{name}-accuracy": peer.get("accuracy") for name, peer in line.get("peers", {}).items()},
    }


def _cells(sweep: Sweep) -> Iterator[dict[str, Any]]:
    for cell in sweep.cells:
        # An axis may share its name with a figure, as `rounds` does.
        found = {f"{key}-found" if key in cell.labels else key: value for key, value in figures(cell).items()}
        yield {**cell.labels, "status": cell.status, **found, "error": cell.error}


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    is_formula = (
        isinstance(value, str) and re.match(r"\s*[=+@-]", value) and not re.fullmatch(r"-[0-9.]+", value)
    )
    return f"'{value}" if is_formula else value
