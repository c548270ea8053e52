"""What a report is made of. Figures are Plotly's JSON, so that the console can draw the same ones."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hedgerow.common.scores import Score

Trace = dict[str, Any]

GREEN, RED, AMBER, GREY, PALE = "#2f7d4f", "#c8402f", "#e0a030", "#b4bab6", "#dcebdf"
PALETTE = [GREEN, "#2b6cb0", AMBER, RED, "#7b53a8", "#1c9c9c", "#8a6240", "#d16ba5", "#59636e", "#93ad2c"]
BAD_TO_GOOD = [[0, RED], [0.55, "#f0b560"], [0.85, "#e9efc4"], [1, "#4da06c"]]
NEUTRAL = [[0, "#f2f5fa"], [1, "#8fb1d9"]]
PERCENT = {"tickformat": ".4~%", "hoverformat": ".2%"}


@dataclass(frozen=True)
class Chart:
    """A Plotly figure, with the words around it."""

    key: str
    title: str
    caption: str
    figure: dict[str, Any]
    wide: bool = False


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Report:
    """All that a report shows, before it is rendered."""

    title: str
    description: str
    facts: dict[str, str]
    """The headline figures."""
    charts: list[Chart]
    tables: list[ReportTable] = field(default_factory=list)
    settings: str = ""
    """The scenario, as TOML."""


class Colours(NamedTuple):
    """The values at the ends of a colour scale, and Plotly's settings for the scale."""

    lowest: float
    highest: float
    scale: dict[str, Any]


def figure(traces: Sequence[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> dict[str, Any]:
    """`x` and `y` are the axes' settings, in which `title` may be plain text."""

    def axis(settings: dict[str, Any]) -> dict[str, Any]:
        title = {"text": plain(settings.get("title", "")), "standoff": 8}
        style = {"automargin": True, "zeroline": False, "gridcolor": "#e8ebe7", "ticklabelstandoff": 4}
        return style | settings | {"title": title}

    base = {
        "height": 300,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "color": "#33403a"},
        "colorway": PALETTE,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "showlegend": len(traces) > 1,
        "uirevision": True,
    }
    return {"data": list(traces), "layout": base | {"xaxis": axis(x), "yaxis": axis(y)} | layout}


def categories(labels: Sequence[str], **settings: Any) -> dict[str, Any]:
    """An axis that names positions 0, 1, ..., so that labels are never read as numbers, or merged."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": list(map(plain, labels))}
    return {"showgrid": False, "ticks": "", **ticks, **settings}


def scale_for(values: Sequence[float]) -> dict[str, Any]:
    """An axis' settings, which are logarithmic if `values` span two powers of ten."""
    if values and 0 < 100 * min(values) <= max(values):
        return {"type": "log", "tickformat": "~g", "minorloglabels": "complete"}
    return {}


def axis_for(score: Score) -> dict[str, Any]:
    """The settings of an axis on which `score` is drawn."""
    return PERCENT if score.is_share else {}


def colours_for(score: Score, values: Iterable[float | None]) -> Colours:
    """A share runs from red to green. Any other score has no value known to be bad, and is blue."""
    found = [0, 1] if score.is_share else [value for value in values if value is not None]
    is_judged = score.is_share and score.higher_is_better is not None
    scale = {
        "colorscale": BAD_TO_GOOD if is_judged else NEUTRAL,
        "reversescale": score.higher_is_better is False,
    }
    return Colours(min(found, default=0), max(found, default=1), scale)


def plain(text: object) -> str:
    """`text` as Plotly must be given it, since it reads labels as HTML."""
    return html.escape(str(text), quote=False)


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
