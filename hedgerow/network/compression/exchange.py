"""The two ends of a link that carries models: the server's `Parcel`, and the node's `ModelCache`.

The server knows which models each node holds, because every request says which to keep and a stream keeps
their order. A node that connects again says which it still has.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Annotated, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hedgerow.common.errors import SettingError
from hedgerow.common.states import State, nest, part
from hedgerow.network import flower
from hedgerow.network.arrays import array_records
from hedgerow.network.compression.models import ModelRounder
from hedgerow.network.compression.patches import Arrays, size_of
from hedgerow.network.compression.quantiser import STEPS
from hedgerow.network.compression.replies import ReplyRounder, Sent, compact
from hedgerow.network.compression.rounding import buffers_in
from hedgerow.network.compression.versions import NOTHING, Model, Version, rebuilt
from hedgerow.network.grid import OwnContent
from hedgerow.network.message_types import category_of, is_training
from hedgerow.network.wire import WireError

Held = tuple[Version, ...]
"""The models that a node holds, the latest first."""

SMALLEST = 8192
"""Unless it is to be rounded, a record of fewer bytes travels as it is."""

MOST_RECORDS = 4
"""So many of a request's records are compressed. Any others travel as they are."""

EARLIER_MODELS = 2
"""Under rounding a node keeps so many beside the latest, as it may be sent two lines of models in turn."""

MOST_OWN_MODELS = 64
"""So many nodes' own models are each rounded against the last. Any others' travel as a first model does."""

MOST_MISSED = 2
"""A node that is busy through more rounds is from then on sent one step of its own, and not all it missed.

Those steps would keep a node on a slow link busy for longer each time, until it needed the whole model.
"""

_KEY, _DIGEST = "hedgerow.link", "[0-9a-f]{32}"


class _Instructions(BaseModel):
    """What a request tells the node's end of the link. It travels as a `ConfigRecord`."""

    model_config = ConfigDict(defer_build=True, strict=True)

    keys: list[str] = Field(max_length=MOST_RECORDS)
    """The records that hold models."""
    digests: list[Annotated[str, Field(pattern=f"^{_DIGEST}$")]] = Field(
        max_length=MOST_RECORDS + EARLIER_MODELS
    )
    """Those of these models, and then those of the earlier ones to keep."""
    bits: Literal[0, 1, 2, 4, 8]
    """The bits of the reply's values, if they are to be rounded."""


def announced(digests: str, known: Held) -> Held:
    """The models whose `digests` a node gives as it connects.

    One that is not `known`, as after the server's restart, serves only whole: its arrays' hashes are lost.
    """
    versions = {version.digest: version for version in known}
    stated = re.findall(_DIGEST, digests)[: MOST_RECORDS + EARLIER_MODELS]
    return tuple(versions.get(digest) or Version(digest, {}) for digest in stated)


class Rounding:
    """A server's state for one run with `bits`. Any thread may use it."""

    def __init__(self, bits: int) -> None:
        if bits not in STEPS:
            raise SettingError(f"bits must be 1, 2, 4 or 8, not {bits!r}")
        self.bits = bits
        self._models, self._lock = ModelRounder(bits), Lock()
        self._own_models: dict[str, ModelRounder] = {}
        """By node. It alone decides its own model, so no other may be rounded against that."""
        self.behind: set[int] = set()
        """The nodes for which the main model too is rounded as their own."""
        self._buffers: set[str] = set()

    def note_missed(self, node: int, rounds: int) -> None:
        """`node` has replied, and so many `rounds` were begun while it was busy."""
        with self._lock:
            if rounds > MOST_MISSED and len(self._own_models) < MOST_OWN_MODELS:
                self._own_rounder(str(node))
                self.behind.add(node)

    def model(self, arrays: Arrays, request: Message) -> Model:
        """`arrays`, which are sent in `request`, as the nodes are to hold them."""
        with self._lock:
            self._buffers.update(buffers_in(request.content, arrays))  # only a request to train names them
            node = request.metadata.dst_node_id
            is_own = node in self.behind or isinstance(request.content, OwnContent)
            return (self._own_rounder(str(node)) if is_own else self._models)(arrays, self._buffers)

    def state(self) -> State:
        with self._lock:
            own = nest(**{node: rounder.state() for node, rounder in self._own_models.items()})
            return nest(models=self._models.state(), own=own) | {
                "behind": np.array(sorted(self.behind), np.uint64)
            }

    def restore(self, state: State) -> None:
        self._models.restore(part(state, "models"))
        own, self._own_models = part(state, "own"), {}
        self.behind = set(map(int, state.get("behind", ())))
        for node in {key.partition("/")[0] for key in own}:
            self._own_rounder(node).restore(part(own, node))

    def _own_rounder(self, node: str) -> ModelRounder:
        rounder = self._own_models.get(node) or ModelRounder(self.bits)
        if len(self._own_models) < MOST_OWN_MODELS:
            self._own_models[node] = rounder
        return rounder


class Parcel:
    """The content of `message` on its way to any number of nodes, each of which lacks its own part of it."""

    def __init__(self, message: Message, rounding: Rounding | None) -> None:
        self.content = flower.copied(message.content)
        has_models = category_of(message) in (MessageType.TRAIN, MessageType.EVALUATE)
        records = array_records(self.content).items() if has_models else ()
        worthwhile = [(key, dict(r.items())) for key, r in records if rounding or size_of(r) >= SMALLEST]
        self.sent: Sent = dict(worthwhile[:MOST_RECORDS])
        """The exact models, against which replies are read."""
        self.models = {
            key: rounding.model(arrays, message) if rounding else Model.of(arrays)
            for key, arrays in self.sent.items()
        }
        self.bits = rounding.bits if rounding and is_training(message) else 0
        self._rounding = rounding

    def content_for(self, held: Held) -> tuple[RecordDict, Held]:
        """What to send to a node that holds `held`, and what it holds then."""
        if not self.models:
            return self.content, held
        kept = [model.version for model in self.models.values()]
        if self._rounding:
            passed = {step.base for model in self.models.values() for step in model.steps}
            others = (version for version in held if version not in kept)
            kept += sorted(others, key=lambda version: version.digest in passed)[:EARLIER_MODELS]
        digests = [version.digest for version in kept]
        told = ConfigRecord({"keys": list(self.models), "digests": digests, "bits": self.bits})
        records = {key: model.record_for(held) for key, model in self.models.items()}
        entries = {**self.content, **records, _KEY: told}
        return flower.filled(RecordDict(), entries), tuple(kept)


@dataclass(frozen=True)
class Opened:
    """A request for the app, with what its reply is written against."""

    message: Message
    sent: Sent = field(default_factory=dict)
    bits: int = 0
    buffers: Collection[str] = ()

    @classmethod
    def of(cls, message: Message, models: Sent, bits: int) -> "Opened":
        """`message` with the app's own copy of `models`, which it may change or empty."""
        records = {key: flower.filled(ArrayRecord(), arrays) for key, arrays in models.items()}
        content = flower.copied(flower.filled(RecordDict(), {**message.content, **records}))
        buffers = {name for arrays in models.values() for name in buffers_in(content, arrays)}
        return cls(flower.restamp(message, content), models, bits, buffers)

    def compact(self, reply: Message) -> Message:
        """The app's `reply` as it travels."""
        if not (self.sent and reply.has_content()):
            return reply
        rounder = ReplyRounder(self.bits, reply.metadata.src_node_id) if self.bits else None
        return flower.restamp(reply, compact(reply.content, self.sent, rounder, self.buffers))


class ModelCache:
    """The models that a node was last sent. It outlasts the node's connections."""

    def __init__(self) -> None:
        self._models: dict[str, Arrays] = {}

    @property
    def digests(self) -> Sequence[str]:
        return list(self._models)

    def forget(self) -> None:
        self._models = {}

    def open(self, message: Message) -> Opened:
        """The request that `message` stands for. After a `WireError` it holds nothing, and so is sent all."""
        if not message.has_content() or _KEY not in message.content:
            return Opened(message)
        content, held, self._models = message.content, self._models, {}
        try:
            told = _Instructions.model_validate(dict(content.pop(_KEY)))
            models = {
                key: rebuilt(array_records(content)[key], {**NOTHING, **held})
                for key in dict.fromkeys(told.keys)
            }
            held = held | dict(zip(told.digests, models.values(), strict=False))
            self._models = {digest: held[digest] for digest in told.digests}
        except (KeyError, ValidationError):
            raise WireError("a request's instructions for its models cannot be followed") from None
        return Opened.of(message, models, told.bits)
