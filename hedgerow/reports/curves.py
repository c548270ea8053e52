"""A run's figures, round by round."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

from hedgerow.common.scores import BACKDOOR_SUCCESS, LOSS, SOURCE_RECALL, Score
from hedgerow.record import Line, Run
from hedgerow.record.scores import declared, describe, headline, values_in
from hedgerow.reports.parts import PALETTE, Chart, Trace, axis_for, figure, plain, scale_for

ROUND = {"title": "round", "tickformat": ",d"}
THIN = {"line": {"width": 1}, "marker": {"size": 3}}
"""For a curve that would hide the main one, where the two nearly agree."""
MOST_CHARTS = 12
HARMS = (BACKDOOR_SUCCESS, SOURCE_RECALL)
Points = Sequence[tuple[int, Mapping[str, Any]]]
"""Rounds, each with its figures by name."""


def score_curves(run: Run) -> list[Chart]:
    """The declared shares on one chart, the loss with training's, and a chart for each other number."""
    points = _points(run, values_in)
    groups: dict[str, list[Score]] = {}
    for score in _scores(run):
        group = "share" if score.is_share else score.name.removeprefix("worst-")
        groups.setdefault(group, []).append(score)
    groups.setdefault(LOSS.name, [LOSS])
    charts = []
    for first, *others in groups.values():
        if first.name == LOSS.name:
            traces = _traces(points, {first.name: "test"})
            traces += _traces(_points(run), {"train-loss": "training, as reported"})
            caption = "A gap is a loss that was not finite."
        else:
            traces = _traces(points, {score.name: score.label for score in (first, *others)})
            traces[1:] = [trace | THIN for trace in traces[1:]]
            caption = _how_scored(run)
        charts.append(_score_chart(first, caption, traces))
    trained = _points(run, lambda line: line.get("train-metrics", {}))
    for name in dict.fromkeys(name for _, values in trained for name in values):
        if name not in (LOSS.name, "num-examples"):
            score = Score(f"training-{name}", f"{name}, in training", None)
            charts.append(
                _score_chart(score, "The median over accepted nodes.", _traces(trained, {name: name}))
            )
    return _drawn(charts)[:MOST_CHARTS]


def cost_curves(run: Run) -> list[Chart]:
    """Time, and bytes if the run has a record of them."""
    phases = _points(run, lambda line: line["phases"])
    names = {name: name for _, seconds in phases for name in seconds}
    stacked = [trace | {"stackgroup": "time"} for trace in _traces(phases, names)]
    traffic = _traces(_points(run), {"bytes-sent": "sent", "bytes-received": "received"})
    in_bytes = {"tickformat": "~s", "ticksuffix": "B", "rangemode": "tozero"}
    time = _chart("time", "Time", "Seconds in each phase of a round.", stacked, {"rangemode": "tozero"})
    return _drawn([time, _chart("bytes", "Bytes", "Per round, before TLS.", traffic, in_bytes)])


def comparison(runs: Mapping[str, Run]) -> list[Chart]:
    """Several runs on the same axes, each under its label: their scores, main ones first, and time."""

    def overlaid(key: str, figures: Callable[[Line], Mapping[str, Any]] = dict) -> list[Trace]:
        return [
            trace | {"line": {"color": colour}}  # a run keeps its colour where another has no curve
            for (label, run), colour in zip(runs.items(), cycle(PALETTE))
            for trace in _traces(_points(run, figures), {key: label})
        ]

    mains = [headline(run.summary)[0] for run in runs.values()]
    others = [score for run in runs.values() for score in _scores(run)]
    scores = {score.name: score for score in (*mains, *sorted(others, key=lambda each: each not in HARMS))}
    ways = set(map(_how_scored, runs.values()))
    caption = ways.pop() if len(ways) == 1 else "These runs are scored in different ways."
    first, *rest = (
        _score_chart(score, caption, overlaid(name, values_in))
        for name, score in islice(scores.items(), MOST_CHARTS)
    )
    time = _chart("time", "Time", "Seconds per round.", overlaid("seconds"), {"rangemode": "tozero"})
    return [first, *_drawn(rest), time]


def _scores(run: Run) -> list[Score]:
    """Those that any of its rounds has."""
    return describe(declared(run.summary), (name for line in run.rounds for name in values_in(line)))


def _how_scored(run: Run) -> str:
    if "app" in run.scenario:
        return "As the app reports it."
    if "graph" in run.summary:
        return "The mean over the honest peers."
    return "The median of the nodes' own scores." if "sites" in run.summary else "On the server's test set."


def _points(run: Run, figures: Callable[[Line], Mapping[str, Any]] = dict) -> Points:
    return [(line["round"], figures(line)) for line in run.rounds]


def _drawn(charts: list[Chart]) -> list[Chart]:
    return [chart for chart in charts if chart.figure["data"]]


def _score_chart(score: Score, caption: str, traces: list[Trace]) -> Chart:
    axis = axis_for(score) or scale_for([value for trace in traces for value in trace["y"] if value])
    return _chart(score.name, score.title, caption, traces, axis)


def _chart(key: str, title: str, caption: str, traces: list[Trace], y: dict[str, Any]) -> Chart:
    last = max((trace["x"][-1] for trace in traces), default=0)
    x = ROUND | ({"dtick": 1} if last < 8 else {})
    # Plotly draws a chart again for each margin that it has to widen.
    margin = {"l": 54, "r": 10, "t": 40 if len(traces) > 1 else 10, "b": 48}
    return Chart(key, title, caption, figure(traces, x, y, hovermode="x unified", margin=margin))


def _traces(points: Points, names: Mapping[str, str]) -> list[Trace]:
    traces = []
    for key, name in names.items():
        having = {number: figures[key] for number, figures in points if key in figures}
        if any(value is not None for value in having.values()):
            mode = "lines" if len(having) > 30 else "lines+markers"
            traces.append({"x": list(having), "y": list(having.values()), "name": plain(name), "mode": mode})
    return traces
