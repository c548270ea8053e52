"""Fetching a job's results, which come in one stream."""

import os

import pytest

from hedgerow.common.errors import HedgerowError
from hedgerow.jobs.queue import ResultFile
from hedgerow.network import wire
from hedgerow.server.control import Control


@pytest.fixture
def results(kits, operator):
    operator.cancel(operator.submit(kits.scenario))
    return kits.folder.parent / "queue" / "1" / "results"


def test_files_of_any_size_arrive_whole_and_keep_their_privacy_and_dates(operator, results, tmp_path):
    contents = {"empty": b"", "runs/a/large": bytes(range(256)) * (wire.FRAME // 100), "secret": b"{}"}
    (results / "runs" / "a").mkdir(parents=True)
    for name, content in contents.items():
        (results / name).write_bytes(content)
    (results / "secret").chmod(0o600)
    os.utime(results / "empty", (1e9, 1e9))
    operator.fetch(1, out := tmp_path / "out")
    assert {name: (out / name).read_bytes() for name in contents} == contents
    assert [bool((out / name).stat().st_mode & 0o077) for name in contents] == [True, True, False]
    assert (out / "empty").stat().st_mtime == 1e9


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("../stray", 2, "outside"), ("", 2, "outside"), ("a", 1, "changed"), ("a", 3, "changed")],
)
def test_a_wrong_stream_leaves_nothing_behind(operator, results, tmp_path, monkeypatch, name, size, cause):
    frames = [ResultFile(name=name, size=size, private=False, modified=0).encode(), b"ab"]
    monkeypatch.setattr(Control, "_files", lambda *_: frames)
    (tmp_path / "home").mkdir()
    with pytest.raises(HedgerowError, match=cause):
        operator.fetch(1, tmp_path / "home" / "out")
    assert list((tmp_path / "home").iterdir()) == []
