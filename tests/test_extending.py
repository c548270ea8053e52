"""The examples of docs/extending.md, as a user saves and runs them."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import hedgerow as package
from tests.commands import hedgerow

PAGE = (Path(__file__).parent.parent / "docs" / "extending.md").read_text("utf-8")
FILES = dict(re.findall(r", in `([\w.]+)`[^\n]*:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, "utf-8")
    return tmp_path


def test_a_users_rule_meets_their_attack(folder):
    """As processes, so that the attacker has to find its code in its kit."""
    _, *command = shlex.split(re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1])
    hedgerow(*command, "--runtime", "processes", cwd=folder)
    rounds = [json.loads(line) for line in (folder / "runs/mine/rounds.jsonl").read_text().splitlines()]
    assert [list(line["reasons"]) for line in rounds] == [["node-2"]] * 3
    assert all("among the 1 longest" in line["reasons"]["node-2"]["detail"] for line in rounds)


def test_the_same_files_extend_the_package(folder):
    copy = folder / "hedgerow"
    shutil.copytree(Path(package.__file__).parent, copy, ignore=shutil.ignore_patterns("*.nb?"))
    shutil.move(folder / "shortest.py", copy / "rules")
    shutil.move(folder / "outlier.py", copy / "attacks" / "catalogue")
    listed = hedgerow("list", cwd=folder)
    assert re.search(r"shortest +The mean of the n", listed)
    assert re.search(r"outlier +Exaggerates.*\s+options: stretch", listed)
