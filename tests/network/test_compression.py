"""What crosses real links: only what has changed, and with `bits`, little of that."""

import gc
import tracemalloc
from collections import defaultdict
from threading import Semaphore, Thread
from unittest.mock import Mock

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common import ndarrays_to_parameters
from flwr.serverapp.strategy import FedAvg

from hedgerow.common.addresses import reserve_port
from hedgerow.common.errors import SettingError
from hedgerow.experiments.launch import run
from hedgerow.network import GrpcGrid, LocalGrid, RoundingGrid, Uplink, flower, wire
from hedgerow.network.compression import patches
from hedgerow.network.compression.exchange import Parcel, Rounding
from hedgerow.network.frozen import FrozenArrays
from hedgerow.network.grid import node_context
from hedgerow.record import read_run
from hedgerow.scenario import Scenario
from hedgerow.strategies import DefendedGrid, RobustStrategy
from hedgerow.strategies.screening import Screen
from tests.grids import eventually, grpc_grid, issue, named, record, scripted
from tests.network.liar import Liar
from tests.verdicts import always

RANDOM = np.random.default_rng(0)
BACKBONE = {f"backbone.{n}.weight": RANDOM.standard_normal((30, 30), np.float32) for n in range(100)}
HEAD, TARGET = RANDOM.standard_normal((2, 100, 200), np.float32)


def learn(node, arrays, metrics):
    arrays["head"] = arrays["head"] + (TARGET + np.float32(node) - arrays["head"]) / 10


def train(grid, arrays, nodes=(0,), **config):
    """The arrays that come back, and the bytes that went out for each node."""
    content = RecordDict({"arrays": record(arrays), "config": ConfigRecord(config)})
    replies = grid.send_and_receive([Message(content, node, "train") for node in nodes], timeout=60)
    traffic = grid.take_traffic()
    content = next(reply.content for reply in replies if reply.has_content())
    return named(content["arrays"]), [traffic[node].bytes_sent for node in nodes]


def noting(seen):
    return scripted(lambda node, arrays, metrics: seen.update({node: arrays}))


@pytest.mark.parametrize(
    ("strategy", "around"),
    [(RobustStrategy, lambda grid: grid), (FedAvg, lambda grid: grid), (FedAvg, DefendedGrid)],
)
def test_a_frozen_backbone_travels_once_under_any_strategy(tmp_path, strategy, around):
    first, rounds = BACKBONE | {"head": HEAD}, []
    with grpc_grid(scripted(learn), 3, tmp_path) as grid:
        result = strategy(fraction_evaluate=0.0, min_available_nodes=3).start(
            around(grid), record(first), 3, evaluate_fn=lambda *_: rounds.append(grid.take_traffic()[0])
        )
    assert rounds[1].bytes_sent > 5 * HEAD.nbytes
    moved = [*(each.bytes_received for each in rounds[1:]), *(each.bytes_sent for each in rounds[2:])]
    assert HEAD.nbytes < min(moved) <= max(moved) < HEAD.nbytes + 1000
    here = strategy(fraction_evaluate=0.0).start(around(LocalGrid(scripted(learn), 3)), record(first), 3)
    for name, array in named(result.arrays).items():
        np.testing.assert_allclose(array, here.arrays[name].numpy(), atol=1e-6)


@pytest.mark.parametrize("around", [lambda grid: grid, DefendedGrid])
def test_flowers_own_strategy_learns_as_well_from_a_thirteenth_of_the_bytes(tmp_path, around):
    def played(grid):
        strategy = FedAvg(fraction_evaluate=0.0, min_available_nodes=3)
        return named(strategy.start(around(grid), record({"head": HEAD}), 8).arrays)["head"]

    exact = played(LocalGrid(scripted(learn), 3))
    with grpc_grid(scripted(learn), 3, tmp_path, bits=2) as grid:
        assert np.std(played(grid) - exact) < 0.1 * np.std(exact - HEAD)
        traffic = grid.take_traffic()[0]
    assert max(traffic.bytes_sent - HEAD.size, traffic.bytes_received) < 8 * HEAD.nbytes / 13


def test_a_legacy_servers_frozen_arrays_are_put_back_too():
    """Its arrays declare no dtype, though the aggregate that a `DefendedGrid` gives it does."""

    def sent(array):
        legacy = flower.parameters_to_arrayrecord(ndarrays_to_parameters([array]), keep_input=True)
        message = Message(RecordDict({"fitins.parameters": legacy}), 0, "train")
        frozen.exchange(
            [message], lambda _: [Message(RecordDict({"arrays": record({"0": HEAD})}), reply_to=message)]
        )
        return legacy["0"].numpy()

    flower.current_run()
    frozen, averaged = FrozenArrays(), np.nextafter(HEAD, np.inf)
    sent(HEAD)
    np.testing.assert_array_equal(sent(averaged), HEAD)


def test_an_array_that_the_server_changes_a_little_is_not_taken_for_frozen(tmp_path):
    with grpc_grid(noting(seen := {}), 1, tmp_path) as grid:
        train(grid, {"head": HEAD})
        train(grid, {"head": (decayed := HEAD * np.float32(1 - 1e-5))})
    np.testing.assert_array_equal(seen[0]["head"], decayed)


@pytest.mark.parametrize("bits", [None, 2])
def test_a_node_catches_up_however_it_was_away(tmp_path, monkeypatch, bits):
    uplinks, start = [], Uplink.run
    monkeypatch.setattr(Uplink, "run", lambda self: (uplinks.append(self), start(self)))
    with grpc_grid(noting(seen := {}), 2, tmp_path, bits=bits) as grid:
        away = next(uplink for uplink in uplinks if uplink._context.node_id == 1)

        def sent(step, nodes=(0, 1)):
            sizes = train(grid, BACKBONE | {"head": HEAD + step / 100 * TARGET}, nodes)[1]
            np.testing.assert_equal(seen[nodes[-1]], seen[0])
            return sizes[-1]

        def reconnect():
            before = grid.connections()[1]
            away._stream.close()
            eventually(lambda: grid.connections().get(1, before) != before)

        whole, usual = sent(0), sent(1)
        assert usual < (HEAD.nbytes / 13 if bits else HEAD.nbytes + 1000) < whole / 5
        sent(2, [0]), sent(3, [0])
        assert sent(4) < (3.1 if bits else 1.1) * usual
        reconnect()
        assert sent(5) < 1.1 * usual
        with monkeypatch.context() as patch:  # the connection ends while a model is on its way
            patch.setattr(away._models, "open", Mock(side_effect=EOFError))
            before = grid.connections()[1]
            train(grid, BACKBONE | {"head": HEAD + 0.055 * TARGET}, [0, 1])
        eventually(lambda: grid.connections().get(1, before) != before)
        assert sent(5.7) < (2.1 if bits else 1.1) * usual
        away._models.forget()  # as a new process would
        reconnect()
        assert sent(6) >= whole and sent(7) < 1.1 * usual
        for step in range(8, 28):
            sent(step, [0])
        assert sent(28) < HEAD.nbytes + 1000
        grid.free_models()
        eventually(lambda: not away._models.digests)
        assert sent(29) >= whole - 200


@pytest.mark.parametrize(("bits", "step"), [(None, 0), (2, 0), (2, 1)])
def test_a_restarted_server_goes_on_from_the_model_that_its_nodes_hold(tmp_path, bits, step):
    server, roster, (client,) = issue(tmp_path, 1)
    state, sizes = {}, []
    with reserve_port() as reserved:
        address = "{}:{}".format(*reserved.getsockname())
        uplink = Uplink(noting(seen := {}), node_context(0, 1), address, client)
        Thread(target=uplink.run, daemon=True).start()
        for is_last, head in enumerate((HEAD, HEAD + step / 100 * TARGET)):
            grid = GrpcGrid(address, server, roster, bits=bits)
            try:
                eventually(grid.get_node_ids)
                if bits:
                    grid.rounding.restore(state)
                sizes += train(grid, BACKBONE | {"head": head})[1]
                state = bits and grid.rounding.state()
            finally:
                grid.close(finished=is_last)
    assert sizes[1] < HEAD.nbytes / 13 < sizes[0] / 10
    assert np.std(seen[0]["head"] - head) < 0.02


def test_a_node_that_is_busy_for_many_rounds_is_sent_one_step_each_time(tmp_path):
    def work(node, arrays, metrics):
        if node == 4:
            seen.append(arrays["head"])
            assert turn.acquire(timeout=200)
        learn(node, arrays, metrics)

    seen, sent, sizes, turn = [], [], [], Semaphore(0)
    strategy, arrays = RobustStrategy("fedavg", wait_for=0.8), record({"head": HEAD})
    with grpc_grid(scripted(work), 5, tmp_path, bits=2) as grid:
        for first in range(1, 25, 6):
            sent.append(named(arrays)["head"])
            for number in range(first, first + 6):
                arrays, _ = strategy.train(grid, number, arrays, ConfigRecord(), 200)
            eventually(lambda: len(seen) == len(sent))
            sizes.append(grid.take_traffic()[4].bytes_sent)
            turn.release()
            eventually(lambda: grid.take_traffic()[4].messages_received)
    assert max(sizes[2:]) < HEAD.nbytes / 13 and 4 in strategy.outcome.ages
    assert np.linalg.norm(seen[-1] - sent[-1]) < 0.6 * np.linalg.norm(sent[-1] - sent[-2])
    (resumed := Rounding(2)).restore(grid.rounding.state())
    assert resumed.behind == {4}


def test_two_lines_of_models_both_stay_small_and_near(tmp_path):
    with grpc_grid(noting(seen := {}), 1, tmp_path, bits=2) as grid:
        for step in range(24):
            head = HEAD + (step % 4 > 0) * np.float32(0.5) * HEAD[::-1] + step / 100 * TARGET
            _, (size,) = train(grid, {"head": head})
            assert step < 8 or size < HEAD.nbytes / 13
            assert step < 16 or np.std(seen[0]["head"] - head) < 0.02


def test_nodes_own_models_have_no_part_in_what_the_others_are_sent():
    def played(direction, resumed_at=0):
        def train(node, arrays, _):
            seen[node].append(arrays["head"].copy())
            arrays["head"] = arrays["head"] + (TARGET if node < 9 else direction * goals[node]) / 20

        seen, strategy = defaultdict(list), RobustStrategy(always(apart=range(9, 17)), secret=0)
        grid, arrays = RoundingGrid(LocalGrid(scripted(train), 17), 2), record({"head": HEAD})
        for number in range(1, 11):
            if number == resumed_at:
                state, grid.rounding = grid.rounding.state(), Rounding(2)
                grid.rounding.restore(state)
            arrays, _ = strategy.train(grid, number, arrays, ConfigRecord(), 60)
        assert len(strategy.own_models(arrays)) == 8
        return seen

    goals = np.random.default_rng(1).standard_normal((17, *HEAD.shape), np.float32)
    seen = played(5)
    np.testing.assert_array_equal(played(-5)[0], seen[0])
    np.testing.assert_equal(played(5, resumed_at=9), seen)


def test_buffers_and_integers_stay_exact_and_an_idle_node_returns_the_exact_model(tmp_path):
    arrays = {"head": HEAD, "table": TARGET, "counts": (TARGET * 99).astype(int)}
    with grpc_grid(noting(seen := {}), 1, tmp_path, bits=1) as grid:
        for step in range(1, 3):
            sent = {name: step * array for name, array in arrays.items()}
            np.testing.assert_equal(train(grid, sent, buffers="1")[0], sent)
            assert [np.array_equal(seen[0][name], sent[name]) for name in sent] == [False, True, True]


def test_the_server_keeps_no_model_for_each_node():
    flower.current_run()
    rounding, held = Rounding(2), {}
    tracemalloc.start()
    try:
        for node in range(100):
            message = Message(
                RecordDict({"arrays": record({"head": HEAD + node / 99 * TARGET})}), node, "train"
            )
            held[node] = Parcel(message, rounding).content_for(())[1]
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 10 * HEAD.nbytes
    finally:
        tracemalloc.stop()


def test_screening_keeps_no_frozen_backbone_for_each_node():
    model = record({"backbone": np.tile(TARGET, 10), "head": np.ones(3)})
    screen = Screen(model, range(50), buffers=["backbone"])
    tracemalloc.start()
    try:
        assert not any(screen.admit(node, model) for node in range(50))
        screen.stepped(np.zeros(3), range(50))
        assert tracemalloc.get_traced_memory()[1] < 3 * 10 * TARGET.nbytes
    finally:
        tracemalloc.stop()


def test_a_reply_that_cannot_be_expanded_is_malformed(tmp_path):
    server, roster, (client,) = issue(tmp_path, 1)
    with GrpcGrid("127.0.0.1:0", server, roster, bits=2) as grid, Liar(grid.port, client) as liar:
        liar.join()
        (key,) = grid.push_messages([Message(RecordDict({"arrays": record({"head": HEAD})}), 0, "train")])
        serial, request = liar.request()
        short = patches.to_record("arrays", [patches.Patch(bytes([patches.Op.ADDED, 2, 0]))])
        reply = Message(RecordDict({"arrays": short}), reply_to=request)
        liar.send([wire.head_frame(reply, serial), *wire.body_frames(reply)])
        (error,) = (each.error for each in eventually(lambda: grid.pull_messages([key])))
    assert error.code == flower.BAD_REPLY and "compressed arrays do not fit" in error.reason


def test_other_bits_are_refused():
    with pytest.raises(SettingError, match="1, 2, 4 or 8"):
        RoundingGrid(LocalGrid(scripted(learn), 1), 3)


@pytest.mark.usefixtures("warm_children")
def test_a_rounded_run_is_the_same_in_one_process_over_grpc_and_resumed(tmp_path):
    def played(name, rounds=4, bits=2, **options):
        table = {"rounds": rounds, "federation": {"nodes": 4}, "evaluation": {"by": "clients"}}
        table |= {"attack": [{"name": "lie", "nodes": 1, "knowledge": "omniscient"}]}
        return run(Scenario.parse(table | {"network": {"bits": bits}}), tmp_path / name, **options)[
            "model-sha256"
        ]

    played("resumed", 2)
    here = played("here")
    assert (
        here
        == played("apart", runtime="processes")
        == played("resumed", resume=True)
        != played("exact", bits=None)
    )
    size = 4 * 4 * (64 * 256 + 256 * 128 + 128 * 10)
    # Round 1 starts every node off, and round 4 starts off the attacker's own model.
    for line in read_run(tmp_path / "apart").rounds[1:3]:
        assert max(line["bytes-sent"], line["bytes-received"]) < size / 10
