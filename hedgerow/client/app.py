"""Lets a `NumPyClient` answer Flower's Message-API strategies, which it cannot do by itself."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from hedgerow.layout import Array
from hedgerow.network.arrays import pack, unpack


def client_app(client_fn: Callable[[Context], NumPyClient], mods: Iterable[Mod] = ()) -> ClientApp:
    """A `ClientApp` that makes one client per node with `client_fn`, and keeps it between messages."""
    app = ClientApp(mods=list(mods))
    clients: dict[int, NumPyClient] = {}

    def client_of(context: Context) -> NumPyClient:
        if context.node_id not in clients:
            clients[context.node_id] = client_fn(context)
        return clients[context.node_id]

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays, examples, metrics = client_of(context).fit(*_instructions(message))
        names = list(message.content["arrays"])
        content = _report({**metrics, "num-examples": examples})
        # A wrong number of arrays is sent as it is, for the server to refuse by name.
        content["arrays"] = pack(names if len(names) == len(arrays) else map(str, range(len(arrays))), arrays)
        return Message(content, reply_to=message)

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        loss, examples, metrics = client_of(context).evaluate(*_instructions(message))
        return Message(_report({**metrics, "loss": loss, "num-examples": examples}), reply_to=message)

    return app


def _instructions(message: Message) -> tuple[list[Array], dict[str, Any]]:
    content: Mapping[str, Any] = message.content
    return [array.copy() for array in unpack(content["arrays"])], dict(content.get("config", {}).items())


def _report(values: Mapping[str, Any]) -> RecordDict:
    """Numbers travel as metrics, and text as notes."""
    metrics, notes = MetricRecord(), {}
    for key, value in values.items():
        if isinstance(value, Real):
            metrics[key] = int(value) if isinstance(value, Integral) else float(value)
        elif isinstance(value, str | bytes):
            notes[key] = value
    content = RecordDict({"metrics": metrics})
    if notes:
        content["notes"] = ConfigRecord(dict(notes))
    return content
