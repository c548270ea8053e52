"""784-512-10 as torch builds it: pixels from 0 to 1, and the default initialisation."""

from torch import nn


def fcn() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10))
