"""Nodes that are set apart train models of their own, which touch nobody else's."""

from collections import Counter

import numpy as np
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, Strategy

from hedgerow.common.errors import SettingError
from hedgerow.network import LocalGrid
from hedgerow.strategies import SGD, Adam, DefendedGrid, RobustStrategy, own_models
from tests.grids import named, record, scripted
from tests.verdicts import Dictated, always

START = {"w": np.zeros(4, np.float32), "seen": np.array(0)}
GOALS = [1, 1, 1, 1, 1, -1, -3]
ODD = [5, 6]


def federation(meddle=lambda node, arrays: None, exchange="weights", goals=GOALS):
    """Each node moves halfway to its goal, and scores a model by its first weight."""

    def train(node, arrays, _):
        gradient = arrays["w"] - goals[node]
        arrays["w"] = gradient if exchange == "gradients" else arrays["w"] - gradient / 2
        arrays["seen"] = np.array(goals[node])
        meddle(node, arrays)

    app = scripted(train)

    @app.evaluate()
    def _(message, context):
        scores = {"w": float(named(message.content["arrays"])["w"][0]), "num-examples": 1}
        return Message(RecordDict({"metrics": MetricRecord(scores)}), reply_to=message)

    return LocalGrid(app, len(goals))


def play(rule, grid=None, rounds=16, **options):
    strategy = RobustStrategy(rule, **{"secret": 0, "fraction_evaluate": 0.0} | options)
    result = strategy.start(grid or federation(), record(START), rounds)
    return strategy, result, {node: named(its) for node, its in strategy.own_models(result.arrays).items()}


def assert_each_is_near_its_goal(main, own):
    assert named(main)["w"] == pytest.approx(1, abs=0.1) and named(main)["seen"] == 1
    assert list(own) == ODD
    for node, model in own.items():
        assert model["w"] == pytest.approx(GOALS[node], abs=0.25) and model["seen"] == GOALS[node]


@pytest.mark.parametrize(
    ("exchange", "optimizer", "rounds"),
    [("weights", None, 16), ("weights", SGD(momentum=0.3), 16), ("gradients", Adam(learning_rate=0.2), 80)],
)
def test_each_node_ends_with_a_model_that_suits_it(exchange, optimizer, rounds):
    grid = federation(exchange=exchange)
    _, result, own = play(always(apart=ODD), grid, rounds, exchange=exchange, optimizer=optimizer)
    assert_each_is_near_its_goal(result.arrays, own)
    assert all((it["apart"], it["rejected"]) == (ODD, []) for it in result.train_metrics_clientapp.values())


def test_flowers_own_loop_gives_the_same_models_and_has_nodes_score_theirs():
    _, _, expected = play(always(apart=ODD))
    strategy = RobustStrategy(always(apart=ODD), secret=0)
    result = Strategy.start(strategy, federation(), record(START), 16)
    np.testing.assert_equal(
        {n: named(its) for n, its in strategy.own_models(result.arrays).items()}, expected
    )
    scored = [strategy.evaluation.reports[node]["w"] for node in (0, *ODD)]
    assert scored == [named(result.arrays)["w"][0], *(expected[node]["w"][0] for node in ODD)]


def test_another_strategy_on_a_defended_grid_has_them_trained_and_scored():
    grid, scored = DefendedGrid(federation(), always(apart=ODD), secret=0), []

    def gather(replies, _):
        scored[:] = sorted(reply["metrics"]["w"] for reply in replies)
        return MetricRecord()

    result = FedAvg(evaluate_metrics_aggr_fn=gather).start(grid, record(START), 16)
    own = {node: named(its) for node, its in grid.strategy.own_models(result.arrays).items()}
    assert_each_is_near_its_goal(result.arrays, own)
    assert scored[:3] == [own[6]["w"][0], own[5]["w"][0], named(result.arrays)["w"][0]]


def test_everyone_trains_once_a_round_and_all_are_judged_in_one_secret_round_of_four():
    def reviews(secret):
        trainings, rule = Counter(), always(apart=ODD)
        play(rule, federation(lambda node, _: trainings.update([node])), 24, secret=secret, min_replies=7)
        assert set(trainings.values()) == {24}
        assert {tuple(context.apart) for context in rule.contexts} == {(), tuple(ODD)}
        return [context.round for context in rule.contexts if not context.apart]

    first, second = reviews(0), reviews(1)
    assert first[:3] == [1, 2, 3] and first != second
    assert [(number - 1) // 4 for number in first if number > 4] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("value", [5e3, 6e4, np.nan])
def test_a_node_that_ruins_its_model_harms_no_other(value):
    start, sent = START | {"w": START["w"].astype(np.float16)}, []

    def play_with(meddle):
        strategy = RobustStrategy(always(apart=ODD), optimizer=SGD(momentum=0.5), secret=0, min_replies=7)
        result = strategy.start(federation(meddle), record(start), 16)
        return named(result.arrays), named(strategy.own_models(result.arrays)[5])

    def ruin(node, arrays):
        if node == 6:
            sent.append(arrays["w"].copy())
            arrays["w"][:] = value if len(sent) > 6 else arrays["w"]

    np.testing.assert_equal(play_with(ruin), play_with(lambda *_: None))
    assert np.isfinite(sent).all()


def test_a_node_comes_back_once_it_is_accepted_again_but_not_for_one_verdict():
    def verdict(until, spared=()):
        return lambda node, round: "apart" if node == 6 and round <= until and round not in spared else None

    _, result, own = play(Dictated(verdict=verdict(8)), rounds=20)
    assert not own and "apart" not in result.train_metrics_clientapp[13]
    strategy, _, own = play(Dictated(verdict=verdict(20, range(17, 21))), rounds=20)
    assert strategy.outcome.accepted == list(range(7)) and list(own) == [6]


def test_a_node_that_is_vouched_for_is_in_the_next_round():
    strategy, result, _ = play(always(apart=ODD), grid := federation())
    grid.vouched = lambda: {6}
    result = strategy.start(DefendedGrid(grid), result.arrays, 17, first_round=17)
    assert strategy.outcome.vouched == [6] and 6 in strategy.outcome.accepted
    assert list(strategy.own_models(result.arrays)) == [5]


def test_attackers_among_the_rest_stop_no_round():
    _, result, own = play(always(apart=ODD, rejected=[0, 1]))
    assert not any(metrics["skipped"] for metrics in result.train_metrics_clientapp.values())
    assert list(own) == ODD


def test_nobody_leaves_a_round_of_which_suspects_would_then_be_half():
    _, _, own = play(rule := always(apart=[6], rejected=[0, 1, 2]))
    assert not own and len(rule.contexts) == 16 and not any(context.apart for context in rule.contexts)


def test_a_round_that_cannot_be_judged_without_them_is_played_again_with_them():
    """Of the two that are left, one suddenly sends a long update."""
    trainings = Counter()

    def surge(node, arrays):
        trainings.update([node])
        arrays["w"] += 100 * (node == 0 and trainings[0] == 6)

    _, result, _ = play(rule := always(apart=[2]), federation(surge, goals=[1, 1, -1]), 7, secret=1)
    assert trainings[0] == 8 and [bool(context.apart) for context in rule.contexts[4:6]] == [True, False]
    assert named(result.arrays)["w"] == pytest.approx(1, abs=0.1)


def test_when_room_is_short_it_goes_by_lot_and_not_to_those_who_came_first(monkeypatch):
    monkeypatch.setattr(own_models, "MOST_PARAMETERS", 0)

    def holders(early):
        rule = Dictated(
            verdict=lambda node, round: "apart" if node < 12 and (node in early or round > 25) else None
        )
        strategy = RobustStrategy(rule, fraction_train=0.25, fraction_evaluate=0.0, secret=3)
        strategy.start(federation(goals=[1] * 36), record(START), 70)
        return {key.split("/")[1] for key in strategy.aggregator.state() if key.endswith("/reason")}

    assert len(first := holders(range(9))) == 9 and first == holders(range(3, 12))


def test_being_set_apart_or_discounted_is_logged_once(caplog):
    strategy, result, _ = play(always(apart=[6], discounted=[2]))
    assert [each.getMessage() for each in caplog.records if each.name.startswith("hedgerow")] == [
        "Round 1 sets apart node 6: it is <odd>",
        "Round 1 discounts node 2: it is slow",
    ]
    assert strategy.outcome.discounts == {2: "it is slow"}
    assert result.train_metrics_clientapp[16]["discounted"] == [2]


def test_stated_weights_take_the_place_of_claims_and_a_stranger_gets_the_least():
    strategy, _, _ = play("fedavg", federation(goals=[1, 1, 1]), 1, weights={0: 6, 1: 2})
    assert strategy.outcome.weights == pytest.approx({0: 0.6, 1: 0.2, 2: 0.2})


def test_a_trusted_node_is_still_screened():
    grid = federation(lambda node, arrays: node == 5 and arrays["w"].fill(np.nan))
    strategy, _, _ = play(always(apart=ODD), grid, 1, trusted=ODD)
    assert (strategy.outcome.rejected, strategy.outcome.apart) == ([5], {})


@pytest.mark.parametrize(
    ("rule", "options", "error"),
    [
        ("median", {"weights": {0: 1}}, "median ignores it; use fedavg"),
        ("fedavg", {"trusted": [0]}, "fedavg ignores it"),
        ("fedavg", {"weights": {"node-0": 1}}, "node ids"),
        ("fedavg", {"weights": [1, 2]}, "should map"),
        *(("fedavg", {"weights": {0: bad}}, "weight of node 0") for bad in (0, -1, np.nan, np.inf, "1")),
    ],
)
def test_a_word_that_cannot_be_used_is_refused(rule, options, error):
    with pytest.raises(SettingError, match=error):
        DefendedGrid(federation(), rule, **options)
