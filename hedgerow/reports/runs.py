"""The report of one run."""

import tomli_w

from hedgerow.record import Run
from hedgerow.reports.curves import curves
from hedgerow.reports.maps import confusion_matrix, rejection_map
from hedgerow.reports.parts import Report, Table, duration, percent

MOST_NODES = 200


def run_report(run: Run) -> Report:
    charts = curves(run)
    if run.rounds:
        verdicts = [rejection_map(run)]
        if "graph" in run.summary:
            from hedgerow.reports.graph import graph_chart  # networkx is slow to load

            verdicts.insert(0, graph_chart(run))
        learning = sum(chart.key in ("accuracy", "loss") for chart in charts)
        charts[learning:learning] = verdicts + ([confusion_matrix(run)] if "confusion" in run.summary else [])
    title = run.scenario.get("title") or run.path.absolute().name
    tables = [table] if (table := _rejections(run)).rows else []
    return Report(
        title, run.scenario.get("description", ""), _facts(run), charts, tables, tomli_w.dumps(run.scenario)
    )


def _facts(run: Run) -> dict[str, str]:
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
    reasons = {name: line["reasons"][name]["detail"] for line in run.rounds for name in line["rejected"]}
    ranked = sorted(reasons, key=lambda name: -counts.get(name, 0))[:MOST_NODES]
    rows = [(name, attackers.get(name, "none"), counts.get(name, 0), reasons[name]) for name in ranked]
    return Table("Nodes rejected most", ("Node", "Attack", "Rounds", "Latest reason"), rows)
