"""The Python examples in the first release's manual still run."""

import re
import shutil

import numpy as np
import pytest
from flwr.app import ArrayRecord

from tests.faults.cluster import Command


@pytest.fixture
def examples(released):
    """A page's examples. Between them, the tests here run those of every page."""
    pages = [released / "source" / "README.md", *(released / "source" / "docs").glob("*.md")]
    found = {
        page.stem: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL) for page in pages
    }
    found = {page: blocks for page, blocks in found.items() if blocks}
    assert found.keys() == {"README", "attacks", "data", "extending", "flower", "reports", "rules"}
    return found


def executed(blocks, names):
    for block in blocks:
        exec(block, names)
    return names


def test_strategies_and_attacks(examples):
    names = executed([*examples["README"], *examples["flower"]], {})
    assert names["result"].train_metrics_clientapp[5]["rejected"] == [0, 1]
    wrapping, colluding = examples["attacks"]
    model = [np.zeros(3, np.float32)]
    executed([wrapping], names | {"my_numpy_client": names["Halfway"]()})
    executed(
        [colluding],
        names | {"my_numpy_client": lambda _: names["Halfway"](), "initial_arrays": ArrayRecord(model)},
    )


def test_rules(examples):
    updates = np.array([[1.0]] * 5 + [[99.0]] * 2)
    verdict = executed(examples["rules"], {"updates": updates, "names": list("abcdefg")})["verdict"]
    assert (verdict.update.tolist(), list(verdict.rejected)) == ([1], ["f", "g"])


def test_the_final_model_loads(examples, released, tmp_path, monkeypatch):
    shutil.copytree(released / "whole" / "runs" / "momentum", tmp_path / "runs" / "first")
    monkeypatch.chdir(tmp_path)
    labels = executed(examples["reports"], {})["labels"]
    assert len(labels) == 5 and set(labels) <= set("0123456789")


def test_own_data_rule_and_attack(examples, tmp_path):
    """In a process of its own, since a rule or an attack stays registered."""
    from PIL import Image

    for node, label, number in np.ndindex(4, 2, 5):
        (folder := tmp_path / f"site-{node}" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (200 * label, 9 * node, number)).save(folder / f"{number}.png")
    imports = "from torchvision.datasets import ImageFolder\nfrom torchvision.transforms import ToTensor\n"
    (tmp_path / "sites.py").write_text(imports + examples["data"][0])
    for name, text in zip(("shortest.py", "outlier.py"), examples["extending"], strict=True):
        (tmp_path / name).write_text(text, "utf-8")
    (tmp_path / "s.toml").write_text(
        'rounds = 1\nextensions = ["shortest.py", "outlier.py"]\nfederation.nodes = 4\n'
        'data = { name = "sites:load", root = "." }\ndefence = { rule = "shortest", f = 1 }\n'
        'attack = [{ name = "outlier", nodes = 1, knowledge = "omniscient" }]\n'
    )
    assert "Finished 1 round" in Command(["run", "s.toml", "--out", "run"], tmp_path, tmp_path / "log").exits(
        0
    )
