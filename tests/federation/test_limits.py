"""Each stated limit of a job is refused with its figure, and before the job can fill the memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from flwr.client import NumPyClient

from hedgerow.client import client_app
from hedgerow.common.errors import SettingError
from hedgerow.network import LocalGrid
from hedgerow.network.diagnosis import UnreachableError
from hedgerow.scenario import Scenario, build
from hedgerow.server.first_model import first_model
from tests.tasks.files import task


def test_a_full_queue_takes_a_job_once_one_has_ended(kits, operator, monkeypatch):
    monkeypatch.setattr("hedgerow.jobs.queue.MOST_WAITING", 2)
    first, _ = (operator.submit(kits.scenario) for _ in range(2))
    with pytest.raises(SettingError, match="holds 2 jobs, which is its limit"):
        operator.submit(kits.scenario)
    operator.cancel(first)
    assert operator.submit(kits.scenario) == 3


def test_a_command_too_many_is_told_the_limit(server, operator, monkeypatch):
    def held(*_):
        entered.set()
        released.wait()

    entered, released = Event(), Event()
    monkeypatch.setattr("hedgerow.network.grid_server.MAX_COMMANDS", 1)
    monkeypatch.setattr(server.status, "report", held)
    with ThreadPoolExecutor() as threads:
        threads.submit(operator.status)
        entered.wait()
        try:
            with pytest.raises(
                UnreachableError, match="is busy: operator is over the limit of 1 command at a time"
            ):
                operator.rounds(1)
        finally:
            released.set()


@pytest.mark.parametrize(("size", "runs"), [(100 << 30, 1), (8 << 20, 10_000)], ids=["one job", "a sweep"])
def test_weights_beyond_the_limit_are_not_all_read(kits, operator, tmp_path, size, runs):
    with (tmp_path / "start.safetensors").open("wb") as file:
        file.truncate(size)
    scenario = build(kits.scenario.table(), tmp_path, {"model.weights": "start.safetensors"})
    tracemalloc.start()
    try:
        with pytest.raises(SettingError, match="the limit is 67,108,864"):
            operator.submit_sweep("", dict.fromkeys(map(str, range(runs)), scenario), {})
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_code_beyond_the_limit_is_refused_unread(kits, operator, tmp_path):
    with (tmp_path / "bulky.py").open("wb") as file:
        file.truncate(100 << 30)
    with pytest.raises(SettingError, match="the limit is 8,388,608"):
        operator.submit(build(kits.scenario.table(), tmp_path, {"model.name": "bulky:net"}))


def test_categories_beyond_the_limit_are_refused():
    listed = {column: list(map(str, range(50_001))) for column in "ab"}
    with pytest.raises(SettingError, match="100,002 are listed, and the limit is 100,000"):
        Scenario.parse({"data": {"name": "table.csv", "categories": listed}})


def test_categories_at_the_limit_take_memory_only_for_the_rows(tmp_path):
    (file := tmp_path / "table.csv").write_text("a,label\n7,0\n99999,1\nother,0\n")
    table = task(file, holdout=0, categories={"a": list(map(str, range(100_000)))})
    tracemalloc.start()
    try:
        x = table.node_data(0).x
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert sorted(x.count_nonzero(1).tolist()) == [1, 1, 8] and x[:, 7].sum() == x[:, 99_999].sum() == 1


def test_a_first_model_that_most_nodes_share_is_held_once():
    class Starting(NumPyClient):
        def __init__(self, context):
            self.value = 9 if context.node_id < 3 else 1

        def get_parameters(self, config):
            return [np.full(250_000, self.value, np.float32)]

    grid = LocalGrid(client_app(Starting), 100)
    tracemalloc.start()
    try:
        (model,) = first_model(grid, list(range(100)), 100, 60).to_numpy_ndarrays()
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert set(model) == {1}
