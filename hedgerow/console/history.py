"""The list of runs and sweeps, and how each of them stands."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from hedgerow.common.errors import HedgerowError
from hedgerow.console.library import Library, LibraryEntry, MissingError
from hedgerow.record.reading import defence_of
from hedgerow.record.scores import headline
from hedgerow.record.sweeps import Sweep

PageData = dict[str, Any]


def history(library: Library) -> list[PageData]:
    """A row for each run and sweep, the latest first."""
    rows = []
    for name in library.names():
        try:
            entry = library.find(name)
            place = f"attached: {entry.path}" if entry.attached else name
            rows.append({"name": name, "place": place, "began": entry.began, **_row(entry)})
        except MissingError:
            continue
        except (HedgerowError, OSError, KeyError, TypeError) as error:
            rows.append({"name": name, "began": 0, "title": name, "status": "damaged", "about": str(error)})
    return sorted(rows, key=lambda row: -row["began"])


def _row(entry: LibraryEntry) -> PageData:
    if entry.is_awaited:
        return awaited(entry)
    if entry.is_sweep:
        sweep = entry.sweep()
        about = ", ".join(f"{axis.name} ({len(axis.labels)})" for axis in sweep.axes)
        title = sweep.title or entry.path.name
        return {
            "title": title,
            "about": f"sweep over {about}" if about else "sweep",
            **sweep_state(entry, sweep),
        }
    scenario, summary = entry.scenario(), entry.summary()
    federation, attacks = scenario["federation"], [attack["name"] for attack in scenario.get("attack", ())]
    shape = (federation["mode"], federation.get("topology"), f"{federation['nodes']:,} nodes")
    task = "a Flower app" if "app" in scenario else PurePath(scenario["data"]["name"]).name
    return {
        "title": scenario.get("title") or entry.path.name,
        "about": ", ".join(filter(None, (*shape, task))),
        "defence": defence_of(scenario, summary),
        "attack": ", ".join(attacks) or "none",
        "score": score_text(summary),
        **run_state(summary, scenario),
    }


def awaited(entry: LibraryEntry) -> PageData:
    """The row, and the page, of an attached folder in which nothing has run yet."""
    about = f"There is no run in {entry.path} yet. It is shown once its server starts."
    return {"title": "/".join(entry.path.parts[-2:]), "status": "waiting", "about": about}


def score_text(summary: Mapping[str, Any]) -> str:
    """A run's main score, with its label."""
    score, value = headline(summary)
    return "–" if value is None else f"{score.text(value)} {score.label}"


def run_state(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> PageData:
    """A run's status, and how many of its rounds are done."""
    status = summary["status"]
    error = summary.get("error") if status == "failed" else None
    return {"status": status, "error": error, "done": summary["rounds"], "total": scenario["rounds"]}


def sweep_state(entry: LibraryEntry, sweep: Sweep) -> PageData:
    """A sweep's status, and how many of its cells are done."""
    counts, total = sweep.counts(), len(sweep.cells)
    state = {"sweep": True, "done": total - counts["pending"], "total": total, "failed": counts["failed"]}
    return state | {"error": None} | entry.sweep_status(sweep)
