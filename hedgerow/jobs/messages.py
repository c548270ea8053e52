"""The Flower messages by which a server offers a node a job, and the node takes or declines it."""

from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict

from hedgerow.common.text import printable
from hedgerow.jobs.signing import Job
from hedgerow.network.arrays import pack, view

OFFER = "query.job"
PARAMETERS = "query.parameters"
"""Asks a node for the model that its client starts with."""
VERSION = version("hedgerow")


def offer(job: Job | None) -> RecordDict:
    """The content of an offer. With no job, it says that the last one is over."""
    # As an array, since the rest of a message is limited to one frame and a job may carry code.
    return RecordDict({"job": pack(["json"], [np.frombuffer(job.encode(), np.uint8)])} if job else {})


def offered(message: Message) -> Job | None:
    record = message.content.array_records.get("job")
    return None if record is None else Job.decode(view(record["json"]).tobytes())


def answer(message: Message, declined: str | None, device: Mapping[str, float]) -> Message:
    """A node's reply to an offer: why it `declined`, if it did, its version and its device's figures."""
    said = ConfigRecord({"version": VERSION, "declined": declined or ""})
    return Message(RecordDict({"answer": said, "device": MetricRecord({**device})}), reply_to=message)


def answered(reply: Message) -> tuple[str | None, str | None]:
    """Why the node declined, if it did, and its version. The node wrote both, so they are cut short."""
    said = reply.content.config_records.get("answer") if reply.has_content() else None
    if said is None:
        return _printable(reply.error.reason if reply.has_error() else "it did not answer", 400), None
    declined = _printable(said["declined"], 400) if said.get("declined") else None
    return declined, _printable(said.get("version"), 20)


def _printable(text: object, length: int) -> str:
    return printable(text, length) or "?"
