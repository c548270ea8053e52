"""Regression, class weights, starting weights, rate schedules and FedProx."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from hedgerow.common.errors import SettingError
from hedgerow.experiments.launch import run
from hedgerow.reports import read_results, write_report
from hedgerow.scenario import Scenario, override
from hedgerow.tasks.evaluation import predictions
from hedgerow.tasks.settings import TrainingSettings
from hedgerow.tasks.training.torch_client import TorchClient

HERE = Path(__file__).parent
X = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
Y = (torch.arange(20) < 4).long()


def scenario(changes):
    return Scenario.parse(override({"rounds": 6, "federation": {"nodes": 4}}, changes))


def table(folder, target, **data):
    """Settings for 1,200 rows of four inputs from four sites, which differ in the first."""
    random = np.random.default_rng(0)
    x, site = random.normal(size=(1200, 4)), np.arange(1200) % 4
    x[:, 0] += 3 * site
    np.savez(folder / "rows.npz", x=x, y=target(x, random.normal(size=1200)), site=site)
    return {"data": {"name": str(folder / "rows.npz"), **data}, "model.hidden": [32]}


def prices(folder, unit=1e4, **data):
    return table(
        folder, lambda x, noise: unit * (30 + x[:, 0] + x[:, 1] + noise / 9), task="regression", **data
    )


@pytest.mark.parametrize(
    ("data", "changes"),
    [
        ({}, {"attack": [{"name": "sign-flip", "scale": 10, "nodes": 1}]}),
        ({"unit": 1e-6}, {"training.client-momentum": 0.3}),
        ({"partition": "natural", "group": "site"}, {}),
        ({}, {"evaluation.by": "clients"}),
        ({}, {"federation.mode": "decentralized"}),
        ({}, {"defence.rule": "fltrust"}),
        ({}, {"training.exchange": "gradients", "rounds": 80, "evaluation.every": 80}),
    ],
    ids=["attacked", "tiny", "non-iid", "scored by clients", "peers", "fltrust", "gradients"],
)
def test_an_unscaled_target_is_learned(tmp_path, data, changes):
    metrics = run(scenario(prices(tmp_path, **data) | changes), tmp_path / "run")["metrics"]
    assert metrics["r2"] > 0.95
    assert metrics["mae"] < metrics["rmse"] < data.get("unit", 1e4)
    assert "accuracy" not in metrics


@pytest.mark.usefixtures("warm_children")
def test_a_regression_runs_as_processes_and_predicts_in_the_targets_units(tmp_path):
    chosen = scenario(prices(tmp_path) | {"federation.nodes": 3})
    local, remote = (run(chosen, tmp_path / name, runtime=name) for name in ("local", "processes"))
    assert local["model-sha256"] == remote["model-sha256"]
    model = chosen.task().build_model()
    model.load_state_dict(load_file(tmp_path / "local" / "model.safetensors"))
    assert predictions(model, np.array([[4.0, 1, 0, 0]])).tolist() == pytest.approx([3.5e5], rel=0.02)
    assert "RMSE" in write_report(read_results([tmp_path / "local"])).read_text("utf-8")


@pytest.mark.parametrize("data", ["prices", "whole_client"])
def test_a_regression_of_ones_own(tmp_path, data):
    own = {
        "data": {"name": f"own_models:{data}", "code": str(HERE), "task": "regression", "shape": [3]},
        "model": {"name": "own_models:line", "code": str(HERE)},
    }
    assert run(scenario(own), tmp_path)["metrics"]["r2"] > 0.99


def test_class_weights_raise_the_recall_of_a_rare_class(tmp_path):
    rare = table(tmp_path, lambda x, noise: x[:, 1] + noise > 2.2)
    plain, weighted = (
        run(scenario(rare | changes), tmp_path / str(len(changes)))["metrics"]
        for changes in ({}, {"training.class-weights": "balanced"})
    )
    assert plain["accuracy"] > 0.9
    assert weighted["balanced-accuracy"] > plain["balanced-accuracy"] + 0.15


def trained(server_round=1, **training):
    """The weights of a linear model that starts at 0, after one round of whole batches."""
    settings = TrainingSettings(batch_size="all", **training)
    client = TorchClient(nn.Linear(3, 2, bias=False), TensorDataset(X, Y), settings, seed=0, node=0)
    return client.fit([np.zeros((2, 3), np.float32)], {"server-round": server_round})[0][0]


def descended(loss, steps):
    weights = torch.zeros(2, 3, requires_grad=True)
    for _ in range(steps):
        weights = weights - 0.1 * torch.autograd.grad(loss(weights), weights)[0]
    return weights.detach()


@pytest.mark.parametrize("weights", ["balanced", (1, 4), (10, 40)])
def test_class_weights_are_torchs_on_a_whole_batch(weights):
    expected = descended(lambda w: cross_entropy(X @ w.T, Y, torch.tensor([1.0, 4])), 3)
    np.testing.assert_allclose(trained(class_weights=weights, local_epochs=3), expected, atol=1e-6)


def test_fedprox_descends_its_objective():
    expected = descended(lambda w: cross_entropy(X @ w.T, Y) + 5 / 2 * w.square().sum(), 4)
    np.testing.assert_allclose(trained(proximal_mu=5, local_epochs=4), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "falling"),
    [("linear", [0.76, 0.52]), ("cosine", [0.8594, 0.52]), ("exponential", [0.4472, 0.2])],
)
def test_a_schedule_sets_each_rounds_rate(schedule, falling):
    options = {"schedule": schedule, "warmup_rounds": 2, "decay_rounds": 4, "decay_to": 0.04}
    shares = [trained(number, **options)[0, 0] / trained()[0, 0] for number in (1, 2, 3, 4, 6, 99)]
    assert shares == pytest.approx([0.5, 1, *falling, 0.04, 0.04], rel=1e-3)


@pytest.mark.parametrize("mode", ["centralized", "decentralized"])
def test_under_gradients_the_schedule_is_the_servers_and_outlives_a_stop(tmp_path, mode):
    def model(name, rounds, **training):
        changes = {"rounds": rounds, "federation.mode": mode, "model.hidden": [4]}
        chosen = scenario(changes | {"training": {"exchange": "gradients", **training}})
        return run(chosen, tmp_path / name, resume=True)["model-sha256"]

    warming = {"learning-rate": 0.4, "warmup-rounds": 4}
    assert model("parts", 1, **warming) == model("level", 1, **{"learning-rate": 0.1})
    assert model("parts", 2, **warming) == model("whole", 2, **warming)
    assert model("whole", 2, **warming) != model("level", 2, **{"learning-rate": 0.1})


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    return folder, run(scenario({"model.hidden": [16]}), folder)["accuracy"]


@pytest.mark.parametrize(
    ("source", "mode"), [("", "centralized"), ("model.safetensors", "decentralized"), (".pt", "centralized")]
)
def test_a_run_starts_from_given_weights(tmp_path, earlier, source, mode):
    folder, accuracy = earlier
    torch.save(load_file(folder / "model.safetensors"), tmp_path / "model.pt")
    model = {"hidden": [16], "weights": str(tmp_path / "model.pt" if source == ".pt" else folder / source)}
    changes = {"rounds": 1, "federation.mode": mode, "model": model, "training.learning-rate": 1e-6}
    assert run(scenario(changes), tmp_path / "run")["accuracy"] == pytest.approx(accuracy, abs=0.005)
    assert accuracy > 0.85


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no file"),
        (lambda state: nn.Linear(2, 2), "cannot read"),
        (lambda state: {"epoch": 3, "model": state}, "state_dict alone"),
        (lambda state: dict(list(state.items())[1:]), "lacks the model's array"),
        (lambda state: state | {"more": torch.ones(1)}, "'more', which the model lacks"),
        (lambda state: state | {"2.bias": torch.ones(1)}, r"'2.bias' has shape \(1,\)"),
        (lambda state: state | {"2.bias": state["2.bias"] * np.nan}, "holds NaN"),
    ],
)
def test_weights_that_do_not_fit_are_refused_before_the_run(tmp_path, earlier, content, cause):
    if content:
        torch.save(content(load_file(earlier[0] / "model.safetensors")), tmp_path / "model.pt")
    with pytest.raises(SettingError, match=f"model.weights: .*{cause}"):
        run(scenario({"model": {"hidden": [16], "weights": str(tmp_path / "model.pt")}}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training.schedule": "cosine"}, "needs decay-rounds"),
        ({"training.decay-rounds": 5}, "needs a schedule"),
        ({"training": {"proximal-mu": 1, "exchange": "gradients"}}, "proximal-mu would have no effect"),
        ({"training.class-weights": [1, 2]}, "2 weights for 10 classes"),
        (
            {"training.class-weights": [1, 2, 3], "data": {"name": "own_models:tokens", "code": str(HERE)}},
            "for 2",
        ),
        (
            {"training.class-weights": "balanced", "data": {"name": "a.csv", "task": "regression"}},
            "no classes",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, changes, cause):
    with pytest.raises(SettingError, match=cause):
        run(scenario(changes), tmp_path)


def test_new_settings_are_written_only_when_set():
    written = Scenario().table()
    assert set(written["model"]) == {"name"}
    assert not {"schedule", "decay-to", "proximal-mu", "class-weights"} & set(written["training"])


def test_the_manuals_examples_are_valid():
    page = (HERE.parents[1] / "docs" / "training.md").read_text("utf-8")
    examples = [tomllib.loads(text) for text in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    assert len([Scenario.parse({"data": {"name": "rows.csv"}} | each) for each in examples]) == 3
