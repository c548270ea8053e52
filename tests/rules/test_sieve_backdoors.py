"""Sieve's backdoor test, on a small network that numpy trains on the digits."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from hedgerow import rules
from hedgerow.attacks.backdoors.constraints import within_norm
from hedgerow.attacks.backdoors.decoys import with_decoys
from hedgerow.common.errors import SettingError
from hedgerow.rules import Context
from hedgerow.rules.sieve.backdoors import Inspection, Suspects, suspects
from hedgerow.rules.sieve.backdoors.classes import hold_new_class
from hedgerow.rules.sieve.backdoors.covariance import Covariance, in_own_span
from hedgerow.rules.sieve.backdoors.layer import Layer, dense_layers
from hedgerow.rules.sieve.backdoors.scores import _innocent, normalise, trigger_scores
from hedgerow.rules.sieve.backdoors.suspects import Suspect
from hedgerow.rules.updates import Updates

SHAPES = (40, 64), (40,), (10, 40), (10,)
FIRST = Layer(0, 40, 64, transposed=False)
EDGE = [0, 8, 16, 24]
"""Pixels on the left edge, where digits have no ink."""


@cache
def digits():
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return x.astype(np.float32) / 16, y


def stamped(x, pixels=EDGE, value=1.0):
    x = x.copy()
    x[:, pixels] = value
    return x


def arrays(vector):
    parts = np.split(vector, np.cumsum([np.prod(shape) for shape in SHAPES])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, SHAPES, strict=True)]


class Federation:
    """Nodes that each take a few steps of SGD. The last `attackers` stamp a third of their samples."""

    def __init__(self, nodes=10, attackers=2, warm_up=3):
        self.random, self.round = np.random.default_rng(0), 0
        x, y = digits()
        self.data = [(x[node::nodes], y[node::nodes]) for node in range(nodes)]
        self.attackers = list(range(nodes - attackers, nodes))
        self.model = self.random.normal(0, 0.15, sum(map(np.prod, SHAPES))).astype(np.float32)
        for _ in range(warm_up):
            self.model -= self.update(x, y, 30)

    def update(self, x, y, steps=6):
        trained = self.model.copy()
        first, first_bias, last, last_bias = arrays(trained)
        for batch in self.random.integers(len(y), size=(steps, 32)):
            hidden = np.maximum(x[batch] @ first.T + first_bias, 0)
            errors = np.exp(hidden @ last.T + last_bias)
            errors = 0.3 / 32 * (errors / errors.sum(1, keepdims=True) - np.eye(10)[y[batch]])
            inner = errors @ last * (hidden > 0)
            last -= errors.T @ hidden
            last_bias -= errors.sum(0)
            first -= inner.T @ x[batch]
            first_bias -= inner.sum(0)
        return self.model - trained

    def updates(self, attack=True, **trigger):
        rows = []
        for node, (x, y) in enumerate(self.data):
            if attack and node in self.attackers:
                x, y = x.copy(), y.copy()
                x[::3], y[::3] = stamped(x[::3], **trigger), 0
            rows.append(self.update(x, y))
        return np.stack(rows)

    def context(self, **more):
        self.round += 1
        return Context(self.round, shapes=SHAPES, **more)

    def play(self, rule, rounds, attack=True):
        for _ in range(rounds):
            verdict = rule(self.updates(attack), context=self.context())
            self.model -= verdict.update
        return verdict

    def success(self):
        x, y = digits()
        first, first_bias, last, last_bias = arrays(self.model)
        hidden = np.maximum(stamped(x[y != 0]) @ first.T + first_bias, 0)
        return ((hidden @ last.T + last_bias).argmax(1) == 0).mean()


def inspect(rows, known=None, context=None, claims=None):
    updates = Updates.of(rows, range(len(rows)))
    context = context or Context(shapes=SHAPES)
    claims, voters = np.ones(len(rows)) if claims is None else claims, np.ones(len(rows), bool)
    return Inspection.of(updates, known or Suspects(), context, updates.norms(), claims, voters)


def applied(inspection):
    n = inspection.updates.n
    return inspection.outcome(np.full(n, 1 / n), n)


class Alone(rules.Rule):
    """The backdoor test on a plain mean, so that no other test of Sieve's can stand in for it."""

    _known: Suspects = Suspects()

    def aggregate(self, updates, f, context):
        inspection = inspect(updates.array(), self._known, context)
        outcome = applied(inspection)
        self._known = inspection.remembered(outcome.weights)
        return outcome


def test_the_default_keeps_out_a_backdoor_that_fedavg_learns():
    plain, defended = Federation(), Federation()
    plain.play(rules.make("fedavg"), 25)
    verdict = defended.play(rules.Sieve(), 25)
    assert plain.success() > 0.5 and defended.success() < 0.02
    assert [node for node, weight in verdict.weights.items() if not weight] == defended.attackers


def test_sieve_sets_apart_a_backdoor_of_ordinary_length_and_says_why():
    federation = Federation(attackers=1)
    rows = federation.updates(attack=False)
    FIRST.of(rows[9])[:, EDGE] = FIRST.of(federation.updates()[9])[:, EDGE] / 3
    assert not rules.Sieve()(rows).reasons
    verdict = rules.Sieve()(rows, context=federation.context())
    assert (verdict.apart, verdict.rejected) == ([[9]], [])
    assert "backdoor" in verdict.reasons[9]
    assert sum(verdict.weights.values()) == pytest.approx(1)


@pytest.mark.parametrize(("nodes", "attackers"), [(3, 1), (5, 2), (20, 6), (40, 8)])
def test_attackers_with_one_trigger_cannot_vouch_for_one_another(nodes, attackers):
    federation = Federation(nodes, attackers)
    assert applied(inspect(federation.updates())).apart == [[node] for node in federation.attackers]


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        pytest.param([(8, 20), (8,), (4, 8), (4,)], Layer(0, 8, 20, False, 160), id="torch"),
        pytest.param([(20,), (8, 20), (8,), (4, 8), (4,)], Layer(20, 8, 20, False, 180), id="scaled inputs"),
        pytest.param([(20, 8), (8,), (8, 4), (4,)], Layer(0, 8, 20, True, 160), id="keras"),
        pytest.param([(20, 8), (8, 4), (8,), (4,)], Layer(0, 8, 20, True, 192), id="scikit-learn"),
        pytest.param([(30, 6), (30,), (1, 30), (1,)], Layer(0, 30, 6, False, 180), id="widening"),
        pytest.param([(8,), (6, 8), (4,), (8, 4)], Layer(8, 8, 6, True, 0), id="flax"),
        pytest.param([(8,), (6, 8), (4,), (8, 4), (8,), (8,)], Layer(8, 8, 6, True, 0), id="flax, normed"),
        pytest.param([(50, 6), (8,), (6, 8), (4,), (8, 4)], Layer(308, 8, 6, True, 300), id="flax, embedded"),
        pytest.param([(8, 8), (8,), (8, 4), (4,)], Layer(0, 8, 8, True, 64), id="square"),
        pytest.param([(2, 1, 3, 3), (2,), (8, 20), (8,)], Layer(20, 8, 20, False, 180), id="convolution"),
        pytest.param(
            [(6, 1, 3, 3), (6,), (8, 6), (8,), (4, 8)], Layer(60, 8, 6, False, 108), id="head with no bias"
        ),
        pytest.param([(50, 6), (8, 6), (8,)], Layer(300, 8, 6, False, 348), id="embedding"),
        pytest.param([(50, 6)], Layer(0, 6, 50, True), id="no bias"),
        pytest.param([(2, 30), (2,), (), (5, 1, 3)], None, id="none"),
    ],
)
def test_the_layer_is_found_from_shapes_alone(shapes, expected):
    assert next(iter(dense_layers(shapes)), None) == expected


@pytest.mark.parametrize("kind", [np.float32, np.float64, torch.from_numpy])
def test_a_transposed_model_behind_a_frozen_layer_gets_the_same_verdict(kind):
    federation = Federation()
    rows = federation.updates()
    turned = [np.concatenate([np.zeros(30, np.float32), *(a.T.ravel() for a in arrays(row))]) for row in rows]
    shapes = (5, 5), (5,), *(shape[::-1] for shape in SHAPES)
    rule = rules.Sieve()
    rule(kind(np.stack(turned)), context=Context(shapes=shapes))
    assert sorted(rule.state()["backdoors/evidence"]) == [suspects.GAIN] * 2


@pytest.mark.parametrize("rows", [5, 200])
def test_both_forms_of_the_covariance_invert_it(rows):
    random = np.random.default_rng(0)
    seen, tested = random.normal(size=(2, 1, rows, 20)).astype(np.float32)
    covariance = Covariance.of(seen, 0.01)
    inverse = np.linalg.inv(seen[0].T @ seen[0] + 0.01 * (seen**2).sum() * np.eye(20))
    np.testing.assert_allclose(covariance.whitened_grams(tested), tested @ inverse @ tested[0].T, atol=1e-4)
    np.testing.assert_allclose(
        covariance.unseen(tested[0]), covariance.ridge * tested[0] @ inverse, atol=1e-4
    )


def test_rows_keep_their_products_in_their_own_span():
    rows = np.random.default_rng(0).normal(size=(3, 4, 50)).astype(np.float32)
    rows[0, 1], rows[2] = 0, rows[1]
    given, fewer = rows.reshape(12, 50), in_own_span(rows).reshape(12, 7)
    np.testing.assert_allclose(fewer @ fewer.T, given @ given.T, atol=1e-3)


def test_evidence_outlasts_the_attack_and_then_fades():
    federation, rule = Federation(), Alone()
    federation.play(rule, 2)
    assert federation.play(rule, 40, attack=False).apart == [[8], [9]]
    assert not federation.play(rule, 25, attack=False).reasons


def test_weak_evidence_takes_weight_and_adds_up(monkeypatch):
    rows, rule = Federation(attackers=1).updates(), Alone()
    monkeypatch.setattr(suspects, "THRESHOLD", inspect(rows).scores[9] / np.exp(0.3 * suspects.LIMIT))
    verdicts = [rule(rows, context=Context(shapes=SHAPES)) for _ in range(4)]
    assert [each.weights[9] / each.weights[0] for each in verdicts] == pytest.approx([0.7, 0.4, 0.1, 0])
    assert [list(each.discounts) for each in verdicts] == [[], [9], [9], []]


def test_what_attackers_put_in_before_they_were_found_comes_out(monkeypatch):
    federation, rule = Federation(), Alone()
    with monkeypatch.context() as unnoticed:
        unnoticed.setattr(suspects, "THRESHOLD", 1e9)
        federation.play(rule, 25)
    assert federation.success() > 0.5
    federation.play(rule, 3)
    assert federation.success() < 0.05
    assert all(each.account is None for each in rule._known.records.values())


def test_an_account_that_is_run_up_along_honest_inputs_is_not_undone():
    federation = Federation(attackers=1)
    rows = federation.updates()
    harm = np.outer(np.ones(40), digits()[0].mean(0)).astype(np.float32)
    known = Suspects({inspect(rows).names[9]: Suspect(0.0, 5, harm)}, FIRST.start)
    undone = applied(inspect(rows)).update - applied(inspect(rows, known)).update
    x = digits()[0]
    assert 0 < np.linalg.norm(x @ FIRST.of(undone).T) < 0.25 * np.linalg.norm(x @ harm.T)


def test_a_category_that_one_site_has_is_no_trigger_unless_its_labels_are_wrong():
    federation = Federation(attackers=1)
    assert inspect(federation.updates(pixels=[0], value=3)).scores[9] > suspects.THRESHOLD
    x, y = federation.data[9]
    federation.data[9] = np.vstack([stamped(x[:60], [0], 3), x[60:]]), y
    assert not inspect(federation.updates(attack=False)).evidence.any()


def test_a_column_is_no_category_if_another_node_has_it_as_part_of_the_same_pattern():
    patterns = np.array([[1, 0.3, 0.3], [1, 1, 1]])
    sketches, biases, alike = np.ones((2, 4, 3)), np.zeros((2, 4)), 1 - np.eye(2)
    assert _innocent(sketches, biases, patterns, patterns, 0.1 * alike).tolist() == [True, False]
    assert not _innocent(sketches, biases, patterns, patterns, 0.8 * alike).any()


@pytest.mark.parametrize(
    "rare", [None, 0, 2, 9], ids=lambda rare: "two classes each" if rare is None else rare
)
def test_sites_with_classes_that_others_lack_are_not_kept_out(rare):
    federation, rule, (x, y) = Federation(attackers=0, warm_up=0), Alone(), digits()
    turn = np.arange(len(y))
    owner = (y + turn % 2) % 10 if rare is None else np.where(y == rare, turn % 2, turn % 10)
    federation.data = [(x[owner == node], y[owner == node]) for node in range(10)]
    assert not any(federation.play(rule, 1).reasons for _ in range(20))


def in_scikit_learn_order(parts):
    return [parts[0].T, parts[2].T, parts[1], parts[3]]


@pytest.mark.parametrize("ordered", [list, in_scikit_learn_order])
def test_the_last_layer_shows_who_holds_a_class_that_others_lack(ordered):
    federation = Federation(attackers=0)
    federation.data[:8] = [(x[y != 3], y[y != 3]) for x, y in federation.data[:8]]
    federation.model -= federation.update(*federation.data[0], 30)
    models = [ordered(arrays(update)) for update in federation.updates()]
    updates = Updates.of(np.array([np.concatenate(model, axis=None) for model in models]), range(10))
    layers = dense_layers([part.shape for part in models[0]])
    rows, others = np.arange(6, 10), np.arange(6)
    assert hold_new_class(updates, layers, rows, others).tolist() == [False, False, True, True]
    assert not hold_new_class(updates, layers, rows, np.append(others, 9)).any()
    assert not hold_new_class(updates, layers[:1], rows, others).any()


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(SettingError, match="the shapes hold 3010 values, but each update has 20"):
        rules.Sieve()(np.eye(20), context=Context(shapes=SHAPES))


def score_of_last(scales, biases=(0,) * 12, average=0):
    """Among 20 sketches of random rows whose inputs are common, usual or rare, each times its `scales`."""
    rows = np.random.default_rng(0).normal(size=(20, 12, 30)) * np.repeat([10, 1, 0.3], 10) * scales
    rows[:, 0, 0] += average
    normalise(sketches := rows.astype(np.float32))
    biases, voters = np.tile(biases, (20, 1)), np.ones(20, bool)
    return trigger_scores(sketches, biases, np.ones(20), np.arange(12), voters, lambda rows, _: rows < 0)[-1]


@pytest.mark.parametrize(
    ("where", "times", "is_trigger"),
    [
        (np.s_[-1, 0, 20:], 10, True),
        (np.s_[-1, 0, :3], 10, False),
        (np.s_[-1, :4, 20:], 6, False),
    ],
    ids=["trigger", "one ordinary pattern", "many new patterns"],
)
def test_a_trigger_is_one_strong_pattern_of_uncommon_inputs(where, times, is_trigger):
    scales = np.ones((20, 12, 30))
    scales[where] = times
    assert (score_of_last(scales) > suspects.THRESHOLD) == is_trigger


def test_an_offset_in_every_sample_is_excused():
    scales = np.ones((20, 12, 30))
    scales[-1, 0, 20:] = 100
    assert score_of_last(scales, biases=np.eye(12)[0]) < suspects.THRESHOLD < score_of_last(scales)


def test_a_site_of_three_samples_gathers_no_evidence():
    federation, claims = Federation(attackers=0), np.r_[np.ones(9), 3 / 180]
    for first in range(0, 60, 3):
        federation.data[9] = tuple(each[first : first + 3] for each in digits())
        assert not inspect(federation.updates(), claims=claims).evidence.any()


def test_a_pattern_of_ordinary_strength_is_no_trigger_for_want_of_others():
    scales = np.ones((20, 12, 30))
    scales[..., 0], scales[-1, 1:, 1:] = 4, 0.15
    assert score_of_last(scales) < suspects.THRESHOLD


def test_a_new_pattern_counts_for_less_where_nodes_differ_widely():
    alike = np.ones((20, 12, 30))
    alike[-1, 0, 20:] = 10
    varied = alike.copy()
    varied[12:19, :, 10:], varied[:8, :, 10:] = 3, 0.3
    assert score_of_last(varied) < 0.7 * score_of_last(alike)


def test_a_pattern_like_a_sample_counts_for_less_where_nodes_move_different_outputs():
    alike = np.full((20, 12, 30), 0.2)
    alike[:, 0] = 1
    alike[..., :3] *= 2
    alike[-1, 0, 1:3], alike[-1, 0, 20:] = 4, 15
    skewed = np.stack([np.roll(rows, node + 5, 0) for node, rows in enumerate(alike)])
    assert score_of_last(skewed) < suspects.THRESHOLD < score_of_last(alike)


def test_a_trigger_shows_beside_the_average_input_as_in_a_single_gradient():
    scales = np.ones((20, 12, 30))
    scales[-1, 0, 20:] = 20
    assert score_of_last(scales, average=300) > suspects.THRESHOLD


def test_a_weak_pattern_counts_for_more_if_another_node_shares_it():
    federation = Federation()
    rows, honest = federation.updates(value=0.15), federation.updates(attack=False)
    shared = inspect(rows).scores[9]
    rows[8] = honest[8]
    assert shared > 2 * inspect(rows).scores[9]


def test_length_counts_for_nothing_once_updates_are_far_shorter_than_at_the_start():
    rows = Federation(attackers=1).updates()
    rows[9] *= 3
    updates, ones = Updates.of(rows, range(10)), np.ones(10)
    early, late = (
        Inspection.of(updates, Suspects(), Context(shapes=SHAPES), updates.norms(), ones, ones > 0, peak)
        for peak in (0, 20 * updates.norms()[9])
    )
    assert late.scores[9] == pytest.approx(early.scores[9] / 8)


def test_known_attackers_do_not_settle_what_is_ordinary_in_a_sample():
    rows = Federation(attackers=6).updates()
    known = Suspects({name: Suspect(suspects.LIMIT) for name in inspect(rows).names[5:]})
    assert inspect(rows).evidence[4] == 0 and inspect(rows, known).evidence[4] > suspects.LIMIT


def test_decoys_get_a_backdoor_through():
    federation, rule = Federation(attackers=4), Alone()
    for _ in range(50):
        rows, honest = federation.updates(), federation.updates(attack=False)
        for node in federation.attackers:
            sent = with_decoys(rows[node], honest[node], SHAPES, 8, federation.random)
            rows[node] = within_norm(honest[node], 1.0)(sent)
        federation.model -= rule(rows, context=federation.context()).update
    assert federation.success() > 0.5


def test_a_trusted_node_and_a_peers_own_update_are_never_kept_out():
    rows = Federation().updates()
    known = inspect(rows).remembered(np.zeros(10))
    for context in Context(shapes=SHAPES, trusted=[8]), Context(shapes=SHAPES, own=8):
        assert applied(inspect(rows, known, context)).apart == [[9]]


def test_only_a_minority_is_ever_kept_out():
    inspection = replace(inspect(Federation(5, 0).updates()), evidence=np.array([2.0, 3, 4, 5, 0]))
    assert applied(inspection).apart == [[2], [3]]


def test_another_tests_verdict_stands():
    inspection = inspect(Federation().updates())
    assert inspection.outcome(np.array([1 / 9] * 9 + [0]), 10).apart == [[8]]


def test_the_memory_is_bounded_and_keeps_the_likeliest_attackers():
    for size, accounts in (16, 32), (2**20, 8):
        account = np.broadcast_to(np.float32(0), (4, size // 4))
        kept = Suspects().after({name: Suspect(name / 1000, 1, account) for name in range(3000)}, 0).records
        assert len(kept) == suspects.CAPACITY
        assert [name for name in kept if kept[name].account is not None] == [
            *range(2999, 2999 - accounts, -1)
        ]


def test_a_checkpoint_holds_the_accounts_and_an_older_one_needs_none(monkeypatch):
    federation, rule, resumed = Federation(), rules.Sieve(), rules.Sieve()
    with monkeypatch.context() as unnoticed:
        unnoticed.setattr(suspects, "THRESHOLD", 1e9)
        rule(federation.updates(value=0.3), context=federation.context())
    state, rows, context = rule.state(), federation.updates(), federation.context()
    assert any(array.any() for key, array in state.items() if key.startswith("backdoors/account/"))
    previewed = rule.preview(rows, context=context)
    np.testing.assert_equal(rule.state(), state)
    resumed.restore(load(save(state)))
    np.testing.assert_array_equal(resumed(rows, context=context).update, previewed.update)
    resumed.restore({key: array for key, array in state.items() if not key.startswith("backdoors/")})
    assert (resumed(rows, context=context).update != previewed.update).any()


@pytest.mark.parametrize("pre", [[], ["arc"], ["bucketing"]])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_degenerate_updates_give_a_finite_aggregate(scale, pre):
    rows, rule = Federation().updates(), rules.Sieve(pre=pre)
    for some in slice(0), slice(8, 9), slice(6), slice(None):
        odd = rows.copy()
        odd[some] = rows[0] * scale
        assert np.isfinite(rule(odd, context=Context(shapes=SHAPES)).update).all()
