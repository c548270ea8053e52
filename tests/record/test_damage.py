"""A damaged run directory is refused and left as it is, or goes on to what an unbroken run gives."""

import json
import resource
import shutil
import struct
from contextlib import suppress

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save

from hedgerow.common.children import Child
from hedgerow.common.errors import HedgerowError
from hedgerow.experiments.launch import run
from hedgerow.record import RunDirectory, read_run, read_runs
from hedgerow.record.tensors import read_state, write_state
from hedgerow.reports.page import report_of
from hedgerow.scenario import Scenario, override
from tests.damage import variants

BASE = {
    "rounds": 2,
    "federation": {"nodes": 4},
    "model": {"hidden": [2]},
    "training": {"exchange": "gradients", "optimizer": "adam", "client-momentum": 0.5},
    "defence": {"rule": "centered-clipping"},
    "attack": [{"name": "constant", "nodes": 1}],
}
PEERS = {"federation.mode": "decentralized", "defence.rule": "krum"}
CHECKPOINT, ROUNDS, MODEL = "checkpoint.safetensors", "rounds.jsonl", "model.safetensors"
SUMMARY, SCENARIO = "summary.json", "scenario.toml"


def scenario(changes=None):
    return Scenario.parse(override(BASE, {"threads": 1} | (changes or {})))


def contents(path):
    return {file.name: file.read_bytes() for file in path.glob("[!.]*") if file.is_file()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    kinds = {"short": {}, "twin": {}, "long": {"rounds": 3}, "median": {"defence.rule": "median"}}
    for name, changes in (kinds | {"peers": PEERS}).items():
        run(scenario(changes), folder / name)
    return folder


@pytest.fixture
def short(runs, tmp_path):
    return shutil.copytree(runs / "short", tmp_path / "run")


def refusal(path, changes=None):
    before = contents(path)
    with pytest.raises(HedgerowError) as error:
        run(scenario({"rounds": 3} | (changes or {})), path, resume=True)
    assert contents(path) == before
    return str(error.value)


def mutations(data, count):
    """`data` cut short or with one bit flipped, as often in its first 1,500 bytes as anywhere."""
    random = np.random.default_rng(0)
    for number in range(count):
        at = random.integers(len(data) if number % 2 else min(len(data), 1500))
        flipped = bytes([data[at] ^ 1 << random.integers(8)])
        yield data[:at] if number % 5 == 0 else data[:at] + flipped + data[at + 1 :]


@pytest.mark.parametrize("name", [CHECKPOINT, ROUNDS, SUMMARY, SCENARIO])
def test_a_damaged_file_never_changes_what_is_resumed(short, name):
    def resumed():
        with RunDirectory.open(short, scenario({"rounds": 3}), resume=True, runtime="local") as directory:
            return directory.take_checkpoint(), contents(short)

    expected, refused = resumed(), 0
    for data in mutations(expected[1][name], 60):
        (short / name).write_bytes(data)
        try:
            np.testing.assert_equal(resumed(), expected)
        except HedgerowError as error:
            assert str(short) in str(error)
            assert contents(short) == expected[1] | {name: data}
            refused += 1
    assert refused > 20


def header(table, padding=0):
    text = json.dumps(table).encode()
    return struct.pack("<Q", len(text)) + text + bytes(padding)


def tensor(dtype, shape, size):
    return header({"round": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}, min(size, 99))


FORGERIES = {
    "empty": lambda _: b"",
    "no arrays": lambda _: save({}),
    "huge header": lambda _: struct.pack("<Q", 2**62) + b"{}",
    "huge array": lambda _: tensor("F32", [2**40], 2**42),
    "huge and empty": lambda _: tensor("F32", [0, 2**63], 0),
    "many dimensions": lambda _: tensor("U8", [1] * 99, 1),
    "bfloat16": lambda _: tensor("BF16", [1], 2),
    "float8": lambda _: tensor("F8_E4M3", [1], 1),
    "lost key": lambda state: save({key: a for key, a in state.items() if not key.endswith("/mean")}),
    "other shape": lambda state: save(state | {"strategy/optimizer/mean": np.zeros(1, np.float32)}),
    "other type": lambda state: save(state | {"round": state["round"].view(np.float64)}),
    "other round": lambda state: save(state | {"round": np.array(1)}),
    "many checksums": lambda state: save(state | {"checksum": np.zeros(3)}),
}


@pytest.mark.parametrize("case", FORGERIES)
def test_a_checkpoint_that_was_not_written_so_is_refused(short, case):
    (short / CHECKPOINT).write_bytes(FORGERIES[case](load_file(short / CHECKPOINT)))
    assert f"{CHECKPOINT} is damaged" in refusal(short)


@pytest.mark.parametrize(("other", "cause"), [("median", "another defence.rule"), ("twin", "does not hold")])
def test_another_runs_checkpoint_is_refused(runs, short, other, cause):
    shutil.copy(runs / other / CHECKPOINT, short)
    assert cause in refusal(short)


def test_editing_the_runs_own_scenario_does_not_change_its_rule(runs, short):
    shutil.copy(runs / "median" / SCENARIO, short)
    assert "another defence.rule" in refusal(short, {"defence.rule": "median"})


def test_a_model_is_never_trained_again_over_a_lost_checkpoint(short):
    (short / CHECKPOINT).unlink()
    assert "no checkpoint.safetensors" in refusal(short)


@pytest.mark.parametrize(
    "change", [lambda data: data + b"\0\0\0\n{", lambda data: data.replace(b"\n", b"\r\n")]
)
def test_debris_after_the_checkpoint_and_windows_line_ends_do_no_harm(runs, short, change):
    (short / ROUNDS).write_bytes(change((short / ROUNDS).read_bytes()))
    run(scenario({"rounds": 3}), short, resume=True)
    assert len(read_run(short).rounds) == 3
    assert contents(short)[MODEL] == contents(runs / "long")[MODEL]


def test_a_damaged_model_is_noticed_and_a_lost_one_is_written_again(short):
    whole = contents(short)
    (short / MODEL).write_bytes(whole[MODEL][:-1] + b"?")
    assert "not the model that the run ended with" in refusal(short, {"rounds": 2})
    (short / MODEL).unlink()
    run(scenario(), short, resume=True)
    assert contents(short) == whole


def test_state_is_private_and_comes_back_as_it_went(tmp_path):
    state = {"a/b": np.ones((2, 3)).T, "none": np.ones((0, 2)), "one": np.array(True)}
    (tmp_path / ".state.draft").touch(0o644)
    write_state(tmp_path / "state", state, {"node": 1})
    np.testing.assert_equal(read_state(tmp_path / "state"), (state, {"node": 1}))
    assert not (tmp_path / "state").stat().st_mode & 0o077


def short_of_memory(file, spare):
    """What writing and then reading 100 MB raise, with `spare` bytes of memory left."""
    write_state(file, state := {"weights": np.ones(100_000_000, np.uint8)}, {})
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + spare,) * 2)
    with pytest.raises(HedgerowError) as writing:
        write_state(file, state, {"later": True})
    with pytest.raises(MemoryError):
        read_state(file)
    return str(writing.value)


@pytest.mark.parametrize("spare", [50_000_000, 150_000_000])
def test_a_checkpoint_that_does_not_fit_in_memory_is_named_and_the_last_one_kept(tmp_path, spare):
    file, quiet = tmp_path / CHECKPOINT, {"RUST_BACKTRACE": "0"}  # printing one would hang without memory
    with Child(f"{__name__}:short_of_memory", file, spare, environment=quiet) as child:
        error = child.result()
    assert error == f"cannot write {file}: this machine has too little memory. It needs 200 MB more"
    assert read_state(file)[1] == {}


@pytest.mark.parametrize("name", [ROUNDS, SUMMARY])
@pytest.mark.parametrize("kind", ["short", "peers"])
def test_whatever_the_readers_accept_can_be_reported(runs, tmp_path, kind, name):
    path, accepted = shutil.copytree(runs / kind, tmp_path / "run"), 0
    whole = (path / name).read_text()
    *before, last = whole.splitlines(True) if name == ROUNDS else [whole]
    for text in ["[" * 100_000, *map(json.dumps, variants(json.loads(last)))]:
        (path / name).write_text("".join(before) + text + "\n")
        with suppress(HedgerowError):
            report_of(read_runs([path] * (1 + (kind == "peers"))))
            accepted += 1
    assert accepted
