"""The servers and clients that benchmarks/network.py times. `flwr run` loads this file as an app too.

Every client does the same cheap thing, so that a round's time is the runtime's and the rule's.
"""

import json
import logging
import time
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from flwr.serverapp import ServerApp

from hedgerow import rules
from hedgerow.client import client_app
from hedgerow.network.arrays import pack
from hedgerow.strategies import RobustStrategy


def _resnet18():
    yield from ((64, 3, 7, 7), (64,), (64,))
    for before, width in ((64, 64), (64, 128), (128, 256), (256, 512)):
        for inputs in (before, width, width, width):
            yield from ((width, inputs, 3, 3), (width,), (width,))
        if before != width:
            yield from ((width, before, 1, 1), (width,), (width,))
    yield from ((10, 512), (10,))


SHAPES = {
    "1k": [(1000,)],
    "300 tensors": [(64,)] * 300,
    "235k": [(256, 784), (256,), (128, 256), (128,), (10, 128), (10,)],
    "11M": list(_resnet18()),
    "25M": [(1000, 1000)] * 25,
}


def model(size):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in SHAPES[size]]


class Nudge(NumPyClient):
    def __init__(self, node):
        self.step = np.float32(np.random.default_rng(node).normal(0, 0.01))

    def fit(self, parameters, config):
        return [array + self.step for array in parameters], 1, {}


def memory(kind="VmRSS"):
    """This process's resident bytes, or with "VmHWM" their peak."""
    return int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) * 1024


class Meter:
    """Make it when the server is idle, and call `tick` between rounds."""

    def __init__(self):
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        self._idle, self._ticks, self._memory = memory(), [], []

    def tick(self, *_):
        self._ticks.append(time.perf_counter())
        self._memory.append(memory())

    def result(self):
        """The median round, the first apart since it loads code, and the peak memory above idle.

        "drift" compares the last tenth of the rounds with the second: their times, and the memory held.
        """
        times, tenth = np.diff(self._ticks)[1:], len(self._ticks) // 10
        series = (times, self._memory) if tenth else ()
        drift = [np.median(each[-tenth:]) / np.median(each[tenth : 2 * tenth]) for each in series]
        return {"seconds": float(np.median(times)), "bytes": memory("VmHWM") - self._idle, "drift": drift}


def train(grid, nodes, size, rule, rounds):
    """Hedgerow's strategy on any Grid."""
    options = {"f": nodes // 5} if rule == "multi-krum" else {}
    strategy = RobustStrategy(rules.make(rule, **options), fraction_evaluate=0.0, min_available_nodes=nodes)
    arrays = pack(map(str, range(len(SHAPES[size]))), model(size))
    while len(list(grid.get_node_ids())) < nodes:
        time.sleep(0.1)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    meter = Meter()
    strategy.start(grid, arrays, rounds, evaluate_fn=meter.tick)
    assert len(strategy.outcome.weights) == nodes, strategy.outcome.rejections
    return meter.result()


def train_with_start_server(address, nodes, size, rule, rounds):
    """Flower's own strategy on its own gRPC server, without TLS."""
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerConfig, SimpleClientManager, start_server, strategy

    meters = []

    class Timed(strategy.Krum if rule == "multi-krum" else strategy.FedAvg):
        def evaluate(self, server_round, parameters):
            if not server_round:
                manager.wait_for(nodes)
                meters.append(Meter())
            meters[0].tick()

        def aggregate_fit(self, server_round, results, failures):
            assert len(results) == nodes, failures
            return super().aggregate_fit(server_round, results, failures)

    krum = {"num_malicious_clients": nodes // 5, "num_clients_to_keep": nodes - nodes // 5}
    timed = Timed(
        fraction_evaluate=0.0,
        initial_parameters=ndarrays_to_parameters(model(size)),
        **(krum if rule == "multi-krum" else {}),
    )
    manager = SimpleClientManager()
    start_server(server_address=address, config=ServerConfig(rounds), strategy=timed, client_manager=manager)
    return meters[0].result()


client = client_app(lambda context: Nudge(context.node_config["partition-id"]))
server = ServerApp()


@server.main()
def _(grid, context):
    Path(context.run_config["out"]).write_text(
        json.dumps(train(grid, *json.loads(context.run_config["case"])))
    )
