"""What a client exports about its own work."""

import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from hedgerow.monitoring.families import counter, expiry_gauge, gauge
from hedgerow.network.message_types import category_of
from hedgerow.network.wire import body_size


class ClientMetrics(Collector):
    """A client's metrics. Give `mod` to its app, and set `connected` and `expiries` to what knows them."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.connected: Callable[[], bool] = bool
        self.expiries: Callable[[], Mapping[str, datetime]] = dict
        self._round = self._failures = 0
        self._loss: float | None = None
        self._seconds = {"train": 0.0, "evaluate": 0.0}
        self._bytes = {"sent": 0, "received": 0}
        registry.register(self)

    def mod(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        """A `ClientApp` mod that counts the time, bytes and failures of each message."""
        phase, started = category_of(message), time.perf_counter()
        self._bytes["received"] += body_size(message)
        try:
            reply = call_next(message, context)
        except Exception:
            self._failures += 1
            raise
        finally:
            if phase in self._seconds:
                self._seconds[phase] += time.perf_counter() - started
        self._bytes["sent"] += body_size(reply)
        if phase == "train" and reply.has_content():
            number, loss = _figure(message, "server-round"), _figure(reply, "loss")
            self._round, self._loss = int(number or 0), loss
        return reply

    def collect(self) -> Iterator[Metric]:
        yield gauge("client_connected", "Whether this client is connected to its server.", self.connected())
        yield gauge("client_round", "The last round that this client trained in.", self._round)
        yield gauge("client_train_loss", "This client's loss in that round.", self._loss)
        yield counter("client_failures", "Messages on which this client raised an error.", self._failures)
        yield counter("client_work_seconds", "Time that this client has worked.", self._seconds, "phase")
        yield counter("client_array_bytes", "Bytes of arrays exchanged.", self._bytes, "direction")
        yield expiry_gauge(self.expiries())


def _figure(message: Message, key: str) -> float | None:
    values = (record.get(key) for record in message.content.values())
    return next((value for value in values if isinstance(value, int | float)), None)
