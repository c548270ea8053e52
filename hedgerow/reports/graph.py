"""A federation of peers as a graph, with a slider over the rounds on which to watch poison spread."""

from collections import Counter
from collections.abc import Collection
from itertools import chain, islice
from math import ceil, cos, sin, tau
from typing import Any

from hedgerow.common.scores import Score
from hedgerow.record import Line, Run
from hedgerow.record.scores import headline, values_in, worst_of
from hedgerow.reports.parts import GREY, RED, Chart, Colours, Trace, axis_for, colours_for, figure

MOST_NODES, MOST_LINKS, MOST_FRAMES = 3_000, 100_000, 200
"""Rounds are thinned so that the frames together hold no more than this."""
MOST_LINES, MOST_ARRANGED = 5_000, 150
"""The lines of one colour that are drawn, and the nodes that are worth more than a circle."""
MOST_LABELLED = 30
"""Among more nodes, none is named, and the circle gets the room that names and the colour bar would take."""
COLOUR_BAR = {"thickness": 10, "len": 0.6, "outlinewidth": 0}

Places = dict[str, tuple[float, float]]


def graph_chart(run: Run) -> Chart:
    graph, (score, _) = run.summary["graph"], headline(run.summary)
    links = dict.fromkeys((a, b) if a < b else (b, a) for a, b in graph["links"])
    places = _places([node["name"] for node in graph["nodes"]], links)
    scored = [line for line in run.rounds if score.name in values_in(line)] or run.rounds
    most = max(min(MOST_NODES // len(places), MOST_LINKS // (len(links) or 1), MOST_FRAMES), 2)
    lines = scored[:: -ceil(len(scored) / most)][::-1]
    ends = (values_in(line).get(each.name) for line in lines for each in (score, worst_of(score)))
    colours = colours_for(score, ends)
    frames: list[dict[str, Any]] = [
        {"name": str(line["round"]), "data": _round(run, line, places, score, colours), "traces": [1, 2]}
        for line in lines
    ]
    jump = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
    slider = {
        "active": len(frames) - 1,
        "currentvalue": {"prefix": "round "},
        "steps": [{"label": f["name"], "method": "animate", "args": [[f["name"]], jump]} for f in frames],
    }
    edge = 1.3 if len(places) <= MOST_LABELLED else 1.08
    hidden = {"visible": False, "range": [-edge, edge], "fixedrange": True, "constrain": "domain"}
    traces = [_segments(links, places, GREY, 1), *frames[-1]["data"]]
    drawn = figure(
        traces, hidden, hidden | {"scaleanchor": "x"}, height=520, showlegend=False, sliders=[slider]
    )
    caption = (
        f"Colour is each peer's {score.label}. Triangles attack, and a red line leaves the peer that was"
        " rejected or set apart."
    )
    caption += f" A sample of its {len(links):,} links is drawn." * (len(links) > MOST_LINES)
    return Chart("graph", "The federation", caption, drawn | {"frames": frames}, wide=True)


def _places(names: list[str], links: Collection[tuple[str, str]]) -> Places:
    """On a circle if every node has as many links, as on a ring. Otherwise with neighbours close together."""
    layout = {name: (cos(at := tau * number / len(names)), sin(at)) for number, name in enumerate(names)}
    if len(names) <= MOST_ARRANGED and len(set(Counter(chain(*links)).values())) > 1:
        import networkx as nx  # slow to load

        network = nx.empty_graph(names)
        network.add_edges_from(links)
        layout = nx.kamada_kawai_layout(network) if nx.is_connected(network) else layout
    return {name: (round(float(x), 3), round(float(y), 3)) for name, (x, y) in layout.items()}


def _round(run: Run, line: Line, places: Places, score: Score, colours: Colours) -> list[Trace]:
    peers, attackers = dict(line["peers"]), run.summary.get("attackers", {})
    refusals = [
        (sender, name)
        for name, peer in peers.items()
        if name not in attackers
        for sender in (*peer.get("rejected", ()), *peer.get("apart", ()))
    ]
    roles = {node["name"]: node["role"] for node in run.summary["graph"]["nodes"]}
    values = [values_in(peers.get(name, {})).get(score.name) for name in places]
    ticks = axis_for(score).get("tickformat", "")
    few = len(places) <= MOST_LABELLED
    nodes = {
        "mode": "markers+text" if few else "markers",
        "x": [x for x, _ in places.values()],
        "y": [y for _, y in places.values()],
        "text": [name + " (leader)" * (name == line.get("leader")) for name in places],
        "textposition": ["top center" if y >= 0 else "bottom center" for _, y in places.values()],
        "hoverinfo": "text",
        "hovertext": [
            f"{name}, {attackers.get(name, roles[name])}: {score.text(value) if name in peers else 'absent'}"
            for name, value in zip(places, values, strict=True)
        ],
        "marker": {
            "size": 26 if few else 9,
            "opacity": 1,
            "symbol": [_symbol(name in attackers, roles[name]) for name in places],
            "color": [GREY if value is None else round(value, 4) for value in values],
            "cmin": colours.lowest,
            "cmax": colours.highest,
            **colours.scale,
            "colorbar": COLOUR_BAR | {"tickformat": ticks} | ({} if few else {"orientation": "h", "y": 1}),
            "line": {"color": "#33403a", "width": 1},
        },
    }
    return [_segments(refusals, places, RED, 3 if few else 1, reach=0.5), nodes]


def _symbol(attacks: bool, role: str) -> str:
    return "triangle-up" if attacks else {"proxy": "square", "idle": "x"}.get(role, "circle")


def _segments(links: Collection[Any], places: Places, colour: str, width: int, reach: float = 1) -> Trace:
    """A line from each link's first end, `reach` of the way to its second."""
    x: list[float | None] = []
    y: list[float | None] = []
    for start, end in islice(links, 0, None, ceil(len(links) / MOST_LINES) or 1):
        for axis, begins, ends in zip((x, y), places[start], places[end], strict=True):
            axis += [begins, round(begins + reach * (ends - begins), 3), None]
    return {"x": x, "y": y, "mode": "lines", "line": {"color": colour, "width": width}, "hoverinfo": "skip"}
