"""Sieve on a few sites that each take an epoch of gradient descent on a quadratic loss of their own."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from hedgerow import rules
from hedgerow.common.errors import SettingError
from hedgerow.experiments.launch import run
from hedgerow.scenario import Scenario

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

D = 300
CURVATURES = np.geomspace(0.2, 0.0005, D)
UNEQUAL = 6000, 1600, 800, 300, 120


class Sites:
    def __init__(self, counts, rule=None, skew=0.02, noise=0.002):
        self.random = np.random.default_rng(0)
        self.counts, self.claims, self.noise = np.array(counts), np.array(counts), noise
        self.best = self.random.normal(size=D)
        self.targets = self.best + skew * self.random.normal(size=(len(counts), D))
        self.model, self.rule = np.zeros(D), rule or rules.Sieve()

    def play(self, rounds, tamper=None):
        """The verdicts. `tamper(rows)` alters each round's updates in place."""
        verdicts, reach = [], 1 - (1 - CURVATURES) ** (self.counts[:, None] / 200)
        for _ in range(rounds):
            rows = reach * (self.model - self.targets)
            rows += self.noise * np.sqrt(reach) * self.random.normal(size=rows.shape)
            if tamper:
                tamper(rows)
            verdicts.append(self.rule(rows, context=rules.Context(counts=self.claims)))
            self.model -= verdicts[-1].update
        return verdicts

    @property
    def loss(self):
        return CURVATURES @ (self.model - self.best) ** 2


def loss_of_fedavg(counts, rounds):
    sites = Sites(counts, rules.FedAvg())
    sites.play(rounds)
    return sites.loss


def test_a_large_site_is_heard_for_its_size():
    sites = Sites(UNEQUAL)
    verdicts = sites.play(20)
    assert not any(verdict.reasons for verdict in verdicts)
    assert np.mean([verdict.weights[0] for verdict in verdicts]) > 0.4
    assert sites.loss < loss_of_fedavg(UNEQUAL, 10)


def test_a_claim_that_no_work_bears_out_buys_little_and_is_reported():
    sites = Sites([800] * 5)
    sites.claims[0] *= 1000
    for verdict in sites.play(10):
        assert verdict.weights[0] < 0.3
        assert "claimed examples" in verdict.discounts[0]


def test_no_claim_gives_one_site_of_five_all_the_weight():
    random, rule, context = np.random.default_rng(0), rules.Sieve(), rules.Context(counts=[100, 1, 1, 1, 1])
    for _ in range(25):
        rows = random.normal(1, 0.1, (5, D)) * [[5], [1], [1], [1], [1]]
        weight = rule(rows, context=context).weights[0]
    assert weight == pytest.approx(0.8)


def test_a_boosted_update_with_a_claim_to_match_does_not_make_training_diverge():
    sites = Sites([4000] * 5)
    sites.claims[0] *= 100

    def boost(rows):
        rows[0] *= 6

    sites.play(40, boost)
    assert sites.loss < 2 * loss_of_fedavg([4000] * 5, 30)


def test_a_reversed_update_is_found_among_sites_that_share_nothing():
    """Each site's optimum is so much its own that the reversed one looks like any other."""

    def reverse(rows):
        rows[0] *= -1

    sites = Sites([800] * 10, skew=3)
    verdicts = sites.play(15, reverse)
    assert verdicts[-1].rejected == [0]
    assert "climb its loss" in verdicts[-1].reasons[0]
    assert not any(verdict.reasons.keys() - {0} for verdict in verdicts)
    assert not sites.play(40)[-1].rejected


def test_a_sample_of_nothing_but_reversed_updates_barely_moves_the_model():
    def reverse(rows):
        rows[:3] *= -1

    sites = Sites([800] * 12, skew=3)
    assert sites.play(15, reverse)[-1].rejected == [0, 1, 2]
    sites.counts, sites.claims, sites.targets = sites.counts[:3], sites.claims[:3], sites.targets[:3]
    assert sum(sites.play(1, reverse)[0].weights.values()) <= 0.01


def test_a_falling_learning_rate_is_no_reversal():
    rates = iter(0.9 ** np.arange(60))

    def slow(rows):
        rows *= next(rates)

    verdicts = Sites([800] * 10, skew=10, noise=0).play(60, slow)
    assert not any(verdict.rejected for verdict in verdicts)


def test_stated_weights_take_the_place_of_claims():
    sites = Sites([800] * 3, rules.Sieve(weights={"node-0": 8, "node-1": 1, "node-2": 1}))
    sites.claims[2] *= 1000
    assert sites.play(3)[-1].weights == pytest.approx({0: 0.8, 1: 0.1, 2: 0.1}, abs=0.02)


def unlike(rule=None):
    sites = Sites([800] * 7, rule)
    sites.targets[0] += 0.5 * sites.random.normal(size=D)
    return sites


def test_an_unlike_site_is_set_apart_and_never_rejected_and_can_come_back():
    sites = unlike()
    verdicts = sites.play(30)
    assert not any(verdict.rejected for verdict in verdicts)
    assert verdicts[-1].apart == [[0]]
    sites.targets[0] = sites.best
    assert not sites.play(50)[-1].reasons


def test_a_site_that_keeps_losing_most_of_its_weight_is_first_reported_and_then_set_apart():
    random, rule = np.random.default_rng(0), rules.Sieve()
    verdicts = [rule(random.normal(size=(9, D)) * np.r_[2.6, np.ones(8)][:, None]) for _ in range(8)]
    assert "farther from the centre" in verdicts[0].discounts[0]
    assert verdicts[-1].apart == [[0]]


def test_a_trusted_site_keeps_its_weight():
    verdict = unlike(rules.Sieve(trusted=["node-0"])).play(30)[-1]
    assert verdict.weights[0] >= 1 / 7 - 1e-9


def test_in_a_converged_run_an_update_that_is_far_but_tiny_is_no_attack():
    sites = Sites([100_000] * 7, skew=0, noise=1e-6)
    sites.play(60)
    sites.targets[0] += 1e-4 * sites.random.normal(size=D)
    for verdict in sites.play(3):
        assert not verdict.reasons
        assert verdict.weights[0] > 0.1


def test_a_site_at_an_honest_distance_whose_loss_does_not_fall_is_set_apart():
    sites = Sites([200] * 20, skew=1)

    def stall(rows):
        mean = rows[1:].mean(0)
        rows[0] -= 1.1 * mean * (rows[0] @ mean) / (mean @ mean)

    verdict = sites.play(10, stall)[-1]
    assert verdict.apart == [[0]]
    assert "lowered its loss" in verdict.reasons[0]


def test_a_site_with_another_sensor_ends_with_a_model_that_reads_it(tmp_path):
    x, y = load_digits(return_X_y=True)
    for node in range(7):
        seen = x[node::7] / 16 if node else 0.6 * x[node::7] / 16 + 0.3
        np.savez(tmp_path / f"{node}.npz", x=seen, y=y[node::7])
    data = {"name": f"{tmp_path}/{{node}}.npz", "classes": 10}
    summary = run(Scenario.parse({"rounds": 12, "federation": {"nodes": 7}, "data": data}), tmp_path / "run")
    assert list(summary["apart"]) == ["node-0"]
    assert summary["sites"]["node-0"]["accuracy"] > 0.85


def test_a_node_that_stops_opposing_is_taken_back():
    sites = Sites([200] * 7)

    def flip(rows):
        rows[0] *= -1

    assert sites.play(5, flip)[-1].rejected == [0]
    verdicts = sites.play(20)
    assert verdicts[3].rejected == [0]
    assert not verdicts[-1].reasons


def test_an_update_that_grows_long_later_earns_no_claim():
    sites = Sites([800] * 5)
    sites.claims[0] *= 100
    sites.play(3)

    def boost(rows):
        rows[0] *= 4

    assert sites.play(3, boost)[-1].weights[0] < 0.2


def test_a_large_site_that_sends_next_to_nothing_does_not_stall_the_rest():
    sites = Sites(UNEQUAL)
    sites.play(5)

    def stall(rows):
        rows[0] = 0.3 * rows[4]

    assert sites.play(1, stall)[0].weights[0] < 0.35


def test_false_claims_do_not_make_an_honest_sites_length_look_wrong():
    sites = Sites([3000, 1600, 800, 300, 100, 100, 100])
    sites.claims[4:] *= 100
    assert not any({0, 1, 2} & verdict.reasons.keys() for verdict in sites.play(8))


def test_among_a_few_sites_the_scale_of_a_coordinate_is_not_held_against_one():
    random = np.random.default_rng(0)
    rows = random.normal(size=(3, D)) * np.where(np.arange(D) < 20, 10, 1)
    rows[0, 20:] *= 3
    assert not rules.Sieve()(rows).discounts


def weight_of_a_large_claim(rounds, rule=None):
    """Its weight after `rounds`, each its update and the others', as multiples of one direction."""
    random, rule = np.random.default_rng(0), rule or rules.Sieve()
    context = rules.Context(counts=[20, 1, 1, 1, 1])
    for large, small in rounds:
        rows = random.normal(1, 0.3, (5, D)) * np.r_[large, [small] * 4][:, None]
        verdict = rule(rows + [[0], [1], [1], [1], [1]] * random.normal(0, 0.5, (5, D)), context=context)
    return verdict.weights[0]


def test_a_site_that_pulls_against_the_rest_at_the_start_loses_its_claim():
    assert weight_of_a_large_claim([(4, 1)] * 6) > 0.7
    assert weight_of_a_large_claim([(4, 1), (4, 1), (-0.3, 1), (1, 1), (1, 1), (1, 1)]) < 0.3


def test_steps_that_keep_turning_back_lose_their_support():
    assert weight_of_a_large_claim([(4, 1), (-4, -1), (4, 1), (-4, -1)]) < 0.2


def test_steps_that_leave_the_small_sites_behind_lose_their_support():
    rule = rules.Sieve()
    weight_of_a_large_claim([(4, 1)] * 3 + [(4, -3)], rule)
    assert rule.state()["support"] < 0.1


@pytest.mark.parametrize("weight", [0, -1, np.nan])
def test_a_weight_in_the_context_must_be_positive(weight):
    with pytest.raises(SettingError, match="the weight of node 1 should be from"):
        rules.Sieve()(np.eye(3), context=rules.Context(weights={0: 1, 1: weight, 2: 1}))
