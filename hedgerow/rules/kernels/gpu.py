"""The `Backend` for torch tensors on a device."""

import torch
from torch import Tensor


def prepare(matrix: Tensor, single: bool) -> Tensor:
    return matrix.to(torch.float32 if single else torch.float64).contiguous()
