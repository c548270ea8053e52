"""The wire format: Flower messages cut into frames of at most `FRAME` bytes.

A message is a head frame, then its arrays' bytes end to end in body frames. The head holds a serial number,
which the reply repeats, each array's size, and Flower's protobuf of the message without those bytes. So a
receiver knows whether it wants a message before it has buffered any of it. Between messages, a frame of one
byte is a signal.
"""

import struct
from collections.abc import Iterator
from enum import Enum

from flwr.app import Array, ArrayRecord, Message, RecordDict

from hedgerow.errors import HedgerowError
from hedgerow.network import flower

VERSION = "1"
VERSION_KEY = "hedgerow-protocol"
SERVICE, METHOD = "hedgerow.Grid", "Join"
FRAME = 1 << 20

_PREFIX = struct.Struct("<QI")  # serial number, number of arrays


class Signal(bytes, Enum):
    WELCOME = b"W"
    PING = b"?"
    PONG = b"!"
    FINISHED = b"F"


class WireError(HedgerowError):
    """A message does not fit the wire format."""


def head_frame(message: Message, serial: int) -> bytes:
    sizes = [len(array.data) for array in _arrays(message)]
    if sizes:
        message = flower.restamp(message, _hollow(message.content))
    frame = (
        _PREFIX.pack(serial, len(sizes)) + struct.pack(f"<{len(sizes)}Q", *sizes) + flower.to_bytes(message)
    )
    if len(frame) > FRAME:
        raise WireError(f"a message holds {len(frame):,} bytes outside its arrays; the limit is {FRAME:,}")
    return frame


def body_frames(message: Message) -> Iterator[bytes]:
    pieces: list[memoryview] = []
    room = FRAME
    for array in _arrays(message):
        rest = memoryview(array.data)
        while rest:
            pieces.append(rest[:room])
            rest, room = rest[room:], room - len(pieces[-1])
            if not room:
                yield b"".join(pieces)
                pieces, room = [], FRAME
    if pieces:
        yield b"".join(pieces)


class Incoming:
    """A message on its way in. Give it body frames while any bytes are `missing`."""

    def __init__(self, head: bytes) -> None:
        try:
            self.serial, count = _PREFIX.unpack_from(head)
            sizes = struct.unpack_from(f"<{count}Q", head, _PREFIX.size)
        except struct.error:
            raise WireError("a message's head is cut short") from None
        self.size = self.missing = sum(sizes)
        self._skeleton = head[_PREFIX.size + 8 * count :]
        self._sizes: tuple[int, ...] = sizes
        self._done: list[bytes] = []
        self._pieces: list[memoryview] = []
        self._held = 0

    def skip(self, frame: bytes) -> None:
        """Pass over a body frame without keeping it."""
        if len(frame) != min(FRAME, self.missing):
            raise WireError("a frame's length does not match its message's head")
        self.missing -= len(frame)

    def feed(self, frame: bytes) -> None:
        self.skip(frame)
        rest = memoryview(frame)
        while rest:
            wanted = self._sizes[len(self._done)] - self._held
            self._pieces.append(rest[:wanted])
            self._held += len(self._pieces[-1])
            if len(rest) >= wanted:
                self._done.append(b"".join(self._pieces))
                self._pieces, self._held = [], 0
            rest = rest[wanted:]

    def message(self) -> Message:
        """The whole message. This hands over the bytes, so it can be called once."""
        try:
            message = flower.from_bytes(self._skeleton)
        except Exception as error:  # Flower's decoder raises whatever the bytes provoke
            raise WireError("a message's head cannot be read") from error
        arrays = _arrays(message)
        if len(arrays) != len(self._sizes):
            raise WireError("a message's head miscounts its arrays")
        for array, data in zip(arrays, self._done, strict=False):  # empty arrays at the end have no bytes
            array.data = data
        self._done = []
        return message


def _arrays(message: Message) -> list[Array]:
    records = message.content.values() if message.has_content() else ()
    return [array for record in records if isinstance(record, ArrayRecord) for array in record.values()]


def _hollow(content: RecordDict) -> RecordDict:
    """`content` without its arrays' bytes."""
    hollow = RecordDict()
    for key, record in content.items():
        if isinstance(record, ArrayRecord):
            record = ArrayRecord({k: Array(a.dtype, tuple(a.shape), a.stype, b"") for k, a in record.items()})
        hollow[key] = record
    return hollow
