"""Lets a `NumPyClient` answer Flower's Message-API strategies, which it cannot do by itself."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from hedgerow.layout import Array
from hedgerow.network.arrays import pack, unpack
from hedgerow.network.flower import filled

R = TypeVar("R", ArrayRecord, ConfigRecord)


def client_app(client_fn: Callable[[Context], NumPyClient], mods: Iterable[Mod] = ()) -> ClientApp:
    """A `ClientApp` that makes one client per node with `client_fn`, and keeps it between messages."""
    app = ClientApp(mods=list(mods))
    clients: dict[int, NumPyClient] = {}

    def client_of(context: Context) -> NumPyClient:
        if context.node_id not in clients:
            made = client_fn(context)  # Flower's own examples return `NumPyClient.to_client()`
            clients[context.node_id] = getattr(made, "numpy_client", made)
        return clients[context.node_id]

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays, examples, metrics = client_of(context).fit(*_instructions(message))
        names = list(_record(message, ArrayRecord))
        # A wrong number of arrays is sent as it is, for the server to refuse by name.
        record = pack(names if len(names) == len(arrays) else map(str, range(len(arrays))), arrays)
        return _reply(message, {**metrics, "num-examples": examples}, arrays=record)

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        loss, examples, metrics = client_of(context).evaluate(*_instructions(message))
        return _reply(message, {**metrics, "loss": loss, "num-examples": examples})

    return app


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
    """Numbers travel as metrics, and text as notes."""
    metrics, notes = {}, {}
    for key, value in values.items():
        if isinstance(value, Real):
            metrics[str(key)] = int(value) if isinstance(value, Integral) else float(value)
        elif isinstance(value, str | bytes):
            notes[key] = value
    records["metrics"] = filled(MetricRecord(), metrics)
    if notes:
        records["notes"] = ConfigRecord(dict(notes))
    return Message(filled(RecordDict(), records), reply_to=message)
