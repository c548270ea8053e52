"""Several runs side by side: their curves, their results, and the settings in which they differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_index
from hedgerow.console.design.values import shown
from hedgerow.record import Run
from hedgerow.record.detection import with_apart_scores
from hedgerow.record.scores import tabled_scores
from hedgerow.reports.curves import comparison
from hedgerow.reports.exports import csv_of, csv_of_rows
from hedgerow.reports.parts import PALETTE, Chart, Report, ReportTable, duration
from hedgerow.reports.runs import (
    MOST_COLUMNS,
    MOST_NODES,
    backdoor_facts,
    node_scores,
    score_texts,
    verdict_facts,
)

LONGEST_LABEL, LEGEND_ROW = 36, 20
BY_NODE = {"sites": "Each node's {}", "own-models": "Models of nodes set apart: {}"}


def labelled(runs: Sequence[Run]) -> dict[str, Run]:
    """Each run under a short label of its own. Runs of one title are told apart by what differs."""
    if not 2 <= len(runs) <= len(PALETTE):
        raise SettingError(f"compare from 2 to {len(PALETTE)} runs, not {len(runs)}")
    labels = [_label(run, [other for other in runs if _title(other) == _title(run)]) for run in runs]
    if max(Counter(labels).values()) > 1:
        labels = [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return dict(zip(labels, runs, strict=True))


def compared(runs: Mapping[str, Run]) -> Report:
    """The comparison of `runs`, with the main score first among the charts and among the results."""
    scores = _side_by_side([score_texts(run.summary) for run in runs.values()])
    any_apart = any("apart" in run.summary for run in runs.values())
    parts = (backdoor_facts, partial(_verdicts, any_apart=any_apart))
    rows = [row for part in parts for row in _side_by_side([part(run.summary) for run in runs.values()])]
    rows += [row for row in _side_by_side(list(map(_counts, runs.values()))) if set(row[1:]) != {"0"}]
    tables = [
        ReportTable("Results", ("", *runs), scores + rows + _side_by_side(list(map(_facts, runs.values())))),
        ReportTable("Settings that differ", ("", *runs), _differences(list(runs.values()))),
        *(table for key in BY_NODE for table in _by_node(key, runs)),
    ]
    first, *others = (_with_legend_below(chart, len(runs)) for chart in comparison(runs))
    charts = [replace(first, wide=True), *others]
    return Report("Comparison", " · ".join(runs), {}, charts, [table for table in tables if table.rows])


def results_csv(runs: Mapping[str, Run]) -> bytes:
    """A row for each run, with its results as numbers, and the settings that differ."""
    differing = [key for key, *_ in _differences(list(runs.values()))]
    return csv_of_rows(
        [
            {
                "run": label,
                **{score.name: value for score, value in tabled_scores(run.summary).items()},
                **{key: _settings(run).get(key) for key in differing},
                **{key: run.summary.get(key) for key in ("status", "rounds", "skipped", "seconds", "error")},
                **with_apart_scores(run.summary["detection"]),
                **{f"backdoor-{key}": value for key, value in (run.summary.get("backdoor") or {}).items()},
                "late-updates": _late_updates(run.summary),
                "folder": run.path.name,
            }
            for label, run in runs.items()
        ]
    )


def rounds_csv(runs: Mapping[str, Run]) -> bytes:
    """A row for each round of each run."""
    rounds = [{"run": label, **line, "peers": {}} for label, run in runs.items() for line in run.rounds]
    return csv_of(replace(next(iter(runs.values())), rounds=rounds))


def _title(run: Run) -> str:
    return run.scenario.get("title") or run.path.name


def _label(run: Run, namesakes: Sequence[Run]) -> str:
    settings = _settings(run)
    keys = [key for key, *values in _differences(namesakes) if "–" not in values]
    detail = "".join(f", {key.rpartition('.')[2]} {_shortened(settings[key], 14)}" for key in keys[:2])
    return _shortened(_title(run), max(LONGEST_LABEL - len(detail), 12)) + detail


def _shortened(text: str, length: int) -> str:
    """Without its middle, since similar names often differ at the end."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _verdicts(summary: Mapping[str, Any], any_apart: bool) -> dict[str, str]:
    return verdict_facts(with_apart_scores(summary["detection"]) if any_apart else summary["detection"])


def _counts(run: Run) -> dict[str, str]:
    return {
        "Nodes set apart": f"{len(run.summary.get('apart', ())):,}",
        "Nodes discounted": f"{len(run.summary.get('discounts', ())):,}",
        "Late updates": f"{_late_updates(run.summary):,}",
    }


def _late_updates(summary: Mapping[str, Any]) -> int:
    return sum(each["updates"] for each in summary.get("late", {}).values())


def _by_node(key: str, runs: Mapping[str, Run]) -> Iterator[ReportTable]:
    """A table for each score that any run has in its summary's table `key`, with a row for each node."""
    scores = {score.name: score for run in runs.values() for score in node_scores(run.summary, key)}
    scores.pop("num-examples", None)
    for score in islice(scores.values(), MOST_COLUMNS):
        columns = [
            {name: score.text(its.get(score.name)) for name, its in run.summary.get(key, {}).items()}
            for run in runs.values()
        ]
        rows = sorted(_side_by_side(columns), key=lambda row: node_index(row[0]))
        yield ReportTable(BY_NODE[key].format(score.label), ("Node", *runs), rows[:MOST_NODES])


def _facts(run: Run) -> dict[str, str]:
    summary = run.summary
    return {
        "Status": summary["status"],
        "Rounds": f"{len(run.rounds):,} of {run.scenario['rounds']:,}",
        "Time": duration(summary["seconds"]),
        "Title": _title(run),
        "Folder": run.path.name,
        **({"Error": summary["error"]} if summary.get("error") else {}),
    }


def _with_legend_below(chart: Chart, entries: int) -> Chart:
    """With room of its own, or Plotly would take it from the plot."""
    layout, room = chart.figure["layout"], LEGEND_ROW * entries + 10
    below = {
        "height": layout["height"] + room,
        "legend": {"x": 0, "y": 0, "yref": "container", "yanchor": "bottom", "orientation": "v"},
        "margin": layout["margin"] | {"t": 10},
        "showlegend": True,
    }
    return replace(chart, figure=chart.figure | {"layout": layout | below})


def _differences(runs: Sequence[Run]) -> list[list[str]]:
    return [row for row in _side_by_side(list(map(_settings, runs))) if len(set(row[1:])) > 1]


def _side_by_side(columns: Sequence[Mapping[str, str]]) -> list[list[str]]:
    keys = dict.fromkeys(key for column in columns for key in column)
    return [[key, *(column.get(key) or "–" for column in columns)] for key in keys]


def _settings(run: Run) -> dict[str, str]:
    return dict(_flat(run.scenario | {"title": "", "description": ""}))


def _flat(table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    sections = {**table, **{f"attack.{number}": each for number, each in enumerate(table.get("attack", ()))}}
    for section, value in sections.items():
        if isinstance(value, dict):
            yield from ((f"{section}.{key}", shown(each)[:200]) for key, each in value.items())
        elif section != "attack":
            yield section, shown(value)
