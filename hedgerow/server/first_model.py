"""The first model of a job whose clients are the user's own, from their `get_parameters`."""

from collections import Counter, defaultdict
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.common.errors import HedgerowError
from hedgerow.jobs.messages import PARAMETERS
from hedgerow.layout import Array
from hedgerow.network.arrays import pack, unpack
from hedgerow.network.grid import replies
from hedgerow.strategies.replies import answers, arrays_in
from hedgerow.strategies.screening import Rejection, median_of


def first_model(
    grid: Grid, nodes: list[int], enrolled: int, timeout: float, like: Message | None = None
) -> ArrayRecord:
    """The median of the models that `nodes` start with, so that no minority can choose it.

    Most of the `enrolled` nodes must give arrays of the same shapes and types. If an app has a request of
    its own for the model, each node is sent one `like` that.
    """
    content, kind = (like.content, like.metadata.message_type) if like else (RecordDict(), PARAMETERS)
    requests = [Message(content, node, kind, group_id="0") for node in nodes]
    alike: dict[Any, list[list[Array]]] = defaultdict(list)
    distinct: dict[Any, list[Array]] = {}  # nodes mostly draw the same model, which is then held once
    for _, answer in answers(replies(grid, requests, timeout), nodes, 0):
        record = answer if isinstance(answer, Rejection) else arrays_in(answer)
        if isinstance(record, ArrayRecord) and record:
            with suppress(ValueError):  # its bytes are not arrays
                arrays = unpack(record)
                if all(array.dtype.kind in "biufc" for array in arrays):
                    form = tuple((array.shape, array.dtype) for array in arrays)
                    digests = tuple(sha256(array.data).digest() for array in record.values())
                    alike[form].append(distinct.setdefault((form, digests), arrays))
    models = max(alike.values(), key=len, default=[])
    if 2 * len(models) <= enrolled:
        raise HedgerowError(
            f"the server has no first model, and only {len(models)} of {enrolled} nodes agree on the shapes"
            " of one; each client's `get_parameters` must return it, and the nodes' logs say if that failed"
        )
    agreed = [_agreed(list(arrays)) for arrays in zip(*models, strict=True)]
    return pack(map(str, range(len(agreed))), agreed)


def _agreed(arrays: list[Array]) -> Array:
    """Their median. That of random draws is narrower than a draw, so it is given their median spread."""
    commonest, count = Counter(map(id, arrays)).most_common(1)[0]
    if 2 * count > len(arrays):  # it is the median, with no need to stack them all
        return next(array for array in arrays if id(array) == commonest)
    middle = median_of(arrays)
    if middle.dtype.kind != "f" or middle.size < 2:
        return middle
    with np.errstate(all="ignore"):
        gain = median_of([np.asarray(array.std(dtype=float)) for array in arrays]) / middle.std(dtype=float)
    centre = middle.mean(dtype=float) if 1 < gain < np.inf else None
    return middle if centre is None else np.asarray(centre + (middle - centre) * gain, middle.dtype)
