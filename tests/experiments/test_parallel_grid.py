"""Nodes in forks: the same replies as in turns, whatever the nodes or the workers do."""

import multiprocessing
import os
import random
import signal
import sys
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from threadpoolctl import threadpool_limits

from hedgerow.experiments import parallel_grid, workers
from hedgerow.experiments.launch import run
from hedgerow.experiments.parallel_grid import ParallelGrid
from hedgerow.network.arrays import pack, view
from hedgerow.network.grid import node_context
from hedgerow.scenario import Scenario
from hedgerow.tasks import evaluation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its nodes")

NODES = 9
MODEL = """
from torch import nn

def model():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 10))
"""


@pytest.fixture
def cores(monkeypatch):
    """Sets the number of workers, which then take over from the second message on."""
    for name in ("WORTH_FORKING", "PASSING", "PASSING_A_BYTE", "WARM_UP"):
        monkeypatch.setattr(parallel_grid, name, 1e-30)
    return lambda number: monkeypatch.setattr(parallel_grid, "affordable_workers", lambda _: number)


def grid_of(value):
    """Each node adds `value(node)` to a total in its state, and replies with that and its process."""

    def app(message, context):
        before = view(context.state["kept"]["total"]) if context.state else 0
        context.state["kept"] = pack(["total"], [np.array(before + value(context.node_id))])
        worked = MetricRecord({"pid": os.getpid()})
        return Message(RecordDict({"arrays": context.state["kept"], "metrics": worked}), reply_to=message)

    return closing(ParallelGrid(app, {node: node_context(node, NODES) for node in range(NODES)}))


def stream(grid):
    return grid.stream(Message(RecordDict(), node, "train") for node in range(NODES))


def totals(replies):
    return [
        view(reply.content["arrays"]["total"]).item() if reply.has_content() else None for reply in replies
    ]


def test_forks_reply_in_order_and_the_nodes_state_stays_here(cores):
    cores(3)
    before, together = multiprocessing.active_children(), multiprocessing.Barrier(3, timeout=60)

    def value(node):
        if node >= NODES - 3:
            together.wait()  # or one quick worker could take every chunk
        return node

    with grid_of(value) as grid:
        for number in (1, 2, 3):
            assert totals(replies := list(stream(grid))) == [number * node for node in range(NODES)]
        assert len({reply.content["metrics"]["pid"] for reply in replies} - {os.getpid()}) == 3
        assert grid.state()["8/kept/total"] == 24
    assert multiprocessing.active_children() == before


@pytest.mark.parametrize("kind", ["a counter", "Python's generator"])
def test_nodes_with_state_of_their_own_take_turns(cores, kind):
    def played(number):
        cores(number)
        random.seed(0)
        calls = count()
        # The generator nearly always gives the same value twice.
        with grid_of(lambda _: next(calls) if kind == "a counter" else int(random.random() < 0.1)) as grid:
            return [totals(stream(grid)) for _ in range(6)]

    assert played(2) == played(1)


@pytest.mark.parametrize("fault", ["raises", "is killed"])
def test_a_node_that_fails_in_a_fork_is_played_again_here(cores, caplog, fault):
    cores(2)
    parent = os.getpid()

    def value(node):
        if node == 5 and fault == "raises":
            raise ValueError("no such column")
        if node == 5 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return 1

    with grid_of(value) as grid:
        for number in (1, 2):
            fifth = None if fault == "raises" else number
            assert totals(stream(grid)) == [*[number] * 5, fifth, *[number] * 3]
    assert ("no such column" in caplog.text) == (fault == "raises")


def test_replies_that_nobody_took_count_for_nothing(cores):
    cores(2)
    with grid_of(lambda _: 1) as grid:
        with closing(stream(grid)) as replies:
            assert totals(next(replies) for _ in range(3)) == [1, 1, 1]
        assert totals(stream(grid)) == [2] * 3 + [1] * 6


def test_forks_made_early_are_cut_to_what_training_turns_out_to_afford(cores):
    before = len(multiprocessing.active_children())
    with grid_of(lambda _: 1) as grid:
        cores(4)
        grid.fork()
        cores(2)
        assert [totals(stream(grid)) for _ in range(2)] == [[1] * NODES, [2] * NODES]
        assert len(multiprocessing.active_children()) == before + 2
    assert len(multiprocessing.active_children()) == before


def test_quick_nodes_are_not_forked(monkeypatch):
    monkeypatch.setattr(parallel_grid, "affordable_workers", lambda _: 2)
    with grid_of(lambda _: 1) as grid:
        assert {reply.content["metrics"]["pid"] for reply in stream(grid)} == {os.getpid()}


def test_thread_limits_and_free_memory_bound_the_workers(monkeypatch):
    with threadpool_limits(1):
        assert workers.affordable_workers(workers.resident_bytes()) == 1
    monkeypatch.setattr(workers, "_free_bytes", lambda: 3 * workers.LEAST_MEMORY)
    with threadpool_limits(2):
        assert workers.affordable_workers(workers.resident_bytes()) <= 1


@pytest.mark.parametrize(
    ("changes", "gpus"),
    [
        (
            {
                "model": {"name": "own:model"},
                "evaluation": {"by": "clients"},
                "attack": [{"name": "label-flip"}],
            },
            0,
        ),
        (
            {
                "model": {"name": "cnn"},
                "training": {"exchange": "gradients", "client-momentum": 0.5},
                "network": {"bits": 4},
            },
            1,
        ),
    ],
    ids=["dropout and batch norm", "momentum"],
)
def test_a_run_gives_the_same_model_on_any_number_of_cores(tmp_path, monkeypatch, cores, changes, gpus):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evaluation, "BATCH", 50)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)  # beside which it forks before any training
    (tmp_path / "own.py").write_text(MODEL)
    scenario = Scenario.parse({"rounds": 3, "federation": {"nodes": 5}} | changes)

    def played(number):
        cores(number)
        before, forks = len(multiprocessing.active_children()), []
        observe = lambda _: forks.append(len(multiprocessing.active_children()) - before)  # noqa: E731
        with threadpool_limits(number, "blas"):
            summary = run(scenario, tmp_path / str(number), observers=[observe])
        assert forks == [0 if number == 1 else number] * 3
        return summary["model-sha256"], summary["metrics"]

    assert played(1) == played(3)
