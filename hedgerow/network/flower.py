"""Every Flower name that is not public. The version of flwr is bounded for the sake of this module."""

from flwr.app import Error, Message, Metadata, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode, SType
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["APP_FAILED", "BAD_REPLY", "NODE_GONE", "NUMPY", "Run", "from_bytes", "restamp", "to_bytes"]

NUMPY = SType.NUMPY
APP_FAILED = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
NODE_GONE = ErrorCode.NODE_UNAVAILABLE
BAD_REPLY = ErrorCode.REPLY_MESSAGE_UNAVAILABLE


def current_run() -> Run:
    """This process's run. Outside Flower's runtimes it invents the identity that a `Message` needs."""
    try:
        return Run.create_empty(TaskIdentity.run_id)
    except RuntimeError:
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = 1, 1, SUPERLINK_NODE_ID
        return current_run()


def restamp(message: Message, body: RecordDict | Error, message_id: str | None = None) -> Message:
    """`message`, with another body and perhaps another id."""
    old = message.metadata
    metadata = Metadata(
        old.run_id,
        old.message_id if message_id is None else message_id,
        old.src_node_id,
        old.dst_node_id,
        old.reply_to_message_id,
        old.group_id,
        old.created_at,
        old.ttl,
        old.message_type,
    )
    return Message(body, metadata=metadata)  # type: ignore[call-overload]


def to_bytes(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def from_bytes(data: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(data))
