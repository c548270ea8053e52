"""A run directory is enough to use its model."""

import csv
import json
import logging
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from hedgerow.cli import app
from hedgerow.common.errors import SettingError
from hedgerow.experiments.launch import run
from hedgerow.prediction import load_model
from hedgerow.scenario import Scenario


def patients(count=200):
    """Those in the east ward, and nobody else, have a label that a spreadsheet would run."""
    random = np.random.default_rng(0)
    ward = random.choice(["east", "west", "north"], count)
    label = np.where(ward == "east", "=ill()", "well")
    return pd.DataFrame(
        {"no": range(count), "age": random.integers(20, 90, count), "ward": ward, "label": label}
    )


def trained(folder, frame=None, resume=False, data=(), **table):
    if frame is not None:
        frame.to_csv(folder / "d.csv", index=False)
    data = {"name": str(folder / "d.csv"), **dict(data)}
    basis = {"rounds": 3, "federation": {"nodes": 3}, "defence": {"rule": "fedavg"}, "data": data}
    run(Scenario.parse(basis | table), folder / "run", resume=resume)
    return folder / "run"


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A run in another place than where it was made, whose data is gone."""
    folder = tmp_path_factory.mktemp("first")
    place = shutil.move(trained(folder, patients()), tmp_path_factory.mktemp("second") / "run")
    shutil.rmtree(folder)
    return place


def test_the_command_writes_a_row_for_each_sample(moved, tmp_path):
    (tmp_path / "new.csv").write_text("Ward;ref;age\nEAST;007;50,5\n\nwest;@me;\nsouth;NA;30\nNA;;NA\n")
    result = CliRunner().invoke(
        app, ["predict", str(moved), f"{tmp_path}/new.csv", "--out", f"{tmp_path}/p.csv"]
    )
    assert result.exit_code == 0, result.exception
    header, *rows = csv.reader((tmp_path / "p.csv").read_text("utf-8-sig").splitlines())
    assert header == ["ref", "prediction", "probability-=ill()", "probability-well"]
    assert [row[0] for row in rows] == ["007", "'@me", "NA", ""]
    assert [row[1] for row in rows[:2]] == ["'=ill()", "well"]
    assert [float(row[2]) + float(row[3]) for row in rows] == pytest.approx([1] * 4)


def test_the_command_does_not_write_over_its_input(moved, tmp_path):
    (new := tmp_path / "new.csv").write_text("age,ward\n1,east")
    result = CliRunner().invoke(app, ["predict", str(moved), str(new), "--out", str(new)])
    assert "would write over" in str(result.exception) and new.read_text() == "age,ward\n1,east"


def test_a_rows_prediction_does_not_depend_on_the_other_rows(moved):
    model, frame = load_model(moved), patients().astype({"age": float})
    frame.loc[0, "age"] = np.nan
    assert model.predict(frame).tolist() == frame["label"].tolist()
    assert model.probabilities(frame[:1]) == pytest.approx(model.probabilities(frame)[:1], abs=1e-6)


def test_a_table_that_does_not_fit_is_refused(moved):
    with pytest.raises(SettingError, match="has no columns called 'ward'"):
        load_model(moved).predict(patients()[["age"]])
    with pytest.raises(SettingError, match=r"lacks the model's columns \(age, ward\)"):
        load_model(moved).predict(patients()[["no"]])


@pytest.mark.parametrize("mode", ["centralized", "decentralized"])
def test_the_label_and_the_inputs_are_shown_and_kept(tmp_path, caplog, mode):
    with caplog.at_level(logging.INFO, "hedgerow"):
        out = trained(tmp_path, patients(), rounds=1, federation={"nodes": 3, "mode": mode})
    shown = [
        "Label: label, one of =ill(), well",
        "Inputs: age, ward (categories)",
        "Left out: no (row numbers)",
    ]
    assert [line for line in caplog.messages if line in shown] == shown
    kept = json.loads((out / "data.json").read_text())
    assert (kept["label"], kept["features"], kept["left-out"]) == (
        "label",
        ["age", "ward"],
        {"no": "row numbers"},
    )


def test_a_run_does_not_go_on_with_inputs_that_now_mean_something_else(tmp_path):
    out = trained(tmp_path, patients(), rounds=1)
    with pytest.raises(SettingError, match=r"no longer gives the data\.categories"):
        trained(tmp_path, patients().replace("east", "yard"), resume=True)
    stated = {"categories": json.loads((out / "data.json").read_text())["categories"]}
    assert (
        json.loads((trained(tmp_path, resume=True, data=stated) / "summary.json").read_text())["rounds"] == 3
    )


def test_a_run_that_kept_no_description_needs_its_data_and_had_every_column(tmp_path):
    frame = patients().assign(ward=lambda frame: frame["ward"] == "east")
    out = trained(tmp_path, frame, data={"features": ["no", "age", "ward"]})
    expected = load_model(out).probabilities(frame)
    (out / "data.json").unlink()
    text = (out / "scenario.toml").read_text()
    (out / "scenario.toml").write_text(
        text[: (at := text.index("features = "))] + text[text.index("]", at) + 1 :]
    )
    assert np.array_equal(load_model(out).probabilities(frame), expected)
    with pytest.raises(SettingError, match=r"also trained on no, .* data\.features"):
        trained(tmp_path, resume=True, rounds=4)
    trained(tmp_path, resume=True, rounds=4, data={"features": ["no", "age", "ward"]})
    assert not np.array_equal(load_model(out).probabilities(frame), expected)
    (tmp_path / "d.csv").unlink()
    with pytest.raises(SettingError, match="so its data is needed"):
        load_model(out)


def test_a_run_that_kept_no_description_took_a_postcode_as_a_number(tmp_path):
    frame = patients()[["age", "label"]].assign(zip=lambda frame: 10_000 + frame["age"].astype(int) % 3)
    out = trained(tmp_path, frame, data={"fill": {"zip": 0}})
    expected = load_model(out).probabilities(frame)
    (out / "data.json").unlink()
    (out / "scenario.toml").write_text(
        (out / "scenario.toml").read_text().replace("[data.fill]\nzip = 0.0", "")
    )
    assert np.array_equal(load_model(out).probabilities(frame), expected)
    with pytest.raises(SettingError, match=r"'zip' as a number, .* data\.fill"):
        trained(tmp_path, resume=True, rounds=4)
    trained(tmp_path, resume=True, rounds=4, data={"fill": {"zip": 0}})


def test_a_gap_with_no_stated_value_takes_the_mean_that_was_measured(tmp_path):
    stated = {"classes": ["=ill()", "well"], "features": ["age"], "shape": [1]}
    model = load_model(trained(tmp_path, patients(), data=stated, rounds=1))
    probabilities = model.probabilities(pd.DataFrame({"age": [np.nan, model.module[0].centre.item(), 20]}))
    assert probabilities[0] == pytest.approx(probabilities[1]) and probabilities[0, 0] != probabilities[2, 0]


def test_images_and_a_model_of_ones_own_need_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (home := tmp_path / "home").mkdir()
    code = "from torch import nn\ndef net(): return nn.Sequential(nn.Flatten(), nn.Linear(4, 2))"
    (home / "own_net.py").write_text(code)
    x = np.repeat(np.array([20, 240] * 40, np.uint8), 16).reshape(-1, 4, 4)
    np.savez(home / "d.npz", x=x, y=["dark", "light"] * 40)
    data, own = {"name": str(home / "d.npz"), "pool": 2}, {"name": "own_net:net", "code": str(home)}
    out = trained(tmp_path, data=data, model=own, training={"learning-rate": 1}, rounds=5)
    shutil.rmtree(home)
    del sys.modules["own_net"]
    model = load_model(out)
    del sys.modules["own_net"]
    (tmp_path / "new").mkdir()
    for name, shade in (("a.png", 240), ("b.png", 20)):
        Image.new("L", (9, 7), shade).save(tmp_path / "new" / name)
    np.savez(tmp_path / "new.npz", x[1:3] / 255)
    expected = model.probabilities(x[1:3])
    for inputs in ("new", "new.npz"):
        assert model.probabilities(tmp_path / inputs) == pytest.approx(expected)
    model.write(tmp_path / "new", tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv").iloc[:, :2].to_numpy().tolist() == [
        ["a.png", "light"],
        ["b.png", "dark"],
    ]
