"""The covariance of a layer's inputs, as far as some updates show it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.sieve.lapack import serial_lapack

LEADING = 10, 24
"""One input direction in so many is common, up to that number."""
UNUSED = 1e-8
"""A direction with less than this share of the variance holds only rounding errors."""


@dataclass(frozen=True)
class Covariance:
    """C = RᵀR + λI for some rows R, in a form that is cheap to invert however many inputs there are.

    With more rows than inputs, C⁻¹ = BᵀB. With fewer, C⁻¹ = (I − BᵀB)/λ, by Woodbury's identity.
    """

    basis: Array
    """B."""
    ridge: float
    """λ."""

    @classmethod
    def of(cls, sketches: Array, ridge: float) -> Self:
        """From the rows of (n, rows, inputs) `sketches`, with λ as the share `ridge` of their energy."""
        rows = sketches.reshape(-1, sketches.shape[-1])
        few = len(rows) < rows.shape[1]
        gram = (rows @ rows.T if few else rows.T @ rows).astype(float)
        ridge *= float(gram.trace()) or 1.0
        gram.flat[:: len(gram) + 1] += ridge
        with serial_lapack() as lapack:
            root = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)[0]
            inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0].astype(np.float32)
        return cls(inverse @ rows if few else inverse, ridge)

    def whitened_grams(self, sketches: Array) -> Array:
        """G C⁻¹ Gᵀ for each sketch G."""
        seen = (sketches.reshape(-1, sketches.shape[-1]) @ self.basis.T).reshape(*sketches.shape[:2], -1)
        grams = seen @ seen.swapaxes(1, 2)
        return (sketches @ sketches.swapaxes(1, 2) - grams) / self.ridge if self._few else grams

    def unseen(self, rows: Array) -> Array:
        """λ · `rows` C⁻¹: their part in the directions whose variance is under λ."""
        seen = rows @ self.basis.T @ self.basis
        return rows - seen if self._few else self.ridge * seen

    @property
    def _few(self) -> bool:
        return len(self.basis) < self.basis.shape[1]


def weak_variance(sketches: Array) -> float:
    """The lower quartile of the variances in the directions that `sketches` use, as a share of their total.

    It is about 1e-5 for images and 1e-2 for a table. With fewer rows than inputs it is unknown, and 0.
    """
    rows = sketches.reshape(-1, sketches.shape[-1]).astype(float)
    if len(rows) < rows.shape[1]:
        return 0.0
    variances = np.linalg.eigvalsh(rows.T @ rows)
    used = variances[variances > UNUSED * variances.sum()]
    return float(used[len(used) // 4] / used.sum())


def in_own_span(sketches: Array) -> Array:
    """The same (n, rows, inputs) `sketches` in an orthonormal basis of their rows, if that is the smaller."""
    rows = sketches.reshape(-1, sketches.shape[-1])
    if len(rows) >= rows.shape[1]:
        return sketches
    with serial_lapack() as lapack:
        root, order, rank, _ = lapack.spstrf((rows @ rows.T).T, lower=True, overwrite_a=True)
    return np.tril(root[:, :rank])[order.argsort()].reshape(*sketches.shape[:2], rank)


def leading_directions(sketches: Array) -> Array:
    """The common input directions of (n, rows, inputs) `sketches`, as columns. The strongest is the last."""
    seen = sketches.reshape(-1, sketches.shape[-1])
    count = min(len(seen.T) // LEADING[0], LEADING[1], len(seen) // 3) or 1
    if len(seen) >= len(seen.T):
        return np.linalg.eigh(seen.T @ seen)[1][:, -count:]
    strongest_first = np.linalg.eigh(seen @ seen.T)[1][:, : -count - 1 : -1]
    return np.linalg.qr(seen.T @ strongest_first)[0][:, ::-1]
