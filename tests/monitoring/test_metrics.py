import socket

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from prometheus_client import CollectorRegistry

from hedgerow.client import client_app
from hedgerow.common.errors import SettingError
from hedgerow.monitoring import ClientMetrics, Monitor, devices, reporting_device, serving
from hedgerow.network import LocalGrid
from hedgerow.scenario import Scenario
from hedgerow.strategies import RobustStrategy
from tests.scraping import scrape


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def roster():
    return [0, 1, 2]


@pytest.fixture
def monitor(registry, roster):
    return Monitor(registry, Scenario(), "server", lambda: roster)


@pytest.fixture
def value(registry):
    return lambda name, **labels: registry.get_sample_value(f"hedgerow_{name}", labels)


def line(number=1, left_out=None, **figures):
    reasons = {f"node-{node}": {"kind": kind} for node, kind in (left_out or {}).items()}
    weights = {f"node-{node}": 0.5 for node in range(3) if f"node-{node}" not in reasons}
    plain = {"round": number, "seconds": 2.0, "skipped": None, "phases": {"train": 2.0}}
    return plain | {"weights": weights, "reasons": reasons} | figures


def labelled(registry):
    return {s.labels["node"] for family in registry.collect() for s in family.samples if "node" in s.labels}


def test_rounds_add_up(monitor, value):
    assert value("accuracy_ratio") is None
    monitor.observe(line(7, accuracy=0.8, loss=0.4, **{"bytes-sent": 10}))
    changed = value("progress_timestamp_seconds")
    monitor.observe(line(8, skipped="too few", accuracy=0.8, loss=None, **{"bytes-sent": 5}))
    assert (value("round"), value("played_rounds_total"), value("skipped_rounds_total")) == (8, 2, 1)
    assert (value("accuracy_ratio"), value("loss")) == (0.8, None)
    assert value("progress_timestamp_seconds") == changed
    assert value("phase_seconds_sum", phase="train") == 4
    assert value("network_bytes_total", direction="sent") == 15


def test_a_streak_outlasts_absence_and_ends_with_acceptance(monitor, value):
    for kind in ("rule", "absent", "malformed", "rule"):
        monitor.observe(line(left_out={1: kind}))
    assert value("node_rejection_streak", node="node-1") == 3
    assert value("node_rejections_total", node="node-1", reason="rule") == 2
    assert value("node_rejections_total", node="node-0", reason="rule") == 0
    assert (value("node_weight", node="node-0"), value("node_weight", node="node-1")) == (0.5, 0)
    monitor.observe(line())
    assert (value("node_rejection_streak", node="node-1"), value("node_rounds_total", node="node-1")) == (
        0,
        5,
    )


def test_being_set_apart_or_discounted_is_no_rejection(monitor, value):
    for kind in ("rule", "apart", "absent", "apart"):
        monitor.observe(line(left_out={1: kind}, discounts={"node-2": "it is slow"}))
    streaks = [f"node_{verdict}_streak" for verdict in ("rejection", "apart", "discount")]
    assert [value(name, node="node-1") for name in streaks] == [0, 2, 0]
    assert [value(name, node="node-2") for name in streaks] == [0, 0, 4]
    assert value("node_rejections_total", node="node-1", reason="apart") is None
    assert value("recent_left_out_nodes", reason="apart") == 0.5


def test_labels_follow_the_roster(monitor, registry, roster):
    reports = {node: {"device-cpu": 0.5} for node in (0, 2, 99)}
    monitor.observe(line(left_out={99: "rule"}), reports)
    assert labelled(registry) == {"server", "node-0", "node-1", "node-2"}
    roster[2] = 3
    monitor.observe(line(), {})
    assert labelled(registry) == {"server", "node-0", "node-1", "node-3"}


def test_impossible_device_figures_are_dropped(monitor, registry, value):
    monitor.observe(line())
    names = {family.name for family in registry.collect()}
    lies = {"device-cpu": 7, "device-temperature": float("nan"), "device-resident": -1, "device-new": 1}
    monitor.observe(line(), {0: lies | {"device-memory": 0.25}})
    shown = [s for family in registry.collect() for s in family.samples if s.labels.get("node") == "node-0"]
    assert {s.name: s.value for s in shown if "device" in s.name} == {"hedgerow_device_memory_ratio": 0.25}
    assert {family.name for family in registry.collect()} == names


def test_a_device_is_shown_until_it_goes_missing(monitor, value):
    monitor.observe(line(), {node: {"device-cpu": 0.5} for node in range(3)})
    with monitor.watching(lambda: [0, 1]):  # node-2 has left between rounds
        monitor.observe(line(left_out={1: "absent"}), {})
    assert [value("device_cpu_ratio", node=f"node-{node}") for node in range(3)] == [0.5, None, None]


def test_connections_are_read_at_each_scrape(monitor, value):
    connected = [0]
    with monitor.watching(lambda: connected):
        assert value("connected_nodes") == 1
        connected += [2, 99]
        assert (value("connected_nodes"), value("node_connected", node="node-1")) == (2, 0)
    assert value("connected_nodes") == 0


class Stepper(NumPyClient):
    def fit(self, parameters, config):
        if config["server-round"] == 2:
            raise RuntimeError("the sensor is unplugged")
        return [parameters[0] + 1], 1, {"loss": 0.5}


def test_a_clients_work_and_device_are_reported(registry, monitor, value, tmp_path, monkeypatch):
    (tmp_path / "temp").write_text("61250\n")
    monkeypatch.setattr(devices, "THERMOMETER", tmp_path / "temp")
    app = client_app(lambda _: Stepper(), [ClientMetrics(registry).mod, reporting_device()])
    strategy, grid = RobustStrategy("fedavg", patience=0), LocalGrid(app, 2)
    model = ArrayRecord([np.zeros(1000, np.float32)])
    strategy.train(grid, 1, model, ConfigRecord(), 60)
    monitor.observe(line(), strategy.outcome.reports)
    assert value("device_temperature_celsius", node="node-1") == 61.25
    assert value("device_resident_bytes", node="node-1") > 10e6
    assert value("client_array_bytes_total", direction="sent") == pytest.approx(8000, rel=0.1)
    strategy.train(grid, 2, model, ConfigRecord(), 60)
    assert (value("client_round"), value("client_train_loss"), value("client_failures_total")) == (1, 0.5, 2)


def test_training_that_names_an_action_is_reported_too(registry, value):
    def train(message, _):
        return Message(RecordDict({"metrics": MetricRecord({"loss": 0.5})}), reply_to=message)

    app = ClientApp(mods=[ClientMetrics(registry).mod, reporting_device()])
    app.train("head")(train)
    grid = LocalGrid(app, 1)
    (reply,) = grid.send_and_receive([Message(RecordDict(), 0, "train.head")])
    assert "device-seconds" in reply.content["metrics"]
    assert value("client_train_loss") == 0.5 and value("client_work_seconds_total", phase="train") > 0


def test_a_machine_without_a_thermometer_shows_no_temperature(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "THERMOMETER", tmp_path / "none")
    assert set(devices.Device().read()) == {"device-cpu", "device-memory", "device-resident"}


def test_a_busy_default_gives_way_and_a_busy_choice_is_an_error(registry, monitor):
    with socket.create_server(("127.0.0.1", 0)) as occupier:
        busy = f"127.0.0.1:{occupier.getsockname()[1]}"
        with serving(registry, None, busy) as port:
            assert scrape(port)["hedgerow_round",] == 0
        assert not scrape(port)
        with pytest.raises(SettingError, match=f"monitoring.address.*{busy}"), serving(registry, busy):
            pass


def test_any_score_is_shown_until_scoring_fails(monitor, registry, value):
    scored = {"phases": {"evaluate": 1.0}, "train-metrics": {"loss": 0.7}}
    monitor.observe(line(metrics={"accuracy": 0.5, 'my "own"': 3.0, "auc": None}, **scored))
    monitor.observe(line(**{"train-metrics": {"loss": 0.6}}))
    assert [value("score", score=name) for name in ("accuracy", 'my "own"', "auc")] == [0.5, 3, None]
    assert value("main_score", score="accuracy", better="higher", run="") == value("accuracy_ratio") == 0.5
    assert value("train_score", score="loss") == 0.6
    monitor.observe(line(**scored))
    assert (value("score", score="accuracy"), value("accuracy_ratio")) == (None, None)


def test_clients_cannot_name_scores_without_end(monitor, registry, value):
    seen = set()
    for number in range(100):
        monitor.observe(line(metrics={f"new-{number}": 1.0}))
        seen |= {s.labels["score"] for f in registry.collect() for s in f.samples if "score" in s.labels}
    assert len(seen) == 64
    monitor.observe(line(metrics={"loss": 2.0}))
    assert value("score", score="loss") == 2
