"""Everything that an aggregator exports, be it a server or a peer."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from hedgerow.monitoring.devices import DeviceMetrics, Figures
from hedgerow.monitoring.families import gauge
from hedgerow.monitoring.rounds import RoundMetrics
from hedgerow.names import node_name
from hedgerow.scenario import Scenario

NodeIds = Callable[[], Iterable[int]]


class Monitor(Collector):
    """The metrics of the aggregator called `name`, which hears from the nodes that `roster` gives.

    It goes on with as many of them as `quorum` gives, which is by default the scenario's.
    """

    def __init__(
        self,
        registry: CollectorRegistry,
        scenario: Scenario,
        name: str,
        roster: NodeIds,
        quorum: Callable[[], int] | None = None,
    ) -> None:
        self._scenario = scenario
        self._quorum = quorum or (lambda: scenario.quorum)
        self._roster = roster
        self._connected: NodeIds = tuple
        self._lock = Lock()
        self.rounds = RoundMetrics(registry, self._names)
        self.devices = DeviceMetrics(registry, name)
        registry.register(self)

    @contextmanager
    def watching(self, connected: NodeIds) -> Iterator[None]:
        """Within this, each scrape asks `connected` who is there. Outside it, nobody is."""
        self._connected = connected
        try:
            yield
        finally:
            with self._lock:  # a Grid must not close under a scrape
                self._connected = tuple

    def observe(self, line: Mapping[str, Any], reports: Mapping[int, Figures] | None = None) -> None:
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
        connected = {name: name in present for name in self._names()}
        yield gauge("node_connected", "Whether a node is connected and ready for work.", connected, "node")
        yield gauge("connected_nodes", "The nodes connected and ready for work.", sum(connected.values()))
        yield gauge("quorum_nodes", "The fewest nodes that training goes on with.", self._quorum())
        yield gauge("planned_rounds", "The rounds that the run is to have.", self._scenario.rounds)
        yield gauge(
            "deadline_seconds", "How long a round waits for replies.", self._scenario.network.deadline
        )

    def _names(self) -> Collection[str]:
        return list(map(node_name, self._roster()))
