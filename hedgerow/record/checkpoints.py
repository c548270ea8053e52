"""The earlier checkpoints that a run keeps, so that it can be rolled back: its best, and a few more."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hedgerow.common.states import State
from hedgerow.record.tensors import write_state

FOLDER = "checkpoints"
MOST_KEPT = 5
DEFAULT_MEGABYTES = 1000


def kept_in(run: Path) -> dict[int, Path]:
    """The files that the run directory `run` keeps, by round, in order."""
    files = (run / FOLDER).glob("*.safetensors")
    return dict(sorted((int(file.stem), file) for file in files if file.stem.isdecimal()))


def file_of(run: Path, number: int) -> Path:
    return run / FOLDER / f"{number}.safetensors"


def is_milestone(number: int) -> bool:
    """Whether it is one of the rounds 2, 4, 6, 8, 12, 16, 24, 32, 48, ...

    They thin out, so that a few files reach far back and cost a long run nothing. They depend on nothing
    else, so that peers on different machines keep the same ones.
    """
    return number % 2 == 0 and number // (number & -number) in (1, 3)


class KeptCheckpoints:
    """Keeps the best checkpoint, and the latest `MOST_KEPT` others that fit with it in `megabytes`."""

    def __init__(self, run: Path, megabytes: float | None) -> None:
        self._run = run
        self._room = 1e6 * (DEFAULT_MEGABYTES if megabytes is None else megabytes)
        self.best: int | None = None
        """The round of the best checkpoint that is on disk."""
        self._unwritten: tuple[int, State, Mapping[str, Any]] | None = None

    @property
    def is_on(self) -> bool:
        return self._room > 0

    def add(self, number: int, state: State, origin: Mapping[str, Any]) -> None:
        """Keep the checkpoint of round `number`, and make room for it."""
        write_state(file_of(self._run, number), state, origin)
        self._prune()

    def hold_best(self, number: int, state: State, origin: Mapping[str, Any]) -> None:
        """Hold it in memory until `flush`, since early in a run nearly every round is the best so far."""
        copy = {name: array.copy() if array.flags.writeable else array for name, array in state.items()}
        self._unwritten = number, copy, origin

    def flush(self) -> None:
        """Write the best checkpoint, if it is only in memory."""
        if self._unwritten:
            number, state, origin = self._unwritten
            if not (file := file_of(self._run, number)).exists():
                write_state(file, state, origin)
            if self.best and not is_milestone(self.best):
                file_of(self._run, self.best).unlink(missing_ok=True)
            self.best, self._unwritten = number, None
            self._prune()

    def forget_after(self, number: int) -> None:
        """Delete those of rounds that are to be repeated."""
        for later, file in kept_in(self._run).items():
            if later > number:
                file.unlink()

    def _prune(self) -> None:
        files = kept_in(self._run)
        best = files.pop(self.best, None) if self.best else None
        room = self._room - (best.stat().st_size if best else 0)
        for count, file in enumerate(reversed(files.values()), 1):
            room -= file.stat().st_size
            if room < 0 or count > MOST_KEPT:
                file.unlink()
