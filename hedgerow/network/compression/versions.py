"""Versions of a model, and the shortest way to one from those that a receiver holds."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from flwr.app import Array, ArrayRecord

from hedgerow.network import flower
from hedgerow.network.arrays import declared, header_of
from hedgerow.network.compression import patches
from hedgerow.network.compression.patches import Arrays, Op, Patch, is_same
from hedgerow.network.compression.quantiser import decode
from hedgerow.network.wire import WireError

FIRST = "hedgerow.rounded "
"""Goes before the `stype` of an array whose values, after its header, are a code of 8 bits."""

NOTHING: Mapping[str, Arrays] = {"": {}}
"""A receiver that takes first models, which are written against no other, holds this."""


@dataclass(frozen=True)
class Version:
    """All that a sender remembers of a model that a receiver holds: each array's header and hash."""

    digest: str
    stubs: Arrays = field(compare=False)

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        stubs, digest = {}, hashlib.sha256()
        for name, array in arrays.items():
            data = header_of(array) + hashlib.sha256(array.data).digest()
            stubs[name] = flower.array(array.dtype, tuple(array.shape), data, array.stype)
            digest.update(repr((name, array.dtype, tuple(array.shape), array.stype, data)).encode())
        return cls(digest.hexdigest()[:32], stubs)


@dataclass(frozen=True)
class Step:
    """The rounded patch that made a version, from the version `base`. A first one has the base ""."""

    base: str
    patch: Patch


@dataclass(frozen=True)
class Model:
    """A model as its receivers are to hold it, with the `steps` that led to it, the latest first."""

    arrays: Arrays
    version: Version
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        return cls(arrays, Version.of(arrays))

    def after(self, steps: Sequence[Step]) -> "Model":
        """This model with those of `steps` that are together shorter than its arrays."""
        kept, room = [], patches.size_of(self.arrays)
        for step in steps[: patches.LONGEST_CHAIN]:
            if (room := room - step.patch.size) < 0:
                break
            kept.append(step)
        return Model(self.arrays, self.version, tuple(kept))

    def record_for(self, held: Sequence[Version]) -> ArrayRecord:
        """The shortest record from which a receiver that has `held` can make this model."""
        ways: list[tuple[str, list[Patch]]] = []
        digests, stubs = {"", *(version.digest for version in held)}, self.version.stubs
        if count := next((n for n, step in enumerate(self.steps, 1) if step.base in digests), 0):
            ways.append((self.steps[count - 1].base, [step.patch for step in self.steps[count - 1 :: -1]]))
        lengths = [sum(patch.size for patch in chain) for _, chain in ways] or [patches.size_of(self.arrays)]
        for version in [self.version] if self.version in held else held:
            same = {name for name, stub in stubs.items() if is_same(stub, version.stubs.get(name))}
            length = sum(len(array.data) for name, array in self.arrays.items() if name not in same)
            if length < min(lengths):
                lengths.append(length)
                patch = patches.diff(self.arrays, version.stubs, dict.fromkeys(same, (Op.SAME, b"")))
                ways += [(version.digest, [patch])] if patch else []
        return patches.to_record(*ways[-1]) if ways else flower.filled(ArrayRecord(), self.arrays)


def rebuilt(record: ArrayRecord, held: Mapping[str, Arrays]) -> Arrays:
    """The inverse of `Model.record_for`, given the models that are `held` by their digests."""
    if (found := patches.from_record(record)) is None:
        return dict(record.items())
    base, chain = found
    if base not in held:
        raise WireError("its compressed arrays are written against a model that is not held here")
    arrays = held[base] if base else {name: _first(array) for name, array in chain.pop(0).whole.items()}
    for patch in chain:
        arrays = patches.apply(patch, arrays)
    return arrays


def _first(array: Array) -> Array:
    """It has a byte for each value, so it cannot make more than 8 times its own size."""
    if not array.stype.startswith(FIRST):
        return array
    try:
        header, dtype, count = declared(array.data)
        if dtype.kind != "f" or dtype.itemsize > 8 or array.data[len(header)] != 8:
            raise ValueError("it is not of floats in 8 bits")
        with np.errstate(all="ignore"):
            values = decode(memoryview(array.data)[len(header) :], count).astype(dtype, copy=False)
    except (ValueError, IndexError):
        raise WireError("a rounded array does not match its header") from None
    return flower.array(array.dtype, array.shape, header + values.data, array.stype.removeprefix(FIRST))
