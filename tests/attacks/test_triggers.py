"""Where a backdoor's trigger goes, and what it puts there."""

import numpy as np
import pytest
import torch

from hedgerow.attacks import assign, make
from hedgerow.common.errors import SettingError
from hedgerow.scenario import Scenario
from hedgerow.tasks.samples import Samples

GREY = 0.25


def stamped(shape=(1, 4, 4), name="backdoor", **options):
    return make(name, **options).stamp(np.full((1, *shape), GREY, np.float32))[0]


def drawn(image):
    return " ".join("".join({1: "#", 0: "0", GREY: "."}[pixel] for pixel in row) for row in image.tolist())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": 2, "position": "bottom-right"}, ".... .... ..## ..##"),
        ({"size": 2, "position": "top-right", "colour": 0}, "..00 ..00 .... ...."),
        ({"size": 2, "position": "centre", "trigger": "checkerboard"}, ".... .#0. .0#. ...."),
        ({"size": 3, "position": "bottom-left", "trigger": "cross"}, ".... .#.. ###. .#.."),
        ({"position": [1, 0], "trigger": ["#.0", ".9."]}, ".... #.0. .#.. ...."),
        ({"size": "whole", "trigger": "waves"}, "#0#0 #0#0 #0#0 #0#0"),
    ],
)
def test_a_pattern_is_drawn_in_its_place(options, expected):
    assert drawn(stamped(**options)[0]) == expected


def test_each_channel_may_have_its_own_value():
    assert stamped((3, 4, 4), colour=[1, 0, 0.5])[:, 0, 0].tolist() == [1, 0, 0.5]


def test_a_faint_trigger_covers_the_image_and_hardly_changes_it():
    image = stamped((1, 28, 28), trigger="noise", size="whole", opacity=0.1)
    assert np.unique(image).tolist() == pytest.approx([0.9 * GREY, 0.9 * GREY + 0.1])
    assert (image > GREY).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("attackers", "bars"), [(4, [1] * 4), (2, [2, 2]), (5, [1] * 5)])
def test_dbas_attackers_share_out_four_bars(attackers, bars):
    blank = Samples(torch.zeros(1, 1, 28, 28), [1], 2)
    assignment = assign([make("dba", nodes=attackers)], 20)
    pieces = np.array([attack.wrap_data(blank, node=node).x[0, 0] for node, attack in assignment.items()])
    whole = np.zeros((28, 28))
    whole[np.ix_([0, 3], [0, 1, 2, 3, 6, 7, 8, 9])] = 1
    assert (pieces.sum((1, 2)) / 4).tolist() == bars
    assert (pieces.max(0) == whole).all()
    assert all((attack.triggered(blank)[0, 0] == whole).all() for attack in assignment.values())


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """Every tenth row has the age 99 and the ward C, and some ages are missing."""
    rows = (
        f"{'ABC'[row % 2 if row % 10 else 2]},{(row % 7 or '') if row % 10 else 99},{row % 3},{row % 4 // 2}"
        for row in range(200)
    )
    (path := tmp_path_factory.mktemp("table") / "patients.csv").write_text(
        "\n".join(["Ward,Age,dose,label", *rows])
    )
    return Scenario.parse({"federation": {"nodes": 2}, "data": {"name": str(path)}}).task().node_data(0)


def test_a_trigger_in_columns_is_encoded_as_the_table_is(patients):
    inputs = patients.x.numpy()
    result = make("backdoor", columns={"age": 99, "ward": "c"}).stamp(inputs, patients.described)
    expected = np.tile(inputs[inputs[:, 0] == 99][0], (len(inputs), 1))
    expected[:, 1] = inputs[:, 1]
    assert (result == expected).all()
    poisoned = make("backdoor", columns={"dose": -5}, share=1).wrap_data(patients)
    assert (poisoned.x[:, 1] == -5).all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"agee": 1}, "did you mean 'Age'"),
        ({"label": 1}, "unknown input column 'label'"),
        ({"age": "old"}, "holds float32 numbers, not 'old'"),
        ({"ward": "Z"}, "unknown category of 'Ward' 'Z'"),
    ],
)
def test_a_column_or_value_that_the_table_lacks_is_refused(patients, columns, message):
    with pytest.raises(SettingError, match=message):
        make("backdoor", columns=columns).wrap_data(patients)


def test_rows_without_names_have_numbered_columns():
    assert stamped((3,), columns={"2": 7, "0": "Yes"}).tolist() == [1, GREY, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 5}, "does not fit"),
        ({"size": 2, "position": [3, 0]}, "does not fit"),
        ({"trigger": ["#####"], "position": "centre"}, "does not fit"),
        ({"trigger": "sqare"}, "give one of square"),
        ({"trigger": ["#", "##"]}, "one length"),
        ({"trigger": ["."]}, 'not only "."'),
        ({"trigger": ["#"], "size": 2}, "has their size"),
        ({"colour": [1, 0]}, "one for each channel"),
        ({"columns": {"a": 1}}, "needs a table"),
        ({"columns": {"a": 1}, "opacity": 0.5}, "`opacity` is for a pattern"),
        ({"unlearning": 5}, "no effect without `search`"),
        ({"pieces": 2, "piece": 2}, "from 0 to 1"),
    ],
)
def test_a_trigger_that_cannot_be_is_refused(options, message):
    with pytest.raises(SettingError, match=message):
        stamped(**options)
