from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Array, ConfigRecord, Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hedgerow.network import flower, wire
from hedgerow.network.arrays import pack, unpack, view
from tests.grids import named, record


def message_of(**records):
    flower.current_run()
    return Message(RecordDict(records), 3, "train", group_id="7")


def received(head, body):
    incoming = wire.Incoming(head)
    for frame in body:
        incoming.feed(frame)
    return incoming


@given(
    arrays.arrays(
        arrays.scalar_dtypes().filter(lambda d: d.kind in "biuf"), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_arrays_are_packed_as_flower_packs_them(array):
    packed = pack(["a"], [array])
    assert packed["a"] == Array(array)
    np.testing.assert_array_equal(unpack(packed)[0], array, strict=True)


@given(st.lists(st.sampled_from([0, 1, 1000, wire.FRAME - 128, wire.FRAME, 2 * wire.FRAME + 5]), max_size=4))
def test_a_message_survives_the_wire(sizes):
    sent = {
        str(index): np.random.default_rng(index).integers(0, 255, size, np.uint8)
        for index, size in enumerate(sizes)
    }
    message = message_of(model=record(sent), config=ConfigRecord({"round": 7}))
    head, *body = wire.frames(wire.head_frame(message, 9), message)
    assert bool(body) == (sum(sizes) > 4000)
    incoming = received(head, body)
    assert (incoming.serial, incoming.missing) == (9, 0)
    arrived = incoming.message()
    np.testing.assert_equal(named(arrived.content["model"]), sent)
    assert (arrived.content["config"]["round"], arrived.metadata.group_id) == (7, "7")


@pytest.mark.parametrize(("size", "frames"), [(1000, 1), (wire.FRAME // 2, 2)])
def test_only_a_short_body_is_copied_for_each_of_many_nodes(size, frames):
    message = message_of(model=record({"a": np.arange(size).astype(np.uint8)}))
    head, shared = wire.head_frame(message, 9), list(wire.body_frames(message))
    alone, to_many = list(wire.frames(head, message)), list(wire.frames(head, message, shared))
    assert (len(alone), len(to_many)) == (1, frames)
    assert (to_many[-1] is shared[0]) == (frames == 2)
    for first, *body in (alone, to_many):
        assert received(first, body).message().content["model"] == message.content["model"]


def test_damaged_bytes_raise_only_wire_and_value_errors():
    message = message_of(model=record({"a": np.ones((2, 3))}), config=ConfigRecord({"round": 7}))
    frames, random, refused = (
        [wire.head_frame(message, 1), *wire.body_frames(message)],
        np.random.default_rng(0),
        0,
    )
    for _ in range(3000):
        damaged = [bytearray(frame) for frame in frames]
        victim = damaged[random.integers(2)]
        victim[random.integers(len(victim))] = random.integers(256)
        del victim[len(victim) if random.random() < 0.8 else random.integers(len(victim)) :]
        refused += 1
        with suppress(wire.WireError, ValueError):
            for arrays_record in (
                received(bytes(damaged[0]), [bytes(damaged[1])]).message().content.array_records.values()
            ):
                list(map(view, arrays_record.values()))
            refused -= 1
    assert 1000 < refused < 3000


def test_the_head_has_a_limit():
    with pytest.raises(wire.WireError, match="limit"):
        wire.head_frame(message_of(config=ConfigRecord({"blob": bytes(wire.FRAME)})), 1)
