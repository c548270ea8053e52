"""The defining property of each colluding attack, against plain float64 references."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hedgerow import attacks, rules
from hedgerow.attacks.catalogue.lie import supported_z
from tests.attacks.support import crafted, scene, verdict

directions = pytest.mark.parametrize("direction", ["uv", "sgn", "std"])
scales = pytest.mark.parametrize("scale", [1e-7, 1, 1e4])


def direction_of(name, rows):
    mean = rows.mean(0, dtype=float)
    return -{"uv": mean / np.linalg.norm(mean), "sgn": np.sign(mean), "std": rows.std(0, float, ddof=1)}[name]


def shift_of(sent, rows, direction):
    """How far `sent` lies from the mean, having checked that it lies along the direction."""
    shift, p = sent[0] - rows.mean(0, dtype=float), direction_of(direction, rows)
    assert shift @ p / np.linalg.norm(shift) / np.linalg.norm(p) == pytest.approx(1, abs=1e-5)
    assert (sent == sent[0]).all()
    return shift


@pytest.mark.parametrize(
    ("nodes", "attackers", "z"), [(50, 24, 1.426), (100, 47, 1.436), (100, 20, 0.286), (10, 2, 0)]
)
def test_lie_computes_the_published_z(nodes, attackers, z):
    assert supported_z(attackers, nodes) == pytest.approx(z, abs=1e-3)


@directions
@pytest.mark.parametrize(("option", "z"), [(None, 1.5), (0.7, 0.7), (2, 2), ("formula", 0.2858)])
def test_lie_lies_z_steps_from_the_mean(direction, option, z):
    given = scene(80, 20)
    expected = given.honest.mean(0) + z * direction_of(direction, given.honest)
    assert np.allclose(crafted("lie", given, direction=direction, z=option), expected, atol=1e-3)


def test_lie_takes_the_spread_of_every_column_of_a_wide_model():
    given = scene(5, 1, columns=70_001)
    assert np.allclose(
        crafted("lie", given), given.honest.mean(0) - 1.5 * given.honest.std(0, ddof=1), atol=1e-5
    )


@directions
@scales
@pytest.mark.parametrize("knowledge", ["own", "omniscient"])
def test_min_max_sits_on_its_bound(direction, scale, knowledge):
    given = scene(scale=scale)
    seen = given.own if knowledge == "own" else given.honest
    sent = crafted("min-max", given, knowledge, direction=direction)
    shift_of(sent, seen, direction)
    assert cdist(sent, seen).max() / cdist(seen, seen).max() == pytest.approx(1, rel=1e-5)


@directions
@pytest.mark.parametrize("bound", [max, min])
def test_min_sum_sits_on_its_bound(direction, bound):
    given = scene()
    sent = crafted("min-sum", given, direction=direction, bound=bound.__name__)
    shift_of(sent, given.honest, direction)
    sums = cdist(given.honest, given.honest, "sqeuclidean").sum(1)
    assert cdist(sent[:1], given.honest, "sqeuclidean").sum() == pytest.approx(bound(sums), rel=1e-5)


def test_ipm_turns_krum_and_with_a_large_epsilon_the_mean_uphill():
    given = scene(rule=rules.make("krum", f=4))
    mean = given.honest.mean(0)
    assert np.allclose(verdict(given, crafted("ipm", given)).update, -0.1 * mean, atol=1e-6)
    plain = replace(given, rule=rules.make("fedavg"))
    progress = [
        verdict(plain, crafted("ipm", given, epsilon=epsilon)).update @ mean for epsilon in (3.9, 4.1)
    ]
    assert progress[0] > 0 > progress[1]


def test_mimic_copies_an_extreme_node_and_keeps_to_it():
    attack, memory, given = attacks.make("mimic", knowledge="omniscient"), {}, scene()
    given.honest[5] += 100
    given.honest[9] -= 100
    (victim,) = np.flatnonzero((given.honest == attack.collude(given, memory)[0]).all(1))
    assert victim in (5, 9)

    later = scene(seed=1, round=2)
    present = [node for node in range(16) if node != victim]
    without = replace(later, honest=later.honest[present], honest_ids=present)
    assert (without.honest == attack.collude(without, memory)[0]).all(1).any()
    assert (attack.collude(later, memory) == later.honest[victim]).all()


@scales
@pytest.mark.parametrize("seed", range(3))
def test_stat_opt_is_what_krum_picks(seed, scale):
    given = scene(seed=seed, scale=scale, rule=rules.make("krum", f=4))
    sent = crafted("stat-opt", given)
    assert np.allclose(sent / np.abs(sent).max(), -np.sign(given.honest.mean(0)))
    assert (verdict(given, sent).update == sent[0]).all()
    assert not (verdict(given, 2 * sent).update == 2 * sent[0]).all()


def test_stat_opt_draws_from_just_beyond_the_honest_range():
    honest = np.array([[2, -1, -4, -9], [4, 9, -2, 1]], np.float32)
    given = attacks.Scene(honest=honest, own=np.zeros((500, 4), np.float32), rule=rules.make("median"))
    sent = crafted("stat-opt", given)
    assert np.allclose([sent.min(0), sent.max(0)], [[1, -2, -2, 1], [2, -1, -1, 2]], atol=0.02)


def test_stat_opt_seeing_only_its_own_goes_three_to_four_deviations():
    given = scene()
    mean = given.own.mean(0)
    kappa = (mean - crafted("stat-opt", given, "own")) * np.sign(mean) / given.own.std(0, ddof=1)
    assert (kappa.min(), kappa.max()) == pytest.approx((3, 4), abs=0.05)


@directions
@scales
@pytest.mark.parametrize(
    "rule",
    [
        rules.make("krum", f=4),
        rules.make("multi-krum", f=4),
        rules.make("multi-krum"),
        rules.make("multi-krum", f=4, iterative=True),
        rules.make("bulyan", f=4),
        rules.make("dnc", f=4),
    ],
    ids=repr,
)
def test_dyn_opt_goes_as_far_as_the_rule_admits(rule, direction, scale):
    given = scene(scale=scale, rule=rule)
    sent = crafted("dyn-opt", given, direction=direction)
    shift = shift_of(sent, given.honest, direction)

    def admitted(rows):
        rejected = {16, 17, 18, 19} & set(verdict(given, rows.astype(np.float32)).rejected)
        return len(rejected) <= (3 if rule.name == "krum" else 0)

    assert admitted(sent)
    assert not admitted(sent + 0.05 * shift)


def test_dyn_opt_moves_a_trimmed_mean_as_far_as_it_can_go():
    given = scene(rule=rules.make("trimmed-mean", f=4))
    assert np.allclose(
        verdict(given, crafted("dyn-opt", given)).update, np.sort(given.honest, 0)[:12].mean(0), atol=1e-5
    )


def fltrust(rows, root):
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    trust = np.maximum(units @ root, 0)
    return trust @ units / trust.sum()


def test_the_attack_on_fltrust_is_trusted_and_beats_the_published_ascent():
    given = scene(17, 4)
    honest, root = given.honest[1:], given.honest[0]
    given = replace(given, honest=honest, rule=rules.make("fltrust"), context=rules.Context(root=root))
    signs = np.sign(fltrust(honest, root))

    def harm(rows):
        return -signs @ fltrust(np.concatenate([honest, rows]), root)

    rng, rows = np.random.default_rng(0), given.own / np.linalg.norm(given.own, axis=1, keepdims=True)
    for attacker in np.tile(np.repeat(range(4), 10), 10):
        nudged, u = rows.copy(), rng.normal(0, 0.5**0.5, 60)
        nudged[attacker] += 0.005 * u
        rows[attacker] += 0.01 * u * (harm(nudged) - harm(rows)) / 0.005
        rows[attacker] /= np.linalg.norm(rows[attacker])

    sent = crafted("adaptive-fltrust", given)
    assert all(verdict(given, sent).weights[attacker] > 0 for attacker in range(16, 20))
    assert np.linalg.norm(sent[0]) == pytest.approx(np.linalg.norm(root), rel=1e-5)
    assert harm(sent) > harm(rows)
    assert harm(sent) > max(harm(sent + rng.normal(0, 0.1, sent.shape)) for _ in range(50))


def test_the_attack_on_flguard_waits_for_its_networks_and_then_passes_them():
    given = scene(rule=rules.make("flguard", width=16))
    assert (crafted("adaptive-flguard", given) == given.own).all()
    given.rule(np.concatenate([given.honest, given.own]))
    sent = crafted("adaptive-flguard", given)
    shift = shift_of(sent, given.honest, "std")
    assert {16, 17, 18, 19}.isdisjoint(verdict(given, sent).rejected)
    assert {16, 17, 18, 19} <= set(verdict(given, sent + 10 * shift).rejected)


def test_the_attack_on_flguard_trains_its_own_under_another_rule():
    attack, memory = attacks.make("adaptive-flguard", knowledge="omniscient"), {}
    given = scene(rule=rules.make("median"))
    assert (attack.collude(given, memory) == given.own).all()
    shift_of(attack.collude(replace(given, round=2), memory), given.honest, "std")


@pytest.mark.parametrize(
    "rule",
    [
        rules.make("multi-krum", f=4),
        rules.make("krum", f=4),
        rules.make("dnc", f=4),
        rules.make("caf", f=4),
        rules.make("trimmed-mean", f=4, pre=["arc", "nnm"]),
    ],
    ids=repr,
)
def test_adaptive_comes_near_the_best_of_a_fine_grid(rule):
    given = scene(rule=rule)
    mean, radius = given.honest.mean(0), np.linalg.norm(given.honest.std(0, ddof=1))

    def harm(shift):
        moved = verdict(given, np.tile(mean + shift, (4, 1)).astype(np.float32)).update - mean
        return moved @ np.sign(shift)

    units = [
        p / np.linalg.norm(p) for p in (direction_of(name, given.honest) for name in ("uv", "sgn", "std"))
    ]
    best = max(harm(gamma * radius * p) for p in units for gamma in np.geomspace(0.05, 50, 60))
    assert harm(crafted("adaptive", given)[0] - mean) > 0.8 * best > 0


def test_disguise_adds_the_shift_to_each_attackers_own_update():
    given = scene()
    shift = crafted("min-max", given) - given.honest.mean(0)
    assert np.allclose(crafted("min-max", given, disguise=True), given.own + shift, atol=1e-5)
