"""Rounding for nodes that live in this process."""

from collections.abc import Iterable, Iterator

from flwr.app import Message

from hedgerow.common.states import State
from hedgerow.network import flower
from hedgerow.network.compression.exchange import Opened, Parcel, Rounding
from hedgerow.network.compression.frames import Arrival
from hedgerow.network.grid import WrappingGrid
from hedgerow.network.local import LocalGrid


class RoundingGrid(WrappingGrid):
    """Rounds what passes through `grid` to `bits`, just as the two ends of a `GrpcGrid`'s links would.

    >>> result = strategy.start(RoundingGrid(LocalGrid(client_app, num_nodes=11), bits=2), initial_arrays)
    """

    grid: LocalGrid

    def __init__(self, grid: LocalGrid, bits: int) -> None:
        super().__init__(grid)
        self.rounding = Rounding(bits)

    def state(self) -> State:
        """That of the Grid within. `rounding` has a state of its own."""
        return self.grid.state()

    def restore(self, state: State) -> None:
        """The inverse of `state`."""
        self.grid.restore(state)

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        messages, requests = list(messages), []
        shared: dict[int, tuple[Parcel, Opened]] = {}
        waiting: dict[tuple[int, str], list[tuple[Parcel, Opened]]] = {}
        for message in messages:
            if (key := id(message.content)) not in shared:
                parcel = Parcel(message, self.rounding)
                models = {name: model.arrays for name, model in parcel.models.items()}
                shared[key] = parcel, Opened.of(message, models, parcel.bits)
            waiting.setdefault((message.metadata.dst_node_id, message.metadata.message_id), []).append(
                shared[key]
            )
            requests.append(flower.restamp(message, shared[key][1].message.content))
        for reply in self.grid.stream(requests, timeout):
            parcel, opened = waiting[reply.metadata.src_node_id, reply.metadata.reply_to_message_id].pop(0)
            yield Arrival(opened.compact(reply), parcel.sent).read()
