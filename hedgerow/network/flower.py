"""Every Flower name that is not public. The version of flwr is bounded for the sake of this module."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar
from uuid import uuid4

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, Metadata, MetricRecord, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode, MessageTypeLegacy, SType
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.common.serde_utils import record_value_dict_from_proto
from flwr.compat.common.recorddict_compat import fitins_to_recorddict, parameters_to_arrayrecord
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.server import Server as LegacyServer
from flwr.serverapp.strategy.strategy_utils import log_strategy_start_info
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supercore.task_identity import TaskIdentity

__all__ = [
    "APP_FAILED",
    "BAD_REPLY",
    "NODE_GONE",
    "SUPERLINK_NODE_ID",
    "LegacyServer",
    "MessageTypeLegacy",
    "Run",
    "RunNotRunningException",
    "from_bytes",
    "log_strategy_start_info",
    "parameters_to_arrayrecord",
    "restamp",
    "to_bytes",
]

APP_FAILED = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
NODE_GONE = ErrorCode.NODE_UNAVAILABLE
BAD_REPLY = ErrorCode.REPLY_MESSAGE_UNAVAILABLE

Record = TypeVar("Record", bound=ArrayRecord | ConfigRecord | MetricRecord | RecordDict)


def array(dtype: str, shape: tuple[int, ...], data: bytes, stype: str = SType.NUMPY) -> Array:
    """An `Array`, by default of a .npy file, without the checks that make Flower's constructor slow."""
    made = object.__new__(Array)
    vars(made).update(dtype=dtype, shape=shape, stype=stype, data=data)
    return made


def filled(record: Record, entries: Mapping[str, Any]) -> Record:
    """The new `record` with `entries`, which must be of the right types: nothing checks them one by one."""
    vars(record)["_data"].update(entries)
    return record


def copied(content: RecordDict) -> RecordDict:
    """A copy of `content` that shares nothing that can be changed. Arrays' bytes cannot, and are shared."""

    def own(value: Any) -> Any:
        if isinstance(value, Array):
            return array(value.dtype, value.shape, value.data, value.stype)
        return value.copy() if isinstance(value, list) else value

    records = {
        key: filled(record.copy(), {name: own(value) for name, value in record.items()})
        for key, record in content.items()
    }
    return filled(RecordDict(), records)


def identified(message: Message) -> Message:
    """A copy of `message` with a new id. As on Flower's Grids, `message` itself is given that id too."""
    vars(message.metadata)["_message_id"] = uuid4().hex
    return restamp(message, message.content)


def fit_message(proxy: Any, instructions: Any, server_round: int) -> Message:
    """The message in which a legacy server sends `FitIns` to the client behind `proxy`."""
    content = fitins_to_recorddict(instructions, keep_input=True)
    return Message(content, proxy.node_id, "train", group_id=str(server_round))


def current_run() -> Run:
    """This process's run. Outside Flower's runtimes it invents the identity that a `Message` needs."""
    try:
        return Run.create_empty(TaskIdentity.run_id)
    except RuntimeError:
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = 1, 1, SUPERLINK_NODE_ID
        return current_run()


def restamp(message: Message, body: RecordDict | Error) -> Message:
    """`message`, with another body."""
    made, metadata = object.__new__(Message), object.__new__(Metadata)
    vars(metadata).update(vars(message.metadata))
    content, error = (None, body) if isinstance(body, Error) else (body, None)
    vars(made).update(_metadata=metadata, _content=content, _error=error)
    return made


def to_bytes(message: Message) -> bytes:
    """Flower's protobuf of `message`, without its arrays' bytes."""
    if not message.has_content():
        return message_to_proto(message).SerializeToString()
    records = {key: record for key, record in message.content.items() if isinstance(record, ArrayRecord)}
    bare = filled(RecordDict(), {**message.content, **dict.fromkeys(records, ArrayRecord())})
    proto = message_to_proto(restamp(message, bare))
    for item in proto.content.items:
        for name, each in records.get(item.key, {}).items():
            fields: Any = {"dtype": each.dtype, "shape": each.shape, "stype": each.stype}
            item.array_record.items.add(key=name, value=fields)
    return proto.SerializeToString()


def from_bytes(data: bytes, chunks: Sequence[bytes] = ()) -> Message:
    """The inverse of `to_bytes`, given each array's bytes. It is an `IndexError` if their number is wrong."""
    proto, rest = ProtoMessage.FromString(data), iter(chunks)
    if sum(len(item.array_record.items) for item in proto.content.items) != len(chunks):
        raise IndexError
    records = {item.key: _record_in(item, rest) for item in proto.content.items}
    if records:
        proto.content.ClearField("items")
    message = message_from_proto(proto)
    if records:
        filled(message.content, records)
    return message


def _record_in(item: Any, chunks: Iterator[bytes]) -> ArrayRecord | ConfigRecord | MetricRecord:
    """The protobuf's schema fixes each value's type, which Flower's own decoder would slowly check again."""
    kind = item.WhichOneof("value")
    values: dict[str, Any] = {}
    if kind == "array_record":
        for entry in item.array_record.items:
            each = entry.value
            values[entry.key] = array(each.dtype, tuple(each.shape), next(chunks), each.stype)
        return filled(ArrayRecord(), values)
    values = record_value_dict_from_proto({entry.key: entry.value for entry in getattr(item, kind).items})
    return filled(MetricRecord() if kind == "metric_record" else ConfigRecord(), values)
