"""The report of a sweep."""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

from hedgerow.experiments.sweep import Axis, Cell, Sweep
from hedgerow.reports.parts import (
    BAD_TO_GOOD,
    GREEN,
    PERCENT,
    Chart,
    Report,
    Table,
    categories,
    duration,
    figure,
    percent,
    plain,
)
from hedgerow.reports.pivot import Pivot, grouped, scores

MOST_MAPS, MOST_CURVES, MOST_FAULTS = 12, 6, 500
MAPS = {
    "accuracy": ("Final accuracy", "In %: the mean over seeds ± their standard deviation.", False),
    "source-recall": ("Source-class recall", "In %, under a targeted label flip.", False),
    "backdoor-success": ("Backdoor success", "In % of triggered inputs.", True),
    "recall": ("Poison rejected", "In % of poisoned updates. Coordinate-wise rules reject no one.", False),
    "false-positive-rate": ("Honest updates rejected", "In % of honest updates.", True),
}


def sweep_report(sweep: Sweep) -> Report:
    pivot, counts = Pivot(sweep), sweep.counts()
    by_row = grouped(sweep.cells, [pivot.rows])
    worst = {label: found for (label,), cells in by_row.items() if (found := pivot.worst(cells))}
    ranked = dict(sorted(worst.items(), key=lambda item: -item[1][0]))
    # A rule is not the best for having missed its worst cell.
    fullest = max((len(scores(cells, "accuracy")) for cells in by_row.values()), default=0)
    partial = {label for label in ranked if len(scores(by_row[label,], "accuracy")) < fullest}
    best = next((label for label in ranked if label not in partial), None)
    facts = {} if best is None else {"Best worst case": f"{best}, {percent(ranked[best][0])}"}
    facts |= {status.capitalize(): f"{count:,} of {len(sweep.cells):,}" for status, count in counts.items()}
    facts["Computed in"] = duration(sum(scores(sweep.cells, "seconds")))
    charts = []
    if ranked:
        costs = {label: fmean(scores(by_row[label,], "seconds-per-round")) for label in ranked}
        charts = [
            *_maps(pivot, "accuracy"),
            _worst_cases(pivot, ranked, partial),
            _bars(
                "cost",
                "Cost",
                "Mean seconds per round, training included.",
                costs,
                {},
                [duration(c) for c in costs.values()],
            ),
            *(chart for axis in (pivot.columns, *pivot.conditions) for chart in _curves(pivot, axis)),
            *(chart for key in list(MAPS)[1:] for chart in _maps(pivot, key)),
        ]
    faults = [(_name(cell.labels), cell.status, cell.error) for cell in sweep.cells if cell.error]
    tables = [Table("Cells with an error", ("Cell", "Status", "Why"), faults[:MOST_FAULTS])] if faults else []
    return Report(sweep.title or sweep.path.absolute().name, sweep.description, facts, charts, tables)


def _maps(pivot: Pivot, key: str) -> Iterator[Chart]:
    title, caption, lower_is_better = MAPS[key]
    rows, columns = pivot.rows.labels, pivot.columns.labels
    conditions = grouped(pivot.cells, pivot.conditions)
    if len(conditions) > MOST_MAPS:
        caption += (
            f" The first {MOST_MAPS} of {len(conditions)} conditions are drawn; the CSV export has all."
        )
    for number, (labels, cells) in enumerate(list(conditions.items())[:MOST_MAPS]):
        if not scores(cells, key):
            continue
        repeats = grouped(cells, [pivot.rows, pivot.columns])
        found = [[scores(repeats[row, column], key) for column in columns] for row in rows]
        trace = {
            "type": "heatmap",
            "z": [[fmean(values) if values else None for values in row] for row in found],
            "text": [list(map(_spread, row)) for row in found],
            "texttemplate": "%{text}",
            "textfont": {"color": "#1c2621", "size": 12 if len(columns) <= 16 else 10},
            "zmin": 0,
            "zmax": 1,
            "colorscale": BAD_TO_GOOD,
            "reversescale": lower_is_better,
            "showscale": False,
            "xgap": 2,
            "ygap": 2,
            "hoverongaps": False,
            "hovertemplate": "%{y}, %{x}: %{z:.2%}<extra></extra>",
        }
        where = _name(dict(zip((axis.name for axis in pivot.conditions), labels, strict=True)))
        wide, x, y = len(columns) > 5, categories(columns, side="top"), categories(rows, autorange="reversed")
        drawn = figure([trace], x, y, height=(150 if wide else 70) + 38 * len(rows))
        yield Chart(f"{key}-{number}", f"{title} at {where}" if where else title, caption, drawn, wide)


def _spread(values: list[float]) -> str:
    mean = f"{100 * fmean(values):.1f}" if values else ""
    return f"{mean}<br>±{100 * stdev(values):.1f}" if len(values) > 1 else mean


def _worst_cases(pivot: Pivot, ranked: dict[str, tuple[float, Cell]], partial: set[str]) -> Chart:
    notes = []
    for label, (score, cell) in ranked.items():
        conditions = _name({axis.name: cell.labels[axis.name] for axis in pivot.conditions})
        parts = (
            percent(score),
            cell.labels.get(pivot.columns.name),
            conditions,
            label in partial and "incomplete",
        )
        notes.append(", ".join(part for part in parts if part))
    lowest = {label: score for label, (score, _) in ranked.items()}
    caption = "The lowest final accuracy, as a mean over seeds, and where it occurs."
    return _bars("worst", "Worst case", caption, lowest, PERCENT | {"range": [0, 1]}, notes)


def _bars(
    key: str, title: str, caption: str, values: dict[str, float], x: dict[str, Any], notes: list[str]
) -> Chart:
    trace = {"type": "bar", "orientation": "h", "x": list(values.values()), "marker": {"color": GREEN}}
    trace |= {"text": list(map(plain, notes)), "hoverinfo": "y+text"}
    y = categories(list(values), autorange="reversed")
    return Chart(key, title, caption, figure([trace], x, y, height=60 + 34 * len(values)))


def _curves(pivot: Pivot, axis: Axis) -> Iterator[Chart]:
    """Accuracy against a numeric axis: a chart for each attack if they are few, or else one for the worst."""
    if len(axis.values) < 2 or not all(isinstance(value, int | float) for value in axis.values):
        return
    apart = axis is not pivot.columns and len(pivot.columns.labels) <= MOST_CURVES
    points = sorted(zip(axis.values, axis.labels, strict=True))
    for number, (labels, cells) in enumerate(grouped(pivot.cells, [pivot.columns] * apart).items()):
        groups, traces = grouped(cells, [pivot.rows, axis]), []
        for row in pivot.rows.labels:
            found = {value: worst[0] for value, label in points if (worst := pivot.worst(groups[row, label]))}
            traces.append(
                {"x": list(found), "y": list(found.values()), "name": plain(row), "mode": "lines+markers"}
            )
        title = f"Accuracy against {axis.name}" + "".join(f", under {label}" for label in labels)
        caption = "The mean over seeds, and the worst over any other axis."
        yield Chart(
            f"curve-{axis.name}-{number}", title, caption, figure(traces, {"title": axis.name}, PERCENT)
        )


def _name(labels: dict[str, str]) -> str:
    return ", ".join(f"{name} = {label}" for name, label in labels.items())
