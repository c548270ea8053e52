"""A run's two heat maps: who was rejected when, and which classes are mistaken for which."""

from collections import Counter
from math import ceil

import numpy as np

from hedgerow.common.names import node_index
from hedgerow.record import Line, Run
from hedgerow.reports.parts import AMBER, GREEN, GREY, PALE, RED, Chart, categories, figure, plain

MOST_ROWS, MOST_COLUMNS, MOST_REASONS = 200, 400, 10_000
ABSENT, APART = -1, -0.5
"""Places on the colour scale, on which the share of replies rejected runs from 0 to 1."""


def rejection_map(run: Run) -> Chart:
    attackers = run.summary.get("attackers", {})
    everyone = set[str]().union(*(line[key] for line in run.rounds for key in ("weights", "reasons")))
    names = _shown_nodes(run, everyone)
    span = ceil(len(run.rounds) / MOST_COLUMNS) or 1
    shares = _rejected_shares(run, names, span)
    trace = {
        "type": "heatmap",
        "z": [[None if np.isnan(share) else share for share in row] for row in shares.round(2).tolist()],
        "x": [line["round"] for line in run.rounds[::span]],
        "zmin": ABSENT,
        "zmax": 1,
        "colorscale": [[0, GREY], [0.1, GREY], [0.2, AMBER], [0.49, AMBER], [0.5, PALE], [1, RED]],
        "showscale": False,
        "hoverongaps": False,
        "xgap": int(shares.shape[1] <= 60),
        "ygap": int(len(names) <= 60),
        "hovertemplate": "%{y}, round %{x}<extra></extra>",
    }
    if span == 1 and shares.size <= MOST_REASONS:
        trace["text"] = [[plain(_reason(line, name)) for line in run.rounds] for name in names]
        trace["hovertemplate"] = "%{y}, round %{x}: %{text}<extra></extra>"
    trace["y"] = [f"{name} ▲" if name in attackers else name for name in names]
    caption = "Red is rejected, green kept, grey absent and white not asked or busy."
    caption += " Amber is set apart." * ("apart" in run.summary)
    caption += " Attackers are marked ▲, and come first." * bool(attackers)
    caption += f" Each column is {span} rounds." * (span > 1)
    caption += f" Of {len(everyone):,} nodes, these are the worst judged." * (len(names) < len(everyone))
    x, y = (
        {"title": "round", "showgrid": False, "tickformat": ",d"},
        {"autorange": "reversed", "showgrid": False},
    )
    x |= {"dtick": 1} if len(run.rounds) < 16 else {}
    height = min(70 + 22 * len(names), 560)
    return Chart("rejections", "Who was left out", caption, figure([trace], x, y, height=height), wide=True)


def _reason(line: Line, name: str) -> str:
    if name in line["reasons"]:
        return str(line["reasons"][name]["detail"])
    if name in line.get("busy", ()):
        return "still training"
    fate = f"discounted: {why}" if (why := line.get("discounts", {}).get(name)) else "kept"
    return f"{fate}, at age {age}" if (age := line.get("ages", {}).get(name)) else fate


def _shown_nodes(run: Run, everyone: set[str]) -> list[str]:
    """Attackers, then honest nodes. If they are too many, those that the defence got most wrong."""
    attackers, counts = run.summary.get("attackers", {}), Counter(run.summary["rejections"])
    counts.update({name: it["rounds"] for name, it in run.summary.get("apart", {}).items()})
    ranked = sorted(everyone, key=lambda name: (counts.get(name, 0), node_index(name)))
    bad = [name for name in ranked if name in attackers][
        : MOST_ROWS // 2 if len(everyone) > MOST_ROWS else None
    ]
    good = [name for name in reversed(ranked) if name not in attackers][: MOST_ROWS - len(bad)]
    return sorted(bad, key=node_index) + sorted(good, key=node_index)


def _rejected_shares(run: Run, names: list[str], span: int) -> np.ndarray:
    """For each node and `span` of rounds: the share of its replies rejected, or NaN if it was not asked.

    It is ABSENT if the node never replied, and APART if most of its replies were set apart.
    """
    drawn, columns = set(names), []
    for start in range(0, len(run.rounds), span):
        tallies: list[Counter[str]] = [Counter() for _ in range(4)]
        for line in run.rounds[start : start + span]:
            left_out, refused = line["reasons"].keys() & drawn, drawn.intersection(line["rejected"])
            silent = [name for name in left_out - refused if line["reasons"][name]["kind"] == "absent"]
            groups = (line["weights"].keys() & drawn | left_out, silent, refused, line.get("apart", ()))
            for tally, group in zip(tallies, groups, strict=True):
                tally.update(group)
        columns.append([[tally.get(name, 0) for name in names] for tally in tallies])
    asked, absent, rejected, apart = np.array(columns).transpose(1, 2, 0)
    shares = np.where(asked > absent, rejected / np.maximum(asked - absent, 1), ABSENT)
    return np.where(asked > 0, np.where(2 * apart > asked - absent, APART, shares), np.nan)


def confusion_matrix(run: Run) -> Chart:
    counts, classes = np.array(run.summary["confusion"]), list(run.summary.get("classes", ()))
    classes += map(str, range(len(classes), len(counts)))
    trace = {
        "type": "heatmap",
        "z": (counts / np.maximum(counts.sum(1, keepdims=True), 1)).round(3).tolist(),
        "text": counts.tolist(),
        "texttemplate": "%{text}" if len(counts) <= 12 else "",
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#ffffff"], [0.1, PALE], [1, GREEN]],
        "showscale": False,
        "hovertemplate": "%{y} taken for %{x}: %{text} (%{z:.1%})<extra></extra>",
    }
    small = {"tickfont": {"size": 12 if len(counts) <= 20 else 6}}
    x, y = (
        categories(classes, title="predicted", **small),
        categories(classes, title="true", autorange="reversed", **small),
    )
    height = 300 if len(counts) <= 20 else 700
    return Chart(
        "confusion",
        "Confusion matrix",
        "The final model on the test set.",
        figure([trace], x, y, height=height),
        height > 300,
    )
