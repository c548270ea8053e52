"""A server's status as text for a terminal."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from hedgerow.common.text import printable
from hedgerow.federation.status import device_figures, notes_on

Item = Mapping[str, Any]

MOST_ENDED = 10


def describe(status: Item) -> str:
    nodes, jobs = status["nodes"], status["jobs"]
    connected = sum(node["state"] == "connected" for node in nodes)
    lines = [f"Server {status['version']}, up since {_when(status['started'])}."]
    lines.append(f"{connected} of {len(nodes)} nodes are connected.")
    if progress := status.get("progress"):
        lines.append(f"It runs its kit's own job: round {progress['round']} of {progress['rounds']}.")
    if status["waiting"]:
        lines.append(f"It is waiting: {status['waiting']}.")
    heads = ("NODE", "STATE", "SINCE", "ROUND", "ACCEPTED", "REJECTED", "APART", "DEVICE", "VERSION")
    lines += ["", *_table(heads, list(map(_node, nodes)))]
    if notes := [f"{node['name']}: {note}" for node in nodes for note in notes_on(node)]:
        lines += ["", *notes]
    ended = [job for job in jobs if job["status"] not in ("queued", "running")]
    if jobs := [job for job in jobs if job not in ended[:-MOST_ENDED]]:
        lines += ["", *_table(("JOB", "STATUS", "SUBMITTED", "PROGRESS", "TITLE"), list(map(_job, jobs)))]
        lines += [f"job {job['id']}: {printable(job['error'], None)}" for job in jobs if job["error"]]
    elif status["standing"]:
        lines += ["", "No job has been submitted."]
    return "\n".join(lines)


def _node(node: Item) -> Sequence[object]:
    state = ", ".join(
        (node["state"], *(flag for flag in ("quarantined", "trusted", "late", "loading") if node[flag]))
    )
    counts = node["last-round"] or "", node["accepted"], node["rejected"], node["apart"]
    return (
        node["name"],
        state,
        _when(node["since"]),
        *counts,
        device_figures(node),
        node["version"] or "",
    )


def _job(job: Item) -> Sequence[object]:
    progress = f"round {job['round']}/{job['rounds']}" if "round" in job else ""
    if job["runs"] > 1:
        progress = f"run {job['run']}/{job['runs']}, {progress}" if progress else f"{job['runs']} runs"
    return job["id"], job["status"], _when(job["submitted"]), progress, job["title"]


def _table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [list(map(printable, row)) for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
