"""Flower apps, unchanged, in one process."""

import json

import pytest
from safetensors.numpy import load_file

from hedgerow import scenario as scenarios
from hedgerow.cli.progress import conclusion
from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.experiments.launch import run
from hedgerow.experiments.sweep import planning
from hedgerow.record.reading import read_run
from hedgerow.reports.runs import facts_of
from tests.apps.support import ATTACK, app_in
from tests.verdicts import always


def play(app, out, changes=None, **options):
    return run(scenarios.load(app, {"federation.nodes": 10, **(changes or {})}), out, **options)


def lines_of(out):
    return [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "style", ["with_numpy", "with_torch", "with_sklearn", "custom", "private", "legacy", "robust"]
)
def test_an_app_under_attack_ends_as_it_does_without(tmp_path, style):
    app = app_in(tmp_path / "app", style)
    clean, attacked = play(app, tmp_path / "clean"), play(app, tmp_path / "attacked", {"attack": ATTACK})
    assert (attacked["status"], attacked["rounds"]) == ("finished", 6)
    assert attacked["accuracy"] > clean["accuracy"] - 0.01 > 0.9
    assert attacked["rejections"]["node-0"] == attacked["rejections"]["node-1"] == 6
    stored = read_run(tmp_path / "attacked")
    assert (
        attacked["defence"] == facts_of(stored)["Defence"] == ("multi-krum" if style == "robust" else "sieve")
    )
    assert ("defence" in stored.scenario, len(stored.rounds)) == (style != "robust", 6)


def test_undefended_the_same_attack_ruins_it(tmp_path):
    attack = [{"name": "sign-flip", "scale": 10, "nodes": 2}]
    summary = play(
        app_in(tmp_path, "with_numpy"), tmp_path / "run", {"attack": attack, "app.defended": False}
    )
    assert summary["accuracy"] < 0.3
    assert (summary["defence"], facts_of(read_run(tmp_path / "run"))["Defence"]) == (None, "none")


@pytest.mark.parametrize("style", ["with_numpy", "legacy", "robust"])
def test_a_coalition_attacks_in_its_rounds(tmp_path, style):
    attack = [{"name": "lie", "z": 30, "nodes": ["node-0", "node-1"], "rounds": [3, 4]}]
    play(app_in(tmp_path, style), tmp_path / "run", {"attack": attack})
    kept_out = [{"node-0", "node-1"} & line["reasons"].keys() for line in lines_of(tmp_path / "run")]
    assert list(map(len, kept_out[:4])) == [0, 0, 2, 2]


@pytest.mark.parametrize("style", ["custom", "own_start"])
def test_the_final_model_is_the_one_that_the_apps_strategy_made(tmp_path, capsys, style):
    assert play(app_in(tmp_path, style), tmp_path / "run")["accuracy"] > 0.9
    saved = load_file(tmp_path / "run" / "model.safetensors")["1"].tolist()
    assert f"last bias {saved}" in capsys.readouterr().out


def test_a_legacy_server_with_a_loop_of_its_own_has_each_round_judged_once(tmp_path):
    summary = play(app_in(tmp_path, "own_server"), tmp_path / "run", {"attack": ATTACK})
    assert (summary["rounds"], summary["rejections"]["node-0"]) == (6, 6)
    assert summary["accuracy"] > 0.9


def test_no_one_node_chooses_a_legacy_apps_first_model(tmp_path):
    changes = {"rounds": 1, "app.config.learning_rate": 0.0, "node-config.first": "{node}"}
    play(app_in(tmp_path, "legacy"), tmp_path / "run", changes | {"defence.rule": "median"})
    assert set(load_file(tmp_path / "run" / "model.safetensors")["1"]) == {4.5}


def test_the_run_config_and_node_config_reach_the_app_as_they_are_spelt(tmp_path):
    changes = {"rounds": 2, "app.config.learning_rate": 0.0, "node-config.shard_size": 50}
    summary = play(app_in(tmp_path, "with_numpy"), tmp_path / "run", changes)
    assert summary["rounds"] == 2
    assert summary["metrics"]["eval_acc"] < 0.3
    assert lines_of(tmp_path / "run")[0]["train-metrics"]["num-examples"] == 50
    assert len(summary["sites"]) == 10


def test_a_sweep_varies_an_apps_run_config(tmp_path):
    app_in(tmp_path / "app", "with_numpy")
    (file := tmp_path / "rates.toml").write_text(
        'base = "app"\n[axes]\napp.config.learning_rate = [0.1, 0.3]'
    )
    runs = planning.load(file).runs().values()
    assert [scenario.app.config["learning_rate"] for scenario in runs] == [0.1, 0.3]


def stop_after_three(line):
    if line["round"] == 3:
        raise KeyboardInterrupt


def test_an_app_with_a_robust_strategy_resumes_to_the_same_model(tmp_path):
    app, changes = app_in(tmp_path / "app", "robust"), {"attack": ATTACK}
    whole = play(app, tmp_path / "whole", changes)
    with pytest.raises(KeyboardInterrupt):
        play(app, tmp_path / "broken", changes, observers=[stop_after_three])
    seen = []
    assert facts_of(read_run(tmp_path / "broken"))["Defence"] == "multi-krum"
    resumed = play(app, tmp_path / "broken", changes, resume=True, observers=[seen.append])
    assert resumed["model-sha256"] == whole["model-sha256"]
    assert seen[0]["round"] > 1
    assert play(app, tmp_path / "whole", changes | {"rounds": 8}, resume=True)["rounds"] == 8


def test_any_other_keeps_its_last_model(tmp_path):
    app, out = app_in(tmp_path / "app", "with_numpy"), tmp_path / "broken"
    three = play(app, tmp_path / "three", {"rounds": 3})
    with pytest.raises(KeyboardInterrupt):
        play(app, out, observers=[stop_after_three])
    with pytest.raises(SettingError, match="stopped after round 3"):
        play(app, out, resume=True)
    assert (out / "model.safetensors").read_bytes() == (tmp_path / "three" / "model.safetensors").read_bytes()
    assert play(app, tmp_path / "three", {"rounds": 3}, resume=True) == three
    with pytest.raises(SettingError, match="is finished"):
        play(app, tmp_path / "three", resume=True)


def test_an_app_whose_replies_are_not_updates_is_told_so_and_runs_undefended(tmp_path):
    app = app_in(tmp_path / "app", "trees")
    with pytest.raises(SettingError, match=r"floating-point weights.*app\.defended = false"):
        play(app, tmp_path / "run")
    assert play(app, tmp_path / "run", {"app.defended": False})["rounds"] == 6


def test_an_app_that_waits_for_more_nodes_than_there_are_does_not_hang(tmp_path, monkeypatch):
    monkeypatch.setattr("hedgerow.server.recording_grid.LOCAL_PATIENCE", 0)
    monkeypatch.setattr("flwr.serverapp.strategy.strategy_utils.sleep", lambda _: None)
    with pytest.raises(HedgerowError, match="more than the 1 nodes"):
        play(app_in(tmp_path, "with_numpy"), tmp_path / "run", {"federation.nodes": 1})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"app.config.learning-rate": 1}, "did you mean 'learning_rate'"),
        ({"training.learning-rate": 0.5}, "training would have no effect"),
        ({"federation.mode": "decentralized"}, "needs a server"),
        ({"defence.rule": "fltrust"}, "data on the server"),
        ({"app.path": "nowhere"}, "is not a Flower app"),
        ({"attack": [{"name": "label-flip", "nodes": 1}]}, "poisons training data"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, changes, cause):
    with pytest.raises(SettingError, match=cause):
        play(app_in(tmp_path, "with_numpy"), tmp_path / "run", changes)


@pytest.mark.parametrize(("style", "score"), [("with_numpy", "eval_acc"), ("legacy", "accuracy")])
def test_a_node_set_apart_ends_with_a_model_of_its_own(tmp_path, monkeypatch, style, score):
    monkeypatch.setattr(scenarios.Scenario, "rule", lambda _: always(apart=[9]))
    attack = [{"name": "sign-flip", "scale": 10, "nodes": ["node-9"]}]
    summary = play(app_in(tmp_path, style), out := tmp_path / "run", {"attack": attack})
    assert (summary["rejections"], list(summary["apart"])) == ({}, ["node-9"])
    assert summary["own-models"]["node-9"][score] < 0.5 < 0.9 < summary["sites"]["node-8"][score]
    assert f"node-9 at {score}" in conclusion(summary)
    own, main = (load_file(out / f"{name}.safetensors") for name in ("own-models/node-9", "model"))
    assert own.keys() == main.keys() and (own["0"] != main["0"]).any()
