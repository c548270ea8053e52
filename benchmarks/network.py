"""Hedgerow's gRPC Grid, with mutual TLS, against Flower's runtimes without it. It needs Linux.

    python benchmarks/network.py [superlink] [krum] [fedavg] [ethernet] [crowd]

Servers and clients are separate processes on loopback. It prints the tables of docs/performance-network.md.
"""

import json
import logging
import multiprocessing
import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", GRPC_VERBOSITY="NONE")

import network_roles as roles
import shaping
from flwr.client import start_client

from hedgerow.common.addresses import reserve_port
from hedgerow.network import GrpcGrid, Uplink
from hedgerow.network.certificates import Authority, Credentials
from hedgerow.network.grid import node_context
from hedgerow.network.roster import Roster

fork = multiprocessing.get_context("fork")
MAX_PROCESSES = 100

APP = """
[project]
name = "bench"
version = "1.0.0"
dependencies = []
[tool.flwr.app]
publisher = "hedgerow"
components = {{serverapp = "network_roles:server", clientapp = "network_roles:client"}}
config = {{out = "{out}", case = '{case}'}}
"""

# The namespaces see to it that all of Flower's processes end with the shell.
SUPERLINK = """
ip link set lo up
flower-superlink --insecure --disable-runtime-dependency-installation &
until curl --silent --noproxy '*' 127.0.0.1:8000/health; do sleep 0.5; done
for node in $(seq 0 {last}); do
    flower-supernode --insecure --superlink 127.0.0.1:8000 --port $((9100 + node)) \
        --node-config "partition-id=$node" &
done
timeout 600 flwr run app bench --stream
"""


def federation(serve, join, shares):
    """The result of `serve(address)` in one new process, while `join(address, share)` runs in others.

    It starts no thread. A fork would inherit that thread's heap, whose freed memory glibc does not keep.
    """
    reserved = reserve_port()
    endpoint = reserved.getsockname()
    address = "{}:{}".format(*endpoint)
    clients = [fork.Process(target=join, args=(address, share), daemon=True) for share in shares]
    results, sender = fork.Pipe(duplex=False)
    server = fork.Process(target=lambda: sender.send(serve(address)))
    with reserved, results:
        with sender:
            server.start()
        while server.is_alive():
            with socket.socket() as probe:
                if not probe.connect_ex(endpoint):
                    break
            time.sleep(0.1)
        try:
            for client in clients:
                client.start()
            return results.recv()
        finally:
            for client in clients:
                client.kill()
            server.join()


def on_our_grid(play, nodes, *case, app=roles.client, through=str):
    """The result of `play(grid, nodes, *case)`. Each node dials `through(address)`, and runs `app`."""

    def join(address, share):
        for node in share:
            link = Uplink(app, node_context(node, nodes), through(address), Credentials(folder / str(node)))
            Thread(target=link.run).start()

    with TemporaryDirectory() as temporary:
        folder, authority = Path(temporary), Authority.create()
        issued = [authority.issue(f"node-{node}", folder / str(node)) for node in range(nodes)]
        Roster.create(folder / "roster.json", [credentials.certificate for credentials in issued])
        authority.issue("server", folder / "server", ["127.0.0.1"])
        processes = nodes if nodes <= MAX_PROCESSES else 10
        shares = [range(first, nodes, processes) for first in range(processes)]
        return federation(lambda address: _serve(address, folder, play, nodes, *case), join, shares)


def _serve(address, folder, play, *case):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )  # as usual
    with GrpcGrid(address, Credentials(folder / "server"), Roster(folder / "roster.json")) as grid:
        return play(grid, *case)


def on_start_server(nodes, *case):
    def join(address, node):
        start_client(server_address=address, client=roles.Nudge(node).to_client(), insecure=True)

    return federation(lambda at: roles.train_with_start_server(at, nodes, *case), join, range(nodes))


def on_superlink(nodes, *case):
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "app").mkdir()
        shutil.copy(roles.__file__, folder / "app")
        app = APP.format(out=folder / "result", case=json.dumps([nodes, *case]))
        (folder / "app" / "pyproject.toml").write_text(app)
        (folder / "config.toml").write_text(
            '[superlink.bench]\naddress = "127.0.0.1:8000"\ninsecure = true\n'
        )
        isolated = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        done = subprocess.run(
            [*isolated, "bash", "-c", SUPERLINK.format(last=nodes - 1)],
            cwd=folder,
            env=os.environ | {"FLWR_HOME": temporary, "PATH": path},
            capture_output=True,
            text=True,
        )
        if not (folder / "result").exists():
            sys.exit(done.stdout + done.stderr)
        return json.loads((folder / "result").read_text())


def compare(peer, run_peer, nodes, size, rule, rounds, peer_rounds):
    """A row of the table, under `HEADINGS`."""
    ours = on_our_grid(roles.train, nodes, size, rule, rounds)
    theirs = run_peer(nodes, size, rule, peer_rounds)
    memory = f"{ours['bytes'] / 1e6:,.0f} MB against {theirs['bytes'] / 1e6:,.0f}"
    return (
        f"| `{rule}`, {nodes} x {size} | {ours['seconds']:.3f} s | {theirs['seconds']:.2f} s on {peer} |"
        f" {theirs['seconds'] / ours['seconds']:.1f}x | {memory if run_peer is on_start_server else ''} |"
    )


def over_ethernet(nodes=6, rate=1e8):
    """A Raspberry Pi 3's port is slower than the server's, so the nodes' transfers should overlap."""
    link = partial(shaping.link, bits_per_second=rate, delay=0.001)
    ours = on_our_grid(roles.train, nodes, "11M", "fedavg", 3, through=link)
    alone = 2 * 8 * sum(array.nbytes for array in roles.model("11M")) / rate
    return (
        f"\nOn links of {rate / 1e6:.0f} Mbit/s, a round of {nodes} x 11M takes {ours['seconds']:.1f} s."
        f" One client's bytes alone take {alone:.1f} s."
    )


def hold_crowd(grid, nodes, seconds=10):
    started, empty = time.monotonic(), roles.memory()
    while len(grid.get_node_ids()) < nodes:
        time.sleep(0.1)
    joined, cpu, fewest = time.monotonic(), time.process_time(), nodes
    while time.monotonic() < joined + seconds:
        fewest = min(fewest, len(grid.get_node_ids()))
        time.sleep(0.5)
    idle, held = (time.process_time() - cpu) / seconds, roles.memory() - empty
    small, played = roles.train(grid, nodes, "1k", "median", 8), roles.train(grid, nodes, "235k", "median", 4)
    rows = {
        "Time until all are connected": f"{joined - started:.1f} s",
        f"Still connected through {seconds} idle seconds": f"{fewest:,}",
        "Server memory for the connections": f"{held / 1e6:.0f} MB",
        "Server CPU while idle, mostly for keepalives": f"{idle:.0%} of a core",
        "A round of the median at 1k parameters": f"{small['seconds']:.2f} s",
        "A round at 235k": f"{played['seconds']:.2f} s",
        "Server memory for that round": f"{played['bytes'] / 1e6:,.0f} MB",
    }
    lines = (f"| {what} | {figure} |" for what, figure in rows.items())
    return "\n".join([f"\n| {nodes:,} clients | Measured |\n|---|--:|", *lines])


HEADINGS = "| Rule, clients x parameters | Hedgerow | Flower | Ratio | Server memory |\n|---|--:|--:|--:|--:|"
CASES = {
    "superlink": lambda: compare("SuperLink", on_superlink, 4, "235k", "fedavg", 100, 3),
    "krum": lambda: compare("`start_server`", on_start_server, 100, "235k", "multi-krum", 8, 8),
    "fedavg": lambda: compare("`start_server`", on_start_server, 10, "11M", "fedavg", 8, 8),
    "ethernet": over_ethernet,
    "crowd": lambda: on_our_grid(hold_crowd, 1000),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    names = sys.argv[1:] or list(CASES)
    if set(names) - {"ethernet", "crowd"}:
        print(HEADINGS, flush=True)
    for name in sorted(names, key=list(CASES).index):
        print(CASES[name](), flush=True)
