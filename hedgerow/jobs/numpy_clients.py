"""Lets a `NumPyClient` answer Flower's Message-API strategies, which it cannot do by itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod

from hedgerow.layout import Array, indices_of
from hedgerow.network.arrays import pack, unpack
from hedgerow.network.flower import filled
from hedgerow.network.grid import answer

R = TypeVar("R", ArrayRecord, ConfigRecord)


def private_errors(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A mod that logs an exception on the node, and tells the server only its type.

    Without it, a SuperNode sends the exception's text, which may quote the node's data.
    """
    return answer(call_next, message, context)


def client_app(client_fn: Callable[[Context], NumPyClient], mods: Iterable[Mod] = ()) -> ClientApp:
    """A `ClientApp` that makes one client per node with `client_fn`, and keeps it between messages."""
    app = ClientApp(mods=[private_errors, *mods])
    clients: dict[int, NumPyClient] = {}

    def client_of(context: Context) -> NumPyClient:
        if context.node_id not in clients:
            made = client_fn(context)  # Flower's own examples return `NumPyClient.to_client()`
            clients[context.node_id] = getattr(made, "numpy_client", made)
            if introduce := getattr(clients[context.node_id], "set_context", None):
                introduce(context)
        return clients[context.node_id]

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays, examples, metrics = client_of(context).fit(*_instructions(message))
        record = returned_record(_record(message, ArrayRecord), arrays)
        return _reply(message, {**metrics, "num-examples": examples}, arrays=record)

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        loss, examples, metrics = client_of(context).evaluate(*_instructions(message))
        # A `NumPyClient` with no `evaluate` of its own gives a loss of 0 on no examples.
        scores = {**metrics, "loss": loss} if examples else {}
        return _reply(message, {**scores, "num-examples": examples})

    @app.query("parameters")
    def parameters(message: Message, context: Context) -> Message:
        arrays = client_of(context).get_parameters({})
        return _reply(message, {}, arrays=pack(map(str, range(len(arrays))), arrays))

    return app


def returned_record(sent: ArrayRecord, arrays: Sequence[Array]) -> ArrayRecord:
    """What `fit` returned, by the names of the arrays `sent`. It may be only those that were trained."""
    names = list(sent)
    if len(arrays) != len(names):
        indices = indices_of(arrays, unpack(sent))
        # Arrays that cannot be placed go under other names, for the server to refuse.
        names = [names[i] for i in indices] if indices else [f"unknown-{i}" for i in range(len(arrays))]
    return pack(names, arrays)


def _instructions(message: Message) -> tuple[list[Array], dict[str, Any]]:
    arrays = [array.copy() for array in unpack(_record(message, ArrayRecord))]
    return arrays, dict(_record(message, ConfigRecord).items())


def _record(message: Message, kind: type[R]) -> R:
    """The message's record of that kind, under whichever key the strategy chose."""
    for record in message.content.values():
        if isinstance(record, kind):
            return record
    return kind()


def _reply(message: Message, values: Mapping[str, Any], **records: Any) -> Message:
    """Numbers and lists of them travel as metrics, and text as notes."""
    metrics, notes = {}, {}
    for key, value in values.items():
        if isinstance(value, str | bytes):
            notes[key] = value
        elif (metric := _metric(value)) is not None:
            metrics[str(key)] = metric
    records["metrics"] = filled(MetricRecord(), metrics)
    if notes:
        records["notes"] = ConfigRecord(dict(notes))
    return Message(filled(RecordDict(), records), reply_to=message)


def _metric(value: Any) -> float | list[float] | None:
    """A number or a flat list from a number, a list, an array or a tensor. Anything else gives None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, list | tuple):
        with suppress(ValueError):  # the rows differ in length
            if None not in (rows := [_metric(each) for each in value]):
                return np.array(rows, float).ravel().tolist()
    return None
