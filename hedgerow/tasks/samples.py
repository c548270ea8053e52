"""Labelled samples held in tensors, so that a minibatch is one indexing step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hedgerow.errors import SettingError


class Samples(Dataset[tuple[Tensor, Tensor]]):
    """Inputs `x` and class indices `y`. `index` is each sample's position in the set that it came from.

    Inputs given as bytes are pixels: they are stored as bytes and read as floats from 0 to 1.
    """

    def __init__(self, x: Any, y: Any, num_classes: int, index: Any = None) -> None:
        self.x = x
        self.y = torch.as_tensor(y, dtype=torch.int64)
        self.num_classes = num_classes
        self.index = torch.arange(len(self.y)) if index is None else torch.as_tensor(index, dtype=torch.int64)
        if len(self._x) != len(self.y):
            raise SettingError(f"there are {len(self._x)} inputs but {len(self.y)} labels")

    @classmethod
    def of(cls, dataset: Any, num_classes: int | None = None) -> "Samples":
        """Every (input, label) pair of a map-style data set, read once."""
        if isinstance(dataset, Samples):
            return dataset
        if len(dataset) == 0:
            raise SettingError("the data set is empty")
        x, y = batch(dataset, torch.arange(len(dataset)))
        return cls(x, y, num_classes or max(len(getattr(dataset, "classes", ())), int(y.max()) + 1))

    @property
    def x(self) -> Tensor:
        self._x = _readable(self._x)
        return self._x

    @x.setter
    def x(self, x: Any) -> None:
        self._x = torch.as_tensor(x)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return tuple(self._x.shape[1:])

    def __len__(self) -> int:
        return self.y.shape[0]

    def __getitem__(self, rows: Any) -> tuple[Tensor, Tensor]:
        return _readable(self._x[rows]), self.y[rows]


def batch(dataset: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs and labels at `rows` of any map-style data set."""
    if isinstance(dataset, Samples):
        return _readable(dataset._x.index_select(0, rows)), dataset.y.index_select(0, rows)
    pairs = [dataset[row] for row in rows.tolist()]
    x = torch.stack([x if isinstance(x, Tensor) else torch.from_numpy(np.array(x)) for x, _ in pairs])
    return _readable(x), torch.tensor([int(y) for _, y in pairs])


def _readable(x: Tensor) -> Tensor:
    if x.dtype == torch.uint8:
        return x.float().div_(255)
    return x.float() if x.dtype == torch.float64 else x
