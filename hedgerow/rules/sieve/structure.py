"""What the structure of one layer's update says of how it was made.

Training gives a sum of (error × input) terms. Its singular values fall steeply whatever the data, and it
raises about as many weights as it lowers. Noise, a pattern of signs, or a multiple of the weights has a flat
spectrum. A multiple of the standard deviation has one sign, which SignGuard (Xu et al., 2022) also looks for.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from hedgerow.layout import Shape
from hedgerow.rules.algebra import median
from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.sieve.backdoors.layer import dense_layers
from hedgerow.rules.sieve.claims import LENGTH
from hedgerow.rules.updates import Updates

ROWS, COLUMNS = 20, 128
"""The size of the matrix whose spectrum is taken. Each of its rows is the sum of up to two of the layer's."""
NARROWEST = 16
"""A layer with fewer inputs or outputs has too short a spectrum."""
SQUARE = 24
"""With fewer inputs, they become the rows, since not even noise is flat in a matrix that is about square."""
STEEPEST = 0.012
"""The usual flatness is taken to be at least this, which is about that of plain SGD on images."""
FULL_RANK = 1e-3
"""A block that is less flat comes from a few samples, and says nothing of what is usual."""
LIMIT, SPAN = 4.0, 4
"""A node whose tail is above this, on average over about so many updates, is set apart."""
DECAY, FITS = 2.0, 6
"""A node's weights may decay this many times as fast as is usual for its claim, as found in so many fits."""
LEAN, VARIED = 2.8, 6.0
"""A block of k outputs may lean this over √k more than is usual, or so many times as far as others do."""
EXAMINED = 25
"""A round of n updates is examined with a chance of this over n, which bounds the mean cost."""
RANK_ONE = 0.8
"""A last layer's update is of rank one if its first singular value holds this share of its energy."""


def block(shapes: Sequence[Shape], random: np.random.Generator) -> Indices | None:
    """The coordinates of some secret (outputs, inputs) in a wide enough layer, drawn by its size."""
    layers = [
        layer
        for layer in dense_layers([_as_matrix(shape) for shape in shapes])
        if layer.bias is not None and min(layer.outputs, layer.inputs) >= NARROWEST
    ]
    if not layers:
        return None
    sizes = np.array([layer.outputs * layer.inputs for layer in layers])
    layer = layers[random.choice(len(layers), p=sizes / sizes.sum())]
    if layer.transposed:
        return _block(layer.start, (layer.inputs, layer.outputs), (COLUMNS, 2 * ROWS), random).T
    return _block(layer.start, (layer.outputs, layer.inputs), (2 * ROWS, COLUMNS), random)


def blocks(updates: Updates, block: Indices) -> Floats:
    """Each update's values in the `block`."""
    return updates.columns(block.ravel()).array().reshape(-1, *block.shape).astype(float)


def tails(blocks: Floats, voters: Mask) -> Floats:
    """How many times as strong as the `voters`' the tail of each block's spectrum is.

    It is the lesser of two ratios. Varied data raises the share of the energy in the lower half of the
    spectrum, and data of one class makes that half flat. Only what is no data raises both.
    """
    quarters = _energies(_summed(blocks)).reshape(len(blocks), 4, -1).sum(2)
    shares, flatness = quarters[:, :2].sum(1), quarters[:, 0] / np.maximum(quarters[:, 2], 1e-12)
    full = flatness[voters & (flatness > FULL_RANK)]
    usual = max(median(full) if len(full) > 1 else 0, STEEPEST)
    return np.minimum(shares / max(median(shares[voters]), 1e-9), flatness / usual)


def without_decay(blocks: Floats, weights: Floats, claims: Floats, voters: Mask) -> Floats:
    """`blocks`, less the multiple of the `weights` in them that the `voters`' weight decay explains.

    It grows with a site's steps, and so with its claim. Each multiple is fitted to the lower half of the
    spectrum, and again to that of what it leaves, since one fit falls short.
    """
    weights = np.nan_to_num(weights, posinf=0, neginf=0)
    blocks, weights = _summed(blocks), _summed(weights[None] / (np.abs(weights).max() or 1))
    decays, usual = np.zeros(len(blocks)), 0.0
    for _ in range(FITS):
        rest = blocks - np.maximum(decays, usual * claims)[:, None, None] * weights
        weak = np.linalg.eigh(rest @ rest.mT)[1].mT[:, : rest.shape[1] // 2]
        seen = weak @ weights
        decays = (seen * (weak @ blocks)).sum((1, 2)) / np.maximum((seen**2).sum((1, 2)), 1e-300)
        usual = max(median((decays / claims)[voters]), 0)
    return blocks - decays.clip(0, DECAY * usual * claims.clip(1, LENGTH[1]))[:, None, None] * weights


def leans(blocks: Floats, voters: Mask) -> Floats:
    """How much more each block leans to one sign than the `voters`' do. Training stays between -1 and 1.

    The lean is the cosine with a block of ones, with each coordinate on its own scale.
    """
    rows = blocks.reshape(len(blocks), -1)
    rows = rows * (1 / np.sqrt(np.maximum(np.vecdot(rows, rows), 1e-300)))[:, None]
    used = (variances := np.einsum("i,ij,ij->j", voters, rows, rows)) > 1e-100
    rows *= used / np.sqrt(np.where(used, variances, 1))
    cosines = rows.sum(1) / np.sqrt(np.maximum(np.vecdot(rows, rows) * used.sum(), 1e-300))
    cosines -= median(cosines[voters])
    return cosines / max(LEAN / np.sqrt(blocks.shape[1]), VARIED * median(np.abs(cosines[voters])))


def of_rank_one(updates: Updates, shapes: Sequence[Shape], random: np.random.Generator) -> Mask:
    """Whose update of the last matrix moves the outputs in one direction alone, as skewed labels do."""
    start, shape = last_matrix(shapes)
    if not shape:
        return np.zeros(updates.n, bool)
    return _energies(blocks(updates, _block(start, shape, (COLUMNS, COLUMNS), random)))[:, -1] > RANK_ONE


def last_matrix(shapes: Sequence[Shape]) -> tuple[int, Shape]:
    """Where it starts in an update, and its shape, which is () if the model has none."""
    places = [place for place, shape in enumerate(shapes) if len(shape) > 1 and all(shape)]
    return (sum(map(prod, shapes[: places[-1]])), _as_matrix(shapes[places[-1]])) if places else (0, ())


def _as_matrix(shape: Shape) -> Shape:
    """A convolution's kernel as a matrix, whether its outputs come first or last."""
    if len(shape) <= 2:
        return shape
    return (shape[0], prod(shape[1:])) if shape[0] >= shape[-1] else (prod(shape[:-1]), shape[-1])


def _block(start: int, shape: Shape, most: Shape, random: np.random.Generator) -> Indices:
    """The coordinates of at `most` so many rows and columns of the matrix of that `shape` at `start`."""
    rows, columns = (random.permutation(size)[:count] for size, count in zip(shape, most, strict=True))
    return start + rows[:, None] * shape[1] + np.sort(columns)


def _summed(blocks: Floats) -> Floats:
    """`blocks` with at most `ROWS` rows."""
    blocks = blocks.mT if blocks.shape[2] < min(blocks.shape[1], SQUARE) else blocks
    n, outputs, inputs = blocks.shape
    rows = min(ROWS, outputs, inputs) // 4 * 4
    return blocks[:, : min(outputs // rows, 2) * rows].reshape(n, -1, rows, inputs).sum(1)


def _energies(blocks: Floats) -> Floats:
    """Each block's squared singular values from the smallest up, as shares of their sum."""
    grams = blocks @ blocks.swapaxes(1, 2)
    return np.linalg.eigvalsh(grams / np.maximum(grams.trace(0, 1, 2), 1e-300)[:, None, None]).clip(0)
