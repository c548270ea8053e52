"""All the metrics of a server or a peer."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from hedgerow.common.names import node_name
from hedgerow.monitoring.devices import DeviceMetrics, Figures
from hedgerow.monitoring.families import expiry_gauge, gauge
from hedgerow.monitoring.rounds import RoundMetrics
from hedgerow.monitoring.scores import LatestScores
from hedgerow.monitoring.status import reported_figures, status_metrics
from hedgerow.record import Line, RunDirectory
from hedgerow.record.reading import CHECKPOINT, MODEL
from hedgerow.scenario import Scenario

NodeIds = Callable[[], Iterable[int]]


class Monitor(Collector):
    """The metrics of the server or peer called `name`, which hears from the nodes that `roster` gives.

    `quorum` gives the fewest nodes that it can train with, which is by default the scenario's quorum.
    """

    def __init__(
        self,
        registry: CollectorRegistry,
        scenario: Scenario,
        name: str,
        roster: NodeIds,
        quorum: Callable[[], int] | None = None,
    ) -> None:
        self.expiries: Callable[[], Mapping[str, datetime]] = dict
        """Gives the time at which each machine's certificate expires."""
        self.status: Callable[[], Mapping[str, Any]] | None = None
        """Gives a server's status report, if it has one."""
        self._scenario, self._is_idle = scenario, False
        self._quorum = quorum or (lambda: self._scenario.quorum)
        self._roster = roster
        self._connected: NodeIds = tuple
        self._lock = Lock()
        self.rounds = RoundMetrics(registry, self._names, LatestScores(scenario.scores))
        registry.register(self)  # before the devices, whose figures it brings up to date
        self.devices = DeviceMetrics(registry, name)

    def begin(self, directory: RunDirectory) -> None:
        """Follow the run in `directory`, which may have been resumed."""
        scores = LatestScores(directory.scenario.scores, str(directory.path))
        self.rounds.begin(scores, directory.round, _progressed(directory.path))
        self._scenario, self._is_idle = directory.scenario, False

    def rest(self) -> None:
        """Show that there is no run until the next `begin`, so that none is thought to have stalled."""
        self._is_idle = True

    @contextmanager
    def watching(self, connected: NodeIds) -> Iterator[None]:
        """Within this, each scrape asks `connected` who is there. Outside it, nobody is."""
        self._connected = connected
        try:
            yield
        finally:
            with self._lock:  # a Grid must not close under a scrape
                self._connected = tuple

    def observe(self, line: Line, reports: Mapping[int, Figures] | None = None) -> None:
        """Take in a round's line of the record, and the metrics of its replies by node id."""
        self.rounds.observe(line)
        if reports is not None:
            roster = set(self._roster())
            heard = {node_name(node): report for node, report in reports.items() if node in roster}
            # A node that leaves between rounds is never asked again, so no line calls it absent.
            present = set(map(node_name, roster.intersection(self._connected())))
            self.devices.update(heard, keep=present.difference(line["reasons"]))

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            present = set(map(node_name, self._connected()))
            report = self.status() if self.status and self._connected is not tuple else None
        if report:
            self.devices.update(reported_figures(report), keep=())
            yield from status_metrics(report)
        connected = {name: name in present for name in self._names()}
        yield gauge("node_connected", "Whether a node is connected and ready for work.", connected, "node")
        yield gauge("connected_nodes", "The nodes connected and ready for work.", sum(connected.values()))
        yield gauge("quorum_nodes", "The fewest nodes that training goes on with.", self._quorum())
        yield gauge("idle", "Whether the server is waiting for a job.", self._is_idle)
        yield expiry_gauge(self.expiries())
        yield gauge("planned_rounds", "The rounds that the run is to have.", self._scenario.rounds)
        yield gauge(
            "deadline_seconds", "How long a round waits for replies.", self._scenario.network.deadline
        )

    def _names(self) -> Collection[str]:
        return list(map(node_name, self._roster()))


def _progressed(run: Path) -> float:
    """When the model of an unfinished run was last saved. A new run, or one that had finished, starts now."""
    saved, finished = (
        file.stat().st_mtime if file.exists() else 0 for file in (run / CHECKPOINT, run / MODEL)
    )
    return saved if saved > finished else time.time()
