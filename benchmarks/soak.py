"""The fault drills that are too long for the test suite. Run them from the repository's root.

    python -m benchmarks.soak kills [SEED]    50 random kills and restarts
    python -m benchmarks.soak outage          a partition that outlasts the keepalives (needs root, nftables)

Each fails unless every round is in the record once and in the model once.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.faults.cluster import Cluster
from tests.faults.namespaces import Lan
from tests.faults.soak import soak
from tests.federation import eventually


def kills(folder, seed=0):
    killed, rounds = soak(folder, 50, int(seed))
    print(f"killed the server {killed['server']} times and a client {killed['client']} times")
    print(f"each of {rounds} rounds counts once")


def outage(folder, rounds=60):
    """A client is cut off in mid-round, under the default deadline of ten minutes."""
    with Lan(4) as lan, Cluster(folder, 3, rounds, {"network.server": "10.0.0.4:9092"}, pace=0.5) as cluster:
        server = cluster.server(host=lan.hosts[3])
        clients = [cluster.client(node, host=lan.hosts[node]) for node in range(3)]
        eventually(cluster.rounds)
        lan.partition([lan.hosts[2]])
        cut = time.monotonic()
        server.says("node-2 is disconnected", 120)
        print(f"the server goes on without the client after {time.monotonic() - cut:.0f} s")
        clients[2].says("lost the connection")
        time.sleep(5)
        lan.heal()
        healed = time.monotonic()
        eventually(lambda: cluster.members()[-1] == [0, 1, 2])
        print(f"its update counts again {time.monotonic() - healed:.0f} s after the partition heals")
        cluster.pace(0)
        for command in (server, *clients):
            command.exits(0)
        cluster.check_ledger(rounds)


if __name__ == "__main__":
    if (drill := {"kills": kills, "outage": outage}.get("".join(sys.argv[1:2]))) is None:
        sys.exit(__doc__)
    with TemporaryDirectory() as temporary:
        drill(Path(temporary), *sys.argv[2:])
