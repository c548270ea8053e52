"""A run's progress: a live bar on a terminal, and a plain line a round anywhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hedgerow.record import Line

MOST_NAMES = 6


@contextmanager
def progress(rounds: int) -> Iterator[Callable[[Line], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console()
    if not console.is_terminal:
        yield lambda line: print(f"round {line['round']}/{rounds}  {describe(line)}", flush=True)
        return
    status = TextColumn("{task.description}", markup=False)
    with Progress(
        "round", MofNCompleteColumn(), BarColumn(16), TimeRemainingColumn(), status, console=console
    ) as bar:
        task = bar.add_task("starting", total=rounds)

        def show(line: Line) -> None:
            bar.update(task, completed=line["round"], description=describe(line))
            if line["skipped"]:
                print(f"round {line['round']}  {describe(line)}")

        yield show


def describe(line: Line) -> str:
    absent = [name for name in line["reasons"] if name not in line["rejected"]]
    faulty = next((name for name in line["rejected"] if line["reasons"][name]["kind"] != "rule"), None)
    parts = (
        line.get("accuracy") is not None and f"accuracy {line['accuracy']:.1%}",
        line.get("worst-accuracy") != line.get("accuracy") and _worst(line),
        "leader" in line and f"led by {line['leader']}",
        line["rejected"] and f"rejected {_some(line['rejected'])}",
        faulty and f"({faulty}: {line['reasons'][faulty]['detail']})",
        absent and f"absent {_some(absent)}",
        line["skipped"] and f"skipped: {line['skipped']}",
    )
    return "  ".join(part for part in parts if part)


def conclusion(summary: Mapping[str, Any]) -> str:
    """The final accuracy, and who was rejected most."""
    accuracy, rounds, counts = summary["accuracy"], summary["rounds"], summary["rejections"]
    lines = [f"Finished {rounds} rounds" + ("" if accuracy is None else f" at accuracy {accuracy:.1%}")]
    if summary.get("worst-accuracy") != accuracy and (worst := _worst(summary)):
        lines[0] += f" {worst}"
    if summary["skipped"]:
        lines.append(f"Rounds skipped: {summary['skipped']}")
    if attackers := summary.get("attackers"):
        lines.append(f"Attackers: {_some([f'{name} ({attack})' for name, attack in attackers.items()])}")
    if counts:
        ranked = sorted(counts, key=counts.get, reverse=True)
        lines.append(f"Rejected, in so many rounds: {_some([f'{name} ({counts[name]})' for name in ranked])}")
    return "\n".join(lines)


def _worst(figures: Mapping[str, Any]) -> str:
    worst = figures.get("worst-accuracy")
    return "" if worst is None else f"(worst honest peer {worst:.1%})"


def _some(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
