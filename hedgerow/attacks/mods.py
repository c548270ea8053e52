"""An attack as a Flower mod, which is how it wraps a Message-API `ClientApp`."""

from collections.abc import Callable
from typing import Any

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from hedgerow.attacks.clients import MEMBER, AttackingClient, Fit, FitConfig
from hedgerow.common.errors import SettingError
from hedgerow.layout import Array, TrainRequest
from hedgerow.network.arrays import pack, unpack, view
from hedgerow.network.message_types import is_training
from hedgerow.strategies.replies import arrays_in
from hedgerow.tasks.training.wrapper import ClientWrapper

COUNTS = "num-examples", "num_examples"
"""The metric that holds the count, in the Message API and in a legacy client's reply."""


class AttackMod:
    """Attacks the training of the node with the "partition-id" `node`, or of all if that is None."""

    def __init__(
        self, wrap: Callable[[NumPyClient, int], NumPyClient], client: NumPyClient | None, node: int | None
    ) -> None:
        self._wrap, self._client, self._node = wrap, client or NumPyClient(), node
        self._attackers: dict[int, tuple[NumPyClient, WrappedApp]] = {}
        self._attacker(node or 0)  # so that an attack which cannot work says so now

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        node = int(context.node_config.get("partition-id", self._node or 0))
        if not is_training(message) or self._node not in (None, node):
            return call_next(message, context)
        sent, config = instructions(message.content)
        if message.metadata.group_id.isdecimal():  # a legacy app's config need not name the round
            config.setdefault("server-round", int(message.metadata.group_id))
        names = list(sent)  # the app may empty the record as it reads it
        attacker, app = self._attacker(node)
        if isinstance(attacker, AttackingClient):
            attacker.set_context(context)
        replies = []

        def train(parameters: list[Array]) -> list[Array]:
            replies.append(reply := call_next(message, context))
            if not isinstance(
                record := arrays_in(reply.content) if reply.has_content() else None, ArrayRecord
            ):
                raise _NoArraysError
            return completed(record, names, TrainRequest.of(parameters, config))

        app.train = train
        try:
            arrays, inflation, marks = attacker.fit(unpack(sent), config)
        except _NoArraysError:
            return replies[0]
        finally:
            del app.train
        content = replies[0].content
        overwrite(content, names, arrays)
        if inflation != 1:
            _inflate(content, inflation)
        if MEMBER in marks:
            key, metrics = next(iter(content.metric_records.items()), ("metrics", MetricRecord()))
            content[key] = MetricRecord({**metrics, MEMBER: node})
        return replies[0]

    def _attacker(self, node: int) -> tuple[NumPyClient, "WrappedApp"]:
        if node not in self._attackers:
            app = WrappedApp(self._client)
            self._attackers[node] = self._wrap(app, node), app
        return self._attackers[node]


class AttackingApp(ClientApp):
    """`app` behind `mod`."""

    def __init__(self, app: ClientApp, mod: AttackMod) -> None:
        super().__init__()
        self._app, self._mod = app, mod

    def __call__(self, message: Message, context: Context) -> Message:
        return self._mod(message, context, self._app)


class _NoArraysError(Exception):
    """The app's reply holds nothing to poison."""


class WrappedApp(ClientWrapper):
    """The app behind a mod, as the `NumPyClient` that attacks are written for."""

    train: Any

    def fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        """The first call answers the message, and any other goes straight to the client behind the app.

        The first claims one example, so that the attack's claim is the factor for the app's own count.
        """
        train, self.train = self.train, None
        return (train(parameters), 1, {}) if train else self.client.fit(parameters, config)


def instructions(content: RecordDict) -> tuple[ArrayRecord, FitConfig]:
    """The model and the config in a training message."""
    if not isinstance(sent := arrays_in(content), ArrayRecord):
        raise SettingError("an attack needs training messages with one ArrayRecord")
    return sent, {key: value for record in content.config_records.values() for key, value in record.items()}


def completed(record: ArrayRecord, names: list[str], request: TrainRequest) -> list[Array]:
    """A reply's arrays in the model's order, with those that it leaves out as they are when untrained."""
    untrained = zip(names, request.completed([]), strict=True)
    return [view(record[name]) if name in record else array for name, array in untrained]


def overwrite(content: RecordDict, names: list[str], arrays: list[Array]) -> None:
    """Put `arrays` in the place of those of the same names in a reply."""
    ((key, honest),) = content.array_records.items()
    poisoned = pack(names, arrays)
    content[key] = ArrayRecord({name: poisoned.get(name, array) for name, array in honest.items()})


def _inflate(content: RecordDict, factor: int) -> None:
    records: list[Any] = list(content.metric_records.values())
    if not (claims := [(record, key) for record in records for key in COUNTS if key in record]):
        raise SettingError(f'`inflate` multiplies the metric "{COUNTS[0]}", which the reply lacks')
    for record, key in claims:
        record[key] *= factor
