"""The example in examples/hospitals."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score, roc_auc_score
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from hedgerow import rules
from hedgerow.experiments.launch import run
from hedgerow.prediction import load_model
from hedgerow.scenario import load
from hedgerow.scenario.files import build


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    source = Path(__file__).parent.parent / "examples" / "hospitals"
    folder = shutil.copytree(source, tmp_path_factory.mktemp("example") / "hospitals")
    runpy.run_path(folder / "make_data.py")["main"](folder / "data")
    return folder


def test_the_sites_come_within_a_hundredth_of_the_auc_of_their_pooled_rows(example):
    short = {"rounds": 10}  # With more, the pooled network overfits and is too easy to match.
    scenario = load(example / "readmission.toml", short)
    federated = run(scenario, example / "federated")["metrics"]["auc"]
    task = scenario.task()
    sites = [task.node_data(node) for node in range(5)]
    x, y = np.concatenate([site.x for site in sites]), np.concatenate([site.y for site in sites])
    np.savez(example / "pooled.npz", x=x, y=y, x_test=task.test.x, y_test=task.test.y)
    alone = {"data": {"name": "pooled.npz"}, "federation.nodes": 1, "defence.rule": "fedavg"}
    pooled = run(load(example / "readmission.toml", short | alone), example / "pooled")["metrics"]["auc"]
    assert federated > pooled - 0.01 > 0.7

    load_model(example / "federated").write(example / "data/test.csv", example / "p.csv")
    written = pd.read_csv(example / "p.csv")
    assert list(written) == ["patient_id", "readmitted", "prediction", "probability-no", "probability-yes"]
    assert roc_auc_score(written["readmitted"], written["probability-yes"]) == pytest.approx(
        federated, abs=1e-4
    )


def test_a_rare_category_that_predicts_the_outcome_is_not_taken_for_a_trigger(example):
    """A few of these sites see most readmissions, so theirs are the updates that a rare category shapes."""
    data = {"name": "data/site-0.csv", "label": "readmitted", "partition": "dirichlet", "alpha": 0.5}
    settings = {"rounds": 5, "seed": 120, "federation.nodes": 20, "data": data | {"test": "data/test.csv"}}
    settings |= {"model": {"name": "mlp"}, "training": {"local-epochs": 1, "batch-size": 64}}
    lines = []
    run(build({}, example, settings), example / "skewed", observers=[lines.append])
    assert [line["reasons"] for line in lines] == [{}] * 5


def test_nor_is_a_ward_that_one_site_has_under_its_own_adam(example):
    """The wards that a site lacks are constant inputs, and Adam moves their weights as far as any."""
    source, random = runpy.run_path(example / "make_data.py"), np.random.default_rng(0)
    sizes = [1500, 1500, 800, 300, 200]
    table = pd.concat(
        source["records"](*site, random) for site in zip(source["HOSPITALS"], sizes, strict=True)
    )
    y = torch.tensor((table.pop("readmitted") == "yes").to_numpy(int))
    inputs = pd.get_dummies(table, dtype=float)
    x = torch.tensor(((inputs - inputs.mean()) / inputs.std()).fillna(0).to_numpy("f"))
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 48), torch.nn.ReLU(), torch.nn.Linear(48, 2))
    model, rule = parameters_to_vector(network.parameters()).detach(), rules.Sieve()

    def update(rows):
        vector_to_parameters(model.clone(), network.parameters())
        optimizer = torch.optim.Adam(network.parameters())
        for batch in rows[torch.randperm(len(rows))].split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimizer.step()
        return model - parameters_to_vector(network.parameters()).detach()

    shapes = [tuple(each.shape) for each in network.parameters()]
    for number in range(1, 13):
        updates = torch.stack([update(rows) for rows in torch.arange(len(y)).split(sizes)])
        verdict = rule(updates, context=rules.Context(number, counts=dict(enumerate(sizes)), shapes=shapes))
        assert not verdict.reasons
        model -= verdict.update


def test_a_regression_predicts_in_the_targets_units(example):
    summary = run(load(example / "stay.toml", {"rounds": 2}), example / "stay")
    load_model(example / "stay").write(example / "data/test.csv", example / "p.csv")
    written = pd.read_csv(example / "p.csv")
    assert r2_score(written["stay_days"], written["prediction"]) == pytest.approx(
        summary["metrics"]["r2"], abs=1e-4
    )
    assert summary["metrics"]["r2"] > 0.4
