"""A server's requests and replies between the caller of a Grid and its links."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from flwr.app import Error, Message

from hedgerow.network import flower, wire
from hedgerow.network.compression.exchange import Held, Parcel, Rounding
from hedgerow.network.compression.replies import Sent, expand


class Outgoing:
    """The content of `message`, which other requests may share. It is never copied for each node."""

    def __init__(self, message: Message, rounding: Rounding | None) -> None:
        self.parcel = Parcel(message, rounding)
        self.size = wire.body_size(message)
        self._message = flower.restamp(message, self.parcel.content)
        self._forms: dict[Hashable, tuple[Message | None, bytes, Held]] = {}
        wire.head_frame(message, 0, self._form(())[1])  # so that it is the caller who hears if it is too long

    def frames(self, request: Message, serial: int, held: Held) -> tuple[Iterable[bytes], Held]:
        """The frames of `request` for a node that holds `held`, and what it holds then."""
        patched, outline, after = self._form(held)
        message, body = (patched, wire.body_frames(patched)) if patched else (self._message, self._whole)
        return wire.frames(wire.head_frame(request, serial, outline), message, body), after

    def _form(self, held: Held) -> tuple[Message | None, bytes, Held]:
        """The message if its arrays are not the caller's, its outline, and what the node holds after it."""
        # A node whose model is known only by its digest may need more than the others that hold it.
        if (key := (held, *(bool(version.stubs) for version in held))) not in self._forms:
            content, after = self.parcel.content_for(held)
            message = flower.restamp(self._message, content)
            theirs, ours = ([id(a.data) for a in wire.all_arrays(each)] for each in (self._message, message))
            self._forms[key] = None if ours == theirs else message, wire.outline(message), after
        return self._forms[key]

    @cached_property
    def _whole(self) -> list[bytes]:
        return list(wire.body_frames(self._message))


@dataclass(frozen=True)
class Arrival:
    """A reply as it travelled, with the models that it is written against."""

    message: Message
    sent: Sent = field(default_factory=dict)
    arrived: float = field(default_factory=time.monotonic)

    def read(self) -> Message:
        """The reply that the node gave. This may take a while, so it is not for the event loop."""
        try:
            if self.sent and self.message.has_content():
                expand(self.message.content, self.sent)
        except wire.WireError as error:
            return flower.restamp(self.message, Error(flower.BAD_REPLY, str(error)))
        return self.message
