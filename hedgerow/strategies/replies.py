"""What to believe of a round's replies, arrays apart: who answered, and the figures that they report."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from statistics import median

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from hedgerow.network import flower
from hedgerow.strategies.screening import Rejection

Metrics = dict[str, float]
Answer = tuple[int, RecordDict | Rejection]
"""A node, with the content of its reply or the reason for none."""


def answers(replies: Iterable[Message], asked: Collection[int], server_round: int) -> Iterator[Answer]:
    """Each asked node once, with the content of its first reply to this round or the reason for none."""
    waiting = set(asked)
    for reply in replies:
        node = reply.metadata.src_node_id
        if node in waiting and reply.metadata.group_id == str(server_round):
            waiting.remove(node)
            yield node, reply.content if reply.has_content() else rejection_in(reply)
        del reply  # a large one must go before the next is waited for
    for node in sorted(waiting):
        yield node, Rejection("absent", "it did not reply in time")


def rejection_in(reply: Message) -> Rejection:
    """What an error reply counts as."""
    detail = "".join(filter(str.isprintable, (reply.error.reason or "it failed")[:200]))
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
    records = (record for record in content.values() if isinstance(record, MetricRecord))
    pairs = (pair for record in records for pair in record.items())
    return {key: value for key, value in pairs if not isinstance(value, list) and abs(value) < 1e300}


def consensus(reports: Iterable[Mapping[str, float]]) -> Metrics:
    """The median of each figure that most nodes report, so that a minority can neither set nor add one."""
    reports, values = list(reports), defaultdict(list)
    for report in reports:
        for key, value in report.items():
            values[key].append(value)
    return {key: median(found) for key, found in sorted(values.items()) if 2 * len(found) > len(reports)}
