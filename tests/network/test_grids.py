"""Both Grids keep Flower's contract."""

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAdam

from tests.federation import eventually, grpc_grid, local_grid, named, record, scripted

both = pytest.mark.parametrize("make_grid", [local_grid, grpc_grid])


def echo():
    app = ClientApp()

    @app.query("echo")
    def _(message, context):
        seen = context.state.setdefault("seen", ConfigRecord({"count": 0}))
        seen["count"] += 1
        message.content["about"].update(context.node_config, count=seen["count"])
        return Message(message.content, reply_to=message)

    return app


def queries(nodes, **records):
    content = RecordDict({"about": ConfigRecord({"blob": b"\x00\xff"}), **records})
    return [Message(content, node, "query.echo") for node in nodes]


def test_stock_fedadam_and_a_plain_client_app_run_alike_on_both(tmp_path):
    app = scripted(lambda node, arrays, _: arrays.update(w=(arrays["w"] + node) / 2))
    models = []
    for make_grid in (local_grid, grpc_grid):
        with make_grid(app, 3, tmp_path) as grid:
            result = FedAdam(fraction_evaluate=0.0).start(grid, record({"w": np.zeros(4, np.float32)}), 10)
        models.append(named(result.arrays)["w"])
    assert np.abs(models[0] - 1).max() < 0.5
    np.testing.assert_allclose(*models, rtol=1e-5)


@both
def test_nodes_keep_their_own_context_and_content(make_grid, tmp_path):
    with make_grid(echo(), 3, tmp_path) as grid:
        grid.send_and_receive(queries([0]))
        replies = grid.send_and_receive(queries(grid.get_node_ids()))
    assert {reply.metadata.src_node_id: dict(reply.content["about"]) for reply in replies} == {
        node: {"blob": b"\x00\xff", "partition-id": node, "num-partitions": 3, "count": 1 + (node == 0)}
        for node in range(3)
    }


@both
def test_push_and_pull(make_grid, tmp_path):
    with make_grid(echo(), 2, tmp_path) as grid:
        ids = grid.push_messages(queries([0, 1]))
        (reply,) = eventually(lambda: grid.pull_messages(ids[1:]))
        assert (reply.metadata.src_node_id, reply.metadata.reply_to_message_id) == (1, ids[1])
        assert grid.pull_messages(ids[1:]) == []


@both
def test_failures_come_back_as_error_replies(make_grid, tmp_path):
    with make_grid(scripted(None), 1, tmp_path) as grid:
        replies = {reply.metadata.src_node_id: reply for reply in grid.send_and_receive(queries([0, 7]))}
    assert "No query function" in replies[0].error.reason
    assert replies[7].has_error()


@both
def test_arrays_larger_than_a_frame(make_grid, tmp_path):
    arrays = {"big": np.arange(1_500_000.0), "none": np.ones((0, 3)), "one": np.array(3)}
    with make_grid(echo(), 4, tmp_path) as grid:
        replies = grid.send_and_receive(queries(range(4), model=record(arrays)))
    assert len(replies) == 4
    for reply in replies:
        np.testing.assert_equal(named(reply.content["model"]), arrays)
