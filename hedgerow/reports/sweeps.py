"""The report of a sweep."""

from collections.abc import Iterator
from itertools import islice
from statistics import median
from typing import Any

from hedgerow.common.scores import LOSS, Score
from hedgerow.record.detection import APART_SCORES, REJECTION_SCORES
from hedgerow.record.scores import tabled_scores
from hedgerow.record.sweeps import Cell, Sweep, described
from hedgerow.reports.parts import (
    GREEN,
    PERCENT,
    Chart,
    Report,
    ReportTable,
    categories,
    colours_for,
    duration,
    figure,
    plain,
)
from hedgerow.reports.pivot import ATTACKS, RULES, Mean, Pivot, figures, grouped, mean
from hedgerow.reports.trends import trends

MOST_MAPS, MOST_LABELS, MOST_FAULTS = 12, 40, 500
MOST_SCORES = 8
WANTING = {"done": "", "failed": "failed", "inapplicable": "n/a", "pending": "pending"}


def sweep_report(sweep: Sweep) -> Report:
    pivot, (main, *others) = Pivot(sweep), _scores(sweep)
    by_row = {label: cells for (label,), cells in grouped(sweep.cells, [pivot.rows]).items()}
    worst = {label: found for label, cells in by_row.items() if (found := pivot.worst(cells, main))}
    ranked = dict(sorted(worst.items(), key=lambda item: -main.merit(item[1].value)))
    # A rule is not the best for having missed its worst cell.
    scored = {label: len(figures(by_row[label], main.name)) for label in ranked}
    fullest = max(scored.values(), default=0)
    partial = {label for label in ranked if scored[label] < fullest}

    facts = {}
    if len(ranked) > 1 and pivot.rows.name in RULES:
        best = next(label for label in ranked if label not in partial)
        facts["Best worst case"] = f"{best}, {main.text(ranked[best].value)}"
    for status, count in sweep.counts().items():
        facts[status.capitalize()] = f"{count:,} of {len(sweep.cells):,}"
    runs = {cell.path: cell for cell in sweep.cells}.values()
    facts["Computed in"] = duration(sum(figures(runs, "seconds")))

    charts = [*_maps(pivot, main)]
    if leaders := dict(islice(ranked.items(), MOST_LABELS)):
        charts += [
            _worst_cases(pivot, main, leaders, partial),
            _costs(pivot, {key: by_row[key] for key in leaders}),
        ]
    charts += trends(pivot, main)
    charts += (chart for score in others for chart in (*_maps(pivot, score), *trends(pivot, score)))
    for key, scores in (("rejections", REJECTION_SCORES), ("apart", APART_SCORES)):
        if any(cell.summary and cell.summary.get(key) for cell in sweep.cells):
            charts += (chart for score in scores for chart in _maps(pivot, score))
    faults = [(described(cell.labels), cell.status, cell.error) for cell in sweep.cells if cell.error]
    tables = (
        [ReportTable("Cells with an error", ("Cell", "Status", "Why"), faults[:MOST_FAULTS])]
        if faults
        else []
    )
    return Report(sweep.title or sweep.path.absolute().name, sweep.description, facts, charts, tables)


def _scores(sweep: Sweep) -> list[Score]:
    """Those that any cell has, main one first. Beside another score, the loss is left to the CSV export."""
    found = (score for cell in sweep.cells if cell.summary for score in tabled_scores(cell.summary))
    main, *others = list({score.name: score for score in found}.values()) or [LOSS]
    return [main, *(score for score in others if score.name != LOSS.name)][:MOST_SCORES]


def _maps(pivot: Pivot, score: Score) -> Iterator[Chart]:
    rows, columns = pivot.rows.labels[:MOST_LABELS], pivot.columns.labels[:MOST_LABELS]
    conditions = grouped(pivot.cells, pivot.conditions)
    is_cut = len(conditions) > MOST_MAPS or (rows, columns) != (pivot.rows.labels, pivot.columns.labels)
    caption = f"At the end{', in %' * score.is_share}"
    caption += ": the mean over seeds ± their standard deviation." if pivot.has_seeds else "."
    caption += " Darker is better." * (not score.is_share and score.higher_is_better is not None)
    caption += " Coordinate-wise rules reject no one." * (score in REJECTION_SCORES)
    caption += " This is the first part of the sweep; the CSV export has all." * is_cut
    colours = colours_for(score, figures(pivot.cells, score.name))
    # Rules and attacks need no heading.
    down, across = (axis.name * (axis.name not in RULES + ATTACKS) for axis in (pivot.rows, pivot.columns))
    for number, (labels, cells) in enumerate(islice(conditions.items(), MOST_MAPS)):
        if not figures(cells, score.name):
            continue
        repeats = grouped(cells, [pivot.rows, pivot.columns])
        grid = [[repeats[row, column] for column in columns] for row in rows]
        means = [[mean(each, score) for each in row] for row in grid]
        trace = {
            "type": "heatmap",
            "z": [[each and each.value for each in row] for row in means],
            "text": [
                [_square(score, *each) for each in zip(*row, strict=True)]
                for row in zip(means, grid, strict=True)
            ],
            "texttemplate": "%{text}",
            "textfont": {"color": "#1c2621", "size": 12 if len(columns) <= 16 else 10},
            "zmin": colours.lowest,
            "zmax": colours.highest,
            **colours.scale,
            "showscale": False,
            "xgap": 2,
            "ygap": 2,
            "hoverongaps": False,
            "hovertemplate": f"%{{y}}, %{{x}}: %{{z:{'.2%' if score.is_share else '.4g'}}}<extra></extra>",
        }
        where = described(dict(zip((axis.name for axis in pivot.conditions), labels, strict=True)))
        x, y = (
            categories(columns, title=across, side="top"),
            categories(rows, title=down, autorange="reversed"),
        )
        wide = len(columns) > 5
        drawn = figure([trace], x, y, height=(150 if wide else 90) + 38 * len(rows))
        title = f"{score.title} at {where}" if where else score.title
        yield Chart(f"{score.name}-{number}", title, caption, drawn, wide)


def _square(score: Score, found: Mean | None, repeats: list[Cell]) -> str:
    if not found:
        return WANTING[repeats[0].status]

    def short(value: float) -> str:
        return score.text(value).removesuffix("%")

    spread = (
        "" if found.spread is None else f"±{short(found.spread) if score.is_share else f'{found.spread:.2g}'}"
    )
    count = f" ({found.repeats}/{len(repeats)})" * (found.repeats < len(repeats))
    return f"{short(found.value)}<br>{spread}{count}".removesuffix("<br>")


def _worst_cases(pivot: Pivot, score: Score, ranked: dict[str, Mean], partial: set[str]) -> Chart:
    notes = []
    for label, worst in ranked.items():
        where = [
            worst.labels[axis.name] if axis.name in ATTACKS else f"{axis.name} = {worst.labels[axis.name]}"
            for axis in pivot.axes
            if axis is not pivot.rows
        ]
        notes.append(", ".join([score.text(worst.value), *where, *["incomplete"] * (label in partial)]))
    lowest = {label: worst.value for label, worst in ranked.items()}
    caption = f"The worst final {score.label}, as a mean over seeds, and where it occurs."
    caption += f" These are the best {MOST_LABELS}." * (len(ranked) == MOST_LABELS < len(pivot.rows.labels))
    axis = PERCENT | {"range": [0, 1]} if score.is_share else {}
    return Chart("worst", "Worst case", caption, _bars(pivot, lowest, notes, axis))


def _costs(pivot: Pivot, by_row: dict[str, list[Cell]]) -> Chart:
    costs = {label: median(figures(cells, "seconds-per-round")) for label, cells in by_row.items()}
    caption = "Wall-clock seconds per round in the median cell, with training and the attack."
    return Chart("cost", "Cost", caption, _bars(pivot, costs, list(map(duration, costs.values())), {}))


def _bars(pivot: Pivot, values: dict[str, float], notes: list[str], x: dict[str, Any]) -> dict[str, Any]:
    trace = {"type": "bar", "orientation": "h", "x": list(values.values()), "marker": {"color": GREEN}}
    trace |= {"text": list(map(plain, notes)), "hoverinfo": "y+text"}
    y = categories(list(values), title=pivot.rows.name * (pivot.rows.name not in RULES), autorange="reversed")
    return figure([trace], x, y, height=60 + 34 * len(values))
