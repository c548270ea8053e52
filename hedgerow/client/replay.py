"""A built-in model's minibatch gradient as one CUDA graph.

Launched one by one, a small network's kernels and copies cost several times their arithmetic. The graph holds
all of them, from the weights and the batch in pinned memory to the reply in pinned memory.
"""

from collections.abc import Collection, Sequence
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from hedgerow.client.local_steps import gradients
from hedgerow.layout import Array
from hedgerow.tasks.models.scaling import Normalise, Standardise
from hedgerow.tasks.models.state import State

ALIGNMENT = 16
REHEARSALS = 3


class Replay:
    """The gradient of `model` for batches shaped like the first. `buffers` are sent as their new values."""

    _known: ClassVar["WeakKeyDictionary[nn.Module, Replay]"] = WeakKeyDictionary()

    def __init__(self, model: nn.Module, x: Tensor, y: Tensor, buffers: Collection[int]) -> None:
        # Held because the graph has their addresses.
        self._tensors = tensors = State.of(model).tensors()
        self._buffers = buffers
        device = tensors[0].device
        self._inputs = _Parcel([*tensors, x, y], device)
        self._outputs = _Parcel([*tensors, torch.zeros(())], device)
        self._shapes = [array.shape for array in self._inputs.arrays]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(REHEARSALS):
                    self._compute(model)
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._compute(model)

    @classmethod
    def of(
        cls, model: nn.Module, parameters: Sequence[Array], x: Tensor, y: Tensor, buffers: Collection[int]
    ) -> "Replay | None":
        """The model's one graph, if it suits. A user's model gets none: it would freeze their branches."""
        scaling = next(model.children(), None)
        if not (isinstance(scaling, Normalise) or (isinstance(scaling, Standardise) and parameters[0].all())):
            return None
        if model not in cls._known:
            scaling.eval()  # It has measured its inputs, and asking it again would wait for the GPU.
            cls._known[model] = cls(model, x, y, buffers)
            scaling.train()
        replay = cls._known[model]
        shapes = [*(array.shape for array in parameters), x.shape, y.shape]
        return replay if (replay._shapes, replay._buffers) == (shapes, buffers) else None

    def __call__(self, parameters: Sequence[Array], x: Tensor, y: Tensor) -> tuple[list[Array], float]:
        for slot, array in zip(self._inputs.arrays, (*parameters, x.numpy(), y.numpy()), strict=True):
            slot[...] = array
        self._graph.replay()
        torch.cuda.synchronize(self._tensors[0].device)
        *arrays, loss = map(np.copy, self._outputs.arrays)
        return arrays, float(loss)

    def _compute(self, model: nn.Module) -> None:
        tensors, (*sent, x, y) = self._tensors, self._inputs.tensors
        self._inputs.on_device.copy_(self._inputs.pinned, non_blocking=True)
        _copy(tensors, sent)
        trained = [index for index, tensor in enumerate(tensors) if tensor.requires_grad]
        loss, found = gradients(model, [tensors[index] for index in trained], x, y)
        by_index = dict(zip(trained, found, strict=True))
        reply = [
            tensor
            if index in self._buffers
            else by_index[index]
            if index in by_index
            else torch.zeros_like(tensor)
            for index, tensor in enumerate(tensors)
        ]
        _copy(self._outputs.tensors, [*reply, loss])
        self._outputs.pinned.copy_(self._outputs.on_device, non_blocking=True)


class _Parcel:
    """Room for tensors like `patterns`, end to end, so that they cross the bus in one copy."""

    def __init__(self, patterns: Sequence[Tensor], device: torch.device) -> None:
        starts = np.cumsum([0, *(-(-each.nbytes // ALIGNMENT) * ALIGNMENT for each in patterns)]).tolist()
        self.pinned = torch.zeros(starts[-1], dtype=torch.uint8, pin_memory=True)
        self.on_device = self.pinned.to(device)

        def views(memory: Tensor) -> list[Tensor]:
            spans = zip(starts, patterns, strict=False)
            return [memory[at : at + each.nbytes].view(each.dtype).view(each.shape) for at, each in spans]

        self.arrays = [view.numpy() for view in views(self.pinned)]
        self.tensors = views(self.on_device)


@torch.no_grad()
def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor | None]) -> None:
    """One kernel for each dtype."""
    for dtype in {target.dtype for target in targets}:
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        into, values = zip(*pairs, strict=True)
        torch._foreach_copy_(into, values)
