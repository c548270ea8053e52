"""How a model's arrays map to the one flat vector that rules and attacks work on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = NDArray[np.float32]
Exchange = Literal["weights", "gradients"]


@dataclass(frozen=True)
class Layout:
    """The shapes and dtypes of a model's arrays, and which of them are buffers.

    Buffers (batch-norm statistics, counters) are not trained: they stay out of the flat vector, and a
    reply carries their new values under either exchange.
    """

    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype[Any], ...]
    buffers: tuple[int, ...]

    @classmethod
    def of(cls, arrays: Sequence[Array], buffers: Collection[int] = ()) -> Self:
        """The layout of `arrays`. `buffers` are all of them, as a server states; if none, they are found."""
        shapes, dtypes = tuple(a.shape for a in arrays), tuple(a.dtype for a in arrays)
        return cls(shapes, dtypes, tuple(sorted({*(buffers or evident_buffers(arrays)), *_integers(arrays)})))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each trained array, by its index, lies in the flat vector."""
        trained = sorted(set(range(len(self.shapes))) - set(self.buffers))
        ends = accumulate((prod(self.shapes[index]) for index in trained), initial=0)
        return {index: slice(*span) for index, span in zip(trained, pairwise(ends), strict=True)}

    @cached_property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans.values())

    def flatten(self, arrays: Sequence[Array]) -> Vector:
        """The trained arrays, end to end."""
        vector = np.empty(self.size, np.float32)
        for index, span in self.spans.items():
            vector[span] = arrays[index].reshape(-1)
        return vector

    def unflatten(self, vector: Array, buffers_from: Sequence[Array]) -> list[Array]:
        """The inverse of `flatten`, as views of `vector` where the dtype allows."""
        arrays = list(buffers_from)
        for index, span in self.spans.items():
            arrays[index] = vector[span].reshape(self.shapes[index]).astype(self.dtypes[index], copy=False)
        return arrays

    def update(
        self, sent: Sequence[Array], reply: Sequence[Array], exchange: Exchange, out: Vector | None = None
    ) -> Vector:
        """The update in `reply`: its gradient, or the model sent minus the model returned."""
        update = np.empty(self.size, np.float32) if out is None else out
        for index, span in self.spans.items():
            target = update[span].reshape(self.shapes[index])
            if exchange == "gradients":
                target[...] = reply[index]
            else:
                wide = np.result_type(sent[index], reply[index], np.float32)
                np.subtract(sent[index], reply[index], out=target, dtype=wide)
        return update

    def reply(
        self, sent: Sequence[Array], update: Array, exchange: Exchange, buffers_from: Sequence[Array]
    ) -> list[Array]:
        """The inverse of `update`: the arrays that a client returns so as to send `update`."""
        return self.unflatten(
            update if exchange == "gradients" else self.flatten(sent) - update, buffers_from
        )


def evident_buffers(arrays: Sequence[Array], names: Sequence[str] = ()) -> set[int]:
    """The arrays that no one need declare to be buffers: integers, and batch norm's statistics."""
    statistics = (index for variance in variances(arrays, names) for index in (variance - 1, variance))
    return {*_integers(arrays), *statistics}


def variances(arrays: Sequence[Array], names: Sequence[str] = ()) -> list[int]:
    """Batch norm's running variances. Each follows its running mean, and precedes a scalar counter.

    So might a layer norm's bias. Unless torch's name for it tells, a scale and a shift must come first too.
    """
    found = []
    for index in range(1, len(arrays) - 1):
        counter, shape = arrays[index + 1], arrays[index].shape
        if counter.ndim == 0 and counter.dtype.kind == "i" and len(shape) == 1:
            name = names[index] if names else ""
            first = index - (1 if name.endswith("running_var") else 3)
            if (
                first >= 0
                and not name.endswith("bias")
                and all(a.shape == shape for a in arrays[first:index])
            ):
                found.append(index)
    return found


def _integers(arrays: Sequence[Array]) -> set[int]:
    return {index for index, array in enumerate(arrays) if array.dtype.kind != "f"}
