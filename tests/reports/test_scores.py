"""Records and reports follow the scores that a task declares."""

import pytest

from hedgerow.cli.progress import conclusion, describe
from hedgerow.common.scores import LOSS, Score
from hedgerow.experiments.launch import run
from hedgerow.record.rollback import best_of, restore_points
from hedgerow.record.sweeps import Axis, Cell, Sweep
from hedgerow.reports import read_results
from hedgerow.reports.curves import comparison
from hedgerow.reports.page import report_of
from hedgerow.reports.parts import NEUTRAL
from hedgerow.scenario import Scenario

MISS = Score("miss", "miss in <km>", higher_is_better=False)
HITS = Score("hits", "hit rate", is_share=True)
MISSES = [30.0, 20.0, 10.0, 40.0]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path, misses = tmp_path_factory.mktemp("run"), iter(MISSES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Scenario, "scores", (MISS, HITS, LOSS))
        patch.setattr(
            "hedgerow.jobs.evaluator.Evaluator.score",
            lambda *_: {"loss": 1.0, "hits": 0.5, "miss": next(misses, MISSES[-1])},
        )
        run(Scenario.parse({"rounds": 4, "federation": {"nodes": 3}, "model": {"hidden": [2]}}), path)
    return read_results([path])


def test_a_run_with_no_main_score_is_told_by_its_own():
    own = {"metrics": {"eval_loss": 0.5, "gone": None, "eval_acc": 0.9, "a": 1, "b": 2}, "skipped": None}
    line = own | {"reasons": {}, "rejected": []}
    assert describe(line, (HITS, LOSS)) == "eval_loss 0.5  eval_acc 0.9  a 1"
    assert describe(line | {"metrics": {}}, (HITS, LOSS)) == ""
    assert conclusion(own | {"rounds": 2, "rejections": {}}).splitlines() == [
        "Finished 2 rounds",
        "Scores: eval_loss 0.5, eval_acc 0.9, a 1, b 2",
    ]


def test_a_run_is_told_by_its_main_score(results):
    assert describe(results.rounds[0], (MISS, HITS, LOSS)).startswith("miss in <km> 30")
    assert conclusion(results.summary).splitlines()[:3] == [
        "Finished 4 rounds at miss in <km> 40",
        "Other scores: hit rate 50.0%, loss 1",
        "Round 3 was best, at miss in <km> 10; see `hedgerow rollback`",
    ]
    assert best_of(restore_points(results.path)).round == 3
    report = report_of(results)
    assert list(report.facts.items())[:3] == [
        ("Final miss in <km>", "40"),
        ("Best miss in <km>", "10"),
        ("Hit rate", "50.0%"),
    ]
    for charts in (report.charts, comparison({"a": results})):
        assert (charts[0].key, charts[0].figure["data"][0]["y"]) == ("miss", MISSES)
        assert "%" not in charts[0].figure["layout"]["yaxis"].get("tickformat", "")


def test_a_sweeps_worst_case_is_the_highest_when_lower_is_better(results, tmp_path):
    misses = {("krum", "none"): 1, ("krum", "lie"): 900, ("median", "none"): 5, ("median", "lie"): 7}
    cells = [
        Cell({"defence": rule, "attack": attack}, "done", None, results.summary | {"metrics": {"miss": miss}})
        for (rule, attack), miss in misses.items()
    ]
    axes = [Axis("defence", ["krum", "median"], []), Axis("attack", ["none", "lie"], [])]
    report = report_of(Sweep(tmp_path, "", "", axes, cells))
    assert report.facts["Best worst case"] == "median, 7"
    (trace,) = report.charts[0].figure["data"]
    assert trace["text"] == [["1", "900"], ["5", "7"]]
    assert (trace["zmin"], trace["zmax"], trace["reversescale"]) == (1, 900, True)
    assert trace["colorscale"] == NEUTRAL  # nothing says that 900 is bad


def test_poison_that_was_rejected_and_so_not_set_apart_is_not_drawn_as_bad(results, tmp_path):
    verdicts = {"apart": {"node-1": {}}, "detection": {"recall": 1.0, "false-positive-rate": 0.0}}
    cells = [Cell({"defence": "sieve"}, "done", None, results.summary | verdicts)]
    report = report_of(Sweep(tmp_path, "", "", [Axis("defence", ["sieve"], [])], cells))
    maps = {chart.title: chart.figure["data"][0] for chart in report.charts}
    assert (maps["Poison set apart"]["z"], maps["Poison set apart"]["colorscale"]) == ([[0]], NEUTRAL)
    assert maps["Poison kept out"]["colorscale"] != NEUTRAL
