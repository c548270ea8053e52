"""Sieve on the gradients of a real network, whose shapes it is told."""

from functools import partial

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits

from hedgerow import rules

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X, Y = load_digits(return_X_y=True)
HIDDEN = 48


class Network:
    """One hidden layer, trained by the gradients of sites that each draw from their own rows."""

    def __init__(self, sites, labels=Y, transposed=False, pixels=slice(None)):
        self.random, self.sites, self.labels, self.rule = (
            np.random.default_rng(0),
            sites,
            labels,
            rules.Sieve(),
        )
        self.x = X[:, pixels] / 16
        self.first = self.random.normal(size=(HIDDEN, self.x.shape[1])) / 8
        self.last = self.random.normal(size=(labels.max() + 1, HIDDEN)) / 8
        self.order = np.transpose if transposed else np.asarray

    def gradient(self, rows):
        x, y = self.x[rows], self.labels[rows]
        hidden = np.maximum(x @ self.first.T, 0)
        error = (softmax(hidden @ self.last.T, 1) - np.eye(len(self.last))[y]) / len(y)
        back = error @ self.last * (hidden > 0)
        return self.order(back.T @ x), back.sum(0), self.order(error.T @ hidden)

    def model(self):
        return np.concatenate([self.order(self.first), np.zeros(HIDDEN), self.order(self.last)], axis=None)

    def play(self, rounds, tamper=None, rate=0.0, counts=None):
        verdicts = []
        for _ in range(rounds):
            arrays = [self.gradient(self.random.choice(rows, 64)) for rows in self.sites]
            rows = np.array([np.concatenate([array.ravel() for array in each]) for each in arrays])
            if tamper:
                tamper(rows)
            shapes = [array.shape for array in arrays[0]]
            context = rules.Context(counts=counts, model=self.model(), shapes=shapes)
            verdicts.append(self.rule(rows, context=context))
            first, _, last = np.split(rate * verdicts[-1].update, [self.first.size, self.first.size + HIDDEN])
            self.first -= self.order(first.reshape(shapes[0]))
            self.last -= self.order(last.reshape(shapes[2]))
        return verdicts


def two_classes_each(nodes):
    return [np.flatnonzero((Y - node) % 10 < 2) for node in range(nodes)]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_pull_towards_zero_weights_is_found_at_an_honest_distance(transposed):
    network = Network(two_classes_each(10), transposed=transposed)

    def shrink(rows):
        weights = network.order(network.first).ravel()
        rows[0, : len(weights)] += 0.5 * np.linalg.norm(rows[0]) * weights / np.linalg.norm(weights)

    verdict = network.play(2, shrink)[-1]
    assert verdict.apart == [[0]]
    assert "structureless noise" in verdict.reasons[0]


@pytest.mark.parametrize("inputs", [20, 39])
def test_a_pattern_of_signs_is_found_in_a_narrow_layer(inputs):
    network = Network([np.arange(len(Y))] * 5, pixels=np.argsort(X.std(0))[-inputs:])
    signs = network.random.choice([-1, 1], network.first.shape)
    signs[:, :-20] = 0

    def add_signs(rows):
        rows[0, : signs.size] += 0.5 * rows[0, : signs.size].std() * signs.ravel()

    assert "structureless noise" in network.play(4, add_signs)[-1].reasons[0]


def last_verdict_under_decay(steps, claimed, length, transposed=False):
    """Node 0's weights decay for that many times the steps of the others."""
    network = Network([np.arange(len(Y))] * 6, transposed=transposed)
    for rows in network.random.choice(len(Y), (400, 64)):
        for weights, gradient in zip((network.first, network.last), network.gradient(rows)[::2], strict=True):
            weights -= 0.5 * (network.order(gradient) + 0.005 * weights)

    def decay(rows):
        rows[0] *= length
        rows += 0.002 * np.outer([steps, 1, 1, 1, 1, 1], network.model())

    return network.play(4, decay, counts=dict(enumerate([claimed, 1, 1, 1, 1, 1])))[-1]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_sites_weight_decay_is_not_taken_for_noise(transposed):
    assert not last_verdict_under_decay(30, 30, 2.5, transposed).reasons


@pytest.mark.parametrize(("steps", "claimed", "length"), [(15, 1, 1), (15, 15, 1), (150, 1000, 3)])
def test_more_decay_than_a_site_has_earned_is(steps, claimed, length):
    assert "structureless noise" in last_verdict_under_decay(steps, claimed, length).reasons[0]


def test_weights_that_are_not_finite_explain_no_decay(monkeypatch):
    network = Network([np.arange(len(Y))] * 5)
    monkeypatch.setattr(network, "model", partial(np.full, len(network.model()), np.nan))

    def add_noise(rows):
        rows[0] += network.random.normal(0, 0.5 * rows[0].std(), rows.shape[1])

    assert "structureless noise" in network.play(2, add_noise)[-1].reasons[0]


def test_varied_data_among_sites_of_one_class_is_not_taken_for_noise():
    sites = [np.flatnonzero(label == Y) for label in range(8)] + [np.arange(len(Y))]
    assert not any(verdict.reasons for verdict in Network(sites).play(4))


def test_a_site_that_holds_only_a_rare_class_is_never_rejected():
    labels = np.select([Y == 0, Y == 1], [1, 2])
    sites = [np.flatnonzero(labels == 1)] + [np.flatnonzero(labels == 0)] * 8
    verdicts = Network(sites, labels).play(12, rate=0.02)
    assert verdicts[-1].apart == [[0]]
    assert not any(verdict.rejected for verdict in verdicts)


def with_base_rates(*rates):
    """Sites at which an odd digit is as common as that."""
    odd, even = np.flatnonzero(Y % 2), np.flatnonzero(Y % 2 == 0)
    return [np.r_[odd[: round(800 * rate)], even[: round(800 * (1 - rate))]] for rate in rates]


@pytest.mark.parametrize("transposed", [False, True])
def test_sites_where_a_rare_outcome_is_common_stay_in_the_main_model(transposed):
    sites = with_base_rates(0.95, 0.8, 0.0, 0.0, 0.01, 0.02, 0.04, 0.06, 0.1, 0.2)
    verdicts = Network(sites, Y % 2, transposed).play(30, rate=0.1)
    assert not any(verdict.reasons for verdict in verdicts)


def test_a_base_rate_excuses_no_length():
    def stretch(rows):
        rows[0] *= 8

    def step(tamper):
        network = Network(with_base_rates(0.95, *[0.05, 0.1, 0.2] * 3), Y % 2)
        return network.play(1, tamper)[0].update

    assert np.linalg.norm(step(stretch) - step(None)) < 0.2 * np.linalg.norm(step(None))


def test_a_site_with_another_base_rate_may_grow_longer_than_the_rest_ever_were():
    network = Network(with_base_rates(0.95, *[0.05, 0.1, 0.2] * 3), Y % 2)

    def grow(rows):
        rows[0] *= 5 * np.median(np.linalg.norm(rows, axis=1)) / np.linalg.norm(rows[0])

    assert not any(verdict.reasons for verdict in network.play(3, grow))


def test_no_base_rate_explains_a_reversed_update_of_ten_times_the_length():
    def reverse(rows):
        rows[0] *= -10

    verdicts = Network(with_base_rates(*[0.1] * 9), Y % 2).play(3, reverse)
    assert all(verdict.reasons.keys() == {0} for verdict in verdicts)


def test_a_push_down_on_every_weight_is_found_among_five_sites():
    def push(rows):
        rows[0] = rows[1:].mean(0) - 1.5 * rows[1:].std(0)

    verdict = Network(two_classes_each(5)).play(2, push)[-1]
    assert verdict.apart == [[0]]
    assert "one way" in verdict.reasons[0]


def test_an_empty_last_matrix_is_passed_over():
    random, rule = np.random.default_rng(0), rules.Sieve()
    for _ in range(12):
        rows = 1 + 0.1 * random.normal(size=(6, 5))
        rows[0] *= -1
        verdict = rule(rows, context=rules.Context(shapes=[(5,), (0, 4)]))
    assert verdict.rejected == [0]
