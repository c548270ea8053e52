"""Work on many nodes' arrays, a batch to a thread."""

from collections.abc import Callable

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels import Native
from hedgerow.rules.kernels.threads import in_parallel

BATCH = 25
"""The most nodes in a batch. It is fixed, so that no result depends on the number of threads."""


def in_batches(work: Callable[[Native], Array], arrays: Native) -> Array:
    """`work(arrays)`, where each entry of the first axis can be worked on alone."""
    batches = [arrays[start : start + BATCH] for start in range(0, len(arrays), BATCH)]
    return np.concatenate(in_parallel(lambda index: work(batches[index]), len(batches)))
