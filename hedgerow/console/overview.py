"""A server's status as the rows and headline figures of the federation's page."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from hedgerow.federation.status import device_figures, notes_on

StatusItem = Mapping[str, Any]

HOT, SLOWER, EXPIRING = 80, 3, 30 * 86_400
"""From what a device is flagged: °C, times the median training time, and seconds of certificate left."""
HARMLESS = {"loading", "vouched"}
"""The flags that need no attention."""


def overview(status: StatusItem) -> dict[str, Any]:
    """The page's rows and headline figures, from a server's `status`."""
    members = [node for node in status["nodes"] if node["state"] != "revoked"]
    usual = median([node["device"]["seconds"] for node in members if "seconds" in node["device"]] or [0])
    rows = [_device(node, usual, status["now"]) for node in status["nodes"]]
    facts = {
        "Connected": f"{sum(node['state'] == 'connected' for node in members):,} of {len(members):,}",
        "Need attention": f"{sum(row['troubled'] for row in rows):,}",
        **_work(status),
    }
    return {"waiting": status["waiting"], "facts": facts, "nodes": rows, "jobs": status["jobs"]}


def _work(status: StatusItem) -> dict[str, str]:
    if not status["standing"]:
        progress = status["progress"]
        return {"Its kit's own job": f"round {progress.get('round', 0):,} of {progress.get('rounds', 0):,}"}
    return {"Jobs waiting": f"{sum(job['status'] == 'queued' for job in status['jobs']):,}"}


def _device(node: StatusItem, usual_seconds: float, now: float) -> dict[str, Any]:
    device, verdict = node["device"], node["verdict"] or {"kind": "accepted", "detail": ""}
    kind = verdict["kind"]
    flags = {
        **{flag: node[flag] for flag in ("quarantined", "loading", "declined")},
        "vouched": node["trusted"],
        "late": node["late"] or node["age"],
        "rejected": kind not in ("accepted", "apart", "absent", "error"),
        "set apart": kind == "apart",
        "discounted": kind == "accepted" and verdict["detail"],
        "failing": kind == "error",
        "slow": device.get("seconds", 0) > max(SLOWER * usual_seconds, 1),
        "hot": device.get("temperature", 0) >= HOT,
        "expiring": node["expires"] and node["expires"] - now < EXPIRING,
    }
    revoked = node["state"] == "revoked"
    raised = [flag for flag, is_raised in flags.items() if is_raised and not revoked]
    figures = ", ".join(filter(None, (device_figures(node), node["version"] and f"v{node['version']}")))
    fates = {"accepted": node["accepted"], "rejected": node["rejected"]}
    fates |= {"set apart": node["apart"]} if node["apart"] else {}
    return {
        **{key: node[key] for key in ("name", "state", "quarantined", "trusted")},
        "since": None if revoked else node["since"],
        "expires": None if revoked else node["expires"],
        "flags": raised,
        "troubled": node["state"] == "away" or not HARMLESS.issuperset(raised),
        "rounds": node["last-round"] and ", ".join(f"{count:,} {fate}" for fate, count in fates.items()),
        "verdict": "\n".join(notes_on(node)),
        "device": figures if node["state"] == "connected" else figures and f"When last heard: {figures}",
    }
