import numpy as np
import pytest
import torch
from torch.nn import functional

from hedgerow import rules
from hedgerow.rules.flguard import contrastive
from tests.rules.support import assert_close, honest, run


def test_the_gradient_is_that_of_nt_xent():
    random = np.random.default_rng(0)
    network, views = random.normal(size=(3, 13, 12)), random.normal(size=(10, 12))
    survivors = (random.random(views.shape) > 0.2) / 0.8
    layers = torch.tensor(network, requires_grad=True)
    h = functional.leaky_relu(torch.tensor(views) @ layers[0, :-1] + layers[0, -1]) * torch.tensor(survivors)
    z = functional.normalize(
        functional.leaky_relu(h @ layers[1, :-1] + layers[1, -1]) @ layers[2, :-1] + layers[2, -1]
    )
    logits = (z @ z.T / 0.01).masked_fill(torch.eye(10, dtype=bool), -torch.inf)
    functional.cross_entropy(logits, torch.arange(10).roll(5)).backward()
    gradient = np.empty_like(network)
    contrastive.gradient(network, views, survivors, gradient)
    assert_close(gradient, layers.grad.numpy(), 1e-9)


def test_the_optimiser_is_adamw():
    weights, *slopes = honest(5, 50)
    parameter = torch.tensor(weights)
    optimiser, moments = torch.optim.AdamW([parameter], lr=0.1), np.zeros((2, 50), np.float32)
    for step, slope in enumerate(slopes, 1):
        parameter.grad = torch.tensor(slope)
        optimiser.step()
        contrastive.adamw(weights, slope, *moments, step, 0.1, 0.01)
    assert_close(weights, parameter.numpy())


def test_refits_on_the_previous_period_and_is_frozen_between():
    rule, history, fitted = rules.FLGuard(width=16, period=3), [], []
    for step in range(7):
        history.append(honest(10, 60, step))
        run(rule, history[-1], round=step + 1)
        fitted.append(rule.branches)
    assert [fitted[i] is not fitted[i - 1] for i in range(1, 7)] == [False, True, False, False, True, False]
    training = np.concatenate(history[3:6])
    by_variance, at_random = rule.branches
    assert set(by_variance.columns) == set(training.var(0).argsort()[-16:])
    assert set(at_random.columns) != set(fitted[2][1].columns)
    for branch in rule.branches:
        np.testing.assert_array_equal(branch.scale, np.abs(training[:, branch.columns]).max(0))


@pytest.mark.parametrize("linkage", ["single", "average", "complete", "ward"])
def test_catches_a_little_is_enough_that_starts_after_fitting(linkage):
    rule = rules.FLGuard(linkage=linkage)
    run(rule, honest(30, 3000))
    rows = honest(30, 3000, seed=1)
    rows[24:] = rows[:24].mean(0) - 1.5 * rows[:24].std(0)
    verdict = run(rule, rows, round=2)
    assert verdict.rejected[-6:] == list(range(24, 30))
    assert len(verdict.rejected) <= (6 if linkage == "single" else 9)
    assert_close(verdict.update, np.delete(rows, verdict.rejected, 0).mean(0))


def test_equal_clusters_keep_everyone():
    assert rules.FLGuard()(honest(2).repeat(3, 0)).rejected == []


def test_state_does_not_grow_with_the_model():
    def size(d):
        rule = rules.FLGuard(width=16)
        rule(honest(5, d))
        return sum(array.nbytes for array in rule.state().values())

    assert size(100) == size(10_000)
