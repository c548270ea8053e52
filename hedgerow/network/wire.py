"""The wire format: Flower messages cut into frames of at most `FRAME` bytes.

A message is a head frame, then its arrays' bytes end to end in body frames. The head holds a serial number,
which the reply repeats, each array's size, and Flower's protobuf of the message without those bytes. So a
receiver knows whether it wants a message before it has buffered any of it. A short body may follow in the
head's own frame. Between messages, a frame of one byte is a signal.
"""

import struct
from collections.abc import Iterable, Iterator
from enum import Enum
from io import BytesIO
from itertools import chain

from flwr.app import Array, ArrayRecord, Message, Metadata, RecordDict

from hedgerow.common.errors import HedgerowError
from hedgerow.network import flower

VERSION = "2"
VERSION_KEY, WINDOW_KEY, MODELS_KEY = "hedgerow-protocol", "hedgerow-window", "hedgerow-models"
SERVICE, METHOD = "hedgerow.Grid", "Join"
FRAME = 1 << 20
MAX_WINDOW = 64
"""The most requests that a node may offer to take at one time."""

CHANNEL_OPTIONS: dict[str, int | str] = {
    "grpc.max_receive_message_length": FRAME,
    "grpc.compression_enabled_algorithms_bitset": 1,  # none, since a small frame could inflate to a huge one
    "grpc.experimental.tcp_max_read_buffer_size": FRAME // 8,  # or each link keeps a whole frame's worth
    "grpc.keepalive_timeout_ms": 30_000,
    # This one ends the link of a frozen process, whose kernel still acknowledges TCP. A ping queues behind
    # the model, so half as long drops healthy nodes on links of 64 kbit/s.
    "grpc.http2.ping_timeout_ms": 60_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
}

_PREFIX = struct.Struct("<QI")  # serial number, number of arrays
_INLINE = 1 << 31  # in the number of arrays: their bytes end this frame
_LONGEST_COPY = FRAME // 16
_MOST_PREALLOCATED = 64 * FRAME  # the most that is set aside for bytes that have yet to come


class Signal(bytes, Enum):
    """A frame of one byte, between messages."""

    WELCOME = b"W"
    PING = b"?"
    PONG = b"!"
    FINISHED = b"F"
    LATE = b"L"
    """A request's deadline has passed."""
    FORGET = b"X"
    """The models that the node holds are of no more use."""


class WireError(HedgerowError):
    """A message does not fit the wire format."""


def check_version(said: object) -> None:
    if said != VERSION:
        raise HedgerowError(f"it speaks protocol {said!s:.9}, not {VERSION}; match the releases")


def outline(message: Message) -> bytes:
    """The part of a head that does not depend on the addressee."""
    body = message.content if message.has_content() else message.error
    blank = Metadata(0, "", 0, 0, "", "", 0.0, 0.0, message.metadata.message_type)
    unaddressed = Message(body, metadata=blank)  # type: ignore[call-overload]
    return _described(unaddressed)


def head_frame(message: Message, serial: int, ready: bytes | None = None) -> bytes:
    """A message's first frame. `ready` is its `outline`, if that is at hand."""
    # Concatenated protobufs parse as one, so the addressee's metadata is simply appended.
    rest = ready + flower.to_bytes(flower.restamp(message, RecordDict())) if ready else _described(message)
    frame = struct.pack("<Q", serial) + rest
    if len(frame) > FRAME:
        raise WireError(f"a message holds {len(frame):,} bytes outside its arrays; the limit is {FRAME:,}")
    return frame


def body_size(message: Message) -> int:
    """The bytes of the message's arrays."""
    return sum(len(array.data) for array in all_arrays(message))


def body_frames(message: Message) -> Iterator[bytes]:
    """The message's arrays end to end, in full frames but for the last."""
    pieces: list[memoryview] = []
    room = FRAME
    for array in all_arrays(message):
        rest = memoryview(array.data)
        while rest:
            pieces.append(rest[:room])
            rest, room = rest[room:], room - len(pieces[-1])
            if not room:
                yield b"".join(pieces)
                pieces, room = [], FRAME
    if pieces:
        yield b"".join(pieces)


def frames(head: bytes, message: Message, shared: Iterable[bytes] | None = None) -> Iterable[bytes]:
    """The frames of `message`. Each is a call of gRPC, so the body ends the head's frame if it fits.

    `shared` are its `body_frames`, if it goes to many nodes. Only a short one is then copied for each.
    """
    room = min(FRAME - len(head), FRAME if shared is None else _LONGEST_COPY)
    if not 0 < body_size(message) <= room:
        return chain([head], body_frames(message) if shared is None else shared)
    serial, count = _PREFIX.unpack_from(head)
    body = (array.data for array in all_arrays(message))
    return [b"".join((_PREFIX.pack(serial, count | _INLINE), head[_PREFIX.size :], *body))]


class Incoming:
    """A message on its way in. Give it body frames while any bytes are `missing`."""

    def __init__(self, head: bytes) -> None:
        try:
            self.serial, count = _PREFIX.unpack_from(head)
            sizes = struct.unpack_from(f"<{count & ~_INLINE}Q", head, _PREFIX.size)
        except struct.error:
            raise WireError("a message's head is cut short") from None
        self.size = self.missing = sum(sizes)
        start, end = _PREFIX.size + 8 * len(sizes), len(head) - (self.size if count & _INLINE else 0)
        if end < start:
            raise WireError("a message's head is cut short")
        self._skeleton = head[start:end]
        self._sizes: tuple[int, ...] = sizes
        self._done: list[bytes] = []
        self._array: BytesIO | None = None
        if count & _INLINE:
            self.feed(memoryview(head)[end:])

    def check_size(self, limit: int | None) -> None:
        if limit is not None and self.size > limit:
            raise WireError(f"its message of {self.size:,} bytes is over the limit of {limit:,}")

    def skip(self, frame: bytes | memoryview) -> None:
        """Pass over a body frame without keeping it."""
        if len(frame) != min(FRAME, self.missing):
            raise WireError("a frame's length does not match its message's head")
        self.missing -= len(frame)

    def feed(self, frame: bytes | memoryview) -> None:
        """Take in the next body frame."""
        self.skip(frame)
        rest = memoryview(frame)
        while rest:
            size = self._sizes[len(self._done)]
            if self._array is None and size <= len(rest):
                self._done.append(bytes(rest[:size]))
                rest = rest[size:]
                continue
            # A BytesIO fills the bytes that it is given in place, and hands them back without a copy.
            array = self._array = self._array or BytesIO(bytes(min(size, _MOST_PREALLOCATED)))
            rest = rest[array.write(rest[: size - array.tell()]) :]
            if array.tell() == size:
                self._done.append(array.getvalue())
                self._array = None

    def message(self) -> Message:
        """The whole message. This hands over the bytes, so it can be called once."""
        chunks, self._done = self._done, []
        chunks += [b""] * (len(self._sizes) - len(chunks))  # empty arrays at the end come in no frame
        try:
            return flower.from_bytes(self._skeleton, chunks)
        except IndexError:
            raise WireError("a message's head miscounts its arrays") from None
        except Exception as error:  # Flower's decoder raises whatever the bytes provoke
            raise WireError("a message's head cannot be read") from error


def all_arrays(message: Message) -> list[Array]:
    """The message's arrays, in the order in which they travel."""
    records = message.content.values() if message.has_content() else ()
    return [array for record in records if isinstance(record, ArrayRecord) for array in record.values()]


def _described(message: Message) -> bytes:
    sizes = [len(array.data) for array in all_arrays(message)]
    return struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes) + flower.to_bytes(message)
