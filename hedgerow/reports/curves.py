"""A run's figures, round by round."""

from collections.abc import Mapping, Sequence
from typing import Any

from hedgerow.record import Line, Run
from hedgerow.reports.parts import PERCENT, Chart, Trace, figure, plain, scale_for

ROUND = {"title": "round", "tickformat": ",d"}
SCORES = {
    "accuracy": "accuracy",
    "worst-accuracy": "worst honest peer",
    "source-recall": "source-class recall",
    "backdoor-success": "backdoor success",
}


def curves(run: Run) -> list[Chart]:
    """Accuracy, loss, time and bytes, less those of which the run has no record."""
    rounds = run.rounds
    phases = [{"round": line["round"], **line["phases"]} for line in rounds]
    stacked = [
        trace | {"stackgroup": "time"}
        for trace in _traces(phases, {k: k for line in rounds for k in line["phases"]})
    ]
    losses = _traces(rounds, {"loss": "test", "train-loss": "training, as reported"})
    traffic = _traces(rounds, {"bytes-sent": "sent", "bytes-received": "received"})
    charts = [
        _chart(
            "accuracy", "Accuracy", "On the test set, after each round.", _traces(rounds, SCORES), PERCENT
        ),
        _chart(
            "loss", "Loss", "Cross-entropy. A gap is a loss that was not finite.", losses, _loss_axis(losses)
        ),
        _chart("time", "Time", "Seconds in each phase of a round.", stacked, {"rangemode": "tozero"}),
        _chart(
            "bytes",
            "Bytes",
            "Per round, before TLS.",
            traffic,
            {"tickformat": "~s", "ticksuffix": "B", "rangemode": "tozero"},
        ),
    ]
    return [chart for chart in charts if chart.figure["data"]]


def comparison(runs: Mapping[str, Run]) -> list[Chart]:
    """Several runs on the same axes, each under its label."""

    def overlaid(key: str) -> list[Trace]:
        return [trace for label, run in runs.items() for trace in _traces(run.rounds, {key: label})]

    return [
        _chart("accuracy", "Accuracy", "On the test set, after each round.", overlaid("accuracy"), PERCENT),
        _chart(
            "loss", "Loss", "Cross-entropy on the test set.", overlaid("loss"), _loss_axis(overlaid("loss"))
        ),
        _chart("time", "Time", "Seconds per round.", overlaid("seconds"), {"rangemode": "tozero"}),
    ]


def _chart(key: str, title: str, caption: str, traces: list[Trace], y: dict[str, Any]) -> Chart:
    last = max((trace["x"][-1] for trace in traces), default=0)
    x = ROUND | ({"dtick": 1} if last < 8 else {})
    return Chart(key, title, caption, figure(traces, x, y, hovermode="x unified"))


def _traces(rounds: Sequence[Line], names: Mapping[str, str]) -> list[Trace]:
    traces = []
    for key, name in names.items():
        having = [line for line in rounds if key in line]
        if any(line[key] is not None for line in having):
            x, y = [line["round"] for line in having], [line[key] for line in having]
            traces.append(
                {"x": x, "y": y, "name": plain(name), "mode": "lines" if len(x) > 30 else "lines+markers"}
            )
    return traces


def _loss_axis(traces: list[Trace]) -> dict[str, Any]:
    return scale_for([value for trace in traces for value in trace["y"] if value])
