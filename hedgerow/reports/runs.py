"""The report of one run."""

import tomli_w

from hedgerow.record import Run
from hedgerow.reports.curves import curves
from hedgerow.reports.graph import graph_chart
from hedgerow.reports.maps import confusion_matrix, rejection_map
from hedgerow.reports.parts import Report, Table, duration, percent

MOST_NODES = 200


def run_report(run: Run) -> Report:
    charts = curves(run)
    if run.rounds:
        verdicts = [graph_chart(run)] if "graph" in run.summary else []
        verdicts += [rejection_map(run), *([confusion_matrix(run)] if "confusion" in run.summary else [])]
        learning = sum(chart.key in ("accuracy", "loss") for chart in charts)
        charts[learning:learning] = verdicts
    title = run.scenario.get("title") or run.path.absolute().name
    tables = [table] if (table := _rejections(run)).rows else []
    description = run.scenario.get("description", "")
    return Report(title, description, facts_of(run), charts, tables, tomli_w.dumps(run.scenario))


def facts_of(run: Run) -> dict[str, str]:
    summary, scenario = run.summary, run.scenario
    attacks, detection = summary.get("attackers", {}), summary["detection"]
    nodes, unfinished = scenario["federation"]["nodes"], summary["status"] != "finished"
    shares = {
        "Latest accuracy" if unfinished else "Final accuracy": summary["accuracy"],
        "Best accuracy": summary["best-accuracy"],
        "Worst honest peer": summary.get("worst-accuracy"),
        "Source-class recall": summary.get("source-recall"),
        "Backdoor success": summary.get("backdoor-success"),
    }
    verdicts = {
        "Poison rejected": detection.get("recall"),
        "Honest rejected": detection.get("false-positive-rate"),
    }
    facts = {
        **{name: percent(share) for name, share in shares.items() if share is not None},
        "Defence": scenario["defence"]["rule"],
        "Attackers": f"{len(attacks)} of {nodes}"
        + (f": {', '.join(dict.fromkeys(attacks.values()))}" if attacks else ""),
        **{
            name: percent(share)
            for name, share in verdicts.items()
            if share is not None and summary["rejections"]
        },
        "Rounds": f"{len(run.rounds):,}"
        + (f" of {scenario['rounds']:,}, {summary['status']}" if unfinished else ""),
        "Skipped": f"{summary['skipped']:,}" if summary["skipped"] else "",
        "Time": duration(summary["seconds"]),
        "Error": summary.get("error"),
    }
    return {name: text for name, text in facts.items() if text}


def _rejections(run: Run) -> Table:
    counts, attackers = run.summary["rejections"], run.summary.get("attackers", {})
    unexplained = set(ranked := sorted(counts, key=lambda name: -counts[name])[:MOST_NODES])
    reasons = {}
    for line in reversed(run.rounds):
        for name in unexplained and unexplained.intersection(line["rejected"]):
            reasons[name] = line["reasons"][name]["detail"]
            unexplained.remove(name)
    rows = [(name, attackers.get(name, "none"), counts[name], reasons.get(name, "")) for name in ranked]
    return Table("Nodes rejected most", ("Node", "Attack", "Rounds", "Latest reason"), rows)
