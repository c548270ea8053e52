"""What a client costs a small machine."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import psutil
from flwr.app import ArrayRecord

from hedgerow.federation import Kit, KitSet
from hedgerow.jobs.signing import Job
from hedgerow.network.arrays import pack
from hedgerow.scenario import Scenario
from hedgerow.server import listening
from hedgerow.strategies import RobustStrategy
from hedgerow.tasks.models import arrays_of
from tests.commands import free_port, started

BARE = """
import flwr.client, torch
from torch import nn
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
nn.functional.cross_entropy(model(torch.rand(32, 64)), torch.zeros(32, dtype=torch.long)).backward()
with torch.no_grad():
    for weights in model.parameters():
        weights -= 0.1 * weights.grad
print(flush=True)
input()
"""

PLAIN = """
import sys
from flwr.client import NumPyClient

class Plain(NumPyClient):
    def fit(self, parameters, config):
        return [parameters[0] + 1], 1, {"torch": int("torch" in sys.modules)}

def client(node):
    return Plain()
"""

WRAPPED = """
import numpy as np
from flwr.app import ArrayRecord
from hedgerow import attacks
from hedgerow.client import client_app
from hedgerow.network import LocalGrid
from hedgerow.strategies import RobustStrategy

chosen = [attacks.make(name) for name in ("constant", "sign-flip", "noise", "lie", "min-max", "ipm")]
clients = [attack.wrap(Plain(), node=node) for node, attack in enumerate(chosen * 2)]
grid = LocalGrid(client_app(lambda context: clients[context.node_id]), len(clients))
strategy = RobustStrategy("fedavg", fraction_evaluate=0.0)
strategy.start(grid, ArrayRecord([np.zeros(9, np.float32)]), 1)
assert len(strategy.outcome.reports) == len(clients), strategy.outcome
assert "torch" not in sys.modules
"""


@contextmanager
def trained_client(folder, table, first_model):
    """A real `hedgerow client` after three rounds, and the metrics of the last."""
    alone = {"federation": {"nodes": 1}, "defence": {"rule": "fedavg"}}
    scenario = Scenario.parse(alone | {"network": {"server": f"127.0.0.1:{free_port()}"}} | table)
    KitSet.provision(scenario, folder / "kits")
    strategy = RobustStrategy("fedavg", fraction_evaluate=0.0, min_train_nodes=1, min_available_nodes=1)
    with (
        listening(Kit.load(folder / "kits" / "server")) as grid,
        started("client", folder / "kits" / "node-0", log=folder / "log") as process,
    ):
        grid.offer(Job.unsigned(scenario))
        result = strategy.start(grid, first_model(scenario), 3)
        assert strategy.outcome.accepted == [0]
        yield process, result.train_metrics_clientapp[3]


def test_a_client_adds_at_most_60_mb_to_a_bare_training_step(tmp_path):
    def model(scenario):
        arrays = arrays_of(scenario.task().build_model())
        return pack(arrays, arrays.values())

    with (
        subprocess.Popen([sys.executable, "-c", BARE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bare,
        trained_client(tmp_path, {}, model) as (client, _),
    ):
        bare.stdout.readline()
        sizes = [psutil.Process(process.pid).memory_info().rss / 1e6 for process in (bare, client)]
        bare.communicate(b"\n")
    print(f"bare {sizes[0]:.0f} MB, client {sizes[1]:.0f} MB")
    assert sizes[1] - sizes[0] <= 60


def test_a_kit_whose_client_uses_no_torch_never_loads_it(tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN)
    table = {"data": {"name": "plain:client", "code": str(tmp_path)}}
    with trained_client(tmp_path, table, lambda _: ArrayRecord([np.zeros(9, np.float32)])) as (_, metrics):
        assert metrics["torch"] == 0


def test_wrapping_and_serving_a_plain_client_loads_no_torch():
    subprocess.run([sys.executable, "-c", PLAIN + WRAPPED], check=True)
