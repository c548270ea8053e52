"""Runs a scenario from start to summary, on whichever runtime."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from flwr.serverapp import Grid

from hedgerow.common import addresses, seeds
from hedgerow.common.allocator import reuse_freed_memory
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import SERVER, node_name
from hedgerow.common.platforms import CAN_FORK
from hedgerow.experiments.parallel_grid import ParallelGrid
from hedgerow.experiments.peers import PeerProcesses
from hedgerow.experiments.processes import Processes
from hedgerow.federation import Kit, KitSet
from hedgerow.jobs.apps import Factory, context_of, factory_for
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.code import unload
from hedgerow.jobs.signing import Job
from hedgerow.network import RoundingGrid
from hedgerow.peers.local import LocalPeers
from hedgerow.record import RunDirectory
from hedgerow.record.resuming import finished_already
from hedgerow.scenario import Scenario
from hedgerow.server import Observer, listening
from hedgerow.server.metrics import monitored, observers_for, watching
from hedgerow.server.serving import coordinator_for
from hedgerow.tasks.compute import prepare_torch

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
    scenario = _on_this_machine(scenario)
    if summary := finished_already(out, scenario, resume=resume, runtime=runtime):
        return summary
    secret = str(seeds.derive(scenario.seed, "secret"))
    members = scenario.graph.members if scenario.federation.has_peers else range(scenario.federation.nodes)
    if runtime == "local":
        reuse_freed_memory()
    with ExitStack() as stack:
        monitor = stack.enter_context(monitored(scenario, lambda: members))

        def open_directory() -> RunDirectory:
            directory = stack.enter_context(RunDirectory.open(out, scenario, resume=resume, runtime=runtime))
            if monitor:
                monitor.begin(directory)
            return directory

        if scenario.federation.has_peers:
            peers = _peers(scenario, secret, runtime)
            stack.enter_context(watching(monitor, peers.present))
            return peers.run(open_directory(), [monitor.observe, *observers] if monitor else list(observers))
        if scenario.app:  # the next run in this process may be of another app, with the same names
            stack.callback(unload, scenario.app.folder)
        # The processes start first, so that they load torch while this one does.
        processes = None
        if runtime != "local":
            processes = stack.enter_context(
                Processes(scenario.federation.nodes, is_built_in=not scenario.app)
            )
        coordinator = coordinator_for(factory := factory_for(scenario), secret)
        directory = open_directory()
        grid = stack.enter_context(
            _on_loopback(scenario, out, processes) if processes else _in_process(factory)
        )
        stack.enter_context(watching(monitor, grid.get_node_ids))
        return coordinator.run(grid, directory, [*observers_for(monitor, coordinator), *observers])


def _peers(scenario: Scenario, secret: str, runtime: Runtime) -> LocalPeers | PeerProcesses:
    prepare_torch(scenario.device, scenario.threads)
    return (
        LocalPeers(ClientFactory(scenario), secret) if runtime == "local" else PeerProcesses(scenario, secret)
    )


def _on_this_machine(scenario: Scenario) -> Scenario:
    """Nodes here take one thread each, and bind no address that was meant for a machine of their own."""
    scraped = scenario.monitoring.nodes.items()
    here = {name: address for name, address in scraped if addresses.is_local(addresses.split(address)[0])}
    monitoring = scenario.monitoring.model_copy(update={"nodes": here})
    return scenario.model_copy(update={"threads": scenario.threads or 1, "monitoring": monitoring})


@contextmanager
def _in_process(factory: Factory) -> Iterator[Grid]:
    scenario = factory.scenario
    contexts = {node: context_of(scenario, node) for node in range(scenario.federation.nodes)}
    app = factory.client_app(contexts, scenario.drill)
    may_fork = _can_fork(factory)
    with closing(ParallelGrid(app, contexts, may_fork=may_fork)) as grid:
        if may_fork and sys.modules["torch"].cuda.device_count():
            grid.fork()  # Beside a GPU, autograd refuses a fork that is made after its first use.
        yield RoundingGrid(grid, bits) if (bits := scenario.network.bits) else grid


def _can_fork(factory: Factory) -> bool:
    """Whether the nodes keep no state outside their contexts, and use nothing that a fork would break."""
    scenario = factory.scenario
    if not isinstance(factory, ClientFactory) or factory.has_users_clients:
        return False
    may_run_users_attacks = bool(scenario.extensions and scenario.attackers)
    return CAN_FORK and (scenario.device, scenario.threads) == ("cpu", 1) and not may_run_users_attacks


@contextmanager
def _on_loopback(scenario: Scenario, out: Path, processes: Processes) -> Iterator[Grid]:
    network = scenario.network.model_copy(update={"server": "127.0.0.1:0", "listen": None, "names": ()})
    names = [node_name(node) for node in range(scenario.federation.nodes)]
    kits = KitSet.provision(scenario.model_copy(update={"network": network}), processes.folder).folder
    with listening(Kit.load(kits / SERVER)) as grid:
        grid.round_to(scenario.network.bits)
        grid.offer(Job.unsigned(scenario))
        processes.start(names, scenario, out, {"network.server": f"127.0.0.1:{grid.port}"})
        processes.wait_until(lambda: len(grid.get_node_ids()) == len(names) or bool(grid.declined()))
        for node, reason in grid.declined().items():
            raise HedgerowError(f"{node_name(node)} declined the job: {reason}")
        yield grid
