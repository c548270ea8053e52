"""Algebra on n × n matrices, whose cost does not depend on the size of the model."""

from contextlib import nullcontext, suppress

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.kernels.threads import serial_blas

FULL_SPECTRUM = 256
"""Up to this many rows, finding every eigenvector takes no longer than iterating for the first."""


def squared_distances(gram: Floats) -> Floats:
    """‖xᵢ − xⱼ‖² from the Gram matrix of the x about any point."""
    squares = gram.diagonal()
    distances = squares[:, None] + squares
    distances -= 2 * gram
    return np.maximum(distances, 0, out=distances)


def cosines(gram: Floats) -> Floats:
    """The cosine of each pair of vectors, from their Gram matrix. A zero vector's is 0."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    lengths[lengths == 0] = np.inf
    return gram / (lengths[:, None] * lengths)


def product(*matrices: Array) -> Array:
    """The matrix product, rounded the same way on any number of threads."""
    result = matrices[0]
    with serial_blas():
        for matrix in matrices[1:]:
            result = result @ matrix
    return result


def recentred(gram: Floats, weights: Floats) -> Floats:
    """The Gram matrix about the rows' weighted mean. The weights sum to 1."""
    pull = (gram * weights).sum(1)
    return gram - (pull - (pull * weights).sum())[:, None] - pull


def principal_scores(gram: Floats, count: int = 1) -> tuple[Floats, Floats]:
    """The `count` largest eigenvalues, and each row's coordinates (n, count) along their directions."""
    with serial_blas() if len(gram) > 16 else nullcontext():  # BLAS never splits work that small.
        values, vectors = _eigenpairs(gram, count)
    values = np.maximum(values[: -count - 1 : -1], 0)
    return values, vectors[:, : -count - 1 : -1] * np.sqrt(values)


def _eigenpairs(gram: Floats, count: int) -> tuple[Floats, Floats]:
    """At least the `count` largest, in rising order."""
    if len(gram) > FULL_SPECTRUM and (scale := gram.trace()) > 0:
        from scipy.sparse.linalg import ArpackError, eigsh

        with suppress(
            ArpackError
        ):  # Attackers can crowd the top of the spectrum, so that it does not settle.
            values, vectors = eigsh(gram / scale, count, which="LA", maxiter=40, rng=0)
            return values * scale, vectors
    return np.linalg.eigh(gram)


def lowest(scores: Floats, count: int) -> Indices:
    """The rows with the `count` lowest scores. Ties go to the first."""
    return scores.argsort(kind="stable")[:count]


def mask(rows: Indices | list[int], n: int) -> Mask:
    chosen = np.zeros(n, bool)
    chosen[rows] = True
    return chosen


def clip_factors(norms: Floats, radius: float) -> Floats:
    """min(1, radius / norm): what scales each vector into the ball. A zero vector keeps 1."""
    return radius / np.maximum(norms, radius) if radius > 0 else (norms == 0).astype(float)


def median(values: Floats) -> float:
    """As `numpy.median`, in a tenth of the time at these sizes."""
    ranked = sorted(values.tolist())
    return (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2
