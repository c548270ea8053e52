"""Screening: the one place where untrusted arrays are checked and become rows of the update matrix."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from flwr.app import Array as PackedArray
from flwr.app import ArrayRecord, ConfigRecord
from flwr.client import NumPyClient

from hedgerow.common.errors import SettingError
from hedgerow.common.options import unknown
from hedgerow.layout import (
    Array,
    Exchange,
    Layout,
    TrainRequest,
    Vector,
    evident_buffers,
    is_integer,
    possible_variances,
    real,
    variances,
)
from hedgerow.network.arrays import view

LARGEST = 1e15
"""No value of an update may exceed this, so that sums of squares stay finite in float32."""

RejectionKind = Literal["absent", "error", "malformed", "non-finite", "rule"]


@dataclass(frozen=True)
class Rejection:
    """Why a node's update was left out: a `kind` to count by, and a `detail` for people."""

    kind: RejectionKind
    detail: str

    @property
    def invalid(self) -> bool:
        """Whether the node sent what no honest node would, and so used up one of the rule's f."""
        return self.kind in ("malformed", "non-finite")


class _RefusedError(Exception):
    def __init__(self, kind: RejectionKind, detail: str) -> None:
        self.rejection = Rejection(kind, detail)


@dataclass
class _Admitted:
    """What is kept of a valid reply beside its row of the matrix. Arrays go by their index."""

    values: dict[int, Array]
    """Its buffers, and any other array that it returned as integers."""
    untrained: set[int]
    """The arrays of the flat vector that it left out, or returned as integers."""


class Screen:
    """Collects one round's updates for the model `sent`, as they arrive.

    Rows are ordered by node, so the order of arrival never changes a result. Pass the `previous` round's
    screen to reuse its matrix. A reply may hold only the arrays that were trained: those that most replies
    leave out stay as they were.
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
        unsure = set(possible_variances(self.sent, self.names)).difference(self.layout.buffers)
        if unsure and exchange == "gradients" and not buffers and not previous:
            raise SettingError(
                f"the array {self.names[max(unsure)]!r} may be batch norm's variance, which has no gradient:"
                ' name the statistics in `buffers`, or, if it is trained, put "weight" in its name'
            )
        self._statistics = {*unsure, *(index - 1 for index in unsure)} if exchange == "weights" else set()
        self.exchange = exchange
        self._open(nodes, previous)

    def _open(self, nodes: Iterable[int], previous: "Screen | None" = None) -> None:
        self.nodes = sorted(nodes)
        self.branches: dict[int, Screen] = {}
        """By node, the screens of the others that were asked, and were sent a model of their own."""
        self._rows = {node: row for row, node in enumerate(self.nodes)}
        self._admitted: dict[int, _Admitted] = {}
        self._untrained: set[int] = set()
        shape = (len(self._rows), self.layout.size)
        fits = previous and len(previous._matrix) >= shape[0] and previous.layout.size == shape[1]
        self._matrix: Array = previous._matrix if previous and fits else _matrix(*shape)

    def branch(self, node: int, sent: ArrayRecord) -> None:
        """Add to `branches` a screen for `node` alone, which was `sent` other values of the same arrays."""
        branch = self.branches[node] = copy(self)
        branch.sent = [view(sent[name]) for name in self.names]
        branch._open([node])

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
                untrained = {index for index in self.layout.spans if arrays[index] is None}
                untrained.update(i for i in self.layout.doubles - untrained if is_integer(arrays[i]))
                kept = (index for index in (*self.layout.buffers, *untrained) if arrays[index] is not None)
                values = {index: self._buffer(arrays[index], index) for index in kept}
        except _RefusedError as refusal:
            return refusal.rejection
        if len(untrained) == len(self.layout.spans):
            return self._lacking(values, min(untrained))
        self._admitted[node] = _Admitted(values, untrained)
        return None

    def withdraw(self, node: int) -> None:
        """Forget the update of `node`, if it was admitted."""
        self._admitted.pop(node, None)

    def is_idle(self, node: int) -> bool:
        """Whether an admitted node sent no update at all, or handed the model back as its gradient."""
        row = self._matrix[self._rows[node]]
        return not row.any() or np.array_equal(row, self.layout.flatten(self.sent))

    def buffer_change(self, node: int) -> float:
        """The most by which an admitted node changed any value of a float buffer."""
        pairs = ((new, self.sent[index]) for index, new in self._admitted[node].values.items())
        changes = (abs(new[new != old] - old[new != old]) for new, old in pairs if new.dtype.kind in "fc")
        return max((float(change.max(initial=0)) for change in changes), default=0.0)

    def close(self, *, honest_majority: bool = True) -> dict[int, Rejection]:
        """Settle which arrays the round trains, once all replies are in, and refuse those that lack one.

        Without an `honest_majority` to go by, every array that any node trained is trained.
        """
        votes = Counter(index for reply in self._admitted.values() for index in reply.untrained)
        most = len(self._admitted) // 2 + 1 if honest_majority else len(self._admitted)
        self._untrained = {index for index, count in votes.items() if count >= most}
        refused = {}
        for node, reply in list(self._admitted.items()):
            if lacking := reply.untrained - self._untrained:
                refused[node] = self._lacking(self._admitted.pop(node).values, min(lacking))
            for index in self._untrained - reply.untrained:
                self._matrix[self._rows[node], self.layout.spans[index]] = 0
        return refused

    def replace(self, node: int, update: Array) -> Rejection | None:
        """Put `update` in the place of an admitted node's, or drop the node and say why."""
        row = self._matrix[self._rows[node]]
        try:
            with np.errstate(all="ignore"):
                row[:] = update
                _check_values(row, "its update")
        except _RefusedError as refusal:
            del self._admitted[node]
            return refusal.rejection
        for index in self._untrained:
            row[self.layout.spans[index]] = 0
        return None

    def update_of(self, root: NumPyClient, config: Mapping[str, Any]) -> Vector:
        """The update of the server's own client, for rules that measure the others against it."""
        arrays, _, _ = root.fit([array.copy() for array in self.sent], dict(config))
        arrays = TrainRequest(self.sent, self.layout, self.exchange, 0).completed(arrays)
        if tuple(map(np.shape, arrays)) != self.layout.shapes:
            raise SettingError("the `root` client returned arrays of other shapes than it was sent")
        return self.layout.update(self.sent, arrays, self.exchange)

    def updates(self) -> tuple[list[int], Array]:
        """The admitted nodes in order, and their updates. Nothing can be admitted after this."""
        nodes = sorted(self._admitted)
        for row, node in enumerate(nodes):
            if self._rows[node] != row:
                self._matrix[row] = self._matrix[self._rows[node]]
                self._rows[node] = row
        return nodes, self._matrix[: len(nodes)]

    def stepped(self, step: Array, voters: Sequence[int], aggregate: Array | None = None) -> list[Array]:
        """The model sent less `step`, with each buffer the median of the `voters`'.

        If an optimiser made `step`, pass the `aggregate` that it came from. Arrays that may be statistics
        move by that, since momentum would carry a variance past what any node measured, and below 0.
        """
        arrays = list(self.sent)
        for index, sent in enumerate(self.sent):
            if index in self.layout.spans and index not in self._untrained:
                moved = aggregate if aggregate is not None and index in self._statistics else step
                arrays[index] = np.asarray(sent - self.layout.part(moved, index), sent.dtype)
            else:
                replies = (self._admitted[node].values for node in voters)
                found = [values[index] for values in replies if index in values]
                if 2 * len(found) > len(voters):
                    arrays[index] = median_of(found)
        return arrays

    def is_optimised(self, index: int) -> bool:
        """Whether `stepped` moves the array `index` by the optimiser's step."""
        return index in self.layout.spans and index not in self._untrained | self._statistics

    def overflows(self, arrays: Sequence[Array]) -> bool:
        """Whether the next model `arrays` is not finite anywhere that the model sent was."""
        for index in self.layout.spans:
            masked = len(self.layout.masks[index][0]) if index in self.layout.masks else 0
            if np.count_nonzero(~np.isfinite(real(arrays[index]))) > masked:
                return True
        return False

    def _arrays(self, record: ArrayRecord) -> list[Any]:
        """The reply's arrays in the model's order, with None for each that it leaves out."""
        found = dict(record.items())
        arrays = [found.pop(name, None) for name in self.names]
        if found:
            if len(record) > len(self.names):
                raise _RefusedError("malformed", f"it has {len(record)} arrays, not {len(self.names)}")
            if len(record) == len(self.names):
                raise _RefusedError("malformed", f"it lacks the array {self.names[arrays.index(None)]!r}")
            raise _RefusedError("malformed", f"it has {len(record)} arrays, and not by the model's names")
        return [
            None if array is None else self._array(array, name, sent)
            for array, name, sent in zip(arrays, self.names, self.sent, strict=True)
        ]

    def _array(self, packed: PackedArray, name: str, sent: Array) -> Array:
        try:
            array = view(packed)
        except ValueError as error:
            raise _RefusedError("malformed", f"array {name!r}: {error}") from None
        if array.shape != sent.shape:
            raise _RefusedError("malformed", f"array {name!r} has shape {array.shape}, not {sent.shape}")
        # Flower's FedAvg turns a model's integers into float64, and its clients turn them back.
        if array.dtype.kind != sent.dtype.kind and not (sent.dtype == np.float64 and is_integer(array)):
            raise _RefusedError("malformed", f"array {name!r} holds {array.dtype.name}, not {sent.dtype}")
        return array

    def _lacking(self, values: Collection[int], index: int) -> Rejection:
        name = self.names[index]
        if index in values:
            return Rejection("malformed", f"array {name!r} holds integers, not {self.sent[index].dtype}")
        return Rejection("malformed", f"it lacks the array {name!r}")

    def _buffer(self, array: Array, index: int) -> Array:
        buffer, what = array.astype(self.layout.dtypes[index]), f"buffer {self.names[index]!r}"
        changed = buffer != self.sent[index]
        if array.dtype.kind in "fc":
            # A model may rightly hold -inf in a buffer, as a mask.
            _check_values(real(buffer[changed]), what)
        if index in self._variances and np.count_nonzero(buffer < 0):
            raise _RefusedError("malformed", f"{what} holds a negative variance")
        return buffer if np.count_nonzero(changed) else self.sent[index]  # no copy of a frozen backbone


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


def median_of(arrays: list[Array]) -> Array:
    """The median of each element, in the arrays' own type. NaN counts as the largest value."""
    if all(array is arrays[0] for array in arrays):
        return arrays[0]
    ordered = np.sort(arrays, axis=0)
    low, high = ordered[(len(arrays) - 1) // 2], ordered[len(arrays) // 2]
    return np.asarray(low / 2 + high / 2 if ordered.dtype.kind in "fc" else low, ordered.dtype)
