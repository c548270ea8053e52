"""The three noises that are applied to inputs and to weights."""

from typing import Literal

import numpy as np

from hedgerow.layout import Array

Kind = Literal["gaussian", "salt", "salt-and-pepper"]


def noisy(values: Array, kind: Kind, level: float, rng: np.random.Generator) -> Array:
    """`values` with noise whose bounds are [0, 1], or [−1, 1] if any value is negative.

    "gaussian" adds N(0, level) and clamps; "salt" sets an entry to 1 with probability `level`;
    "salt-and-pepper" sets it to either bound.
    """
    low = -1 if (values < 0).any() else 0
    if kind == "gaussian":
        result = np.clip(values + level**0.5 * rng.standard_normal(values.shape, np.float32), low, 1)
    else:
        draw = rng.random(values.shape, np.float32)
        result = np.where(draw < level, 1, values)
        if kind == "salt-and-pepper":
            result = np.where(draw < level / 2, low, result)
    return np.asarray(result, values.dtype)
