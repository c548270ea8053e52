"""Checks of the network: what a kit must listen on, and whom it must reach."""

import errno
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from hedgerow.common import addresses
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import SERVER, node_name
from hedgerow.doctor.findings import Finding
from hedgerow.federation import Kit
from hedgerow.federation.operator import Operator
from hedgerow.network.diagnosis import check_connection


def ports(kit: Kit) -> Iterator[Finding]:
    """Whether the addresses that the kit listens on can be bound."""
    network, role = kit.scenario.network, kit.manifest.role
    if network.listen and role != "client":
        yield _bindable("port", "network.listen", *addresses.split(network.listen))
    elif role != "client":
        own = network.server if role == "server" else network.peer(kit.node)
        key = "network.server" if role == "server" else "network.peers"
        yield _bindable("port", key, "0.0.0.0", addresses.split(own)[1])
    if address := kit.scenario.monitoring.address:
        yield _bindable("metrics", "monitoring.address", *addresses.split(address))


def _bindable(topic: str, key: str, host: str, port: int) -> Finding:
    """It binds without listening, so nothing can connect meanwhile."""
    try:
        family, kind, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(place)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            return Finding("warning", topic, f"{port} is in use; unless that is this kit, change {key}")
        return Finding("fault", topic, f"cannot listen on port {port} of {host} ({error}); change {key}")
    return Finding("ok", topic, f"{port} is free")


def links(kit: Kit) -> Iterator[Finding]:
    """A handshake with each machine that the kit talks to. It does not join, so a live run is undisturbed."""
    scenario, role = kit.scenario, kit.manifest.role
    if role == "client":
        yield _handshake(kit, SERVER, scenario.network.server, None)
    elif role != "server":

        def handshake_with(node: int) -> Finding:
            return _handshake(kit, node_name(node), scenario.network.peer(node), node_name(node))

        with ThreadPoolExecutor(16) as pool:
            yield from pool.map(handshake_with, scenario.graph.neighbours(kit.node))


def standing_server(kit: Kit) -> Finding:
    """Whether the server takes commands and jobs from the operator whose kit is `kit`."""
    address = kit.scenario.network.server
    try:
        status = Operator(kit).status()
    except HedgerowError as error:
        return Finding("fault", SERVER, str(error))
    if not status["standing"]:
        return Finding("warning", SERVER, f"{address} runs its kit's own job; start it with --stay to submit")
    states = [node["state"] for node in status["nodes"] if node["state"] != "revoked"]
    connected = f"{states.count('connected')} of its {len(states)} nodes are connected"
    return Finding("ok", SERVER, f"{address} takes jobs, runs hedgerow {status['version']}, and {connected}")


def _handshake(kit: Kit, name: str, address: str, expect: str | None) -> Finding:
    try:
        check_connection(address, kit.credentials, expect, kit.scenario.network.proxy)
    except HedgerowError as error:
        return Finding("fault", name, str(error))
    return Finding("ok", name, f"{address} answers, and belongs to this federation")
