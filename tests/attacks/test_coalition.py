"""Attacks on the wire."""

from itertools import chain

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from safetensors.numpy import load_file

from hedgerow import attacks, rules
from hedgerow.attacks import assign, coalition, make
from hedgerow.attacks.clients import MEMBER
from hedgerow.attacks.coalition import CoalitionGrid
from hedgerow.client import client_app
from hedgerow.common.errors import SettingError
from hedgerow.experiments import launch
from hedgerow.layout import TrainRequest
from hedgerow.network import LocalGrid, RoundingGrid
from hedgerow.network.arrays import unpack
from hedgerow.network.grid import OwnContent
from hedgerow.scenario import Scenario
from hedgerow.strategies import RobustStrategy
from tests.attacks.support import ON_MODELS, Walker, model

NODES = 10
LAST = ["node-7", "node-8", "node-9"]


def local(assignment, client=Walker, mods=()):
    def client_fn(context):
        node = context.node_config["partition-id"]
        return assignment[node].wrap(client(node), node=node) if node in assignment else client(node)

    return LocalGrid(client_app(client_fn, mods), NODES)


def ask(grid, number=1, nodes=range(NODES), exchange="weights"):
    """The replies that reach a strategy, by node."""
    config = ConfigRecord({"server-round": number, "exchange": exchange})
    content = RecordDict({"arrays": ArrayRecord(model()), "config": config})
    replies = grid.send_and_receive([Message(content, node, "train", group_id=str(number)) for node in nodes])
    assert list(config) == ["server-round", "exchange"]
    return {reply.metadata.src_node_id: reply for reply in replies}


def updates_in(replies, nodes):
    request = TrainRequest.of(model(), {})
    return np.array([request.update(unpack(replies[node].content["arrays"])) for node in nodes])


def honest(nodes, number=1):
    return updates_in(ask(local({}), number), nodes)


def lie(rows):
    return rows.mean(0) - 1.5 * rows.std(0, ddof=1)


def drill(*chosen, client=Walker, mods=(), **options):
    assignment = assign(chosen, NODES)
    return CoalitionGrid(local(assignment, client, mods), assignment, **options)


@pytest.mark.parametrize("exchange", ["weights", "gradients"])
@pytest.mark.parametrize("knowledge", ["own", "omniscient"])
@pytest.mark.parametrize("name", ON_MODELS)
def test_every_attack_changes_its_own_weights_and_nothing_else(name, knowledge, exchange):
    grid = drill(make(name, nodes=LAST, knowledge=knowledge), rule=rules.make("multi-krum", f=3))
    ask(grid, 1, exchange=exchange)
    replies, clean = ask(grid, 2, exchange=exchange), ask(local({}), 2, exchange=exchange)
    changed = set()
    for node in range(NODES):
        got, expected = replies[node].content, clean[node].content
        assert dict(got["metrics"]) == dict(expected["metrics"])
        assert list(got) == list(expected)
        for index, (a, b) in enumerate(zip(unpack(got["arrays"]), unpack(expected["arrays"]), strict=True)):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            changed |= set() if np.allclose(a, b) else {(node, index)}
    assert changed <= {(node, index) for node in (7, 8, 9) for index in (0, 1, 2, 6)}
    assert len(changed) >= 4  # a mimic that sees only the coalition copies one of them


def test_each_coalition_crafts_once_from_what_it_may_see(monkeypatch):
    crafts, craft = [], attacks.ATTACKS["lie"].craft
    monkeypatch.setattr(attacks.ATTACKS["lie"], "craft", lambda *args: crafts.append(1) or craft(*args))
    seeing = make("lie", nodes=["node-0", "node-1"], knowledge="omniscient")
    replies = ask(drill(seeing, make("constant", nodes=["node-2"]), make("lie", nodes=LAST)))
    assert np.allclose(updates_in(replies, [0, 1]), lie(honest([3, 4, 5, 6])), atol=1e-6)
    assert np.allclose(updates_in(replies, [7, 8, 9]), lie(honest([7, 8, 9])), atol=1e-6)
    assert len(crafts) == 2


def test_without_an_omniscient_attack_no_update_is_tapped_or_sent_to_a_client(monkeypatch, caplog):
    received, read, admit = [], [], coalition.Screen.admit
    monkeypatch.setattr(coalition.Screen, "admit", lambda *args: read.append(args[1]) or admit(*args))

    def listen(message, context, call_next):
        received.append(message.content)
        return call_next(message, context)

    ask(drill(make("min-max", nodes=LAST), mods=[listen]))
    assert read == [7, 8, 9]
    assert len(received) == NODES
    for content in received:
        assert list(content) == ["arrays", "config"]
        np.testing.assert_equal(unpack(content["arrays"]), model())
        assert dict(content["config"]) == {
            "server-round": 1,
            "exchange": "weights",
            "hedgerow-coalition": True,
        }
    assert not caplog.text

    ask(drill(make("min-max", nodes=LAST, knowledge="omniscient")))
    assert set(read) == set(range(NODES))
    assert "reads every node's update" in caplog.text


def test_it_works_from_whoever_is_sampled_and_sound():
    class Faulty(Walker):
        def fit(self, parameters, config):
            arrays, *rest = super().fit(parameters, config)
            if self.node == 0:
                raise MemoryError
            if self.node in (1, 7):
                arrays[0][0, 0] = np.nan
            return arrays[:2] if self.node == 2 else arrays, *rest

    grid = drill(make("lie", nodes=LAST, knowledge="omniscient"), client=Faulty)
    replies = ask(grid, nodes=[0, 1, 2, 3, 4, 5, 7, 9])
    assert sorted(replies) == [0, 1, 2, 3, 4, 5, 7, 9]
    assert np.allclose(updates_in(replies, [9]), lie(honest([3, 4, 5])), atol=1e-6)
    assert np.isnan(updates_in(replies, [7])).any()
    assert (updates_in(ask(grid, 2, nodes=[3, 4]), [3, 4]) == honest([3, 4], 2)).all()


def test_it_rests_outside_the_attacks_rounds():
    grid = drill(make("lie", nodes=LAST, rounds=2))
    same = [(updates_in(ask(grid, number), [9]) == honest([9], number)).all() for number in (1, 2, 3)]
    assert same == [True, False, True]


def test_an_attacker_that_was_never_wrapped_is_reported(caplog):
    assignment = assign([make("lie", nodes=LAST)], NODES)
    ask(CoalitionGrid(local({node: assignment[node] for node in (7, 8)}), assignment))
    assert [message[:28] for message in caplog.messages] == ["Drill: node 9 should collude"]


def test_on_hedgerows_grids_an_attacker_need_not_know_its_index():
    attack = make("lie")
    grid = LocalGrid(client_app(lambda context: attack.wrap(Walker(context.node_id))), 2)
    replies = ask(CoalitionGrid(grid, {0: attack, 1: attack}), nodes=[0, 1])
    assert np.allclose(updates_in(replies, [0, 1]), lie(honest([0, 1])), atol=1e-6)


@pytest.mark.parametrize("claim", [7, 6, 99, -1, 7.5, float("nan")])
@pytest.mark.parametrize(("knowledge", "seen"), [("own", [7, 8, 9]), ("omniscient", range(6))])
def test_a_node_that_claims_to_attack_changes_nothing(claim, knowledge, seen):
    class Impostor(Walker):
        def fit(self, parameters, config):
            arrays, examples, metrics = super().fit(parameters, config)
            return arrays, examples, metrics | ({MEMBER: claim} if self.node == 0 else {})

    coalition = make("lie", nodes=LAST, knowledge=knowledge)
    replies = ask(drill(coalition, make("noise", nodes=["node-6"]), client=Impostor))
    assert np.allclose(updates_in(replies, [7, 8, 9]), lie(honest(seen)), atol=1e-6)
    assert (updates_in(replies, [0]) == honest([0])).all()


def test_a_reply_marked_for_a_resting_coalition_is_not_lost():
    told = assign([make("lie", nodes=LAST), make("ipm", nodes=["node-0"], rounds=2)], NODES)
    assert sorted(ask(CoalitionGrid(local(told | {0: make("ipm")}), told))) == list(range(NODES))


@pytest.mark.parametrize("name", [name for name in ON_MODELS if make(name).threat == "T2"])
def test_the_largest_update_that_passes_screening_does_not_break_a_search(name):
    class Loud(Walker):
        def fit(self, parameters, config):
            arrays, *rest = super().fit(parameters, config)
            arrays[0] += 9e14 * (self.node == 0)
            return arrays, *rest

    grid = drill(make(name, nodes=LAST, knowledge="omniscient"), client=Loud, rule=rules.make("krum", f=3))
    ask(grid, 1)
    assert np.isfinite(updates_in(ask(grid, 2), range(NODES))).all()


def test_a_rule_given_by_name_is_refused():
    with pytest.raises(SettingError, match=r"strategy\.rule"):
        drill(make("adaptive"), rule="median")


def test_attackers_that_share_no_object_are_refused():
    with pytest.raises(SettingError, match="unless 2 nodes share"):
        CoalitionGrid(local({}), {0: make("lie"), 1: make("lie")})


def test_a_missing_root_client_is_refused():
    with pytest.raises(SettingError, match="`root` client"):
        drill(make("adaptive"), rule=rules.make("fltrust"))


def test_a_restored_coalition_goes_on_as_an_unbroken_one():
    mimic = make("mimic", nodes=LAST, knowledge="omniscient")
    unbroken, forgot = drill(mimic), []
    ask(unbroken, 1)
    for number in range(2, 6):  # In any one round, a new coalition may pick the same node to copy.
        resumed = drill(mimic)
        resumed.restore(unbroken.state())
        first, second, new = (
            updates_in(ask(grid, number), [9]) for grid in (unbroken, resumed, drill(mimic))
        )
        assert (first == second).all()
        forgot.append((first != new).any())
    assert any(forgot)


class Foreign(Grid):
    """As Flower's own Grids: arbitrary ids, replies all at once and in any order, and none from the late."""

    create_message = pull_messages = push_messages = run = set_run = None

    def __init__(self, grid, late):
        grid.contexts = {2**63 + 7919 * (NODES - node): context for node, context in grid.contexts.items()}
        self.grid, self.late, self.timeouts = grid, list(grid.contexts)[late], []

    def get_node_ids(self):
        return self.grid.get_node_ids()

    def send_and_receive(self, messages, *, timeout=None):
        self.timeouts.append(timeout)
        return [r for r in self.grid.send_and_receive(messages)[::-1] if r.metadata.src_node_id != self.late]


@pytest.mark.parametrize("strategy", [FedAvg, lambda **options: RobustStrategy("fedavg", **options)])
def test_any_strategy_on_a_grid_with_arbitrary_ids_gets_the_poison_within_one_deadline(strategy):
    assignment = assign([make("lie", nodes=LAST, knowledge="omniscient")], NODES)
    foreign = Foreign(local(assignment), late=8)
    result = strategy(fraction_evaluate=0.0).start(
        CoalitionGrid(foreign, assignment), ArrayRecord(model()), 1, 5
    )
    rows = honest(range(7))
    step = TrainRequest.of(model(), {}).update(result.arrays.to_numpy_ndarrays())
    assert np.allclose(step, (rows.sum(0) + 2 * lie(rows)) / 9, atol=1e-5)
    assert foreign.timeouts[0] == 5
    assert len(foreign.timeouts) <= 2  # stock FedAvg also sends its empty round of evaluation


@pytest.mark.parametrize(
    ("index", "message"), [(None, "no colluding attacker has replied"), (0, "claims a place among")]
)
def test_on_a_grid_with_arbitrary_ids_missing_and_wrong_indices_are_reported(index, message, caplog):
    attack = make("lie")
    app = client_app(lambda _: Walker(0) if index is None else attack.wrap(Walker(0), node=index))
    foreign = Foreign(LocalGrid(app, NODES), late=8)
    ask(CoalitionGrid(foreign, {0: attack, 1: attack}), nodes=foreign.get_node_ids())
    assert message in caplog.text


@pytest.mark.usefixtures("warm_children")
def test_omniscient_min_max_gives_the_same_model_in_process_and_over_grpc(tmp_path):
    def weights(runtime, attack):
        table = {"rounds": 3, "federation": {"nodes": 5}, "defence": {"rule": "median"}, "attack": attack}
        launch.run(Scenario.parse(table), out := tmp_path / f"{runtime}-{len(attack)}", runtime=runtime)
        return list(
            chain.from_iterable(
                array.ravel() for _, array in sorted(load_file(out / "model.safetensors").items())
            )
        )

    attack = [{"name": "min-max", "nodes": 2, "knowledge": "omniscient"}]
    assert weights("processes", attack) == weights("local", attack) != weights("local", [])


def test_it_tells_the_strategy_who_was_revoked():
    grid = drill(make("lie", nodes=LAST))
    grid.grid.revoked = lambda: {3}
    assert grid.revoked() == {3}


@pytest.mark.parametrize("first", [0, 6])
def test_nodes_that_train_their_own_models_are_neither_read_nor_replaced(first):
    grid = drill(make("lie", nodes=LAST, knowledge="omniscient"))
    config, main = ConfigRecord({"server-round": 1}), ArrayRecord(model())
    contents = (
        RecordDict({"arrays": main.copy() if node in (6, 9) else main, "config": config})
        for node in range(NODES)
    )
    messages = [Message(content, node, "train", group_id="1") for node, content in enumerate(contents)]
    messages.insert(0, messages.pop(first))
    answers = grid.send_and_receive(messages)
    replies = {reply.metadata.src_node_id: reply for reply in answers}
    assert np.allclose(updates_in(replies, [7, 8]), lie(honest(range(6))), atol=1e-6)
    assert np.allclose(updates_in(replies, [6, 9]), honest([6, 9]))
    assert MEMBER not in replies[9].content["metrics"]


def test_a_nodes_own_model_is_still_rounded_apart_from_the_main_one():
    assignment = assign([make("lie", nodes=LAST)], NODES)
    inner = RoundingGrid(local(assignment), bits=8)
    main = RecordDict({"arrays": ArrayRecord(model()), "config": ConfigRecord({"server-round": 1})})
    own = OwnContent({**main, "arrays": ArrayRecord(model())})
    messages = [Message(own if node == 6 else main, node, "train", group_id="1") for node in range(NODES)]
    CoalitionGrid(inner, assignment).send_and_receive(messages)
    assert {key.split("/")[1] for key in inner.rounding.state() if key.startswith("own/")} == {"6"}
