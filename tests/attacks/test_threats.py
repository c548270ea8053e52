"""What holds for every colluding attack: it is handed only what its type allows, and disturbs nothing."""

from dataclasses import replace

import numpy as np
import pytest

from hedgerow import attacks, rules
from tests.attacks.support import crafted, scene, updates, verdict

COLLUDING = [name for name, kind in attacks.ATTACKS.items() if issubclass(kind, attacks.ColludingAttack)]
knowledges = pytest.mark.parametrize("knowledge", ["own", "omniscient"])


@pytest.mark.parametrize(
    ("name", "options", "threat"),
    [
        ("dyn-opt", {"knowledge": "omniscient"}, "T1"),
        ("stat-opt", {}, "T2"),
        ("lie", {"knowledge": "omniscient"}, "T3"),
        ("min-max", {}, "T4"),
        ("sign-flip", {"knowledge": "omniscient"}, "T4"),
        ("backdoor", {"boost": 5}, "T4"),
        ("backdoor", {}, "T5"),
    ],
)
def test_threat_types(name, options, threat):
    attack = attacks.make(name, **options)
    assert (attack.threat, attack.omniscient) == (threat, threat in ("T1", "T3"))


@knowledges
@pytest.mark.parametrize("name", COLLUDING)
def test_a_view_holds_only_what_the_type_allows(name, knowledge):
    attack = attacks.make(name, knowledge=knowledge)
    given = scene(rule=rules.make("krum"), context=rules.Context(seed=123456789))
    view = attack.view(given, {})
    assert np.array_equal(view.reference, given.honest if attack.threat in ("T1", "T3") else given.own)
    assert not view.reference.flags.writeable
    assert (view.defence is not None) == (attack.threat in ("T1", "T2"))
    assert view.defence is None or view.defence.context.seed != 123456789


@pytest.mark.parametrize("name", COLLUDING)
def test_without_omniscience_the_honest_updates_make_no_difference(name):
    given = scene(rule=rules.make("multi-krum", f=4))
    assert (
        crafted(name, given, "own") == crafted(name, replace(given, honest=updates(16, seed=9)), "own")
    ).all()


@pytest.mark.parametrize("name", ["dyn-opt", "adaptive"])
def test_the_servers_secret_makes_no_difference(name):
    given = scene(rule=rules.make("dnc", f=4, coordinates=5))
    first, second = (crafted(name, replace(given, context=rules.Context(seed=seed))) for seed in (1, 2))
    assert (first == second).all()


@knowledges
@pytest.mark.parametrize("name", rules.RULES)
def test_adaptive_attacks_every_rule_and_leaves_its_state_alone(name, knowledge):
    context = rules.Context(round=2, rounds=9, root=updates(1)[0], model=updates(1, seed=1)[0], own=0)
    given = scene(8, 3, rule=rules.make(name), context=context)
    given.rule(updates(11, seed=2), context=context)
    before = given.rule.state()
    sent = crafted("adaptive", given, knowledge)
    assert np.isfinite(sent).all()
    assert not np.allclose(sent[0], (given.own if knowledge == "own" else given.honest).mean(0))
    np.testing.assert_equal(given.rule.state(), before)


@knowledges
@pytest.mark.parametrize("name", COLLUDING)
@pytest.mark.parametrize("rule", ["krum", "bulyan", "trimmed-mean", "dnc"])
def test_thin_or_flat_rounds_give_finite_updates(name, knowledge, rule):
    """Sampling can leave any number on either side."""
    for honest, own, scale in [(0, 1, 1), (1, 1, 1), (2, 1, 1), (1, 3, 1), (6, 2, 0)]:
        sent = crafted(name, scene(honest, own, scale=scale, rule=rules.make(rule, f=2)), knowledge)
        assert sent.shape == (own, 60)
        assert sent.dtype == np.float32
        assert np.isfinite(sent).all()


def test_a_coalition_that_sees_only_its_own_simulates_the_real_proportions():
    defence = attacks.make("dyn-opt").view(scene(80, 20, rule=rules.make("multi-krum", f=30)), {}).defence
    assert (defence.rows, len(defence.attackers), defence.f) == (24, 4, 7)


@pytest.mark.parametrize("rule", ["krum", "bulyan"])
@pytest.mark.parametrize("own", [2, 3])
def test_a_small_coalition_finds_a_shift_against_krum(rule, own):
    given = scene(10 - own, own, rule=rules.make(rule))
    shift = crafted("dyn-opt", given, "own")[0] - given.own.mean(0)
    assert np.linalg.norm(shift) > 0.5 * np.linalg.norm(given.own.std(0, ddof=1))


def test_adaptive_alone_stays_within_a_robust_rule_and_ruins_a_mean():
    guarded, plain = (scene(4, 1, rule=rules.make(rule)) for rule in ("multi-krum", "fedavg"))
    sent = crafted("adaptive", guarded, "own")
    assert 4 not in verdict(guarded, sent).rejected
    assert not np.allclose(sent, guarded.own)
    assert np.linalg.norm(crafted("adaptive", plain, "own")) > 100 * np.linalg.norm(plain.own)
