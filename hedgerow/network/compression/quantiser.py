"""A vector in a few bits for each value: random signs, a Hadamard transform, and even levels.

The rotation makes each block of values nearly normal, so one set of levels suits any data. That is the idea
of EDEN (https://github.com/amitport/EDEN-Distributed-Mean-Estimation). Here blocks are short, so
that a block's error stays in proportion to its own values, and the transform works on whole numbers below
2²⁴, which float32 adds exactly in any order. So every machine decodes a code to the same bits.

A code is the number of bits (u8), a seed (8 bytes), each block's scale (bfloat16), and the packed levels.
"""

import hashlib
from collections.abc import Iterator
from functools import cache, reduce

import numpy as np

from hedgerow.layout import Array, Vector

STEPS = {1: 1.596, 2: 0.9957, 4: 0.3352, 8: 0.03076}
"""For each number of bits, the gap between levels that gives a standard normal the least squared error."""

_SIDE = 16
BLOCK = _SIDE * _SIDE
_CHUNK = 128  # blocks at a time, so that the temporaries stay in a small processor's cache
_UNIT = 1 << 14  # a block's scale, as a whole number
_SEED = 8
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 4)


def code_size(count: int, bits: int) -> int:
    """The bytes of a code for `count` values."""
    return 1 + _SEED + _blocks(count) * (2 + BLOCK * bits // 8)


def encode(values: Vector, bits: int, salt: int = 0, *, unbiased: bool = False) -> bytes | None:
    """The code of `values`, or None if their squares are not finite. Each `salt` rounds them differently.

    By default it has the least error, and so falls short of `values`. If it is `unbiased`, each block is
    lengthened until its error is at right angles to it, and the errors of many codes cancel in their mean.
    """
    if spare := -len(values) % BLOCK:
        values = np.concatenate([values, np.zeros(spare, np.float32)])
    blocks = values.reshape(-1, BLOCK)
    with np.errstate(all="ignore"):
        scales = np.sqrt(_products(blocks, blocks) / BLOCK)
    if not np.isfinite(scales).all():
        return None
    seed = hashlib.sha256(b"%d/%b" % (salt, _stored(scales))).digest()[:_SEED]
    units = np.divide(_UNIT, scales, out=np.zeros_like(scales), where=scales > 0)
    packed, count = [], 1 << bits
    for rows, signs in _chunks(seed, len(blocks)):
        signs *= blocks[rows]
        signs *= units[rows]
        rotated = _transform(np.rint(signs, out=signs))
        rotated *= 1 / (_SIDE * _UNIT * STEPS[bits])
        levels = np.floor(rotated).clip(-count / 2, count / 2 - 1)
        if unbiased:
            scales[rows] *= _products(rotated, rotated) / _products(rotated, levels + 0.5).clip(1)
        packed.append(_packed((levels + count / 2).astype(np.uint8).ravel(), bits))
    return b"".join([bytes([bits]), seed, _stored(scales), *packed])


def decode(code: bytes | memoryview, count: int) -> Vector:
    """The `count` values of `code`, or a `ValueError`. Time and memory depend on `count` alone."""
    if not code or (bits := code[0]) not in STEPS or len(code) != code_size(count, bits):
        raise ValueError(f"{len(code):,} bytes are no code of {count:,} values")
    values = np.empty((_blocks(count), BLOCK), np.float32)
    end = 1 + _SEED + 2 * len(values)
    packed = np.frombuffer(code, np.uint8, offset=end).reshape(len(values), BLOCK * bits // 8)
    with np.errstate(all="ignore"):
        scales = _scales(code[1 + _SEED : end]) * np.float32(STEPS[bits] / (2 * _SIDE))
        for rows, signs in _chunks(bytes(code[1 : 1 + _SEED]), len(values)):
            signs *= scales[rows]
            np.multiply(_transform(_levels(bits).take(packed[rows], axis=0)), signs, out=values[rows])
        values += 0  # a matrix product may give either of the two zeros
    return values.ravel()[:count]


def _blocks(count: int) -> int:
    return -(-count // BLOCK)


def _products(blocks: Array, others: Array) -> Array:
    return np.einsum("ij,ij->i", blocks, others)[:, None]


def _stored(scales: Array) -> bytes:
    return ((scales.view(np.uint32) + 0x8000) >> 16).astype("<u2").tobytes()


def _scales(stored: bytes | memoryview) -> Array:
    return (np.frombuffer(stored, "<u2").astype(np.uint32) << 16).view(np.float32)[:, None]


def _chunks(seed: bytes, blocks: int) -> Iterator[tuple[slice, Array]]:
    """Runs of blocks, each with its random signs. SHAKE's stream, unlike NumPy's, is fixed for good."""
    stream = np.frombuffer(hashlib.shake_128(seed).digest(blocks * BLOCK // 8), np.uint8)
    for start in range(0, blocks, _CHUNK):
        rows = slice(start, start + _CHUNK)
        yield rows, _levels(1).take(stream.reshape(blocks, -1)[rows], axis=0).reshape(-1, BLOCK)


def _transform(blocks: Array) -> Array:
    """Each block's Hadamard transform, 16 times too long, as that of a square's rows and then its columns.

    The products are kept small. For one long product BLAS would wake its threads, which then spin for longer
    than the whole code takes.
    """
    return (_HADAMARD @ blocks.reshape(-1, _SIDE, _SIDE) @ _HADAMARD).reshape(-1, BLOCK)


def _packed(levels: Array, bits: int) -> bytes:
    if bits == 1:
        return np.packbits(levels, bitorder="little").tobytes()
    words = levels.view(f"<u{8 // bits}")
    for step in range(1, (8 // bits).bit_length()):
        words |= words >> (step * (8 - bits))
    return words.astype(np.uint8).tobytes()


@cache
def _levels(bits: int) -> Array:
    """For each byte, the levels that are packed in it, as odd numbers around 0."""
    top = (1 << bits) - 1
    return (2 * (np.arange(256)[:, None] >> np.arange(0, 8, bits) & top) - top).astype(np.float32)
