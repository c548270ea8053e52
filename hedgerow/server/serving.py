"""A server started from its kit: it listens for its nodes and its operator, and runs jobs with them."""

import json
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from hedgerow.common import addresses
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name, node_names
from hedgerow.common.text import plural
from hedgerow.federation import Kit
from hedgerow.federation.data_description import described_like
from hedgerow.federation.enrolment import Enrolment
from hedgerow.jobs.apps import AppFactory, Factory, factory_for
from hedgerow.jobs.queue import Queue
from hedgerow.jobs.recording import Observer
from hedgerow.jobs.signing import Job
from hedgerow.monitoring import Monitor
from hedgerow.network.uplink import LAST_RETRY
from hedgerow.record import RunDirectory
from hedgerow.record.presence import recording_presence
from hedgerow.record.reading import texts
from hedgerow.record.resuming import finished_already
from hedgerow.scenario import Scenario
from hedgerow.scenario.sections import SERVER_METRICS
from hedgerow.server.app_coordinator import AppCoordinator
from hedgerow.server.control import Control
from hedgerow.server.coordinator import Coordinator
from hedgerow.server.job_grid import JobGrid
from hedgerow.server.metrics import monitored, observers_for, watching
from hedgerow.server.quorum import current_policy
from hedgerow.server.status import StatusTracker
from hedgerow.strategies.waiting import POLL_SECONDS, Patience
from hedgerow.tasks.compute import prepare_torch

log = logging.getLogger(__name__)

MOST_REASONS = 3


def listening(kit: Kit, status: StatusTracker | None = None, queue: Queue | None = None) -> JobGrid:
    """The Grid of the server whose kit is `kit`. Its nodes are available once it has offered them a job."""
    network, roster = kit.scenario.network, Enrolment(kit)
    bound = [network.listen] if network.listen else addresses.to_bind(network.server, network.names)
    grid = JobGrid(bound, kit, roster, lambda grid: Control(kit, grid, status or StatusTracker(), queue))
    places = " and ".join(f"{address.rpartition(':')[0]}:{grid.port}" for address in bound)
    log.info("listening on %s for %s", places, plural(len(roster.nodes()), "node"))
    return grid


def serve(kit: Kit, out: Path, observers: Iterable[Observer] = ()) -> dict[str, Any]:
    """Run the job that `kit` holds, going on with whatever `out` has of it, and then let the clients exit."""
    kit.check_data_is_used()
    if summary := finished_already(out, scenario := kit.scenario, resume=True):
        return summary
    factory = factory_for(scenario)
    coordinator = coordinator_for(factory, kit.manifest.secret)
    with RunDirectory.open(out, scenario, resume=True) as directory, Server.open(kit) as server:
        stated = kit.stated if isinstance(factory, AppFactory) else described_like(kit.stated, factory.task)
        server.grid.offer(Job.unsigned(stated))
        summary = server.run(coordinator, directory, observers)
        server.linger(scenario)
    return summary


def coordinator_for(factory: Factory, secret: str) -> Coordinator | AppCoordinator:
    """What runs the job of `factory` on the server."""
    if isinstance(factory, AppFactory):
        return AppCoordinator(factory, secret)
    prepare_torch(factory.scenario.device, factory.scenario.threads)
    return Coordinator(factory, secret)


class Server:
    """What lasts from one run to the next: the Grid, the status and the metrics. Get one with `open`."""

    def __init__(self, kit: Kit, grid: JobGrid, status: StatusTracker, monitor: Monitor | None) -> None:
        self.kit, self.grid, self.status = kit, grid, status
        self._monitor = monitor
        self._opened: float | None = time.monotonic()
        """When it began to listen, until its first run."""

    @classmethod
    @contextmanager
    def open(
        cls, kit: Kit, queue: Queue | None = None, default_metrics: str | None = SERVER_METRICS
    ) -> Iterator[Self]:
        status = StatusTracker(queue)
        with (
            listening(kit, status, queue) as grid,
            monitored(kit.scenario, grid.roster.nodes, lambda: status.quorum(), default_metrics) as monitor,
            watching(monitor, grid.get_node_ids),
        ):
            if monitor:
                monitor.expiries, monitor.status = grid.expiries, lambda: status.report(grid, queue)
            yield cls(kit, grid, status, monitor)

    def rest(self) -> None:
        """Tell the nodes that there is no job, so that they free the last one's memory."""
        self.grid.offer(None)
        self.grid.free_models()
        if self._monitor:
            self._monitor.rest()

    def run(
        self,
        coordinator: Coordinator | AppCoordinator,
        directory: RunDirectory,
        observers: Iterable[Observer] = (),
        run: int = 1,
    ) -> dict[str, Any]:
        """Run the rounds that `directory` lacks of the job on offer, which is that `run` of a sweep."""
        scenario, grid = coordinator.scenario, self.grid
        grid.round_to(scenario.network.bits)
        observers = [*observers_for(self._monitor, coordinator), self.status.observe, *observers]
        recorded = map(json.loads, texts(directory.path)) if directory.round else ()
        self.status.begin({"run": run, "round": directory.round, "rounds": scenario.rounds}, recorded)
        self.status.quorum = quorum = lambda: current_policy(grid, scenario).available
        self.status.stall = lambda: coordinator.strategy.patience.reason
        if self._monitor:
            self._monitor.begin(directory)
        with recording_presence(directory.path, grid.states, quorum):
            if directory.round < scenario.rounds or scenario.app:
                self.wait_for_quorum(scenario.network.patience)
                self._gather(scenario.network.gather)
            return coordinator.run(grid, directory, observers)

    def wait_for_quorum(self, seconds: float) -> None:
        """Wait for enough nodes to take the job. It is an error at once if too many have declined it."""

        def quorum() -> int:
            needed, declined = self.status.quorum(), sorted(self.grid.declined().items())
            if declined and len(self.grid.roster.nodes()) - len(declined) < needed:
                reasons = "".join(f"\n  {node_name(node)}: {why}" for node, why in declined[:MOST_REASONS])
                raise HedgerowError(
                    f"the job needs {needed} nodes, and {len(declined)} declined it:{reasons}"
                )
            return needed

        Patience(seconds).wait_for_nodes(self.grid, quorum)

    def linger(self, scenario: Scenario) -> None:
        """After the last round, give nodes that are dialling again the time to hear that it is finished."""
        _wait_while(self._away, min(scenario.network.gather, LAST_RETRY + 1))
        if missing := self._away():
            log.warning("could not tell %s that the run is finished", node_names(sorted(missing)))

    def _gather(self, seconds: float) -> None:
        """Wait a while for the rest, so that a restart changes no round's members.

        Nodes that are away are waited for only by a server that has just started.
        """
        is_new, self._opened = self._opened and time.monotonic() < self._opened + seconds, None

        def expected() -> Collection[int]:
            self.grid.check_cancelled()
            return (self._away() if is_new else set()) | self.grid.undecided()

        _wait_while(expected, seconds)
        if missing := set(self.grid.roster.nodes()).difference(self.grid.get_node_ids()):
            log.warning("starting without %s; they may join later", node_names(sorted(missing)))

    def _away(self) -> set[int]:
        return set(self.grid.roster.nodes()).difference(self.grid.connected())


def _wait_while(missing: Callable[[], Collection[int]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while missing() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
