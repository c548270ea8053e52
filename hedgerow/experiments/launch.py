"""Runs a scenario from start to summary, on whichever runtime."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

from flwr.client import NumPyClient
from flwr.serverapp import Grid
from prometheus_client import CollectorRegistry

from hedgerow import seeds
from hedgerow.client import client_app
from hedgerow.client.compute import prepare_torch
from hedgerow.client.nodes import Nodes
from hedgerow.experiments.peers import PeerProcesses
from hedgerow.experiments.processes import Processes
from hedgerow.kits import Kit, KitSet
from hedgerow.monitoring import Monitor, serving
from hedgerow.names import SERVER, node_name
from hedgerow.network import LocalGrid
from hedgerow.peers.local import LocalPeers
from hedgerow.record import RunDirectory
from hedgerow.record.directory import finished_already
from hedgerow.scenario import Scenario
from hedgerow.scenario.sections import SERVER_METRICS
from hedgerow.server import Coordinator, Observer, gather, listening

Runtime = Literal["local", "processes"]
Summary = dict[str, Any]


def run(
    scenario: Scenario,
    out: Path,
    *,
    runtime: Runtime = "local",
    resume: bool = False,
    observers: Iterable[Observer] = (),
) -> Summary:
    """Run `scenario` on this machine into the run directory `out`, and return its summary."""
    scenario = scenario.model_copy(update={"threads": scenario.threads or 1})
    secret = str(seeds.derive(scenario.seed, "secret"))
    monitored = _monitored(scenario, lambda: range(scenario.federation.nodes))
    if scenario.federation.has_peers:
        return _play_peers(scenario, out, secret, resume, observers, monitored, runtime)
    if runtime == "local":
        return _play(scenario, out, secret, resume, observers, monitored, lambda nodes, _: _in_process(nodes))
    with Processes(scenario.federation.nodes) as processes:
        return _play(
            scenario,
            out,
            secret,
            resume,
            observers,
            monitored,
            lambda *_: _on_loopback(scenario, out, processes),
        )


def serve(kit: Kit, out: Path, observers: Iterable[Observer] = ()) -> Summary:
    """Be the server of `kit`, going on with whatever run `out` holds."""
    roster = kit.roster()

    def enrolled() -> list[int]:
        roster.refresh()
        return roster.nodes()

    @contextmanager
    def connect(_: Nodes, monitor: Monitor | None) -> Iterator[Grid]:
        with listening(kit) as grid:
            with _watching(monitor, grid):
                gather(grid, kit.scenario)
            yield grid

    monitored = _monitored(kit.scenario, enrolled, SERVER_METRICS)
    return _play(kit.scenario, out, kit.manifest.secret, True, observers, monitored, connect)


def _play(
    scenario: Scenario,
    out: Path,
    secret: str,
    resume: bool,
    observers: Iterable[Observer],
    monitored: AbstractContextManager[Monitor | None],
    connect: Callable[[Nodes, Monitor | None], AbstractContextManager[Grid]],
) -> Summary:
    if summary := finished_already(out, scenario, resume=resume):
        return summary
    nodes = Nodes(scenario)
    prepare_torch(scenario.device, scenario.threads)
    coordinator, observers = Coordinator(nodes, secret), list(observers)
    with monitored as monitor, RunDirectory.open(out, scenario, resume=resume) as directory:
        if monitor:
            monitor.rounds.round = directory.round
            observers.insert(0, lambda line: monitor.observe(line, coordinator.strategy.outcome.reports))
        with connect(nodes, monitor) as grid, _watching(monitor, grid):
            return coordinator.run(grid, directory, observers)


def _play_peers(
    scenario: Scenario,
    out: Path,
    secret: str,
    resume: bool,
    observers: Iterable[Observer],
    monitored: AbstractContextManager[Monitor | None],
    runtime: Runtime,
) -> Summary:
    if summary := finished_already(out, scenario, resume=resume):
        return summary
    prepare_torch(scenario.device, scenario.threads)
    peers = LocalPeers(Nodes(scenario), secret) if runtime == "local" else PeerProcesses(scenario, secret)
    with monitored as monitor, RunDirectory.open(out, scenario, resume=resume) as directory:
        if monitor is None:
            return peers.run(directory, list(observers))
        monitor.rounds.round = directory.round
        with monitor.watching(peers.present):
            return peers.run(directory, [monitor.observe, *observers])


@contextmanager
def _monitored(
    scenario: Scenario, roster: Callable[[], Iterable[int]], default: str | None = None
) -> Iterator[Monitor | None]:
    """The server's metrics, if it has an address to serve them on."""
    if not (scenario.monitoring.address or default):
        yield None
        return
    registry = CollectorRegistry()
    monitor = Monitor(registry, scenario, SERVER, roster)
    with serving(registry, scenario.monitoring.address, default):
        yield monitor


def _watching(monitor: Monitor | None, grid: Grid) -> AbstractContextManager[None]:
    return monitor.watching(grid.get_node_ids) if monitor else nullcontext()


@contextmanager
def _in_process(nodes: Nodes) -> Iterator[Grid]:
    scenario = nodes.scenario
    clients: dict[int, NumPyClient] = {}
    grid = LocalGrid(client_app(lambda context: clients[context.node_id]), scenario.federation.nodes)
    for node, context in grid.contexts.items():
        clients[node] = nodes.client(context, scenario.attackers.get(node))
    yield grid


@contextmanager
def _on_loopback(scenario: Scenario, out: Path, processes: Processes) -> Iterator[Grid]:
    network = scenario.network.model_copy(update={"server": "127.0.0.1:0", "listen": None, "names": ()})
    names = [node_name(node) for node in range(scenario.federation.nodes)]
    kits = KitSet.provision(scenario.model_copy(update={"network": network}), processes.folder).folder
    with listening(Kit.load(kits / SERVER)) as grid:
        processes.start(names, scenario, out, {"network.server": f"127.0.0.1:{grid.port}"})
        processes.wait_until(lambda: len(grid.get_node_ids()) == len(names))
        yield grid
