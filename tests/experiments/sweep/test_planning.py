import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w

from hedgerow import scenario
from hedgerow.common.errors import SettingError
from hedgerow.experiments.sweep import planning

PUBLISHED = Path(__file__).parents[3] / "scenarios" / "published"


@pytest.fixture
def plan(tmp_path):
    def load(text, changes=None, **options):
        (tmp_path / "sweep.toml").write_text(text)
        return planning.load(tmp_path / "sweep.toml", changes, **options)

    return load


def test_axes_cross_whether_their_keys_are_quoted_or_nested(plan):
    nested = plan("[axes]\ntraining.learning_rate = [0.1, 0.2]\nseed = [0, 1]")
    assert [(cell.scenario.training.rate, cell.scenario.seed) for cell in nested.cells] == [
        (0.1, 0),
        (0.1, 1),
        (0.2, 0),
        (0.2, 1),
    ]
    assert (
        nested.manifest() == plan('[axes]\n"training.learning-rate" = [0.1, 0.2]\nseed = [0, 1]').manifest()
    )


def test_a_fixed_f_reaches_only_the_rules_that_take_one(plan):
    planned = plan("""
        set.defence = {rule = "krum", f = 1}
        axes.defence.rule = ["fedavg", "median"]
    """)
    assert [cell.scenario.defence.table().get("f") for cell in planned.cells] == [None, 1]


def test_cells_without_an_attack_share_one_run(plan):
    planned = plan("""
        [axes]
        attack = [{label = "none"}, {name = "lie", z = 2.0}]
        "attack.nodes" = [2, 3]
    """)
    assert planned.axes[0].labels == ["none", "lie 2.0"]
    assert [len(cell.scenario.attackers) for cell in planned.cells] == [0, 0, 2, 3]
    assert len(planned.runs()) == 3


@pytest.mark.parametrize(
    "axis",
    [
        'attack = ["none", "ipm"]',
        'attack.name = ["none", "ipm"]',
        "attack.nodes = [0, 0.3]",
        'case = [{attack = {}}, {label = "as it is"}]',
    ],
)
def test_each_way_to_ask_for_no_attack_gives_none(plan, axis):
    planned = plan(f'set.attack = {{name = "ipm", nodes = 3}}\n[axes]\n{axis}')
    assert [len(cell.scenario.attackers) for cell in planned.cells] == [0, 3]


@pytest.mark.parametrize(
    "axes",
    [
        'defence.rule = ["fedavg", "krum"]\ndefence.f = [1, 2]',
        'attack.name = ["ipm", "lie"]\nattack.z = [1, 2]',
        'data.partition = ["iid", "skew"]\ndata.q = [0.2, 0.8]',
        'federation.mode = ["centralized", "decentralized"]\nfederation.topology = ["ring", "star"]',
    ],
)
def test_cells_in_which_a_key_means_nothing_share_one_run(plan, axes):
    first, second, *rest = (cell["run"] for cell in plan(f"[axes]\n{axes}").manifest()["cells"])
    assert first == second and len({first, *rest} - {None}) == 3
    name = axes.partition(" ")[0]
    assert list(plan(f"[axes]\n{axes}", {name: axes.split('"')[1]}).runs()) == [first]


def test_an_empty_table_leaves_the_base_as_it_is(plan):
    planned = plan('set.training.batch-size = 4\naxes.training = [{label = "base"}, {local-epochs = 2}]')
    assert [cell.scenario.training.batch_size for cell in planned.cells] == [4, 4]


@pytest.mark.parametrize(
    ("axis", "runs"), [("bits = [2, 8]", 2), ("quorum = [6, 9]", 2), ("gather = [1, 2]", 1)]
)
def test_network_settings_that_change_a_result_get_runs_of_their_own(plan, axis, runs):
    assert len(plan(f"axes.network.{axis}").runs()) == runs


def test_an_apps_run_is_named_by_its_settings_files_too(plan, tmp_path):
    def name_with(text):
        (tmp_path / "app" / "code" / "net.json").write_text(text)
        return plan('set.app.path = "app"\naxes.seed = [0]').runs().keys()

    (tmp_path / "app" / "code").mkdir(parents=True)
    (tmp_path / "app" / "code" / "__init__.py").touch()
    components = 'tool.flwr.app.components = {serverapp = "code:server", clientapp = "code:client"}'
    (tmp_path / "app" / "pyproject.toml").write_text(components)
    assert name_with("1") == name_with("1") != name_with("2")


def test_runs_do_not_contend_for_the_metrics_address(plan):
    (cell,) = plan('set.monitoring.address = "127.0.0.1:9464"\naxes.seed = [0]').cells
    assert cell.scenario.monitoring.address is None


@pytest.mark.parametrize(
    ("setting", "file"),
    [
        ('data.name = "mine[1].csv"', "mine[1].csv"),
        ('data.name = "images"', "images/cat/1.png"),
        ('data.name = "sites/{node}.csv"', "sites/3.csv"),
        ('data.test = "held.csv"', "held.csv"),
        ('model.name = "nets.small:build"', "nets/small.py"),
    ],
)
def test_a_run_is_named_by_the_users_own_files_too(plan, tmp_path, setting, file):
    def name_with(text):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
        return plan(f"set.{setting}\naxes.seed = [0]").runs().keys()

    assert name_with("1") == name_with("1") != name_with("2")


@pytest.mark.parametrize("statement", ["import parts.layers", "from parts import layers", "import middle"])
def test_a_run_is_named_by_the_modules_that_the_users_code_imports(plan, tmp_path, statement):
    (tmp_path / "parts").mkdir()
    (tmp_path / "net.py").write_text(f"import torch\ndef build():\n    {statement}")
    (tmp_path / "middle.py").write_text("import net\nfrom parts.other import *")
    (tmp_path / "parts" / "other.py").write_text("from .layers import WIDTH")

    def name_with(file, text):
        (tmp_path / file).write_text(text)
        return plan('set.model.name = "net:build"\naxes.seed = [0]').runs().keys()

    assert name_with("parts/layers.py", "WIDTH = 1") == name_with("unrelated.py", "WIDTH = 3")
    assert name_with("parts/layers.py", "WIDTH = 1") != name_with("parts/layers.py", "WIDTH = 2")


def test_an_axis_with_a_name_of_its_own_changes_any_keys(plan):
    (cell,) = plan('axes.case = [{label = "small", federation.nodes = 4, rounds = 2}]').cells
    assert (cell.labels, cell.scenario.federation.nodes, cell.scenario.rounds) == ({"case": "small"}, 4, 2)


def test_changes_pick_labels_replace_values_and_reach_the_base(plan):
    text = '[axes]\nattack = [{label = "none"}, {label = "far", name = "lie", z = 9.0}]\nseed = [0]'
    planned = plan(text, {"attack": "far", "seed": [1, 2], "rounds": 7})
    found = [(cell.scenario.attack[0].z, cell.scenario.seed, cell.scenario.rounds) for cell in planned.cells]
    assert found == [(9.0, 1, 7), (9.0, 2, 7)]


def test_the_paths_of_a_base_start_at_its_own_folder(plan, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "base.toml").write_text('data.name = "mine.npz"')
    text = 'base = "a/base.toml"\naxes.seed = [0]'
    assert plan(text).cells[0].scenario.data.name == str(tmp_path / "a" / "mine.npz")
    other = plan(text, base=tmp_path / "b" / "base.toml")
    assert other.cells[0].scenario.data.name == str(tmp_path / "b" / "mine.npz")


def test_a_run_is_named_by_its_settings_and_not_its_labels(plan):
    def names(label, rounds):
        return plan(f'axes.case = [{{label = "{label}", rounds = {rounds}}}]').runs().keys()

    assert names("a", 2) == names("../b", 2) != names("a", 3)


def test_a_rule_with_too_few_nodes_is_inapplicable(plan):
    usable, unusable = plan('axes.defence = [{rule = "median"}, {rule = "bulyan", f = 4}]').cells
    assert usable.scenario and not unusable.scenario
    assert "at least 19" in unusable.error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds = 3\naxes.seed = [0]", "unknown key 'rounds'"),
        ("", "needs \\[axes\\]"),
        ("axes.seed = 3", "axes.seed should be a list"),
        ("axes.seed = []", "axes.seed should be a list"),
        ("axes.seed = [1, 1]", "'1' twice"),
        ("axes.sede = [1]", "did you mean 'seed'"),
        ("axes.title = [1979-05-27]", "title"),
        ('axes.defence.rule = ["median", "krumm"]', "did you mean 'krum'"),
        ('axes.defence = [{rule = "median"}, {rule = "krum", g = 1}]', "unknown key 'g'"),
        ('set.defence.ff = 1\naxes.defence = ["median", "krum"]', "did you mean 'f'"),
        ('axes.attack = [{name = "lie", scale = 2}, {name = "ipm"}]', "unknown key 'scale'"),
        ('axes.training.optimizer = ["sgd", "adma"]', "not 'adma'"),
        ("axes.data.q = [0.1, 0.5]", 'needs partition = "skew"'),
        ("axes.seed = [0]\naxes.case = [{seed = 1}]", "both axes.seed and axes.case"),
        ('base = "gone.toml"\naxes.seed = [0]', "cannot read .*gone.toml"),
        ("axes.seed = [-1]", "no cell can run. seed"),
        (f"[axes]\nseed = {list(range(2000))}\nrounds = {list(range(1, 2001))}", "4,000,000 cells"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_refused_before_anything_runs(plan, text, message):
    with pytest.raises(SettingError, match=message):
        plan(text)


KEYS = """seed rounds title label case attack attack.name attack.nodes attack.z attack.0.nodes attack.1.name
defence defence.rule defence.f defence.pre data data.q data.name model.hidden federation.nodes extensions
seed.x . attack."""
VALUES = [
    0,
    1,
    3,
    -1,
    0.2,
    1e300,
    True,
    "",
    "none",
    "krum",
    "fedavg",
    "lie",
    "~no-one",
    "\0",
    "é<b>",
    "a:b",
    [],
    {},
]
SOUND = {
    "defence": ["fedavg", {"rule": "bulyan", "f": 1}],
    "attack": ["none", {"name": "lie", "z": 2}],
    "attack.nodes": [0, 0.3],
    "federation.nodes": [3, 9],
    "seed": [0],
}


def random_sweep(draw):
    def value(depth):
        kind = draw.random() * depth
        if kind < 0.7:
            return draw.choice(VALUES[:-6] if draw.random() < 0.7 else VALUES)
        return [value(depth - 1) for _ in range(draw.randint(1, 2))] if kind < 1 else table(value, depth - 1)

    def table(make, depth):
        return {draw.choice(KEYS.split()): make(depth) for _ in range(draw.randint(1, 2))}

    axes = dict(draw.sample(list(SOUND.items()), 2))
    odd = table(lambda depth: [value(depth) for _ in range(2)], 1.3)
    sweep = {"axes": axes | draw.choice([{}, odd])}
    return sweep | draw.choice([{}, {}, {"set": table(value, 1.3)}, {"base": value(1)}]), table(value, 1)


def test_any_sweep_file_gives_a_plan_or_a_message(plan):
    draw, planned = random.Random(2), 0
    for number in range(200):
        sweep, changes = random_sweep(draw)
        with suppress(SettingError):
            manifest = plan(tomli_w.dumps(sweep), changes if number % 4 == 0 else {}).manifest()
            assert all(bool(cell["run"]) != bool(cell["error"]) for cell in manifest["cells"])
            assert json.loads(json.dumps(manifest)) == manifest
            planned += 1
    assert planned > 20


@pytest.mark.parametrize("path", sorted(PUBLISHED.rglob("*.toml")), ids=lambda path: path.name)
def test_the_published_experiments_load(path):
    if path.name.endswith(".sweep.toml"):
        assert [cell.error for cell in planning.load(path).cells if cell.error] == []
    else:
        assert scenario.load(path).title
