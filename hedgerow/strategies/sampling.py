"""Waiting for nodes, and choosing among them."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flwr.serverapp import Grid

from hedgerow import seeds
from hedgerow.errors import HedgerowError, SettingError

log = logging.getLogger(__name__)

POLL_SECONDS, REMINDER_SECONDS = 0.05, 30.0


@dataclass(frozen=True)
class Sample:
    """A `fraction` of the nodes that are available, and at least `minimum`."""

    fraction: float
    minimum: int

    def __post_init__(self) -> None:
        if not 0 <= self.fraction <= 1:
            raise SettingError(f"a fraction of the nodes lies between 0 and 1, and {self.fraction} does not")

    def size(self, available: int) -> int:
        # The epsilon keeps 0.29 of 100 from being 28.
        return max(int(available * self.fraction + 1e-9), self.minimum, 1) if self.fraction else 0

    def draw(self, nodes: Sequence[int], *seed: int | str) -> list[int]:
        chosen = seeds.generator(*seed).permutation(len(nodes))[: self.size(len(nodes))]
        return sorted(nodes[index] for index in chosen)


@dataclass(frozen=True)
class Attendance:
    """Who is asked in a round. It waits until so many are `available`, and needs so many `replies`."""

    trainers: Sample
    evaluators: Sample
    available: int
    replies: int

    def needed(self, sample: Sample) -> int:
        return max(self.available, sample.minimum, 1) if sample.fraction else 0


def wait_for_nodes(grid: Grid, quorum: Callable[[], int], patience: float) -> list[int]:
    """The available nodes in order, once there is a `quorum`; an error if that takes `patience` seconds."""
    started, reminder = time.monotonic(), 1.0
    while len(nodes := sorted(grid.get_node_ids())) < (needed := quorum()):
        waited, lack = time.monotonic() - started, f"{len(nodes)} of the {needed} nodes needed are available"
        if waited > patience:
            raise HedgerowError(f"gave up after waiting {patience:g} s: {lack}")
        if waited > reminder:
            log.warning("waiting for up to %.0f s: %s", patience - waited, lack)
            reminder += REMINDER_SECONDS
        time.sleep(POLL_SECONDS)
    return nodes
