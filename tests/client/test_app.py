import numpy as np
from flwr.app import Message, RecordDict
from flwr.client import NumPyClient
from flwr.serverapp.strategy import FedAvg

from hedgerow.client import client_app
from hedgerow.network import LocalGrid
from hedgerow.network.grid import node_context
from tests.grids import named, record


class Counting(NumPyClient):
    def fit(self, parameters, config):
        parameters[0] += config["server-round"]
        return parameters, 1, {"loss": np.float32(0.5), "host": "pi"}


def test_a_flower_client_fn_answers_a_stock_strategy_under_any_keys():
    made = []

    def client_fn(context):
        made.append(context.node_id)
        return Counting().to_client()

    strategy = FedAvg(fraction_evaluate=0.0, arrayrecord_key="w", configrecord_key="c")
    result = strategy.start(LocalGrid(client_app(client_fn), 2), record({"a": np.zeros(1)}), 3)
    assert named(result.arrays)["a"] == [1 + 2 + 3]
    assert dict(result.train_metrics_clientapp[3]) == {"loss": 0.5}
    assert sorted(made) == [0, 1]


def test_an_exceptions_text_stays_on_the_node_under_any_runtime(caplog):
    class Failing(NumPyClient):
        def fit(self, parameters, config):
            raise ValueError("could not convert 'Jane Doe'")

    context = node_context(0, 1)
    reply = client_app(lambda _: Failing())(Message(RecordDict(), 0, "train"), context)
    assert reply.error.reason.startswith("ValueError") and "Jane" not in reply.error.reason
    assert "Jane Doe" in caplog.text
