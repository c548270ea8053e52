"""A Grid whose nodes all live in this process."""

from collections.abc import Iterable, Iterator
from threading import Lock

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp

from hedgerow.errors import SettingError
from hedgerow.network import flower
from hedgerow.network.grid import StreamingGrid, answer, arrays_of, failure, node_context, restore_arrays
from hedgerow.states import State, nest, part


class LocalGrid(StreamingGrid):
    """Runs `client_app` for nodes 0 to `num_nodes - 1`, one after another.

    It ignores timeouts, so that the speed of the machine never changes a result.

    >>> strategy.start(grid=LocalGrid(client_app, num_nodes=11), initial_arrays=arrays)  # doctest: +SKIP
    """

    def __init__(self, client_app: ClientApp, num_nodes: int) -> None:
        if num_nodes < 1:
            raise SettingError(f"num_nodes must be at least 1, not {num_nodes}")
        super().__init__()
        self.size = num_nodes
        self.contexts = {node: node_context(node, num_nodes) for node in range(num_nodes)}
        self._app = client_app
        self._turn = Lock()

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def state(self) -> State:
        """The arrays that the nodes keep in their contexts."""
        return nest(
            **{str(node): arrays_of(context) for node, context in self.contexts.items() if context.state}
        )

    def restore(self, state: State) -> None:
        for node in {name.partition("/")[0] for name in state}:
            restore_arrays(self.contexts[int(node)], part(state, node))

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        for message in messages:
            if (context := self.contexts.get(message.metadata.dst_node_id)) is None:
                yield failure(message, flower.NODE_GONE, "there is no such node")
                continue
            # Strategies send one content to everyone, and a client may change what it is sent.
            content = flower.filled(RecordDict(), {key: each.copy() for key, each in message.content.items()})
            with self._turn:
                reply = answer(self._app, flower.restamp(message, content), context)
            yield reply
