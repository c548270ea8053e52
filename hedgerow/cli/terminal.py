"""What the commands share: their common options, and how they write to the terminal."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from hedgerow.scenario import Scenario

log = logging.getLogger(__name__)

SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as defence.rule=median."),
]


class TerminatedError(KeyboardInterrupt):
    """SIGTERM, raised so that it unwinds as Ctrl-C does."""


class _Handler(logging.Handler):
    """Looks up standard error each time, since a progress display stands in for it while it is live."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def show_logs(level: int) -> None:
    """Send Hedgerow's log, from `level` up, to standard error."""
    logger = logging.getLogger("hedgerow")
    logger.addHandler(_Handler())
    logger.setLevel(level)
    logging.getLogger("flwr").addFilter(lambda record: record.levelno >= logging.ERROR)  # progress says it


def complain(error: object) -> None:
    """Print `error` in one line, without a traceback."""
    typer.secho(f"error: {error}", fg="red", err=True)


@contextmanager
def starting() -> Iterator[None]:
    """Pauses the garbage collector, which would spend a tenth of start-up searching fresh modules."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@starting()
def load_scenario(path: Path, changes: list[str] | None) -> "Scenario":
    from hedgerow.scenario import load

    return load(path, parse_changes(changes))


def parse_changes(texts: list[str] | None) -> dict[str, Any]:
    from hedgerow.scenario.files import parse_change

    return dict(map(parse_change, texts or ()))


@contextmanager
def as_a_service() -> Iterator[None]:
    """Turns SIGTERM into a normal exit, since that is how a service is stopped."""
    try:
        yield
    except TerminatedError:
        log.info("stopped; the same command resumes from here")
