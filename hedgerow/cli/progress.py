"""A run's progress: a live bar on a terminal, and a plain line a round anywhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hedgerow.common.text import first_few, plural

if TYPE_CHECKING:
    from hedgerow.common.scores import Score
    from hedgerow.record import Line

MOST_NAMES, MOST_OWN_SCORES = 6, 3
NOTABLE_FALL = 0.05
"""A final score that is worse than the best by this share of it, or by 5 points, is pointed out."""


@contextmanager
def progress(rounds: int, scores: Sequence[Score]) -> Iterator[Callable[[Line], None]]:
    """Yield the observer that shows each round."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console()
    if not console.is_terminal:
        yield lambda line: print(f"round {line['round']}/{rounds}  {describe(line, scores)}", flush=True)
        return
    status = TextColumn("{task.description}", markup=False)
    with Progress(
        "round", MofNCompleteColumn(), BarColumn(16), TimeRemainingColumn(), status, console=console
    ) as bar:
        task = bar.add_task("starting", total=rounds)

        def show(line: Line) -> None:
            bar.update(task, completed=line["round"], description=describe(line, scores))
            if line["skipped"]:
                print(f"round {line['round']}  {describe(line, scores)}")

        yield show


def describe(line: Line, scores: Sequence[Score]) -> str:
    """One round in a few words: its main score, and who was left out."""
    absent = [name for name, why in line["reasons"].items() if why["kind"] == "absent"]
    faulty = next((name for name in line["rejected"] if line["reasons"][name]["kind"] != "rule"), None)
    parts = (
        *(_main(line, scores) or _own_scores(line)),
        "leader" in line and f"led by {line['leader']}",
        line["rejected"] and f"rejected {_some(line['rejected'])}",
        faulty and f"({faulty}: {line['reasons'][faulty]['detail']})",
        "apart" in line and f"set apart {_some(line['apart'])}",
        absent and f"absent {_some(absent)}",
        _failures(line),
        line["skipped"] and f"skipped: {line['skipped']}",
    )
    return "  ".join(part for part in parts if part)


def conclusion(summary: Mapping[str, Any]) -> str:
    """The final scores, and who was rejected, set apart or discounted most."""
    from hedgerow.record.scores import declared, final_scores, headline, worst_of

    main, value = headline(summary)
    lines = [f"Finished {plural(summary['rounds'], 'round')}"]
    if shown := _main(summary, declared(summary)):
        lines[0] += f" at {' '.join(shown)}"
    elif "evaluation-errors" in summary:
        lines[0] += ", but the final model has no score"
    scores = final_scores(summary)
    if others := [it.phrase(scores[it]) for it in scores if it not in (main, worst_of(main))]:
        lines.append(f"{'Other scores' if shown else 'Scores'}: {_some(others)}")
    if failures := _failures(summary):
        lines.append(f"The final model was {failures}")
    best, when = summary.get(f"best-{main.name}"), summary.get("best-round")
    scale = 1 if main.is_share else abs(best or 0)
    if when and best and value is not None and abs(best - value) > NOTABLE_FALL * scale:
        lines.append(f"Round {when} was best, at {main.phrase(best)}; see `hedgerow rollback`")
    if missing := summary.get("split"):
        lines.append(f"Ended split, without: {_some(missing)}")
    if slow := summary.get("too-slow"):
        lines.append(f"Too slow for any update to count: {_some(slow)}")
        lines.append("  Give the run more rounds, or raise network.wait-for or network.deadline")
    if summary["skipped"]:
        lines.append(f"Rounds skipped: {summary['skipped']}")
    if attackers := summary.get("attackers"):
        lines.append(f"Attackers: {_some([f'{name} ({attack})' for name, attack in attackers.items()])}")
    return "\n".join((*lines, *_verdicts(summary), *_own_models(summary)))


def _own_models(summary: Mapping[str, Any]) -> Iterator[str]:
    from hedgerow.record.scores import declared
    from hedgerow.record.scores import describe as described

    if not (models := summary.get("own-models")):
        return
    named = []
    for name, values in models.items():
        known = [key for key, value in values.items() if value is not None and key != "num-examples"]
        scores = described(declared(summary), known)  # an app may report none that is declared
        named.append(f"{name} at {scores[0].phrase(values[scores[0].name])}" if scores else name)
    data = "each node's own data" if "sites" in summary else "the server's test set"
    yield f"Models of their own, scored on {data}: {_some(named)}"
    first = next(iter(models))
    yield "  They are in the run's own-models folder; see `hedgerow predict --node`"
    yield f'  If you know it to be honest, bring it into the main model with [defence] trusted = ["{first}"]'


def _verdicts(summary: Mapping[str, Any]) -> Iterator[str]:
    tables = {
        "Rejected": {name: {"rounds": rounds} for name, rounds in summary["rejections"].items()},
        "Set apart": summary.get("apart", {}),
        "Discounted": summary.get("discounts", {}),
    }
    for verdict, table in tables.items():
        if ranked := sorted(table.items(), key=lambda item: -item[1]["rounds"]):
            yield f"{verdict} (number of rounds): " + _some(
                [f"{name} ({it['rounds']})" for name, it in ranked]
            )
            if reason := ranked[0][1].get("reason"):
                yield f"  {ranked[0][0]}: {reason}"


def _main(table: Mapping[str, Any], scores: Sequence[Score]) -> list[str]:
    """The main score of a line or a summary, and the worst peer's if that differs."""
    from hedgerow.record.scores import main_score, values_in, worst_of

    main = main_score(scores, values := values_in(table))
    if (value := values.get(main.name)) is None:
        return []
    if (worst := values.get(worst_of(main).name)) is None or worst == value:
        return [main.phrase(value)]
    return [main.phrase(value), f"({worst_of(main).phrase(worst)})"]


def _own_scores(line: Line) -> list[str]:
    """The first few scores of a round that has no main one, as when an app calls its accuracy `eval_acc`."""
    from hedgerow.record.scores import final_scores

    return [score.phrase(value) for score, value in final_scores(line).items()][:MOST_OWN_SCORES]


def _failures(table: Mapping[str, Any]) -> str:
    """Who failed to score the model, with the first one's reason."""
    if not (errors := table.get("evaluation-errors")):
        return ""
    first, why = next(iter(errors.items()))
    return f"not scored by {_some(list(errors))} ({first}: {why['detail']})"


def _some(names: Sequence[str]) -> str:
    return first_few(names, MOST_NAMES)
