"""Opening a server's kit to its clients."""

import logging
import time

from hedgerow import addresses
from hedgerow.kits import Kit
from hedgerow.names import node_name
from hedgerow.network import GrpcGrid
from hedgerow.scenario import Scenario
from hedgerow.strategies.sampling import POLL_SECONDS, wait_for_nodes

log = logging.getLogger(__name__)


def listening(kit: Kit) -> GrpcGrid:
    network = kit.scenario.network
    address = network.listen or binding(network.server, network.names)
    grid = GrpcGrid(address, kit.credentials, kit.roster())
    log.info(
        "listening on %s:%d for %d nodes", address.rpartition(":")[0], grid.port, len(grid.roster.nodes())
    )
    return grid


def gather(grid: GrpcGrid, scenario: Scenario) -> None:
    """Wait for a quorum, and then a while for the rest, so that a restart changes no round's members."""
    wait_for_nodes(grid, scenario.quorum, scenario.network.patience)
    deadline = time.monotonic() + scenario.network.gather
    while missing := sorted(set(grid.roster.nodes()) - set(grid.get_node_ids())):
        if time.monotonic() >= deadline:
            log.warning("starting without %s; they may join later", ", ".join(map(node_name, missing)))
            return
        time.sleep(POLL_SECONDS)


def binding(address: str, names: tuple[str, ...] = ()) -> str:
    """What to bind so as to be reached at `address` and by `names`: every interface, unless all are local."""
    host, port = addresses.split(address)
    return address if all(map(addresses.is_local, (host, *names))) else f"[::]:{port}"
