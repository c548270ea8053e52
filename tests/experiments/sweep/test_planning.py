from pathlib import Path

import pytest

from hedgerow import scenario
from hedgerow.errors import SettingError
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
        ("rounds = 3", "unknown key 'rounds'"),
        ("", "needs \\[axes\\]"),
        ("axes.seed = 3", "axes.seed should be a list"),
        ("axes.seed = []", "axes.seed should be a list"),
        ("axes.seed = [1, 1]", "'1' twice"),
        ("axes.sede = [1]", "did you mean 'seed'"),
        ("axes.title = [1979-05-27]", "title"),
        ('axes.defence.rule = ["median", "krumm"]', "did you mean 'krum'"),
        ('axes.defence = [{rule = "median"}, {rule = "krum", g = 1}]', "unknown key 'g'"),
        ('base = "gone.toml"\naxes.seed = [0]', "cannot read .*gone.toml"),
        ("axes.seed = [-1]", "no cell can run. seed"),
        (f"[axes]\nseed = {list(range(2000))}\nrounds = {list(range(1, 2001))}", "4,000,000 cells"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_refused_before_anything_runs(plan, text, message):
    with pytest.raises(SettingError, match=message):
        plan(text)


@pytest.mark.parametrize("path", sorted(PUBLISHED.rglob("*.toml")), ids=lambda path: path.name)
def test_the_published_experiments_load(path):
    if path.name.endswith(".sweep.toml"):
        assert [cell.error for cell in planning.load(path).cells if cell.error] == []
    else:
        assert scenario.load(path).title
