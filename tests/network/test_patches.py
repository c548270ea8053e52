"""Records written against others, and decoders that are given damaged and hostile ones."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st

from hedgerow.network import flower
from hedgerow.network.compression import patches
from hedgerow.network.compression.exchange import ModelCache, Parcel, Rounding
from hedgerow.network.compression.patches import Op, Patch, size_of
from hedgerow.network.compression.replies import ReplyRounder, compact, expand
from hedgerow.network.compression.rounding import is_roundable
from hedgerow.network.wire import WireError
from tests.grids import named, record

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((20, 30), np.float32)
ARRAYS = [
    *map(Array, (WEIGHTS, WEIGHTS + 1, WEIGHTS * 0, WEIGHTS * -0.0, np.asfortranarray(WEIGHTS))),
    *map(Array, (np.array(7), np.array(7.0), np.zeros(0), np.ones(20_000), np.arange(20_000.0))),
    Array("", (), "numpy.ndarray", Array(WEIGHTS).data),
    Array("tree", (3,), "xgboost", b"not NumPy"),
]
RECORDS = st.dictionaries(st.sampled_from(["", "0", "0/a", "b", "c"]), st.sampled_from(ARRAYS))


@given(RECORDS, RECORDS)
def test_any_reply_is_read_back_byte_for_byte(sent, returned):
    travelling = compact(RecordDict({"reply": ArrayRecord(returned)}), {"request": sent})
    assert list(expand(travelling, {"request": sent})["reply"].items()) == list(returned.items())


def test_an_unchanged_array_or_one_of_zeros_costs_a_byte():
    sent = dict(record({"frozen": WEIGHTS, "no gradient": WEIGHTS, "counter": 3.0, "head": np.ones(5)}))
    reply = record(
        {"frozen": WEIGHTS, "no gradient": np.zeros_like(WEIGHTS), "counter": 4, "head": np.arange(5.0)}
    )
    assert size_of(compact(RecordDict({"arrays": reply}), {"arrays": sent})["arrays"]) == 4 + 8 + 40


@pytest.mark.parametrize(
    "array",
    [
        WEIGHTS[0],
        abs(WEIGHTS),
        np.triu(np.full((30, 30), -1e9)),
        (WEIGHTS * 99).astype(int),
        (WEIGHTS * 99).astype(int) * 0.1 * 10,
        WEIGHTS * 1j,
    ],
    ids=["bias", "variances", "mask", "integers", "averaged integers", "complex"],
)
def test_only_weights_are_rounded(array):
    assert is_roundable(Array(WEIGHTS)) and not is_roundable(Array(array))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("is_gradient", [False, True])
def test_the_errors_of_many_nodes_replies_cancel(dtype, is_gradient):
    sent, update = WEIGHTS.astype(dtype), 0.1 * WEIGHTS[::-1]
    reply = (update if is_gradient else sent + update).astype(dtype)
    got = np.array([ReplyRounder(1, node).rounded([reply], [sent])[0] for node in range(100)])
    assert got.dtype == dtype
    one, mean = (
        np.linalg.norm(each - reply) / np.linalg.norm(update) for each in (got[0], got.mean(0, float))
    )
    assert 0.6 < one < 0.85 and mean < 0.09


def damaged(content, random):
    """`content` with a few bytes of one array changed, cut off or added."""
    content = flower.copied(content)
    arrays = list(content["arrays"].values())
    victim = arrays[random.integers(len(arrays))]
    data = bytearray(victim.data or b"?")
    for _ in range(random.integers(1, 4)):
        data[random.integers(min(len(data), random.choice([8, 140, 9999])))] = random.choice(
            [*range(9), 57, 255]
        )
    victim.data = bytes(
        [data, data, data[: random.integers(len(data))], data + bytes(12)][random.integers(4)]
    )
    return content


@pytest.mark.filterwarnings("error")
def test_a_damaged_reply_is_refused_or_has_the_size_of_the_request():
    before = {"a": WEIGHTS, "b": WEIGHTS, "n": 3.0, "bias": np.ones(3), "text": np.array(["ab"])}
    sent = {"arrays": dict(record(before))}
    reply = RecordDict({"arrays": record(before | {"b": WEIGHTS * 1.1, "n": 4, "bias": np.zeros(3)})})
    travelling, random, read = compact(reply, sent, ReplyRounder(2, 0)), np.random.default_rng(0), 0
    for _ in range(2000):
        with suppress(WireError):
            arrays = expand(damaged(travelling, random), sent)["arrays"]
            assert size_of(arrays) <= size_of(sent["arrays"]) and named(arrays).keys() <= before.keys()
            read += 1
    assert 200 < read < 1800


@pytest.mark.filterwarnings("error")
def test_a_damaged_request_is_refused_and_the_node_then_holds_nothing():
    flower.current_run()
    rounding, random, read = Rounding(2), np.random.default_rng(0), 0
    for step in range(3):
        arrays = record({"w": WEIGHTS * (1 + step / 10), "bias": np.full(3, step)})
        message = Message(RecordDict({"arrays": arrays}), 0, "train")
        chain, _ = Parcel(message, rounding).content_for(())
    assert len(patches.from_record(chain["arrays"])[1]) == 3
    for _ in range(1000):
        cache = ModelCache()
        try:
            opened = cache.open(flower.restamp(message, damaged(chain, random)))
        except WireError:
            assert not cache.digests
        else:
            assert size_of(opened.message.content["arrays"]) < 8 * size_of(chain["arrays"])
            read += 1
    assert 100 < read < 900


@pytest.mark.parametrize(("records", "chain"), [(1000, 1), (1, 2), (1, 1000)])
def test_a_short_reply_cannot_make_many_models(records, chain):
    sent = {"arrays": dict(record({"w": np.ones(1_000_000, np.uint8)}))}
    zeros = patches.to_record("arrays", [Patch(bytes([Op.ZEROS]))] * chain)
    tracemalloc.start()
    try:
        with pytest.raises(WireError):
            expand(RecordDict(dict.fromkeys(map(str, range(records)), zeros)), sent)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()
