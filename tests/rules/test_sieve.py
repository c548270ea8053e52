"""Sieve on a made-up federation whose honest nodes fall into clusters and vary along a few directions."""

from itertools import chain

import numpy as np
import pytest

from hedgerow import attacks, rules
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.rules.sieve import memory
from tests.rules.support import honest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

D = 1000


class Federation:
    """As with gradients, the clusters differ in directions in which every node is noisy."""

    def __init__(self, nodes=50, clusters=10, signal=0.1, skew=1.0):
        self.random = np.random.default_rng(0)
        self.directions = self.random.normal(size=(20, D))
        offsets = skew * (self.directions[:clusters] - self.directions[:clusters].mean(0))
        self.means = signal * self.directions[-1] + offsets[np.arange(nodes) % clusters]
        self.push = self.random.normal(size=D)
        self.rule = rules.Sieve()

    def play(self, rounds, tamper=None, sample=None):
        """The verdicts. `tamper(rows, ids)` alters each round's updates in place."""
        verdicts = []
        for _ in range(rounds):
            ids = np.sort(self.random.permutation(len(self.means))[:sample])
            noise = self.random.normal(size=(len(ids), 20)) @ self.directions / 6
            rows = self.means[ids] + noise + 0.2 * self.random.normal(size=noise.shape)
            if tamper:
                tamper(rows, ids)
            verdicts.append(self.rule(rows, ids))
        return verdicts


def test_is_the_default():
    assert rules.make(DEFAULT_RULE) == rules.Sieve()


@pytest.mark.parametrize(
    ("nodes", "clusters", "sample"), [(50, 10, None), (30, 3, None), (5, 5, None), (300, 10, 20)]
)
def test_non_iid_honest_nodes_are_all_heard(nodes, clusters, sample):
    verdicts = Federation(nodes, clusters).play(12, sample=sample)
    weights = np.array([list(verdict.weights.values()) for verdict in verdicts])
    assert (weights == 0).mean() <= 0.01
    assert np.mean(weights / weights.max(1, keepdims=True)) > 0.95


def test_a_continuum_of_nodes_is_no_cluster():
    random = np.random.default_rng(0)
    rows = random.uniform(-5, 5, (61, 1)) * random.normal(size=D) + random.normal(size=(61, D))
    assert not rules.Sieve()(rows).reasons


@pytest.mark.parametrize("n", [3, 4, 5, 10, 100, 400])
def test_one_call_names_those_far_out_and_no_one_else(n):
    rows, attackers = honest(n), (n - 1) // 2
    assert not rules.Sieve()(rows).reasons
    rows[:attackers] = 9999
    verdict = rules.Sieve()(rows)
    assert verdict.rejected == list(range(attackers))
    assert "times farther from the centre" in verdict.reasons[0]
    np.testing.assert_allclose(verdict.update, rows[attackers:].mean(0), atol=0.2)


@pytest.mark.parametrize("groups", [1, 3])
def test_one_call_finds_clusters_of_ordinary_length(groups):
    rows, shifts = honest(60, D), np.random.default_rng(1).normal(0, 1.2, (groups, D))
    rows[:24] += shifts[np.arange(24) % groups]
    verdict = rules.Sieve()(rows)
    assert sorted(chain(*verdict.apart)) == list(range(24))
    assert verdict.rejected == []
    assert "nodes that deviate together" in verdict.reasons[0]


def test_harm_cannot_hide_in_coordinates_of_small_variance():
    rows = honest(10, D)
    rows[:, 100:] /= 1000
    rows[0, 100:] += np.random.default_rng(1).normal(0, 0.03, D - 100)
    assert rules.Sieve()(rows).reasons.keys() == {0}


def test_a_lasting_push_smaller_than_the_honest_differences_is_found_and_then_forgiven():
    federation, attackers = Federation(), list(range(10))

    def push(rows, ids):
        rows[attackers] += 0.25 * federation.push

    verdicts = federation.play(15, push)
    assert not verdicts[0].reasons
    assert list(verdicts[-1].reasons) == attackers
    assert "in their recent updates" in verdicts[-1].reasons[0]
    assert not federation.play(25)[-1].reasons


def test_a_lasting_push_on_a_few_coordinates_of_a_large_model_is_found():
    federation, rule = Federation(30), rules.Sieve()
    for _ in range(15):
        noise = federation.random.normal(size=(30, 20)) @ federation.directions / 6
        rows = np.tile(federation.means + noise, 100).astype(np.float32)
        rows[:6, -5:] += 50
        verdict = rule(rows)
    assert verdict.apart == [list(range(6))]
    assert "in their recent updates" in verdict.reasons[0]


def test_a_moving_average_that_no_noise_explains_is_set_apart_though_it_makes_no_cluster():
    federation = Federation(20)

    def push(rows, ids):
        rows[0] += 0.5 * federation.push

    verdicts = federation.play(15, push)
    assert verdicts[0].weights[0] == pytest.approx(1 / 20, rel=0.1)
    assert verdicts[-1].apart == [[0]]
    assert "more than noise explains" in verdicts[-1].reasons[0]


@pytest.mark.parametrize("attackers", [20, 40])
def test_a_push_whose_size_varies_does_not_pass_for_noise(attackers):
    federation = Federation(100)

    def push(rows, ids):
        rows[:attackers] += 0.5 * (1 + federation.random.normal(size=(attackers, 1))) * federation.push

    left_out = set(federation.play(50, push)[-1].reasons)
    assert left_out <= set(range(attackers))
    assert len(left_out) >= 0.8 * attackers


def test_a_node_that_sends_its_update_backwards_stays_out_once_the_signal_fades():
    federation = Federation(5, 5, signal=1.5)

    def flip(rows, ids):
        rows[0] *= -1

    verdicts = federation.play(3, flip)
    federation.means -= 1.3 * federation.directions[-1]
    verdicts += federation.play(5, flip)
    assert [verdict.rejected for verdict in verdicts[1:]] == [[0]] * 7
    assert "against the aggregate" in verdicts[-1].reasons[0]


def test_a_claim_to_more_data_does_not_let_a_long_push_pass_for_noise():
    federation, rule = Federation(20, signal=1), rules.Sieve()
    context = rules.Context(counts=[100] * 4 + [1] * 16)
    federation.rule = lambda rows, ids: rule(rows, ids, context)

    def push(rows, ids):
        rows[:4] += federation.random.uniform(3, 8) * federation.push

    federation.play(1)
    for verdict in federation.play(14, push)[-6:]:
        assert list(verdict.reasons) == [0, 1, 2, 3]


def test_a_sample_is_compared_with_the_nodes_last_heard():
    federation = Federation(100)

    def push(rows, ids):
        rows[ids < 20] += 0.25 * federation.push

    verdicts = federation.play(90, push, sample=10)[-20:]
    left_out = [node in verdict.reasons for verdict in verdicts for node in verdict.weights if node < 20]
    assert np.mean(left_out) > 0.8


def test_nodes_that_differ_in_how_noisy_they_are_keep_their_weight():
    rows = np.random.default_rng(0).normal(size=(21, D)) * np.geomspace(0.5, 2, 21)[:, None]
    assert not rules.Sieve()(rows).discounts


def test_one_huge_coordinate_is_rejected():
    rows = honest(7, 100_000)
    rows[0, -1] = 1e6
    assert rules.Sieve()(rows).rejected == [0]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_a_minority_sends_or_claims_the_step_is_on_the_scale_of_the_honest_updates(seed):
    random, rule = np.random.default_rng(seed), rules.Sieve()
    n = int(random.integers(3, 12))
    attackers, push = (n - 1) // 2, random.normal(size=200)
    for turn in range(8):
        rows, counts = honest(n, seed=turn).astype(float), random.integers(1, 1000, n)
        rows[:attackers] = 10 ** random.uniform(-1, 6, (attackers, 1)) * random.choice([push, rows[-1]])
        counts[:attackers] = 10 ** random.uniform(0, 9, attackers)
        step = rule(rows, context=rules.Context(counts=counts)).update
        assert np.linalg.norm(step) <= 48 * np.linalg.norm(rows[attackers:], axis=1).max()


@pytest.mark.parametrize("seed", range(60))
def test_degenerate_updates_and_claims_give_a_finite_step_and_state(seed):
    random, rule = np.random.default_rng(seed), rules.Sieve()
    nodes, size = random.choice([1, 2, 3, 5, 8, 40]), random.choice([1, 3, 600])
    for _ in range(6):
        ids = random.permutation(nodes)[: random.choice([nodes, nodes, max(nodes // 2, 1)])].tolist()
        rows = random.normal(random.choice([0, 3]), 1, (len(ids), size))
        rows *= random.choice([1, 1, 1, 0, 1e-30, 1e130, -1], (random.choice([1, len(ids)]), 1))
        counts = random.choice([1, 10, 10, 1e30, 0, -1, np.nan, np.inf, 1e-300], len(ids))
        verdict = rule(rows, ids, rules.Context(counts=counts, trusted=ids[: random.choice([0, 0, 1])]))
        assert 0 <= min(verdict.weights.values()) <= sum(verdict.weights.values()) < 1.000001
        assert all(np.isfinite(array).all() for array in (verdict.update, *rule.state().values()))


def test_known_attackers_cannot_outvote_a_sample():
    rule, rows = rules.Sieve(), honest(30)
    rows[:6] = 9999
    rule(rows)
    for size in (7, 9):
        assert rule(rows[:size]).rejected == list(range(6))
        rule(rows)


def test_attackers_who_wait_until_they_are_most_of_a_sample_are_rejected():
    rule, rows = rules.Sieve(), honest(30)
    rule(rows)
    rows[:6] *= -1000
    assert rule(rows[:9]).rejected == list(range(6))


def test_a_sample_of_attackers_alone_takes_a_bounded_step():
    rule, rows = rules.Sieve(), honest(30)
    rule(rows)
    step = rule(1000 + rows[:6]).update
    assert np.linalg.norm(step) <= 2.01 * np.linalg.norm(rows, axis=1).mean()


def test_updates_may_grow_at_once_when_everyone_is_heard_and_in_time_under_sampling():
    rule, rows = rules.Sieve(), honest(30)
    rule(rows)
    np.testing.assert_allclose(rule(1000 + rows).update, 1000, rtol=0.01)
    for turn in range(40):
        ids = np.arange(10) + turn % 3 * 10
        step = rule(1000 + rows[ids], ids).update
    np.testing.assert_allclose(step, 1000, rtol=0.01)


def test_nodes_that_have_left_do_not_make_a_sample_of_the_rest():
    rule, rows = rules.Sieve(), honest(7)
    rule(rows)
    rule(rows[:5])
    assert list(rule(rows[[2, 2, 2, 3, 4]]).reasons) == [3, 4]
    rows[:2] = rows[2] + 9999
    assert rule(rows[:5]).rejected == [0, 1]


def test_near_duplicates_in_the_middle_share_one_vote():
    rows = honest(20)
    rows[:8] = rows[8:].mean(0) + 1e-3 * rows[:8]
    verdict = rules.Sieve()(rows)
    assert verdict.reasons == {}
    assert sum(verdict.weights[node] for node in range(8)) == pytest.approx(1 / 13, rel=0.1)


def test_an_earlier_rejection_does_not_cost_the_honest_their_majority():
    rule, rows = rules.Sieve(), honest(5)
    assert rule(rows * [[1], [1], [99], [1], [1]]).rejected == [2]
    rows[:2] = 9999
    assert rule(rows).rejected == [0, 1]


def test_a_peer_is_not_taken_to_an_unrelated_model_even_by_a_majority():
    rows = honest(3)
    rows[1:] = 9999
    verdict = rules.Sieve()(rows, context=rules.Context(own=0, model=honest(1, seed=1)[0]))
    assert verdict.rejected == [1, 2]
    np.testing.assert_array_equal(verdict.update, rows[0])


def test_a_peer_that_lags_behind_catches_up_and_never_rejects_itself():
    rows, model = honest(6), 100 * honest(1, seed=1)[0]
    rows[1:] += model / 2
    verdict = rules.Sieve()(rows, context=rules.Context(own=0, model=model))
    assert verdict.rejected == []
    np.testing.assert_allclose(verdict.update, rows[1:].mean(0), atol=0.1)


def test_state_grows_neither_with_the_model_nor_without_limit():
    def size(rule):
        return sum(array.nbytes for array in rule.state().values())

    small, large = rules.Sieve(), rules.Sieve()
    small(honest(5, 10))
    large(honest(5, 100_000))
    assert size(small) == size(large)

    crowd = memory.NodeRecords.unseen(np.arange(3 * memory.CAPACITY))
    small.restore(
        small.state() | {memory.STORED_AS.get(name, name): column for name, column in vars(crowd).items()}
    )
    small(honest(5, 10))
    assert len(small.state()["names"]) == memory.CAPACITY + 5


def test_undertow_opposes_the_lasting_mean_by_varying_amounts():
    attack, notes = attacks.make("undertow", knowledge="omniscient"), {}
    own = np.zeros((400, 2))
    attack.collude(attacks.AttackContext(own=own, honest=np.array([[9.0, -9], [10, -10], [11, -11]])), notes)
    sent = attack.collude(
        attacks.AttackContext(own=own, honest=np.array([[-2.0, 2], [-1, 1], [0, 0]])), notes
    )
    np.testing.assert_allclose(sent.mean(0), [-1.5, 1.5], atol=0.1)
    np.testing.assert_allclose(sent.std(0), [0.5, 0.5], atol=0.1)


def test_a_released_checkpoint_keeps_its_moving_averages():
    federation = Federation()

    def push(rows, ids):
        rows[:10] += 0.25 * federation.push

    federation.play(15, push)
    state = federation.rule.state()
    released = [
        "names",
        "heard",
        "habits",
        "kept",
        "last",
        "doubts",
        "secret",
        "rounds",
        "noise",
        "surprises",
        "reach",
    ]
    federation.rule = rules.Sieve()
    federation.rule.restore({key: state[key] for key in released} | {"standings": np.zeros(50)})
    assert list(federation.play(1, push)[0].reasons) == list(range(10))


def test_copies_share_one_vote_though_each_was_rounded_apart():
    federation = Federation(nodes=20, clusters=5)

    def copy(rows, _):
        rows[:4] = rows[4:].mean(0) + 0.15 * federation.random.normal(size=(4, D))

    verdict = federation.play(10, copy)[-1]
    assert sum(verdict.weights.get(node, 0) for node in range(4)) < 0.15


def test_a_sample_that_is_all_one_cluster_hardly_moves_the_model():
    federation = Federation(30, clusters=1)

    def push(rows, ids):
        rows[ids < 5] += 0.25 * federation.push

    federation.play(20, push)
    rows = federation.means[:3] + 0.25 * federation.push + 0.2 * federation.random.normal(size=(3, D))
    assert sum(federation.rule(rows).weights.values()) < 0.05
