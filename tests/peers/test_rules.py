"""The rules for peers, against their formulas. Row 0 is the peer's own update."""

import numpy as np
import pytest

from hedgerow import rules
from hedgerow.rules import Context

ROWS = (np.random.default_rng(0).normal(size=(7, 30)) * [[1], [1], [2], [3], [4], [5], [90]]).astype(
    np.float32
)
DELTAS = ROWS[1:].astype(float) - ROWS[0]
NORMS = np.linalg.norm(DELTAS, axis=1)


def clipped(radius):
    return DELTAS * np.minimum(1, radius / NORMS)[:, None]


def moved(name, context=None, **options):
    return rules.make(name, **options)(ROWS, context=Context(own=0, **context or {})).update - ROWS[0]


def test_clipped_gossip():
    weights = np.array([0.1, 0.1, 0.05, 0.1, 0.2, 0.05])
    mixing = {"mixing": dict(enumerate(weights, 1))}
    radius = np.sqrt((weights * NORMS**2)[:4].sum() / weights[4:].sum())
    np.testing.assert_allclose(moved("clipped-gossip", mixing, f=2), weights @ clipped(radius), atol=1e-5)
    np.testing.assert_allclose(moved("clipped-gossip", radius=3), clipped(3).sum(0) / 7, atol=1e-5)


def test_robust_gossip():
    graph = {"laplacian": 9.0}
    np.testing.assert_allclose(moved("robust-gossip", graph, f=2), clipped(NORMS[1]).sum(0) / 9, atol=1e-5)
    np.testing.assert_allclose(
        moved("robust-gossip", graph, f=2, variant="trim"), DELTAS[:4].sum(0) / 9, atol=1e-5
    )


@pytest.mark.parametrize(("number", "accepted"), [(1, 4), (10, 1)])
def test_balance_narrows_as_the_run_goes_on(number, accepted):
    known = {"model": ROWS[0] + np.eye(30)[0] * NORMS[3] * 1.15 / 0.3, "round": number, "rounds": 10}
    np.testing.assert_allclose(moved("balance", known), DELTAS[:accepted].mean(0) / 2, atol=1e-5)


def tethered(*rows, rule=None, **context):
    return (rule or rules.Tether())(np.array(rows, float), context=Context(own=0, **context))


def test_tether_clips_to_the_nearer_half():
    assert tethered([2, 0], [2, 3], [2, -50]).update == pytest.approx([2, 0])


def test_an_echo_does_not_cut_a_tethered_peer_off():
    assert tethered([3, 0], [3, 0], [3, 3]).update == pytest.approx([3, 1])


def test_attackers_all_round_move_a_tethered_peer_by_under_two_of_its_longest_steps():
    rule = rules.Tether()
    assert tethered([3, 0], [3, 1e9], [3, 1e9], rule=rule).update == pytest.approx([3, 4])
    assert tethered([0, 0], [0, 1e9], [0, 1e9], rule=rule).update == pytest.approx([0, 4])


@pytest.mark.parametrize(("steepness", "share"), [(0.5, 1), (5, 1 / 8), (50, 0)])
def test_tether_holds_back_a_pull_that_undoes_the_round(steepness, share):
    def loss(update):
        return 1 - update[0] / 2 + steepness * max(update[1], 0)

    verdict = tethered([2, 0], [2, -2], [2, 2], loss=loss)
    assert [verdict.weights[1], verdict.weights[2]] == pytest.approx([1 / 3, share / 3])
    assert verdict.rejected == [2] * (not share)
