"""The report of one run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import tomli_w

from hedgerow.common.names import node_index
from hedgerow.common.scores import Score
from hedgerow.common.text import plural
from hedgerow.record import Run
from hedgerow.record.reading import defence_of
from hedgerow.record.scores import declared, describe, final_scores, headline
from hedgerow.reports.curves import cost_curves, score_curves
from hedgerow.reports.graph import graph_chart
from hedgerow.reports.maps import confusion_matrix, rejection_map
from hedgerow.reports.parts import Report, ReportTable, duration, percent

MOST_NODES, MOST_FACTS, MOST_COLUMNS = 200, 8, 12
VERDICT_HEADER = ("Node", "Attack", "Rounds", "Latest reason")


def run_report(run: Run) -> Report:
    verdicts = []
    if run.rounds:
        verdicts = [graph_chart(run)] if "graph" in run.summary else []
        verdicts += [rejection_map(run), *([confusion_matrix(run)] if "confusion" in run.summary else [])]
    curves = score_curves(run)
    charts = [*curves[:2], *verdicts, *curves[2:], *cost_curves(run)]
    title = run.scenario.get("title") or run.path.absolute().name
    tables = [
        table
        for table in (_sites(run), _own_models(run), _rejections(run), *_repeated(run), _late(run))
        if table.rows
    ]
    description = run.scenario.get("description", "")
    return Report(title, description, facts_of(run), charts, tables, tomli_w.dumps(run.scenario))


def facts_of(run: Run) -> dict[str, str]:
    """A run's headline figures as text, by title."""
    summary, scenario = run.summary, run.scenario
    attacks = summary.get("attackers", {})
    nodes, unfinished = scenario["federation"]["nodes"], summary["status"] != "finished"
    (main, value), scores = headline(summary), score_texts(summary)
    best = summary.get(f"best-{main.name}")
    if value is not None:
        del scores[main.title]
    headlines = {
        f"{'Latest' if unfinished else 'Final'} {main.label}": value is not None and main.text(value),
        f"Best {main.label}": best is not None and main.text(best),
    }
    facts = {
        **headlines,
        **dict(islice(scores.items(), MOST_FACTS)),
        **backdoor_facts(summary),
        "Defence": defence_of(scenario, summary),
        "Attackers": f"{len(attacks)} of {nodes}"
        + (f": {', '.join(dict.fromkeys(attacks.values()))}" if attacks else ""),
        **verdict_facts(summary["detection"]),
        "Rounds": f"{len(run.rounds):,}"
        + (f" of {scenario['rounds']:,}, {summary['status']}" if unfinished else ""),
        "Skipped": f"{summary['skipped']:,}" if summary["skipped"] else "",
        "Ended split, without": ", ".join(summary.get("split", ())),
        "Time": duration(summary["seconds"]),
        "Error": summary.get("error"),
    }
    return {name: text for name, text in facts.items() if text}


def verdict_facts(detection: Mapping[str, float]) -> dict[str, str]:
    """The shares of poisoned and of honest updates that were rejected, and set apart."""
    keys = {
        "Poison rejected": "recall",
        "Poison set apart": "poison-apart",
        "Honest rejected": "false-positive-rate",
        "Honest set apart": "honest-apart",
    }
    return {name: percent(detection[key]) for name, key in keys.items() if detection.get(key) is not None}


def backdoor_facts(summary: Mapping[str, Any]) -> dict[str, str]:
    """A backdoor's success before the attack, and how long it outlasted the attack, where those are known."""
    table, facts = summary.get("backdoor") or {}, {}
    if (before := table.get("before")) is not None:
        facts["Backdoor success before the attack"] = percent(before)
    if last := table.get("last-attacked"):
        lasted = f"{plural(table.get('lifespan', 0), 'round')} after round {last:,}"
        facts["Backdoor lasted"] = lasted if table.get("faded") else f"at least {lasted}"
    return facts


def score_texts(summary: Mapping[str, Any]) -> dict[str, str]:
    """The latest model's scores as a reader is shown them, by title, with the main one first."""
    return {score.title: score.text(value) for score, value in final_scores(summary).items()}


def node_scores(summary: Mapping[str, Any], key: str) -> list[Score]:
    """The scores in a summary's table `key`, which is by node: declared ones first, then the commonest."""
    counts = Counter(name for values in summary.get(key, {}).values() for name in values)
    return describe(declared(summary), dict(counts.most_common()))[:MOST_COLUMNS]


def _sites(run: Run) -> ReportTable:
    """Each node's own scores for the model that it ends with, or why it has none."""
    return _scores_by_node("Each node's scores", run, "sites", run.summary.get("evaluation-errors", {}))


def _own_models(run: Run) -> ReportTable:
    data = "its node's data" if "sites" in run.summary else "the server's test set"
    title = f"Models of nodes set apart, each scored on {data}"
    return _scores_by_node(title, run, "own-models", {})


def _scores_by_node(title: str, run: Run, key: str, errors: Mapping[str, Any]) -> ReportTable:
    sites, scores = run.summary.get(key, {}), node_scores(run.summary, key)
    rows = []
    for name in sorted({*sites, *errors}, key=node_index)[:MOST_NODES]:
        why = [errors.get(name, {}).get("detail", "")] * bool(errors)
        rows.append((name, *(score.text(sites.get(name, {}).get(score.name)) for score in scores), *why))
    return ReportTable(title, ("Node", *(score.title for score in scores), *["Error"] * bool(errors)), rows)


def _rejections(run: Run) -> ReportTable:
    counts, attackers = run.summary["rejections"], run.summary.get("attackers", {})
    unexplained = set(ranked := sorted(counts, key=lambda name: -counts[name])[:MOST_NODES])
    reasons = {}
    for line in reversed(run.rounds):
        for name in unexplained and unexplained.intersection(line["rejected"]):
            reasons[name] = line["reasons"][name]["detail"]
            unexplained.remove(name)
    rows = [(name, attackers.get(name, "none"), counts[name], reasons.get(name, "")) for name in ranked]
    return ReportTable("Nodes rejected most", VERDICT_HEADER, rows)


def _repeated(run: Run) -> Iterator[ReportTable]:
    """The nodes that were set apart most, and those that were discounted most."""
    attackers = run.summary.get("attackers", {})
    for key, title in (("apart", "Nodes set apart"), ("discounts", "Nodes discounted")):
        ranked = sorted(run.summary.get(key, {}).items(), key=lambda item: -item[1]["rounds"])[:MOST_NODES]
        rows = [(name, attackers.get(name, "none"), it["rounds"], it["reason"]) for name, it in ranked]
        yield ReportTable(title, VERDICT_HEADER, rows)


def _late(run: Run) -> ReportTable:
    ranked = sorted(run.summary.get("late", {}).items(), key=lambda item: -item[1]["oldest"])[:MOST_NODES]
    rows = [(name, it["updates"], it["oldest"]) for name, it in ranked]
    return ReportTable("Late updates", ("Node", "Updates", "Most rounds late"), rows)
