"""Tables with text and gaps, and the one encoding that all sites give them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from hedgerow.common.errors import SettingError
from hedgerow.tasks.settings import DataSettings
from hedgerow.tasks.task import Task
from tests.tasks.files import task, write

STATED = {"classes": 2, "features": ["age", "ward"], "categories": {"ward": ["east", "west"]}}


def inputs(tmp_path, content, **data):
    return task(write(tmp_path, {"d.csv": content}) / "d.csv", holdout=0, **data).node_data(0).x.numpy()


def passengers(count=120):
    """With the kinds of column that the Titanic's passenger list has."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "PassengerId": range(1, count + 1),
            "Survived": random.integers(0, 2, count),
            "Name": [f'Name{row}, Mr. "{row % 7}"' for row in range(count)],
            "Sex": random.choice(["male", "female"], count),
            "Age": np.where(random.random(count) < 0.2, np.nan, random.integers(1, 80, count)),
            "Ticket": [f"{7 * row**2}" if row % 4 else f"A/5 {row}" for row in range(count)],
            "Booked": [f"{row % 28 + 1}/03/1912" for row in range(count)],
            "Children": random.choice(["0", "1", "2", "3+"], count),
            "Insured": random.choice(["yes", "no", "unknown"], count),
            "Deck": ["A"] * 9 + ["T"] + [None] * (count - 10),
            "Notes": None,
        }
    )


def with_column(tmp_path, name, values, **data):
    frame = pd.DataFrame({"label": [0, 1] * 30, "age": [30, 41, 52] * 20, name: np.resize(values, 60)})
    frame.to_csv(tmp_path / "d.csv", index=False)
    (table := task(tmp_path / "d.csv", **data)).described()
    return table.description()


@pytest.mark.parametrize(
    "name", ["zip", "ZIP Code", "postcode", "home_postal_code", "RegionCode", "icd_code"]
)
def test_digits_under_the_name_of_a_code_are_categories(tmp_path, name):
    found = with_column(tmp_path, name, ["02139", "10001", "94103", ""])
    assert found.categories == {name: ("", "10001", "2139", "94103")}


@pytest.mark.parametrize(
    ("name", "values", "data"),
    [
        ("lines_of_code", [10, 200, 35], {}),
        ("LinesOfCode", [10, 200, 35], {}),
        ("unzip", [10, 200, 35], {}),
        ("zip", [0.5, 0.25, 0.8], {}),
        ("zip", [10, 200, 35], {"fill": {"zip": 0}}),
    ],
)
def test_amounts_under_a_similar_name_stay_numbers(tmp_path, name, values, data):
    found = with_column(tmp_path, name, values, **data)
    assert (found.features, found.categories) == (("age", name), None)


def test_codes_that_differ_in_most_rows_are_left_out(tmp_path):
    assert list(with_column(tmp_path, "zip", np.arange(50) ** 2 + 10_000).left_out) == ["zip"]


def test_each_kind_of_column_is_recognised(tmp_path):
    passengers().to_csv(tmp_path / "d.csv", index=False)
    table = task(tmp_path / "d.csv", label="survived")
    assert table.shape == (2 + 2 + (2 + 8) + (4 + 8) + (2 + 8),)
    found = table.description()
    assert (found.label, found.features) == ("Survived", ("Sex", "Age", "Children", "Insured", "Deck"))
    assert found.categories == {
        "Sex": ("female", "male"),
        "Children": ("0", "1", "2", "3+"),
        "Deck": ("", "a"),
    }
    assert found.gaps == ("Age", "Insured")
    assert found.left_out == {
        "PassengerId": "row numbers",
        "Name": "identifiers or free text",
        "Ticket": "identifiers or free text",
        "Booked": "dates or times",
        "Notes": "no values",
    }


def test_parquet_gives_what_csv_gives(tmp_path):
    frame = passengers()
    frame.to_csv(tmp_path / "d.csv", index=False)
    typed = frame.astype({"Age": "Int64", "Sex": "category", "Survived": float}).set_index("PassengerId")
    typed["Booked"] = pd.to_datetime(frame["Booked"], dayfirst=True).to_numpy()
    typed.to_parquet(tmp_path / "d.parquet")
    text, binary = (task(tmp_path / name, label="Survived").node_data(0) for name in ("d.csv", "d.parquet"))
    assert (text.x.tolist(), text.y.tolist()) == (binary.x.tolist(), binary.y.tolist())
    write(tmp_path, {"d.parquet": (tmp_path / "d.parquet").read_bytes()[:-9]})
    with pytest.raises(SettingError, match=r"cannot read .* as a Parquet file"):
        task(tmp_path / "d.parquet").node_data(0)


@pytest.mark.parametrize("gap", ["", "NA", " n/a", "?", "NaN", "None", "Infinity", "-inf", "#DIV/0!", "-"])
def test_a_gap_is_filled_and_flagged(tmp_path, gap):
    x = inputs(tmp_path, f"a,label\n1,x\n{gap},y\n9,x\n4,y")
    assert x.tolist() == [[1, 0], [4, 1], [9, 0], [4, 0]]


def test_categories_match_however_they_were_typed(tmp_path):
    x = inputs(tmp_path, "age,ward,label\n1, EAST,0\n2,West.,1\n3,Köln,0\n4,ko\u0308ln,1\n5,Bonn,0", **STATED)
    assert x[:, :3].tolist() == [[1, 1, 0], [2, 0, 1], [3, 0, 0], [4, 0, 0], [5, 0, 0]]
    assert np.linalg.norm(x[:, 3:], axis=1) == pytest.approx([0, 0, 1, 1, 1])
    assert x[2, 3:].tolist() == x[3, 3:].tolist() != x[4, 3:].tolist()


def test_the_hash_is_the_same_on_every_machine_and_in_every_version(tmp_path):
    x = inputs(tmp_path, "ward,label\nabc,0\nabc,1", categories={"ward": []})
    assert (x[0] > 0).tolist() == [1, 0, 1, 1, 1, 0, 1, 0]  # SHA-256 of "abc" begins with 0xba


def test_numbers_can_be_stated_to_be_categories(tmp_path):
    x = inputs(tmp_path, "zone,label\n01,0\n2.0,1", categories={"zone": [1, 2]})
    assert x[:, :2].tolist() == [[1, 0], [0, 1]]


def test_a_column_is_of_one_kind_at_all_sites(tmp_path):
    write(tmp_path, {"0.csv": "n,label\n" + "0,a\n1,b\n" * 5, "1.csv": "n,label\n" + "1,a\nmany,b\n" * 5})
    sites = task(tmp_path / "{node}.csv", 2, holdout=0)
    assert sites.described().categories == {"n": ("0", "1", "many")}
    assert sites.node_data(0).x[1].tolist() == sites.node_data(1).x[0].tolist()


def test_what_one_site_holds_cannot_change_what_another_reads(tmp_path, caplog):
    sample = "age,ward,label\n" + "30,east,0\n50,west,1\n" * 5
    liar = "ward,age,label\n" + "".join(f"w{row},1e30,0\n" for row in range(500))
    write(tmp_path, {"sample.csv": sample, "honest.csv": "age,ward,label\n,east,0", "liar.csv": liar})
    server = task(tmp_path / "elsewhere/{node}.csv", 2, test=tmp_path / "sample.csv")
    job = DataSettings.parse(server.described().table())
    (tmp_path / "sample.csv").unlink()
    honest, other = (
        Task(job.located(tmp_path / name), server.model, nodes=2, seed=0).node_data(0).x
        for name in ("honest.csv", "liar.csv")
    )
    assert honest.tolist() == [[50, 1, 0, *[0] * 8]]
    assert other.shape == (500, 11)
    assert "liar.csv has no listed category in column 'ward'" in caplog.text


def test_an_operator_without_a_sample_states_the_columns(tmp_path):
    server = task(tmp_path / "elsewhere/{node}.csv", 2, **STATED)
    own = write(tmp_path, {"own.csv": "ward,age,label\nwest,2,0\nwest,,1\neast,4,1"}) / "own.csv"
    site = Task(server.described().located(own), server.model, nodes=2, seed=0).node_data(0)
    assert server.shape == (11,)
    assert site.x[:, :3].tolist() == [[2, 0, 1], [3, 0, 1], [4, 1, 0]]


def test_a_site_with_text_where_the_job_has_numbers_is_told_what_to_state(tmp_path):
    with pytest.raises(SettingError, match=r"'east' in column 'ward' is not a number.*data\.categories"):
        inputs(tmp_path, "ward,label\neast,0\nwest,1", classes=2, features=["ward"], shape=[1])


@pytest.mark.parametrize("key", [{"categories": {"wrad": []}}, {"gaps": ["aeg"]}, {"fill": {"aeg": 1}}])
def test_a_misspelt_column_is_refused(tmp_path, key):
    with pytest.raises(SettingError, match=rf"data\.{next(iter(key))}: no input.* is called"):
        inputs(tmp_path, "age,ward,label\n1,east,0\n2,west,1", **key)


def test_pandas_is_not_loaded_to_describe_a_table_that_is_elsewhere():
    code = f"""
import sys
from hedgerow.tasks.task import DataSettings, ModelSettings, Task
assert Task(DataSettings(name="absent.csv", **{STATED}), ModelSettings(), nodes=2, seed=0).shape == (11,)
assert not {{"pandas", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
