"""The contents of replies to any Flower app, whose records and keys are not known beforehand."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import median_low, mode
from typing import Any

from flwr.app import ArrayRecord, Message, MessageType, MetricRecord, RecordDict

from hedgerow.network.message_types import category_of, is_training
from hedgerow.strategies.replies import is_finite

COUNT = "num-examples"


def purpose_of(messages: Sequence[Message]) -> str | None:
    """The category of a batch of `messages`. It is "train" if any of them is."""
    return MessageType.TRAIN if any(map(is_training, messages)) else next(map(category_of, messages), None)


def modern(content: RecordDict) -> RecordDict:
    """A legacy client's `FitRes` or `EvaluateRes` as the Message API would give it. Others are unchanged."""
    if not any(key.startswith(("fitres.", "evaluateres.")) for key in content):
        return content
    figures: dict[str, Any] = {
        COUNT if name == "num_examples" else name: value
        for key, record in content.items()
        if key.endswith((".metrics", ".loss", ".num_examples"))
        for name, value in record.items()
        if _is_number(value)
    }
    # A client with no `evaluate` gives a loss of 0 on no examples.
    metrics = MetricRecord(figures if figures.get(COUNT) else {COUNT: 0})
    return RecordDict({**content.array_records, "metrics": metrics})


def without_arrays(content: RecordDict) -> RecordDict:
    """`content` with each `ArrayRecord` emptied, so that it is small enough to keep."""
    return RecordDict({**content, **{key: ArrayRecord() for key in content.array_records}})


def conforming(replies: Sequence[Message]) -> list[Message]:
    """`replies`, less those that would stop a strategy: of an unusual form, or with a negative count."""
    forms = [_form(reply.content) if reply.has_content() else None for reply in replies]
    usual = mode([form for form in forms if form is not None] or [None])
    return [
        reply
        for reply, form in zip(replies, forms, strict=True)
        if form is None or (form == usual and _has_possible_count(reply.content))
    ]


def typical(contents: Sequence[RecordDict], arrays: ArrayRecord) -> RecordDict:
    """One content in the form of most `contents`, with `arrays` and the median of each other value."""
    forms = list(map(_form, contents))
    ((usual, _),) = Counter(forms).most_common(1)
    alike = [content for content, form in zip(contents, forms, strict=True) if form == usual]
    records: dict[str, Any] = dict.fromkeys(alike[0].array_records, arrays)
    for key, record in alike[0].items():
        if key not in records:
            records[key] = type(record)(
                {name: _middle([each[key][name] for each in alike]) for name in record}
            )
    return RecordDict(records)


def _form(content: RecordDict) -> Hashable:
    """The records' keys and types, and the names and shapes of their values."""
    return frozenset(
        (key, type(record), frozenset((name, _shape(value)) for name, value in record.items()))
        for key, record in content.items()
    )


def _shape(value: Any) -> Hashable:
    if isinstance(value, list):
        return len(value), _shape(value[0]) if value else None
    return "number" if _is_number(value) else type(value).__name__


def _middle(values: Sequence[Any]) -> Any:
    if isinstance(values[0], list):
        elements = [_middle(each) for each in zip(*values, strict=True)]
        return list(map(float, elements)) if float in map(type, elements) else elements  # a list has one type
    if _is_number(values[0]):
        return median_low(list(filter(is_finite, values)) or [math.nan])
    return mode(values)


def _has_possible_count(content: RecordDict) -> bool:
    counts = (record.get(COUNT, 0) for record in content.metric_records.values())
    return all(isinstance(count, list) or 0 <= count < 1e18 for count in counts)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
