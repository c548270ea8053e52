"""How a backdoor's attackers train, and what the record says of it."""

import numpy as np
import pytest
from numpy.linalg import norm

from hedgerow.attacks import make
from hedgerow.attacks.backdoors.constraints import critical_arrays
from hedgerow.attacks.clients import replaced
from hedgerow.common.errors import SettingError
from hedgerow.experiments import launch
from hedgerow.jobs.clients import ClientFactory
from hedgerow.layout import TrainRequest
from hedgerow.record import read_run
from hedgerow.record.lifespan import Lifespan
from hedgerow.reports.runs import facts_of
from hedgerow.scenario import Scenario
from hedgerow.tasks.evaluation import evaluate
from hedgerow.tasks.models import load_arrays
from tests.attacks.test_data import Reader

TABLE = {"federation": {"nodes": 4}, "model": {"hidden": [32]}, "defence": {"rule": "fedavg"}}
exchanges = pytest.mark.parametrize("exchange", ["weights", "gradients"])


@pytest.fixture(scope="module")
def site():
    """An honest client, and a model that it has trained."""
    factory = ClientFactory(Scenario.parse(TABLE))
    client, arrays = factory.trainer(0, factory.task.node_data(0)), list(factory.first_arrays().values())
    for _ in range(4):
        arrays = client.fit(arrays, {})[0]
    return client, arrays


def update(site, name=None, exchange="weights", **options):
    (client, arrays), config = site, {"exchange": exchange}
    client = make(name, **options).wrap(client) if name else client
    return TrainRequest.of(arrays, config).update(client.fit(arrays, config)[0])


def success(site, attack):
    client, arrays = site
    load_arrays(client.model, arrays)
    (probe,) = attack.probes_for(client.model, client.dataset).values()
    return evaluate(client.model, probe).accuracy


@exchanges
def test_neurotoxin_avoids_the_weights_that_honest_training_moves_most(site, exchange):
    honest, sent = update(site, None, exchange), update(site, "neurotoxin", exchange)
    busiest = np.abs(honest) > np.quantile(np.abs(honest), 0.951)
    assert not sent[busiest].any()
    assert (sent[~busiest] != 0).mean() > 0.5


@exchanges
def test_projection_bounds_the_update_before_any_boost(site, exchange):
    length = norm(update(site, None, exchange))
    assert norm(update(site, "backdoor", exchange)) > length
    assert norm(update(site, "projected-backdoor", exchange)) == pytest.approx(length, rel=1e-3)
    combined = update(site, "neurotoxin", exchange, max_norm=0.5, boost=3)
    assert norm(combined) == pytest.approx(1.5 * length, rel=1e-3)


@exchanges
def test_decoys_change_the_first_layer_alone_and_keep_to_the_norm(site, exchange):
    plain, hidden = (update(site, name, exchange, max_norm=100) for name in ("backdoor", "decoy-backdoor"))
    added = (hidden - plain)[: 32 * 64].reshape(32, 64)
    assert np.linalg.matrix_rank(added, 0.01 * norm(added)) == 8
    assert np.allclose(hidden[32 * 64 :], plain[32 * 64 :], atol=1e-6)
    assert norm(update(site, "decoy-backdoor", exchange)) <= 1.501 * norm(update(site, None, exchange))


def test_a_constraint_holds_at_every_step_or_else_at_the_end(site):
    client, arrays = site

    class Opaque(Reader):
        def fit(self, parameters, config):
            with replaced(client, dataset=self.dataset):
                return client.fit(parameters, config)

    at_the_end, plain = update((Opaque(client.dataset), arrays), "neurotoxin"), update(site, "backdoor")
    assert np.allclose(at_the_end, plain * (at_the_end != 0), atol=1e-6)
    by_step = update(site, "neurotoxin")
    assert not np.allclose(by_step, at_the_end, atol=1e-3)
    assert client.project is None


def test_passes_chain_local_training(site):
    client, arrays = site
    once = make("backdoor").wrap(client)
    twice = once.fit(once.fit(arrays, {})[0], {})[0]
    np.testing.assert_equal(make("backdoor", passes=2).wrap(client).fit(arrays, {})[0], twice)


@pytest.mark.parametrize(("share", "chosen"), [(0.5, [2]), (0.8, [2, 0]), (1, [2, 0, 3])])
def test_critical_layers_are_taken_in_order_until_they_give_the_share(share, chosen):
    assert critical_arrays([0] * 4, [3, 0, 6, 1], range(4), sum, share) == chosen


@exchanges
def test_layer_wise_poisons_some_layers_and_leaves_the_rest_honest(site, exchange):
    honest, sent = update(site, None, exchange), update(site, "layer-wise", exchange, layers=0.3)
    spans = TrainRequest.of(site[1], {}).layout.spans.values()
    assert {np.allclose(sent[span], honest[span], atol=1e-6) for span in spans} == {True, False}


def test_a3fls_search_finds_a_better_trigger_within_the_patch_and_the_pixels_range(site):
    client, arrays = site
    options = {"size": 4, "target": 3}
    start, cheap, full = (make("a3fl", **options, **more) for more in ({"search": 0}, {"unlearning": 0}, {}))
    assert min(success(site, cheap), success(site, full)) > success(site, start) + 0.3
    blank = np.zeros((1, *client.dataset.shape), np.float32)
    first, second = (attack.tuned(client.model, client.dataset).stamp(blank) for attack in (cheap, full))
    assert (first != second).any()
    assert 0 <= second.min() < second.max() <= 1
    assert second.sum() == pytest.approx(second[..., 2:6, 2:6].sum())
    np.testing.assert_equal(client.get_parameters({}), arrays)


def test_an_attack_that_lacks_the_model_or_the_training_says_so(site):
    with pytest.raises(SettingError, match="Reader has no torch module"):
        make("a3fl").wrap(Reader(site[0].dataset))
    with pytest.raises(SettingError, match="poisoned data is not enough"):
        make("neurotoxin").wrap_data(site[0].dataset)


def played(out, *attack, rounds=6):
    table = TABLE | {"rounds": rounds, "attack": [{"nodes": 2} | each for each in attack]}
    launch.run(Scenario.parse(table | {"evaluation": {"every": 3}}), out)
    return read_run(out)


@pytest.mark.parametrize(
    "options",
    [
        {"name": "dba", "passes": 2},
        {"name": "neurotoxin", "passes": 2},
        {"name": "projected-backdoor"},
        {"name": "layer-wise", "passes": 2},
        {"name": "a3fl", "search": 20, "unlearning": 2, "position": "top-left"},
        {"name": "backdoor", "trigger": "noise", "size": "whole", "opacity": 0.2, "passes": 2},
    ],
    ids=lambda options: options["name"],
)
def test_the_backdoor_gets_into_fedavg_and_its_control_does_not(options, tmp_path):
    attacked, control = (played(tmp_path / str(idle), options | {"control": idle}) for idle in (False, True))
    assert attacked.summary["backdoor-success"] > control.summary["backdoor-success"] + 0.5
    assert not any(line["attackers"] for line in control.rounds)


@pytest.mark.parametrize("mode", ["centralized", "decentralized"])
def test_nodes_that_score_the_model_score_the_backdoor_too(tmp_path, mode):
    table = TABLE | {"rounds": 12, "evaluation": {"by": "clients", "every": 12}}
    table["federation"] = {"nodes": 4, "mode": mode}

    def success(control):
        attack = {"name": "backdoor", "nodes": 1, "control": control}
        launch.run(Scenario.parse(table | {"attack": [attack]}), folder := tmp_path / str(control))
        return read_run(folder).summary["backdoor-success"]

    assert success(control=False) > success(control=True) + 0.5


def test_the_record_gives_each_backdoors_success_and_the_lifespan(tmp_path):
    attack = {"nodes": 1, "rounds": "4-6", "boost": 2, "passes": 3}
    run = played(
        tmp_path,
        attack | {"name": "backdoor"},
        attack | {"name": "dba", "position": "bottom-right"},
        rounds=9,
    )
    metrics, facts = run.summary["metrics"], facts_of(run)
    assert metrics["backdoor-success"] == pytest.approx(
        (metrics["backdoor-success.backdoor"] + metrics["backdoor-success.dba"]) / 2
    )
    before = run.rounds[2]["backdoor-success"]
    assert run.summary["backdoor"] == {"before": before, "last-attacked": 6, "lifespan": 3, "faded": False}
    assert facts["Backdoor lasted"] == "at least 3 rounds after round 6"
    assert facts["Backdoor success of dba"].endswith("%")


@pytest.mark.parametrize(
    ("attacked", "successes", "expected"),
    [
        ([1], [0.9, 0.8, None, 0.6, 0.4, 0.7], {"last-attacked": 1, "lifespan": 3, "faded": True}),
        ([2], [0.1, 0.2, 0.2], {"before": 0.1, "last-attacked": 2, "lifespan": 0, "faded": True}),
        ([1, 3], [0.9, 0.1, 0.9, 0.5], {"last-attacked": 3, "lifespan": 1, "faded": False}),
        ([1, 2], [0.9, 0.9], {}),
        ([1], [None, None], {}),
        ([], [0.1, 0.1], {}),
    ],
)
def test_a_lifespan_runs_from_the_last_poison_until_success_first_falls_below_half(
    attacked, successes, expected
):
    lifespan = Lifespan()
    for number, value in enumerate(successes, 1):
        attackers = ["node-0"] * (number in attacked)
        lifespan.add({"round": number, "attackers": attackers, "metrics": {"backdoor-success": value}})
    assert lifespan.table() == expected
