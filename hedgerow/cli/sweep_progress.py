"""A sweep's progress: a line for each run that ends and, on a terminal, a live bar beneath them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from hedgerow.common.text import plural

if TYPE_CHECKING:
    from rich.progress import Progress

    from hedgerow.experiments.sweep import Cell, Sweep
    from hedgerow.scenario import Scenario

MOST_REASONS = 5


@contextmanager
def watching() -> Iterator[Display]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    console = Console()
    columns = BarColumn(), TaskProgressColumn(), "{task.description}"
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield Display(bar)


class Display:
    """Estimates the time left from the rounds since the first, so that the workers' start does not count."""

    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._started = 0.0
        self._rounds_done = self._ended = 0

    def begin(self, waiting: dict[str, Scenario], reused: int) -> None:
        self._scenarios = waiting
        self._left = {name: scenario.rounds for name, scenario in waiting.items()}
        self._total = sum(self._left.values())
        self._task = self._bar.add_task("starting", total=self._total)
        print(f"{plural(len(waiting), 'run')} to do" + (f" ({reused:,} already done)" if reused else ""))

    def advance(self, run: str, round: int) -> None:
        self._started = self._started or time.monotonic()
        self._rounds_done += 1
        self._left[run] = self._scenarios[run].rounds - round
        self._show()

    def end(self, run: str, cell: Cell) -> None:
        self._started = self._started or time.monotonic()
        self._rounds_done += self._left.pop(run) * (cell.status == "done")
        self._ended += 1
        place = f"{self._ended}/{len(self._scenarios)}"
        print(f"{place}  {self._scenarios[run].title}: {_result(cell)}  {self._show()}".rstrip(), flush=True)

    def _show(self) -> str:
        left, text = sum(self._left.copy().values()), ""
        if left and self._rounds_done:
            pace = (time.monotonic() - self._started) / self._rounds_done
            text = f"[{timedelta(seconds=round(left * pace))} left]"
        self._bar.update(self._task, completed=self._total - left, description=text.strip("[]"))
        return text


def _result(cell: Cell) -> str:
    if not cell.summary:
        return f"failed: {cell.error}"
    from hedgerow.record.scores import headline

    score, value = headline(cell.summary)
    return ("done" if value is None else score.phrase(value)) + " (diverged)" * bool(cell.error)


def conclusion(sweep: Sweep) -> str:
    """How many cells ended which way, and the commonest reasons of those that are not done."""
    lines = ["Cells: " + ", ".join(f"{count} {status}" for status, count in sweep.counts().most_common())]
    reasons = Counter((cell.status, cell.error) for cell in sweep.cells if cell.status != "done")
    lines += [f"  {count} {status}: {why}" for (status, why), count in reasons.most_common(MOST_REASONS)]
    return "\n".join(lines)
