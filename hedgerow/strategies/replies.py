"""Reading a round's replies, except for their arrays: who answered, and the figures that they report."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import nan
from statistics import median
from typing import Any

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from hedgerow.common.text import printable
from hedgerow.network import flower
from hedgerow.strategies.screening import Rejection

Metrics = dict[str, float]
Lists = dict[str, list[float]]
Answer = tuple[int, RecordDict | Rejection]
"""A node, with the content of its reply or the reason for none."""


def answers(
    replies: Iterable[Message], asked: Collection[int], server_round: int, requests: Collection[Message] = ()
) -> Iterator[Answer]:
    """Each asked node once, with the content of its first reply to this round or the reason for none.

    A SuperLink answers in its own name for a node that it cannot reach. The `requests` tell which.
    """
    waiting = set(asked)
    for reply in replies:
        node = reply.metadata.src_node_id
        if (unreached := _unreached(reply, requests)) is not None:
            if unreached in waiting:
                waiting.remove(unreached)
                yield unreached, Rejection("absent", rejection_in(reply).detail)
        elif node in waiting and reply.metadata.group_id == str(server_round):
            waiting.remove(node)
            yield node, reply.content if reply.has_content() else rejection_in(reply)
        del reply  # a large one must go before the next is waited for
    for node in sorted(waiting):
        yield node, Rejection("absent", "it did not reply in time")


def _unreached(reply: Message, requests: Collection[Message]) -> int | None:
    """The node for which a SuperLink sent the error `reply`, if that is what it is."""
    sender, request_id = reply.metadata.src_node_id, reply.metadata.reply_to_message_id
    if not reply.has_error() or sender != flower.SUPERLINK_NODE_ID or not request_id:
        return None
    nodes = (each.metadata.dst_node_id for each in requests if each.metadata.message_id == request_id)
    return next((node for node in nodes if node != sender), None)


def rejection_in(reply: Message) -> Rejection:
    """What an error reply counts as."""
    detail = printable(reply.error.reason or "it failed")
    if reply.error.code == flower.NODE_GONE:
        return Rejection("absent", detail)
    return Rejection("malformed" if reply.error.code == flower.BAD_REPLY else "error", detail)


def arrays_in(content: RecordDict) -> ArrayRecord | Rejection:
    """The reply's one `ArrayRecord`, under any key, as Flower's strategies take it."""
    records = [record for record in content.values() if isinstance(record, ArrayRecord)]
    if len(records) != 1:
        return Rejection("malformed", f"it holds {len(records)} array records, not 1")
    return records[0]


def metrics_in(content: RecordDict) -> Metrics:
    """The finite numbers among the reply's metrics."""
    return {
        key: value for key, value in _metrics(content) if not isinstance(value, list) and is_finite(value)
    }


def lists_in(content: RecordDict) -> Lists:
    """The lists among the reply's metrics, with NaN for each element that is not finite."""
    lists = ((key, value) for key, value in _metrics(content) if isinstance(value, list))
    return {key: [each if is_finite(each) else nan for each in value] for key, value in lists}


def consensus(reports: Iterable[Mapping[str, float]]) -> Metrics:
    """The median of each figure that most nodes report, so that a minority can neither set nor add one."""
    reports, values = list(reports), defaultdict(list)
    for report in reports:
        for key, value in report.items():
            values[key].append(value)
    agreed = {key: median(found) for key, found in sorted(values.items()) if 2 * len(found) > len(reports)}
    return {} if agreed == {"num-examples": 0} else agreed


def list_consensus(reports: Iterable[Lists]) -> Lists:
    """The median of each element of each list that most nodes report at one length.

    An element is NaN unless most nodes give a number for it.
    """
    reports, values = list(reports), defaultdict(list)
    for report in reports:
        for key, value in report.items():
            values[key, len(value)].append(value)

    def middle(elements: Iterable[float]) -> float:
        numbers = list(filter(is_finite, elements))
        return float(median(numbers)) if 2 * len(numbers) > len(reports) else nan

    agreed = ((key, found) for (key, _), found in sorted(values.items()) if 2 * len(found) > len(reports))
    return {key: list(map(middle, zip(*found, strict=True))) for key, found in agreed}


def _metrics(content: RecordDict) -> Iterator[tuple[str, Any]]:
    for record in content.values():
        if isinstance(record, MetricRecord):
            yield from record.items()


def is_finite(number: float) -> bool:
    """Unlike `math.isfinite`, it takes an integer that no float can hold."""
    return abs(number) < 1e300
