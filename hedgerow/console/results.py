"""What the pages on results are sent: the report's own parts, and what only the console knows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from hedgerow.common.names import node_index, node_name
from hedgerow.console.commands import Sample
from hedgerow.console.comparison import compared, labelled
from hedgerow.console.design.drawing import MOST_DRAWN
from hedgerow.console.endings import read_log
from hedgerow.console.history import PageData, awaited, run_state, score_text, sweep_state
from hedgerow.console.jobs import FollowedJob
from hedgerow.console.library import LIVE, LibraryEntry
from hedgerow.record import Run
from hedgerow.record.presence import Presence, read_presence
from hedgerow.record.sweeps import RUNS, Sweep, described
from hedgerow.reports.page import report_of
from hedgerow.reports.parts import Chart, Report, figure

MOST_CELLS = 2000


def results(entry: LibraryEntry, seen: str = "") -> PageData:
    """A run's or a sweep's page. What is slow to make is left out if `seen` is its `version` already."""
    if entry.is_awaited:
        return awaited(entry)
    found, presence = entry.results(), None
    if isinstance(found, Sweep):
        state = sweep_state(entry, found)
    else:
        state = run_state(found.summary, found.scenario) | {"done": len(found.rounds)}
        presence = read_presence(entry.path) if state["status"] in LIVE else None
    samples = list(entry.command.samples.copy()) if entry.command else []
    view = _progress(state, presence) | {
        "stoppable": bool(entry.command and entry.command.alive) and state["status"] == "running",
        "resumable": entry.is_local and state["status"] not in LIVE,
        "log": read_log(entry.path),
        "resources": _resources(samples[1:]) if len(samples) > 2 else None,
    }
    if view["version"] == seen:
        return view
    if isinstance(found, Run):
        return view | {"report": report_of(found), "clients": _clients(found, presence)}
    report = report_of(found) if found.axes else Report(found.title or entry.path.name, "", {}, [])
    return view | {"report": report, "cells": _cells(entry, found)}


def job(followed: FollowedJob, seen: str = "") -> PageData:
    """The page of a standing server's job, as `results` gives a run's."""
    entry, run, presence = followed
    done, total = (len(run.rounds), run.scenario["rounds"]) if run else (0, entry.get("rounds", 0))
    state = {key: entry[key] for key in ("title", "status", "error", "waiting")}
    view = _progress(state | {"done": done, "total": total}, presence)
    if view["version"] == seen:
        return view
    report = report_of(run) if run else Report("", "", {}, [])
    title = f"Job {entry['id']}: {entry['title'] or 'Untitled'}"
    return view | {"report": replace(report, title=title), "clients": run and _clients(run, presence)}


def comparison(runs: Sequence[Run], seen: str = "") -> PageData:
    """The page that compares `runs`, without its report if `seen` is its `version` already."""
    version = " ".join(f"{run.summary['status']} {len(run.rounds)}" for run in runs)
    view = {"version": version, "live": any(run.summary["status"] in LIVE for run in runs)}
    return view if runs and version == seen else view | {"report": compared(labelled(runs))}


def _progress(state: PageData, presence: Presence | None) -> PageData:
    """`state` with its version, the nodes that take no part, and what the server is waiting for."""
    waiting = state.get("waiting")
    if not waiting and presence and presence.available < presence.quorum:
        waiting = f"it needs {presence.quorum} nodes, and has {presence.available}"
    enrolled = presence and len(presence.enrolled)
    return state | {
        "version": f"{state['status']} {state['done']} {state['total']} {enrolled}",
        "live": state["status"] in (*LIVE, "queued"),
        "missing": presence and presence.missing,
        "waiting": waiting,
    }


def _cells(entry: LibraryEntry, sweep: Sweep) -> list[PageData]:
    links = (
        {
            "name": f"{entry.name}/{RUNS}/{cell.path.name}",
            "title": described(cell.labels),
            "score": score_text(cell.summary),
        }
        for cell in sweep.cells
        if cell.path and cell.summary
    )
    return list(islice(links, MOST_CELLS))


def _clients(run: Run, presence: Presence | None) -> list[PageData] | None:
    """A server's clients, each with how often it was judged, rejected and set apart. A report draws peers."""
    federation, summary = run.scenario["federation"], run.summary
    if federation.get("mode", "centralized") != "centralized" or federation["nodes"] > MOST_DRAWN:
        return None
    judged: Counter[str] = Counter()
    latest: set[str] = set()
    for line in run.rounds:
        judged.update(latest := {*line["weights"], *line["rejected"], *line.get("apart", ())})
    names = presence.enrolled if presence else {*map(node_name, range(federation["nodes"])), *judged}
    all_asked = bool(latest) and "sample" not in federation
    busy = set(run.rounds[-1].get("busy", ()) if run.rounds else ())
    return [
        {
            "name": name,
            "attack": summary.get("attackers", {}).get(name),
            "judged": judged[name],
            "rejected": summary["rejections"].get(name, 0),
            "apart": summary.get("apart", {}).get(name, {}).get("rounds", 0),
            "busy": name in busy,
            "silent": all_asked and name not in latest,
        }
        for name in sorted(names, key=node_index)
    ]


def _resources(samples: Sequence[Sample]) -> Chart:
    seconds, cores, memory = zip(*samples, strict=True)
    traces = [
        {"x": seconds, "y": cores, "name": "cores in use", "mode": "lines"},
        {"x": seconds, "y": memory, "name": "memory", "mode": "lines", "yaxis": "y2"},
    ]
    right = {"overlaying": "y", "side": "right", "tickformat": "~s", "ticksuffix": "B", "rangemode": "tozero"}
    right_axis = right | {"tickmode": "auto", "showgrid": False, "zeroline": False, "automargin": True}
    drawn = figure(traces, {"title": "seconds"}, {"rangemode": "tozero"}, yaxis2=right_axis)
    return Chart(
        "resources", "Resources", "The CPU of all its processes, and the largest one's memory.", drawn
    )
