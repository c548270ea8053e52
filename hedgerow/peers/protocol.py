"""The messages between peers: one kind of question, and the records that an answer may hold."""

from typing import Annotated, Any, Literal, Self, TypeGuard

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hedgerow.common.errors import HedgerowError
from hedgerow.topology.settings import MAX_PEERS

Want = Literal["trained", "settled", "done", "finishers"]
"""A model at one of a round's stages, word that a round is over, or who has finished the run."""

LAST_ROUND = 2**62


class ProtocolError(HedgerowError):
    """Another peer sent what no honest one would."""


class MessagePart(BaseModel):
    """A part of a message. It travels as the `ConfigRecord` that bears its class's name."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True, strict=True)

    @classmethod
    def is_in(cls, content: RecordDict) -> bool:
        return cls.__name__ in content

    @classmethod
    def of(cls, content: RecordDict) -> Self:
        """The part that `content` holds, or a `ProtocolError`."""
        try:
            return cls.model_validate(dict(content.config_records[cls.__name__]))
        except (KeyError, ValidationError):
            raise ProtocolError(f"its message has no valid {cls.__name__.lower()}") from None

    def beside(self, content: RecordDict | None = None) -> RecordDict:
        """A copy of `content` that holds this too."""
        records: dict[str, Any] = dict(content.items()) if content else {}
        return RecordDict(records | {type(self).__name__: ConfigRecord(self.model_dump())})


class Question(MessagePart):
    """What one peer asks of another, perhaps by way of relays."""

    want: Want
    round: int = Field(ge=0, le=LAST_ROUND)
    """Round 0 asks only whether the peer is there."""
    route: list[int] = Field(min_length=2)
    """From the peer that is asked to the one that asks."""
    nonce: bytes = Field(max_length=16)
    job: bytes = Field(b"", max_length=16)
    """The digest of the asker's job."""
    held: list[Annotated[str, Field(max_length=32)]] = Field([], max_length=2)
    """The digests of the models that the asker holds, against which the answer may be written."""
    may_wait: bool = True
    """Whether it may wait for its answer before "not yet". A relay with a crowded link clears this."""

    @property
    def is_relayed(self) -> bool:
        return len(self.route) > 2

    def to(self, node: int, beside: RecordDict | None = None) -> Message:
        return Message(self.beside(beside), node, MessageType.QUERY, group_id=str(self.round))


class PeerStatus(MessagePart):
    """Comes with every answer."""

    round: int = Field(ge=0, le=LAST_ROUND)
    """The round that the answer is of, or 0 for "not yet"."""
    completed: int = Field(ge=0, le=LAST_ROUND)
    """The last round that the peer has settled."""
    planned: int = Field(ge=0, le=LAST_ROUND)
    """The round at which it will stop."""
    busy: float = Field(ge=0)
    """The seconds since it last waited for others."""


class Blocked(MessagePart):
    """A relay's answer when it cannot pass a question on."""

    hops: int = Field(ge=0)
    """How far beyond the sender that relay is."""
    is_full: bool
    """Whether the next link is only full, and worth trying again."""
    reason: str = Field(max_length=200)

    @classmethod
    def passed_back(cls, content: RecordDict) -> RecordDict:
        """What the next node said, as seen from here. So no relay can blame a link nearer than itself."""
        try:
            blocked = cls.of(content)
        except ProtocolError as error:
            return cls(hops=0, is_full=False, reason=str(error)).beside()
        return blocked.model_copy(update={"hops": min(blocked.hops + 1, MAX_PEERS)}).beside()


class Finishers(MessagePart):
    """The peers that the sender knows to have completed their last round."""

    nodes: list[int]


class Signature(MessagePart):
    """A signature, with the certificate to check it by."""

    certificate: bytes
    signature: bytes


def is_for_model(want: Want) -> TypeGuard[Literal["trained", "settled"]]:
    """Models travel only as the topology says. Any other answer may take any link, either way."""
    return want in ("trained", "settled")
