"""A node's entry in a server's status, in the words that both the terminal and the console use."""

from collections.abc import Mapping
from typing import Any

from hedgerow.common.text import plural


def device_figures(node: Mapping[str, Any]) -> str:
    """What the node's device last reported of itself."""
    device = node["device"]
    figures = (
        "cpu" in device and f"CPU {device['cpu']:.0%}",
        "memory" in device and f"memory {device['memory']:.0%}",
        "temperature" in device and f"{device['temperature']:.0f} °C",
        "seconds" in device and f"trains in {device['seconds']:.2g} s",
    )
    return ", ".join(figure for figure in figures if figure)


def notes_on(node: Mapping[str, Any]) -> list[str]:
    """Why the node declined its last job, or was left out, discounted or late; its last error."""
    notes = [f"declined the last job: {node['declined']}"] if node["declined"] else []
    if (verdict := node["verdict"]) and (verdict["kind"] != "accepted" or verdict["detail"]):
        fate = {"accepted": "discounted in", "apart": "set apart in"}.get(verdict["kind"], "left out of")
        notes.append(f"{fate} round {node['last-round']}: {verdict['detail']}")
    if age := node.get("age"):
        was = f"its update in round {node['last-round']} was {plural(age, 'round')} old"
        notes.append(f"{was}; {node['late-updates']} came late in this run" if node["late-updates"] else was)
    if (error := node.get("last-error")) and error["detail"] != (verdict or {}).get("detail"):
        job = f" of job {error['job']}" if error["job"] else ""
        notes.append(f"last error, in round {error['round']}{job}: {error['detail']}")
    return notes
