"""Keeping frozen arrays still under strategies that average them.

The mean of equal floats is not quite that float, so under Flower's `FedAvg` an array that no node trains
would change in its last bits in every round, and have to travel.
"""

from collections.abc import Callable, Iterable

import numpy as np
from flwr.app import Array, Message

from hedgerow.network import flower
from hedgerow.network.arrays import array_records, view
from hedgerow.network.compression.patches import is_alike, is_same
from hedgerow.network.message_types import is_training


class FrozenArrays:
    """Remembers the arrays that every node last returned unchanged, and undoes the error of their mean."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}
        self._nodes: set[int] = set()
        """All that have trained, and so the most terms that a mean can have."""

    def exchange(
        self, messages: Iterable[Message], send: Callable[[list[Message]], Iterable[Message]]
    ) -> list[Message]:
        """The replies that `send` gets to `messages`."""
        messages = self._restored(list(messages))
        training = list(filter(is_training, messages))
        sent = _arrays(training[0]) if training else {}
        replies = list(send(messages))
        if returned := [_arrays(reply) for reply in replies if training and reply.has_content()]:
            self._nodes.update(each.metadata.dst_node_id for each in training)
            self._arrays = {
                name: flower.array(array.dtype, array.shape, array.data, array.stype)
                for name, array in sent.items()
                if all(name in each and each[name].data == array.data for each in returned)
            }
        return replies

    def _restored(self, messages: list[Message]) -> list[Message]:
        """`messages`, changed in place, since the strategy must go on from the model that its nodes got."""
        frozen, seen = self._arrays, dict[tuple[str, int], tuple[bytes, bool]]()
        contents = {id(message.content): message.content for message in messages if frozen}
        for record in (record for content in contents.values() for record in array_records(content).values()):
            for name in frozen.keys() & record.keys():
                array = record[name]
                if (key := (name, id(array.data))) not in seen:
                    seen[key] = array.data, self._is_mean_of(array, frozen[name])
                if seen[key][1]:
                    record[name] = flower.array(array.dtype, array.shape, frozen[name].data, array.stype)
        return messages

    def _is_mean_of(self, array: Array, old: Array) -> bool:
        if is_same(array, old) or not is_alike(array, old) or view(old).dtype.kind != "f":
            return False
        terms, limits = len(self._nodes) + 1, np.finfo(view(old).dtype)
        return np.allclose(
            view(array), view(old), terms * limits.eps, terms * limits.smallest_subnormal, True
        )


def _arrays(message: Message) -> dict[str, Array]:
    return {
        name: array for record in array_records(message.content).values() for name, array in record.items()
    }
