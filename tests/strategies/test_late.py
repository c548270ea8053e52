"""Slow nodes hold no round up, their updates still count, and speed buys an attacker nothing."""

import gc
import math
import time
import weakref
from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg

from hedgerow import rules
from hedgerow.cli.progress import conclusion
from hedgerow.common.errors import PreconditionError, SettingError
from hedgerow.common.scores import LOSS
from hedgerow.jobs.clients import ClientFactory
from hedgerow.network import LocalGrid, flower
from hedgerow.network.grid import node_context
from hedgerow.network.mailbox import PullingMailbox
from hedgerow.record.lines import line_of
from hedgerow.record.summary import Tally
from hedgerow.scenario import Scenario
from hedgerow.strategies import SGD, DefendedGrid, RobustStrategy, StalledError, in_flight
from hedgerow.strategies.collecting import MOST_LAG
from hedgerow.strategies.in_flight import InFlight
from hedgerow.strategies.screening import Screen
from hedgerow.strategies.staleness import MAX_AGE, discount, discounted, rebase
from tests.apps.quickstart.task import load_data
from tests.grids import eventually, grpc_grid, named, record, scripted
from tests.strategies.timed import TimedGrid, stop_clock
from tests.verdicts import Dictated, always

SIZE = 40
START = {"w": np.full(SIZE, 0.1, np.float32)}
TWO_SLOW = [1] * 8 + [10] * 2


@pytest.fixture
def clock(monkeypatch):
    stop_clock(monkeypatch)


def towards_one(node, arrays, _):
    arrays["w"] += 0.2 * (np.random.default_rng(node).normal(1, 0.05, SIZE).astype(np.float32) - arrays["w"])


def play(grid, rounds, rule="fedavg", timeout=600, **options):
    """The final weights, and each round's outcome."""
    strategy, outcomes = RobustStrategy(rule, **{"fraction_evaluate": 0.0, "secret": 0, **options}), []
    result = strategy.start(
        grid, record(START), rounds, timeout, evaluate_fn=lambda *_: outcomes.append(strategy.outcome)
    )
    return named(result.arrays)["w"], outcomes[1:]


def test_a_round_closes_at_the_share_and_the_rest_count_when_they_arrive(clock):
    grid = TimedGrid(towards_one, TWO_SLOW)
    _, outcomes = play(grid, 25, wait_for=0.8)
    assert time.monotonic() == 25
    assert (grid.asked[0], grid.asked[9]) == (25, 3)
    assert [outcome.busy for outcome in outcomes[:10]] == [[8, 9]] * 9 + [[]]
    assert [outcome.ages.get(9) for outcome in outcomes[8:21]] == [None, *range(9, 19), 9, 10]
    assert [outcome.round for outcome in outcomes if outcome.late] == [10, 20]
    assert not any(outcome.rejections or outcome.away for outcome in outcomes)
    weights = [outcome.weights[9] / outcome.weights[0] for outcome in outcomes[9:19]]
    assert weights == sorted(weights, reverse=True) and 0.9 < weights[-1] < weights[0] < 1
    assert sum(outcomes[15].weights.values()) == pytest.approx(1)


@pytest.mark.parametrize("rule", ["sieve", "median"])
@pytest.mark.parametrize("wait_for", [None, 1.0])
def test_with_nobody_late_the_result_is_that_of_one_process(clock, rule, wait_for):
    timed, _ = play(TimedGrid(towards_one, [3, 1, 2, 5, 4]), 4, rule, wait_for=wait_for)
    np.testing.assert_array_equal(timed, play(LocalGrid(scripted(towards_one), 5), 4, rule)[0])


def test_a_node_that_misses_the_deadline_is_waited_for_once_and_counts(clock):
    _, outcomes = play(TimedGrid(towards_one, [1, 1, 1, 1, 7.5]), 20, timeout=5)
    assert time.monotonic() == 5 + 19
    assert [list(outcome.rejections) for outcome in outcomes] == [[4]] + [[]] * 19
    assert [outcome.round for outcome in outcomes if outcome.late] == [4, 12, 20]
    assert all(4 in outcome.accepted for outcome in outcomes[3:])


def test_it_is_waited_for_again_once_it_meets_the_deadline(clock):
    grid = TimedGrid(towards_one, lambda node, number: 1 if node else 5.5 if number == 1 else 2.5, 4)
    _, outcomes = play(grid, 8, timeout=5)
    assert [len(outcome.weights) - len(outcome.ages) for outcome in outcomes] == [3] * 5 + [4] * 3


def test_a_run_goes_on_though_every_node_misses_the_deadline(clock):
    weights, outcomes = play(TimedGrid(towards_one, [6, 7, 8]), 20, "median", timeout=5, min_replies=2)
    assert abs(weights.mean() - 1) < 0.05
    assert all(len(outcome.weights) - len(outcome.ages) >= 2 for outcome in outcomes)


@pytest.mark.parametrize("slow", [10, 200])
def test_what_only_slow_nodes_know_is_learnt_and_not_overshot(clock, slow):
    def train(node, arrays, _):
        towards_one(node, arrays, _)
        arrays["w"][0] = 1 if node >= 8 else sent[0]

    def note(_, arrays):
        sent[0] = named(arrays)["w"][0]
        path.append(sent[0])

    sent, path = [0.1], []
    strategy = RobustStrategy("fedavg", fraction_evaluate=0.0, wait_for=0.8)
    strategy.start(TimedGrid(train, [1] * 8 + [slow] * 2), record(START), 100, evaluate_fn=note)
    assert max(path) < 2
    assert abs(path[-1] - 1) < (0.2 if slow == 10 else 0.9)


@pytest.mark.parametrize(("rounds", "slow"), [(9, "node-8, node-9"), (10, "node-9"), (12, None)])
def test_a_run_ends_by_naming_the_nodes_that_never_counted(clock, rounds, slow):
    tally = Tally([LOSS])
    for outcome in play(TimedGrid(towards_one, [1] * 8 + [10, 12]), rounds, wait_for=0.8)[1]:
        tally.add(line_of(outcome, (), {}))
    said = conclusion(tally.summary())
    assert f"Too slow for any update to count: {slow}\n" in said if slow else "Too slow" not in said


def test_no_node_falls_too_far_behind_to_count(clock):
    _, outcomes = play(TimedGrid(towards_one, [1, 1, 1, 1, 500]), 2 * MOST_LAG + 2, wait_for=0.8)
    assert [outcome.ages[4] for outcome in outcomes if outcome.late] == [MOST_LAG] * 2
    assert all(4 in outcome.accepted for outcome in outcomes[MOST_LAG:-1])


def test_a_silent_node_costs_one_deadline_and_its_model_is_let_go(clock):
    def note(number, arrays):
        if number == 1:
            held.append(weakref.ref(arrays["w"]))
        if number in (MAX_AGE, MAX_AGE + 4):
            gc.collect(1)
            alive.append(held[0]() is not None)
        reasons.extend(why.detail for why in strategy.outcome.rejections.values())

    held, alive, reasons = [], [], []
    grid = TimedGrid(towards_one, lambda node, number: 175.5 if (node, number) == (0, 2) else 1, 5)
    strategy = RobustStrategy("fedavg", fraction_evaluate=0.0)
    strategy.start(grid, record(START), 80, 100, evaluate_fn=note)
    assert (time.monotonic(), alive) == (179, [True, False])
    assert reasons == ["it did not reply in time", "its reply is 76 rounds old, and counts only up to 64"]
    assert strategy.outcome.accepted == [0, 1, 2, 3, 4]


def test_a_node_that_was_once_very_slow_holds_no_round_past_the_deadline(clock):
    """With one node away, the other three need node 0 for two thirds of the votes."""
    grid = TimedGrid(towards_one, lambda node, number: 1 if node else 70.5 if number == 1 else 1e9, 5)
    grid.get_node_ids, times = lambda: [0, 1, 2, 3], []
    strategy = RobustStrategy("median", fraction_evaluate=0.0)
    strategy.start(grid, record(START), 70, 5, evaluate_fn=lambda *_: times.append(time.monotonic()))
    assert np.diff(times)[[0, 1, -1]].tolist() == [5, 1, 5]


def test_old_updates_do_not_make_a_quorum(clock):
    grid = TimedGrid(towards_one, lambda node, number: 1e9 if node > 1 and number > 2 else 1, 5)
    with pytest.raises(StalledError, match="in round 3, 2 of 5 nodes sent a valid update, and 3 must"):
        play(grid, 10, wait_for=0.4, min_replies=3)


POISONS = {
    "huge": lambda step: step * 0 + 9999,
    "flipped": lambda step: -2 * step,
    "sideways": lambda step: step + abs(step).mean() * (-1) ** np.arange(SIZE, dtype=np.float32),
}


def attacked(attackers, poison):
    def train(node, arrays, _):
        before = arrays["w"].copy()
        towards_one(node, arrays, _)
        if node < attackers:
            arrays["w"] = before + POISONS[poison](arrays["w"] - before)

    return train


@pytest.mark.parametrize(
    ("rule", "attackers", "poison"),
    [("sieve", 4, "flipped"), ("median", 4, "huge"), ("median", 4, "flipped"), ("median", 3, "sideways")],
)
def test_attackers_who_answer_first_are_a_majority_of_no_round(clock, rule, attackers, poison):
    grid = TimedGrid(attacked(attackers, poison), lambda node, _: 0.01 if node < attackers else node, 10)
    weights, outcomes = play(grid, 40, rule, wait_for=0.3)
    assert all(len(outcome.weights | outcome.apart) > 2 * attackers for outcome in outcomes)
    rounds = int(time.monotonic() / 9) - 1  # all but one of those that a synchronous run plays in that time
    synchronous, _ = play(LocalGrid(scripted(attacked(attackers, poison)), 10), rounds, rule)
    assert abs(weights - 1).mean() < abs(synchronous - 1).mean()


def test_nodes_that_train_their_own_models_make_no_majority_against_them(clock):
    grid = TimedGrid(towards_one, lambda node, _: 0.01 if node < 6 else node, 11)
    _, outcomes = play(grid, 12, always(apart=[3, 4, 5]), wait_for=0.3)
    assert any("model of its own" in why for outcome in outcomes for why in outcome.apart.values())
    assert min(len(outcome.weights) for outcome in outcomes) >= 8


def test_one_old_update_that_is_set_apart_in_many_rounds_gives_its_node_no_model_of_its_own(clock):
    _, outcomes = play(TimedGrid(towards_one, TWO_SLOW), 45, always(apart=[9]), wait_for=0.8)
    assert all(9 in outcome.apart and 9 in outcome.weights for outcome in outcomes[9:30])
    assert any("its own" in outcome.apart.get(9, "") for outcome in outcomes[30:])


def test_no_round_waits_for_votes_that_slow_nodes_with_their_own_models_cannot_give(clock):
    rule = always(apart=[0, 1, 8, 9])
    _, outcomes = play(TimedGrid(towards_one, TWO_SLOW), 60, rule, wait_for=0.8)
    holders = {node for each in outcomes for node, why in each.apart.items() if "its own" in why}
    assert holders == {0, 1, 8, 9}
    assert time.monotonic() == 60 + 5  # only their first updates, to the main model, are waited for


def test_nodes_that_hold_their_replies_back_are_no_majority_of_a_sample(clock):
    grid = TimedGrid(towards_one, lambda node, _: max(20 - time.monotonic(), 0.5) if node < 8 else 1, 40)
    _, timed = play(grid, 30, fraction_train=0.25, wait_for=0.5)
    _, drawn = play(LocalGrid(scripted(towards_one), 40), 30, fraction_train=0.25)
    assert any(outcome.late for outcome in timed)
    assert [{*outcome.weights, *outcome.busy} for outcome in timed] == [{*each.weights} for each in drawn]


def test_a_round_that_closed_too_early_to_judge_waits_on_and_asks_no_one_twice(clock):
    grid = TimedGrid(attacked(1, "huge"), [0.1, 1, 7])
    _, (outcome,) = play(grid, 1, "sieve", wait_for=0.6)
    assert (time.monotonic(), outcome.accepted, grid.asked.total()) == (7, [1, 2], 3)


def test_patience_ends_a_round_that_can_be_judged_neither_with_the_nodes_set_apart_nor_without(clock):
    def verdict(node, number):
        assert time.monotonic() < 1000
        if number > 4:
            raise PreconditionError("too few")
        return "apart" if node == 0 else None

    grid = TimedGrid(towards_one, [1] * 9 + [3, 1])
    grid.get_node_ids = lambda: list(range(10))
    with pytest.raises(StalledError, match="gave up after waiting 60 s: in round 5"):
        play(grid, 5, Dictated(verdict=verdict), wait_for=0.8, patience=60)


@pytest.mark.parametrize("fault", ["huge", "nan", "shape", "raises"])
def test_a_late_reply_is_screened_and_judged_like_any_other(clock, fault):
    def train(node, arrays, _):
        towards_one(node, arrays, _)
        if node == 4:
            w = arrays["w"]
            arrays["w"] = {"huge": w + 9999, "nan": w * np.nan, "shape": w[1:]}[fault]

    weights, outcomes = play(TimedGrid(train, [1, 1, 1, 1, 3]), 20, "sieve", wait_for=0.8)
    kinds = {"huge": "rule", "nan": "non-finite", "shape": "malformed", "raises": "error"}
    assert outcomes[2].rejections[4].kind == kinds[fault]
    assert abs(weights.mean() - 1) < 0.05


def test_a_revoked_nodes_old_update_counts_no_more(clock):
    grid = TimedGrid(towards_one, TWO_SLOW)
    grid.revoked = lambda: {9} if time.monotonic() > 12 else set()
    _, outcomes = play(grid, 14, wait_for=0.8)
    assert [9 in outcome.weights for outcome in outcomes[10:]] == [True, True, False, False]


def test_an_update_shrinks_by_what_the_model_has_covered_but_not_past_the_median_or_zero():
    def model(w, mean):
        return record({"w": np.float32(w), "mean": np.float32([mean])})

    before, now = model([0] * 5, 0), model([1, 5, -3, 5, 5], 7)
    screen = Screen(now, [0, 1, 2], buffers=["mean"])
    screen.admit(0, model([2] * 5, 1))
    for fresh in (1, 2):
        screen.admit(fresh, model(np.add([1, 5, -3, 5, 5], [0, 0.5, 0, 9, -9]), 1))
    assert rebase(screen, {0: before}) == {}
    assert (-screen.updates()[1][0]).tolist() == [1, 0.5, 2, 2, 0]


def test_the_rows_of_a_matrix_shrink_whole():
    moved, update = [[2, -2], [2, -1], [9, 0], [1, 1]], [[2, 2], [2, 2], [2, 2], [0, 0]]
    before, now, late = (
        record({"w": np.float32(w), "none": np.zeros((0, 2), np.float32), "one": np.float32(0)})
        for w in (np.zeros((4, 2)), moved, update)
    )
    screen = Screen(now, [0, 1, 2])
    for node, reply in enumerate((late, now, now)):
        screen.admit(node, reply)
    assert rebase(screen, {0: before}) == {}
    assert (-screen.updates()[1][0]).tolist() == [2, 2, 1.5, 1.5, 0, 0, 0, 0, 0]


def test_sieve_sets_no_slow_node_apart_in_the_default_scenario(clock):
    scenario = Scenario.parse({"federation": {"nodes": 5}})
    factory, strategy = ClientFactory(scenario), RobustStrategy(wait_for=0.8, secret=0)
    app = factory.client_app({node: node_context(node, 5) for node in range(5)}, scenario.drill)
    grid, arrays = TimedGrid(None, [1, 1, 1, 1, 5], app=app), record(factory.first_arrays())
    for number in range(1, 15):
        arrays, _ = strategy.train(grid, number, arrays, ConfigRecord(), 600)
        assert not (strategy.outcome.apart or strategy.outcome.rejections)
    assert 4 in strategy.outcome.ages


@pytest.mark.parametrize("rate", [0.01, 0.2, 1])
@pytest.mark.parametrize("seconds", [TWO_SLOW, lambda node, number: 1 + (node + number) % 10 / 50])
def test_sieve_rejects_no_update_for_its_age(clock, rate, seconds):
    def train(node, arrays, _):
        (x, y), weights = data[node], arrays["w"].reshape(-1, 4)
        odds = np.exp(x[:, :10] @ weights)
        weights -= rate * x[:, :10].T @ (odds / odds.sum(1, keepdims=True) - np.eye(4)[y]) / len(y)

    data = [load_data(node, 500) for node in range(10)]
    _, outcomes = play(TimedGrid(train, seconds, 10), 14, "sieve", wait_for=0.8)
    assert len(outcomes[-1].ages) >= 2
    assert [outcome.round for outcome in outcomes if outcome.rejections or outcome.apart] == []


def test_late_gradients_count(clock):
    def train(node, arrays, _):
        arrays["w"] = np.eye(SIZE, dtype=np.float32)[node]

    options = {"exchange": "gradients", "optimizer": SGD(learning_rate=1), "wait_for": 0.75}
    weights, _ = play(TimedGrid(train, [1, 1, 1, 3]), 4, **options)
    assert 0.1 - weights[3] == pytest.approx(2 / 4, rel=0.01)


@pytest.mark.parametrize("rule", ["fedavg", "trimmed-mean"])
def test_age_discounts_an_update(rule):
    rule = rules.make(rule, **({"f": 1} if rule == "trimmed-mean" else {}))
    updates, nodes = np.float32([[-9], [-1], [0], [1], [30]]), list(range(5))
    verdict = rule(updates)
    ages = [{3: age} for age in (1, 20, MAX_AGE)]
    moves = [discounted(rule, verdict, nodes, updates, rules.Context(), age).update[0] for age in ages]
    away = np.sign(verdict.update[0] - 1)
    assert (np.diff([verdict.update[0], *moves]) * away > 0).all()
    assert discount(0) == 1 and discount(MAX_AGE) > 0


def test_discounting_does_not_step_twice_a_rule_that_remembers():
    rule, updates = rules.make("centered-clipping", radius=1), np.float32([[8], [9], [10]])
    rule(updates)
    after = discounted(rule, rule(updates), [0, 1, 2], updates, rules.Context(), {2: 1})
    assert after.update[0] == pytest.approx(2)


@pytest.mark.parametrize("rule", ["fedavg", "median"])
def test_discounting_one_of_two_poisons_that_cancel_does_not_free_the_other(rule):
    rule, updates = rules.make(rule), np.float32([[1], [2], [3], [2 + 1e6], [2 - 1e6]])
    after = discounted(rule, rule(updates), list(range(5)), updates, rules.Context(), {3: MAX_AGE})
    assert 1 < after.update[0] < 3


@pytest.mark.parametrize("defended", [False, True])
def test_slow_nodes_score_only_the_last_model(clock, defended):
    grid = TimedGrid(towards_one, [1, 1, 1, 1, 3])
    if defended:
        strategy, front = FedAvg(), DefendedGrid(grid, "median", wait_for=0.8, num_rounds=20)
    else:
        strategy, front = RobustStrategy("median"), DefendedGrid(grid, wait_for=0.8)
    result = strategy.start(front, record(START), 20)
    assert [number for number, nodes in grid.scored.items() if 4 in nodes] == [20]
    scores = [metrics["score"] for metrics in result.evaluate_metrics_clientapp.values()]
    assert scores == pytest.approx([1.5] * 19 + [2])
    assert time.monotonic() == 20 and 4 in front.strategy.outcome.ages
    assert abs(named(result.arrays)["w"].mean() - 1) < 0.05


class Pulled(Grid):
    """As Flower's own Grids, it has only `push_messages` and `pull_messages`."""

    def __init__(self, timed):
        self.get_node_ids, self._mailbox = timed.get_node_ids, timed.mailbox()

    def push_messages(self, messages):
        self._mailbox.send(list(map(flower.identified, messages)), math.inf)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        return list(iter(lambda: self._mailbox.receive(-math.inf), None))

    get_node_ids = send_and_receive = create_message = set_run = run = None


def test_wait_for_works_on_a_grid_that_is_polled(clock):
    _, outcomes = play(Pulled(TimedGrid(towards_one, TWO_SLOW)), 12, wait_for=0.8)
    assert time.monotonic() < 20
    assert outcomes[-1].ages == {8: 11, 9: 11}


def test_a_superlink_that_answers_for_a_node_or_drops_a_request_makes_that_node_absent():
    grid = Pulled(TimedGrid(towards_one, [1, 1]))
    requests = [flower.identified(Message(RecordDict(), node, "train")) for node in (7, 8)]
    error = Message(Error(0, "it is offline"), reply_to=requests[0])
    vars(error.metadata)["_src_node_id"] = flower.SUPERLINK_NODE_ID
    grid.push_messages, grid.pull_messages = lambda _: [requests[0].metadata.message_id], lambda _: [error]
    (mailbox := PullingMailbox(grid)).send(requests, math.inf)
    replies = [mailbox.receive(math.inf) for _ in requests]
    assert {(each.metadata.src_node_id, each.error.code) for each in replies} == {
        (node, flower.NODE_GONE) for node in (7, 8)
    }


def test_large_late_replies_come_over_grpc_while_their_nodes_stay_available(tmp_path):
    def train(node, arrays, _):
        if node > 1:
            go.wait()
        arrays["w"] += 1

    go, start = Event(), record({"w": np.zeros(1_200_000, np.float32)})
    strategy = RobustStrategy("fedavg", wait_for=0.4)
    with grpc_grid(scripted(train), 5, tmp_path) as grid:
        try:
            arrays, _ = strategy.train(grid, 1, start, ConfigRecord(), 60)
            assert (strategy.outcome.busy, grid.get_node_ids()) == ([2, 3, 4], [0, 1, 2, 3, 4])
        finally:
            go.set()
        # More are unread than there are slots for, and none of them holds up another request.
        assert (
            len(grid.send_and_receive([Message(RecordDict(), n, "query") for n in (2, 3, 4)], timeout=60))
            == 3
        )
        go.clear()
        try:
            _, metrics = strategy.train(grid, 2, arrays, ConfigRecord(), 60)
            assert (metrics["late"], strategy.outcome.ages) == ([2, 3, 4], {2: 1, 3: 1, 4: 1})
            strategy.collector.close()
            eventually(lambda: grid.get_node_ids() == [0, 1])
        finally:
            go.set()


def test_a_reply_that_came_in_time_is_not_late_for_being_read_late(tmp_path, monkeypatch):
    with grpc_grid(scripted(towards_one), 1, tmp_path) as grid:
        flight = InFlight(grid.mailbox())
        flight.send([Message(RecordDict({"arrays": record(START)}), 0, "train")], 600, ())
        grid.send_and_receive([Message(RecordDict(), 0, "query")])  # which it answers second
        monkeypatch.setattr(in_flight, "time", Mock(monotonic=lambda: time.monotonic() + 1000))
        assert flight.receive(math.inf).message.has_content() and not flight.behind
        flight.send([Message(RecordDict({"arrays": record(START)}), 0, "train")], 600, ())
        assert not flight.busy[0].is_slow


def test_wait_for_is_refused_where_it_cannot_work(caplog):
    for share in (0, 1.5, math.nan):
        with pytest.raises(SettingError, match="wait_for is a share"):
            RobustStrategy(wait_for=share)
    grid = LocalGrid(scripted(towards_one), 3)
    private = DifferentialPrivacyServerSideFixedClipping(RobustStrategy(wait_for=0.5), 0.1, 1, 3)
    with pytest.raises(SettingError, match="wait_for needs RobustStrategy's own"):
        private.start(grid, record(START), 1)
    with pytest.raises(SettingError, match="wait-for would have no effect: a decentralized federation"):
        Scenario.parse({"federation": {"mode": "decentralized"}, "network": {"wait-for": 0.8}})
    _, outcomes = play(grid, 2, wait_for=0.5)
    assert [len(outcome.weights) for outcome in outcomes] == [3, 3]
    assert caplog.text.count("wait-for has no effect here") == 1
