"""The dense layer in which triggers are sought, found from the shapes of a plain list of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

import numpy as np

from hedgerow.layout import Array, Shape
from hedgerow.rules.kernels import Native, host
from hedgerow.rules.sieve.backdoors.batches import in_batches
from hedgerow.rules.updates import Updates

NARROWEST = 4
"""A layer with fewer inputs or outputs is passed over: in it, no direction can stand out from the next."""


@dataclass(frozen=True)
class Layer:
    """Where a matrix lies in an update. Its methods take and give it as (outputs, inputs)."""

    start: int
    outputs: int
    inputs: int
    transposed: bool
    """Whether it is stored as (inputs, outputs), as in Keras, JAX and scikit-learn."""
    bias: int | None = None
    """Where its bias starts."""

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.outputs * self.inputs)

    def of(self, vectors: Native) -> Native:
        """A view of the layer in a vector, or in each row of a matrix."""
        values, rows = vectors[..., self.span], vectors.shape[:-1]
        if self.transposed:
            return values.reshape(*rows, self.inputs, self.outputs).swapaxes(-1, -2)
        return values.reshape(*rows, self.outputs, self.inputs)

    def sketches(self, updates: Updates, rows: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Each update's layer, and its bias or zeros, with outputs summed by secret signs into `rows`."""
        source, rows = updates.source, min(rows, self.outputs)
        signs = source.backend.place(random.choice([-1.0, 1.0], self.outputs), source.matrix)
        sketches = _summed(updates, self.of(source.matrix), signs, rows)
        if self.bias is None:
            return sketches, np.zeros(sketches.shape[:2], np.float32)
        biases = source.matrix[:, self.bias : self.bias + self.outputs, None]
        return sketches, _summed(updates, biases, signs, rows)[:, :, 0]

    def part(self, updates: Updates, row: int, weight: float) -> Array:
        """What one update adds to the layer at that `weight`, as a new array."""
        shares = updates.attribute(weight * np.eye(1, updates.n, row)[0])
        layers, total = self.of(updates.source.matrix), np.zeros((self.outputs, self.inputs), np.float32)
        for given in np.flatnonzero(shares):
            total += float(shares[given]) * host(layers[given])
        return total


def dense_layers(shapes: Sequence[Shape]) -> list[Layer]:
    """A model's matrices in order, with those that have a bias first, since the rest may be embeddings.

    A bias follows its matrix, precedes it as in Flax, or follows all the matrices as in scikit-learn: the
    order is the one that gives the most matrices and kernels a bias. A bias tells the outputs from the
    inputs. Where none does, the layer is taken to be stored as the model's others are, or else to have more
    inputs than outputs.
    """
    starts = list(accumulate(map(prod, shapes), initial=0))
    places = [place for place, shape in enumerate(shapes) if len(shape) == 2]

    def biased_at(offset: int) -> dict[int, list[int]]:
        weights = (place for place, shape in enumerate(shapes) if len(shape) > 1)
        return {place: sides for place in weights if (sides := _bias_sides(shapes, place, place + offset))}

    to_bias = max(1, -1, len(places), key=lambda offset: len(biased_at(offset)))
    biased = {place: sides for place, sides in biased_at(to_bias).items() if place in places}
    told = [sides == [1] for sides in biased.values() if len(sides) == 1]
    layers = []
    for place in sorted(places, key=lambda place: place not in biased):
        rows, columns = shapes[place]
        sides = biased.get(place, [])
        transposed = sides == [1] if len(sides) == 1 else told[0] if sides and told else rows > columns
        outputs, inputs = (columns, rows) if transposed else (rows, columns)
        if min(rows, columns) >= NARROWEST:
            layers.append(
                Layer(starts[place], outputs, inputs, transposed, starts[place + to_bias] if sides else None)
            )
    return layers


def _bias_sides(shapes: Sequence[Shape], place: int, bias: int) -> list[int]:
    """Which of the outer axes of the array at `place` are as long as the vector at `bias`."""
    shape = tuple(shapes[bias]) if 0 <= bias < len(shapes) else ()
    return [axis for axis in (0, len(shapes[place]) - 1) if shape == (shapes[place][axis],)]


def _summed(updates: Updates, layers: Native, signs: Native, rows: int) -> Array:
    """(n, outputs, inputs) `layers` as (n, rows, inputs), in one pass. An overflow gives zero."""
    each, left = divmod(len(signs), rows)

    @np.errstate(all="ignore")
    def summed(layers: Native) -> Array:
        groups = layers[:, left:].reshape(len(layers), rows, each, -1)
        sums = (signs[left:].reshape(rows, 1, each) @ groups)[:, :, 0]
        sums[:, :left] += signs[:left, None] * layers[:, :left]
        sums = host(sums).astype(np.float32, copy=False)
        sums[~np.isfinite(np.einsum("ijk,ijk->i", sums, sums))] = 0
        return sums

    sums = in_batches(summed, layers)
    with np.errstate(all="ignore"):
        return sums if updates.mix is None else np.tensordot(updates.mix.astype(np.float32), sums, 1)
