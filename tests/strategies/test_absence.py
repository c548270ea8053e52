"""Nodes that are away, fail, abstain or are revoked never leave the model to the attackers."""

import time
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from flwr.app import ConfigRecord

from hedgerow import rules
from hedgerow.common.errors import HedgerowError
from hedgerow.network import LocalGrid
from hedgerow.strategies import RobustStrategy
from hedgerow.strategies.robust import StalledError
from tests.grids import named, record, scripted

SIZE, ROUNDS = 200, 20
START = {"w": np.full(SIZE, 0.1, np.float32)}
POISONS = {"huge": lambda step: step * 0 + 9999, "flipped": lambda step: -2 * step}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Sleeping takes no time, and nothing else takes any."""
    now = [1.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))


class Federation(LocalGrid):
    """A Grid as on a network. Each node steps towards a point near 1, and the first `attackers` poison that.

    The last `faulty` nodes have the `fault` for `seconds`, once `after` rounds have been asked for.
    """

    def __init__(self, nodes, attackers=0, poison="huge", faulty=0, fault="away", after=5, seconds=100):
        super().__init__(scripted(self._train), nodes)
        self.size, self.asked, self.spread = None, Counter(), 0.05
        self._attackers, self.poison = attackers, POISONS[poison]
        self._faulty, self._fault = range(nodes - faulty, nodes), fault
        self._after, self._seconds = after, seconds
        self._ends = time.monotonic() + seconds if not after else 0

    def has(self, fault, node):
        return fault == self._fault and node in self._faulty and time.monotonic() < self._ends

    def get_node_ids(self):
        return [node for node in super().get_node_ids() if not self.has("away", node)]

    def stream(self, messages, timeout=None):
        yield from super().stream(
            [each for each in messages if not self.has("silent", each.metadata.dst_node_id)]
        )
        if self.asked[0] == self._after:
            self._ends = time.monotonic() + self._seconds

    def _train(self, node, arrays, metrics):
        self.asked[node] += 1
        if self.has("raising", node):
            raise OSError("the disk is not mounted")
        if self.has("empty", node):
            metrics["num-examples"] = 0
            return
        step = 0.2 * (
            np.random.default_rng(node).normal(1, self.spread, SIZE).astype(np.float32) - arrays["w"]
        )
        arrays["w"] += self.poison(step) if node < self._attackers else step
        if self.has("diverging", node):
            arrays["w"] *= np.nan


def strategy_for(rule="sieve", **options):
    return RobustStrategy(rule, fraction_evaluate=0.0, secret=0, **options)


def error_of(arrays):
    return abs(named(arrays)["w"].mean() - 1)


def assert_trains(grid, rule="sieve", **options):
    """Every round counts, and none takes the model away from the honest nodes' goal."""
    errors = []
    result = strategy_for(rule, **options).start(
        grid, record(START), ROUNDS, evaluate_fn=lambda _, arrays: errors.append(error_of(arrays))
    )
    assert np.diff(errors).max() < 0.01
    assert errors[-1] < 0.05
    return result


@pytest.mark.parametrize("rule", ["sieve", "median", "multi-krum"])
@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize(
    ("nodes", "attackers", "away"), [(3, 1, 1), (5, 2, 1), (5, 2, 2), (10, 2, 6), (10, 2, 7)]
)
def test_absence_does_not_hand_the_model_to_attackers(nodes, attackers, away, poison, rule):
    if rule == "multi-krum" and nodes == 5:
        attackers, away = 1, away + 1  # of five, it withstands only one
    assert_trains(Federation(nodes, attackers, poison, away), rule)


@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize(
    ("nodes", "attackers", "away"), [(3, 1, 1), (5, 2, 1), (5, 2, 2), (10, 2, 6), (10, 2, 7)]
)
def test_nor_does_absence_in_the_first_round(nodes, attackers, away, poison):
    grid = Federation(nodes, attackers, poison, away, after=0)
    grid.size = nodes
    assert_trains(grid)


def test_the_first_two_nodes_to_join_a_grid_of_unknown_size_are_not_simply_averaged():
    assert_trains(Federation(10, 1, faulty=8, after=0, seconds=10))


def test_attackers_who_are_alone_at_the_start_are_not_followed():
    grid = Federation(5, 2, faulty=3, after=0)
    grid.size = 5
    assert_trains(grid)


def test_an_attacker_that_waits_for_an_absence_gains_nothing():
    grid = Federation(3, 1, faulty=1)
    grid.poison = lambda step: step if grid.asked[0] <= 5 else step - 9
    assert_trains(grid)


def test_nor_does_one_that_lies_only_about_its_buffers():
    def train(node, arrays, _):
        arrays["w"] += 1 + node / 10
        arrays["mean"] += 1 if node else 1e9

    grid = LocalGrid(scripted(train), 3)
    grid.get_node_ids = lambda: [0, 1]
    result = strategy_for(buffers=["mean"]).start(grid, record(START | {"mean": np.zeros(2, np.float32)}), 1)
    assert named(result.arrays)["mean"].tolist() == [1, 1]


def test_who_was_rejected_is_remembered_across_a_restart():
    """This poison is neither long nor opposed to the honest update, so only its history tells against it."""

    def federation(**options):
        grid = Federation(3, 1, **options)
        grid.size, grid.poison = 3, lambda step: 2 * step * (-1) ** np.arange(SIZE, dtype=np.float32)
        return grid

    before, after = strategy_for(), strategy_for()
    arrays = before.start(federation(), record(START), 3).arrays
    after.aggregator.restore(before.aggregator.state())
    after.train(federation(faulty=1, after=0), 4, arrays, ConfigRecord(), 60)
    assert after.outcome.accepted == [1, 2]


@pytest.mark.parametrize("fault", ["raising", "silent"])
@pytest.mark.parametrize("min_replies", [1, 3])
def test_a_run_outlives_errors_and_loses_no_round_to_them(fault, min_replies):
    assert_trains(Federation(5, 1, faulty=3, fault=fault), min_replies=min_replies)


@pytest.mark.parametrize("fault", ["away", "raising", "diverging", "empty"])
def test_a_fault_that_lasts_fails_the_run_with_the_model_intact(fault):
    with pytest.raises(StalledError) as stall:
        strategy_for().start(Federation(5, 1, faulty=3, fault=fault, seconds=1e9), record(START), ROUNDS)
    assert 0.25 < error_of(stall.value.result.arrays) < 0.35
    assert time.monotonic() < 700


@pytest.mark.parametrize("quorum", [1, 2, 3])
def test_no_stated_quorum_hands_the_model_to_an_attacker(quorum):
    grid = Federation(3, 1, faulty=1)
    assert_trains(grid, min_replies=quorum, min_available_nodes=quorum, min_train_nodes=quorum)


def test_a_stall_names_its_remedy_and_the_remedy_works():
    """Two honest sites pull opposite ways from the start, and the third never comes."""

    def train(node, arrays, _):
        arrays["w"] += 2 if node else -1

    grid = LocalGrid(scripted(train), 3)
    grid.get_node_ids = lambda: [0, 1]
    with pytest.raises(StalledError, match="bring the missing nodes back, or revoke them"):
        strategy_for(patience=1).start(grid, record(START), 1)
    grid.size = 2
    np.testing.assert_allclose(named(strategy_for().start(grid, record(START), 1).arrays)["w"], 0.6)


def test_errors_do_not_make_a_quorum():
    strategy = strategy_for("fedavg", min_replies=3)
    with suppress(StalledError):
        strategy.start(Federation(5, faulty=3, fault="raising", after=0, seconds=1e9), record(START), 1)
    assert strategy.outcome.skipped == "2 of 5 nodes sent a valid update, and 3 must"


@pytest.mark.parametrize("fault", ["raising", "diverging", "empty"])
@pytest.mark.parametrize("nodes", [3, 5])
def test_one_liar_cannot_halt_a_federation_that_waits_for_everyone(nodes, fault):
    assert_trains(Federation(nodes, faulty=1, fault=fault, after=0, seconds=1e9), min_replies=nodes)


@pytest.mark.parametrize("rule", ["sieve", "krum", "fedavg"])
@pytest.mark.parametrize("after", [0, 5])
@pytest.mark.parametrize(("nodes", "away"), [(2, 0), (3, 1), (5, 2), (10, 4)])
def test_honest_nodes_go_on_without_a_minority_and_do_not_wait(nodes, away, after, rule):
    grid = Federation(nodes, faulty=away, after=after, seconds=1e9)
    grid.size = nodes
    assert error_of(strategy_for(rule).start(grid, record(START), ROUNDS).arrays) < 0.05
    assert grid.asked[0] == ROUNDS


@pytest.mark.parametrize("after", [0, 5])
def test_a_large_honest_site_is_not_in_doubt_when_another_leaves(after):
    grid = Federation(3, 1, faulty=1, after=after, seconds=1e9)
    grid.size, grid.poison = 3, lambda step: 3.5 * step
    grid.spread = 0.4
    strategy_for("median").start(grid, record(START), 8)
    assert grid.asked[0] == 8


def test_a_liar_cannot_halt_a_sampled_federation_that_many_are_away_from():
    grid = Federation(40, 6, faulty=10, after=0, seconds=1e9)
    grid.size, grid.poison = 40, lambda step: 0 * step
    strategy_for("median", fraction_train=0.5).start(grid, record(START), 2)
    assert grid.asked.total() == 2 * 15


def test_rejections_never_stall_a_run_in_which_everyone_is_present():
    def train(node, arrays, _):
        calls[node] += 1
        arrays["w"] += 100 if node == calls[node] % 3 else 1 + node / 10

    calls = Counter()
    result = strategy_for().start(LocalGrid(scripted(train), 3), record(START), 6)
    assert [len(metrics["rejected"]) for metrics in result.train_metrics_clientapp.values()] == [1] * 6
    assert calls[0] == 6


@pytest.mark.parametrize(("rule", "size"), [("sieve", 3), ("median", 3), (rules.make("krum", f=1), 5)])
def test_a_sample_is_large_enough_to_outvote_an_attacker(rule, size, caplog):
    grid = Federation(10, 1)
    assert_trains(grid, rule, fraction_train=0.25)
    assert grid.asked.total() == size * ROUNDS
    assert sum(f"Sampling {size} nodes, not 2" in message for message in caplog.messages) == 1


@pytest.mark.parametrize("rule", ["sieve", "median"])
def test_nodes_with_nothing_to_train_on_abstain(rule):
    result = assert_trains(Federation(5, faulty=3, fault="empty", after=0, seconds=1e9), rule, min_replies=3)
    assert not any(metrics["rejected"] for metrics in result.train_metrics_clientapp.values())


def test_a_node_that_claims_no_examples_and_sends_poison_is_still_judged():
    def train(node, arrays, metrics):
        arrays["w"] += 1 + node / 10 if node else 9999
        metrics["num-examples"] = 10 * node

    result = strategy_for().start(LocalGrid(scripted(train), 5), record(START), 1)
    assert result.train_metrics_clientapp[1]["rejected"] == [0]


@pytest.mark.parametrize("fault", ["raising", "diverging", "empty"])
def test_a_run_that_trained_nothing_has_failed(fault):
    with pytest.raises(HedgerowError, match="no round trained the model"):
        strategy_for().start(Federation(3, faulty=3, fault=fault, after=0, seconds=1e9), record(START), 3)
    assert time.monotonic() < 10
