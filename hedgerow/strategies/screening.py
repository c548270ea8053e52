"""Screening: the one place where untrusted arrays are checked and become rows of the update matrix."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.client import NumPyClient

from hedgerow.errors import SettingError
from hedgerow.layout import Array, Exchange, Layout, Vector, evident_buffers, variances
from hedgerow.network.arrays import view
from hedgerow.options import unknown

LARGEST = 1e15
"""No value of an update may exceed this, so that sums of squares stay finite in float32."""

Kind = Literal["absent", "error", "malformed", "non-finite", "rule"]


@dataclass(frozen=True)
class Rejection:
    """Why a node's update was left out: a `kind` to count by, and a `detail` for people."""

    kind: Kind
    detail: str

    @property
    def invalid(self) -> bool:
        """Whether the node sent what no honest node would, and so used up one of the rule's f."""
        return self.kind in ("malformed", "non-finite")


class _RefusedError(Exception):
    def __init__(self, kind: Kind, detail: str) -> None:
        self.rejection = Rejection(kind, detail)


class Screen:
    """Collects one round's updates for the model `sent`, as they arrive.

    Rows are ordered by node, so the order of arrival never changes a result. Pass the `previous` round's
    screen to reuse its matrix.
    """

    def __init__(
        self,
        sent: ArrayRecord,
        nodes: Iterable[int],
        exchange: Exchange = "weights",
        buffers: Collection[str] = (),
        previous: "Screen | None" = None,
    ) -> None:
        self.names = list(sent)
        if strays := set(buffers).difference(self.names):
            raise unknown("buffer", min(strays), self.names)
        self.sent = [view(array) for array in sent.values()]
        stated = {index for index, name in enumerate(self.names) if name in buffers}
        self.layout = Layout.of(self.sent, stated | evident_buffers(self.sent, self.names))
        self._variances = set(variances(self.sent, self.names))
        if not self.layout.size:
            raise SettingError("the model has no floating-point array to train")
        self.exchange = exchange
        self.nodes = sorted(nodes)
        self._rows = {node: row for row, node in enumerate(self.nodes)}
        self._buffers: dict[int, list[Array]] = {}
        shape = (len(self._rows), self.layout.size)
        fits = previous and len(previous._matrix) >= shape[0] and previous.layout.size == shape[1]
        self._matrix: Array = previous._matrix if previous and fits else _matrix(*shape)

    def instructions(self, config: ConfigRecord, server_round: int) -> ConfigRecord:
        """`config`, with what a client must know to send an update that fits."""
        told = ConfigRecord({**config, "server-round": server_round, "exchange": self.exchange})
        if self.layout.buffers:
            told["buffers"] = ",".join(map(str, self.layout.buffers))
        return told

    def admit(self, node: int, record: ArrayRecord) -> Rejection | None:
        """Keep the update in `record`, or say why not. Call it at most once for each of the nodes."""
        try:
            with np.errstate(all="ignore"):
                arrays = self._arrays(record)
                row = self.layout.update(self.sent, arrays, self.exchange, out=self._matrix[self._rows[node]])
                _check_values(row, "its update")
                self._buffers[node] = [self._buffer(arrays[index], index) for index in self.layout.buffers]
        except _RefusedError as refusal:
            return refusal.rejection
        return None

    def update_of(self, root: NumPyClient, config: Mapping[str, Any]) -> Vector:
        """The update of the server's own client, for rules that measure the others against it."""
        arrays, _, _ = root.fit([array.copy() for array in self.sent], dict(config))
        if tuple(map(np.shape, arrays)) != self.layout.shapes:
            raise SettingError("the `root` client returned arrays of other shapes than it was sent")
        return self.layout.update(self.sent, arrays, self.exchange)

    def updates(self) -> tuple[list[int], Array]:
        """The admitted nodes in order, and their updates. Nothing can be admitted after this."""
        nodes = sorted(self._buffers)
        for row, node in enumerate(nodes):
            if self._rows[node] != row:
                self._matrix[row] = self._matrix[self._rows[node]]
                self._rows[node] = row
        return nodes, self._matrix[: len(nodes)]

    def stepped(self, step: Array, voters: Sequence[int]) -> list[Array]:
        """The model sent less `step`, with each buffer the median of the `voters`'."""
        arrays = list(self.sent)
        for index, span in self.layout.spans.items():
            sent = self.sent[index]
            arrays[index] = np.asarray(sent - step[span].reshape(sent.shape), sent.dtype)
        for position, index in enumerate(self.layout.buffers if voters else ()):
            arrays[index] = _median([self._buffers[node][position] for node in voters])
        return arrays

    def _arrays(self, record: ArrayRecord) -> list[Array]:
        if missing := [name for name in self.names if name not in record]:
            raise _RefusedError("malformed", f"it lacks the array {missing[0]!r}")
        if len(record) > len(self.names):
            raise _RefusedError("malformed", f"it has {len(record)} arrays, not {len(self.names)}")
        arrays = []
        for name, sent in zip(self.names, self.sent, strict=True):
            try:
                array = view(record[name])
            except ValueError as error:
                raise _RefusedError("malformed", f"array {name!r}: {error}") from None
            if array.shape != sent.shape:
                raise _RefusedError("malformed", f"array {name!r} has shape {array.shape}, not {sent.shape}")
            if array.dtype.kind != sent.dtype.kind:
                raise _RefusedError("malformed", f"array {name!r} holds {array.dtype.name}, not {sent.dtype}")
            arrays.append(array)
        return arrays

    def _buffer(self, array: Array, index: int) -> Array:
        buffer, what = array.astype(self.layout.dtypes[index]), f"buffer {self.names[index]!r}"
        if buffer.dtype.kind == "f":
            # A model may rightly hold -inf in a buffer, as a mask.
            _check_values(buffer[buffer != self.sent[index]], what)
        if index in self._variances and (buffer < 0).any():
            raise _RefusedError("malformed", f"{what} holds a negative variance")
        return buffer


def _matrix(nodes: int, size: int) -> Array:
    try:
        return np.empty((nodes, size), np.float32)
    except MemoryError:
        raise SettingError(
            f"{nodes:,} updates of {size:,} parameters take {4e-9 * nodes * size:,.0f} GB, which is more"
            " memory than this machine has; sample fewer nodes in each round"
        ) from None


def _check_values(values: Array, what: str) -> None:
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if not largest <= LARGEST:
        found = f"{largest:.1e}, whose square overflows" if np.isfinite(largest) else "NaN or infinity"
        raise _RefusedError("non-finite", f"{what} holds {found}")


def _median(arrays: list[Array]) -> Array:
    ordered = np.sort(arrays, axis=0)
    low, high = ordered[(len(arrays) - 1) // 2], ordered[len(arrays) // 2]
    return np.asarray(low / 2 + high / 2 if ordered.dtype.kind == "f" else low, ordered.dtype)
