"""Nodes with valid certificates that break the protocol."""

import logging
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat

import grpc
import numpy as np
import pytest
from flwr.app import Message, RecordDict

from hedgerow.network import GrpcGrid, flower, grid_server, wire
from hedgerow.network.batch import RECEIVING_SLOTS, SENDING_BYTES
from hedgerow.network.wire import Signal
from tests.grids import eventually, issue, record
from tests.network.liar import Liar, echo, head


def holding(size):
    return Message(RecordDict({"arrays": record({"w": np.ones(size, np.uint8)})}), 0, "train")


class Stage:
    """A Grid for four nodes, which a test plays by hand."""

    def __init__(self, folder, stack):
        server, roster, self._credentials = issue(folder, 4)
        self._stack = stack
        self._pool = stack.enter_context(ThreadPoolExecutor(8))
        self.grid = GrpcGrid("127.0.0.1:0", server, roster)
        stack.callback(self.grid.close, finished=False)

    def liar(self, node=0, **options):
        return self._stack.enter_context(Liar(self.grid.port, self._credentials[node], **options))

    def traffic(self):
        return list(self.grid._server.traffic.values())

    def batch(self):
        """That of the requests which await their replies."""
        links = list(self.grid._server.links.values())
        return next(request.batch for link in links for request in link._asked.copy().values())

    def messages(self, nodes, size=10):
        content = RecordDict({"arrays": record({"w": np.ones(size, np.uint8)})})
        return [Message(content, node, "train", group_id="1") for node in nodes]

    def ask(self, nodes=(0,), size=10, timeout=60):
        return self._pool.submit(self.grid.send_and_receive, self.messages(nodes, size), timeout=timeout)


@pytest.fixture
def stage(tmp_path):
    with ExitStack() as stack:
        yield Stage(tmp_path, stack)


@pytest.mark.parametrize(
    ("lie", "cause"),
    [
        (lambda serial, frames: [frames[0][:9]], "cut short"),
        (lambda serial, frames: [b""], "cut short"),
        (lambda serial, frames: [wire.frames(head(serial, 999), holding(1))[0]], "cut short"),
        (lambda serial, frames: repeat(Signal.PONG.value), "cut short"),
        (lambda serial, frames: repeat(Signal.PING.value), "cut short"),
        (lambda serial, frames: [head(serial + 1)], "replied to nothing"),
        (lambda serial, frames: [head(serial, 2**64 - 1, 2**64 - 1)], "over the limit"),
        (lambda serial, frames: [frames[0], frames[1] + b"!"], "does not match"),
        (lambda serial, frames: [head(serial) + b"\xff" * 99], "cannot be read"),
        (lambda serial, frames: [head(serial, *[0] * 100_000) + frames[0][20:]], "miscounts"),
    ],
)
def test_a_broken_frame_ends_the_link_and_fails_the_request_at_once(stage, lie, cause):
    liar = stage.liar().join()
    asked = stage.ask()
    serial, request = liar.request()
    liar.send(lie(serial, echo(serial, request)))
    assert cause in liar.ending()
    (reply,) = asked.result()
    assert reply.has_error()
    assert stage.grid.get_node_ids() == []


def test_a_node_cannot_answer_twice_or_for_another(stage):
    liar, other = stage.liar(0).join(), stage.liar(1).join()
    asked = stage.ask([0, 1])
    (serial, _), (others_serial, others_request) = liar.request(), other.request()
    liar.send(echo(serial, others_request) + echo(others_serial, others_request))  # both say "from node 1"
    assert "replied to nothing" in liar.ending()
    other.send(echo(others_serial, others_request) * 2)
    assert "replied twice" in other.ending()
    assert [(reply.metadata.src_node_id, reply.has_content()) for reply in asked.result()] == [
        (0, True),
        (1, True),
    ]


def test_damaged_frames_never_crash_or_hang_the_grid(stage, caplog):
    caplog.set_level(logging.DEBUG, "hedgerow.network.link")
    random, accepted = np.random.default_rng(0), 0
    for _ in range(120):
        with stage.liar().join() as liar:
            asked = stage.ask()
            frames = [bytearray(frame) for frame in echo(*liar.request())]
            for position in random.integers(len(frames[0]), size=random.integers(1, 4)):
                frames[0][position] = random.integers(256)
            liar.send([*map(bytes, frames), b"the end"])
            assert liar.ending()
            (reply,) = asked.result()
            assert (reply.metadata.src_node_id, reply.metadata.group_id) == (0, "1")
            accepted += reply.has_content()
    assert 5 < accepted < 115
    assert {entry.exc_info[0] for entry in caplog.records if entry.exc_info} == {wire.WireError}


def test_requests_do_not_pile_up_for_a_node_that_never_reads(stage):
    stage.liar().join()
    tracemalloc.start()
    try:
        for _ in range(20):
            assert stage.ask(size=20_000_000, timeout=0.02).result() == []
        assert (stage.grid.get_node_ids(), stage.grid.connected()) == ([], [0])
        assert tracemalloc.get_traced_memory()[0] < 70e6
    finally:
        tracemalloc.stop()


def test_a_node_that_answers_without_reading_is_late(stage):
    liar = stage.liar().join()
    asked = stage.ask(size=60_000_000, timeout=1)
    serial = wire.Incoming(next(liar.call)).serial
    liar.send(echo(serial, stage.messages([0])[0]))
    assert asked.result() == []
    assert stage.grid.get_node_ids() == []


def test_nodes_that_stall_in_a_large_reply_hold_no_one_up(stage):
    *stallers, honest = (stage.liar(node).join() for node in range(4))
    replies = stage.grid.stream(stage.messages(range(4), 6_000_000), 60)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, replies)
        for staller in stallers:
            staller.send(echo(*staller.request())[:2])
        eventually(lambda: sum(t.bytes_received > wire.FRAME for t in stage.traffic()) >= RECEIVING_SLOTS)
        honest.send(echo(*honest.request()))
        assert first.result(20).metadata.src_node_id == 3


def test_large_replies_wait_for_a_slow_strategy(stage, monkeypatch):
    monkeypatch.setattr("hedgerow.network.batch.PACE_SECONDS", 60)  # a busy machine is not a slow sender
    nodes = [stage.liar(node).join() for node in range(4)]
    replies = stage.grid.stream(stage.messages(range(4), 6_000_000), 60)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, replies)
        for node in nodes:
            node.send(echo(*node.request()))
        first.result()
    eventually(lambda: len(stage.batch().receiving._waiters or ()) == 2)
    assert sum(link.messages_received for link in stage.traffic()) <= 2
    assert len(list(replies)) == 3


def test_nodes_that_never_read_hold_up_no_ones_request(stage, monkeypatch):
    monkeypatch.setattr("hedgerow.network.batch.SENDING_BYTES", wire.FRAME)  # one turn
    *_, honest = (stage.liar(node).join() for node in range(3))
    stage.ask(range(3), size=30_000_000)
    assert honest.request()[1].metadata.dst_node_id == 2


def test_streams_that_never_close_do_not_pile_up(stage):
    """The Grid cannot finish closing a stream whose node leaves part of a request unread."""
    for _ in range(grid_server.MAX_STREAMS):
        liar = stage.liar().join()
        asked = stage.ask(size=60_000_000)
        next(liar.call)
        # A write that has stalled gives up its slot.
        eventually(lambda: stage.batch().sending._value == SENDING_BYTES // wire.FRAME)
        liar.send([b"nonsense"])
        assert asked.result()[0].error.code == flower.NODE_GONE
    assert "too many streams" in stage.liar().ending()


def test_a_node_that_keeps_knocking_cannot_flood_the_log(stage, caplog):
    for _ in range(10):
        liar = stage.liar(version="0" * 1000)
        assert "match the releases" in liar.ending()
        assert liar.call.code() == grpc.StatusCode.PERMISSION_DENIED
    assert caplog.messages == ["refused node-0: it speaks protocol 000000000, not 2; match the releases"]


def test_frames_that_could_inflate_are_refused(stage):
    assert "'gzip' is disabled" in stage.liar(compression=grpc.Compression.Gzip).ending()


def test_closing_fails_what_is_pending_and_leaves_the_grid_safe_to_ask(stage):
    liar = stage.liar().join()
    asked = stage.ask(timeout=None)
    liar.request()
    stage.grid.close(finished=False)
    assert asked.result(20)[0].has_error()
    eventually(lambda: stage.grid.connected() == [])
    assert stage.ask(timeout=None).result(20)[0].has_error()
