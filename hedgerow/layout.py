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
        """The layout of `arrays`. Beside `buffers`, it recognises integer arrays and batch norm."""
        shapes, dtypes = tuple(a.shape for a in arrays), tuple(a.dtype for a in arrays)
        found = {*buffers, *(index for index, dtype in enumerate(dtypes) if dtype.kind != "f")}
        for variance in cls(shapes, dtypes, ()).variances:
            found.update((variance - 1, variance))
        return cls(shapes, dtypes, tuple(sorted(found)))

    @cached_property
    def variances(self) -> tuple[int, ...]:
        """Batch norm's running variances: each follows its running mean, and precedes a scalar counter."""
        shapes = self.shapes
        return tuple(
            index - 1
            for index, dtype in enumerate(self.dtypes[2:], 2)
            if dtype.kind == "i"
            and shapes[index] == ()
            and len(shapes[index - 1]) == 1
            and shapes[index - 1] == shapes[index - 2]
        )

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
