"""The NumPyClient that trains any torch classifier or regressor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from flwr.client import NumPyClient
from torch import Tensor, nn

from hedgerow.common.errors import SettingError
from hedgerow.layout import Array, round_of
from hedgerow.tasks.evaluation import OwnScoring, evaluate
from hedgerow.tasks.losses import (
    Loss,
    cross_entropy,
    squared_error,
    unit_factor,
    users_loss,
    weighted_cross_entropy,
)
from hedgerow.tasks.models.calling import allocating, call, evaluating, has_lazy_layers, start_training
from hedgerow.tasks.models.scaling import target_scale
from hedgerow.tasks.models.state import ModelState, copy_of
from hedgerow.tasks.randomness import seeded
from hedgerow.tasks.samples import Samples, batch, labels_of
from hedgerow.tasks.settings import TrainingSettings
from hedgerow.tasks.training.gradients import clip, gradients_of
from hedgerow.tasks.training.optimizers import LocalOptimizer

Scalars = dict[str, Any]
Harm = Callable[[Samples, Callable[[Samples], Array], nn.Module], dict[str, float]]
"""A drill's scores, from the test samples, what gives the model's confusion matrix on any, and the model."""

LONGEST_GRADIENT = 1.0
"""A regression's gradient is clipped to this norm. Unlike cross-entropy's, it grows with the error."""


class TorchClient(NumPyClient):
    """Trains `model` on `dataset`, any map-style set of (input, class index) pairs.

    In a `regression` the pairs are (input, number). It trains on `device`, and is scored on `test`.
    `scoring` holds a loss or metrics of the user's own, and `harm` adds a drill's scores.

    A reply depends on the message, the data, `seed` and `node` alone. Nothing carries over from one call
    to the next, so the clients in one process may share one module.
    """

    def __init__(
        self,
        model: nn.Module,
        dataset: Any,
        training: TrainingSettings,
        *,
        seed: int,
        node: int,
        device: str | torch.device = "cpu",
        test: Any = None,
        regression: bool = False,
        scoring: OwnScoring | None = None,
        harm: Harm | None = None,
    ) -> None:
        self.device = torch.device(device)
        self.model = start_training(model.to(self.device))
        self.dataset = dataset
        self.test = test
        self.training = training
        self.seed = seed
        self.node = node
        self.regression = regression
        self.scoring = scoring or OwnScoring()
        self.harm = harm
        self.project: Callable[[list[Array]], list[Array]] | None = None
        """If set, it maps the model's arrays to others after each step: projected gradient descent."""
        if has_lazy_layers(model):
            with seeded(seed, "lazy layers", device=self.device), evaluating(model):
                call(model, self._batch(torch.arange(1))[0])
        self._state = ModelState.of(model)

    def get_parameters(self, config: Scalars) -> list[Array]:
        return self._state.arrays()

    @allocating()
    def fit(self, parameters: list[Array], config: Scalars) -> tuple[list[Array], int, Scalars]:
        """Weights after local training or, if the config's `exchange` says so, one minibatch's gradient."""
        if not (count := len(self.dataset)):
            raise SettingError(f"node {self.node} has no training data")
        size = self.training.batch(count)
        with seeded(self.seed, "fit", self.node, round_of(config), device=self.device):
            self._state.load(parameters)
            if not self.model.training:
                start_training(self.model)
            self._loss, unit = self._objective()
            if config.get("exchange") == "gradients":
                arrays, loss = self._gradient_reply(torch.randperm(count)[:size], config.get("buffers", ""))
            else:
                arrays, loss = self._train(parameters, count, size, self.training.rate_in(round_of(config)))
        return arrays, count, {"loss": loss * unit}

    def evaluate(self, parameters: list[Array], config: Scalars) -> tuple[float, int, Scalars]:
        """The scores on `test`, or on the training data if that is None. An empty set gives no score."""
        samples = self.dataset if self.test is None else self.test
        if not len(samples):
            return 0.0, 0, {}
        with seeded(self.seed, "evaluate", self.node, round_of(config), device=self.device):
            self._state.load(parameters)
            samples = Samples.of(samples, regression=self.regression)
            scored = partial(evaluate, self.model, device=self.device)
            scores = scored(samples, own=self.scoring).scores
            if self.harm:
                scores |= self.harm(samples, lambda probe: scored(probe).confusion, self.model)
        return scores.pop("loss"), len(samples), scores

    def _objective(self) -> tuple[Loss, float]:
        """This round's loss, and the factor that turns it into the one that is reported."""
        own, scale = self.scoring.loss, target_scale(self.model)
        if scale is not None and not scale.measured:
            scale.measure(labels_of(self.dataset))
        if own:
            factor = 1.0
            if scale is not None:
                factor = unit_factor(own, labels_of(self.dataset), scale.centre.item(), scale.spread.item())
            return users_loss(own, factor), 1 / factor
        if self.regression:
            spread = 1.0 if scale is None else scale.spread.item()
            return squared_error(spread), 2 * spread**2
        if weights := self.training.class_weights:
            return weighted_cross_entropy(weights, labels_of(self.dataset).long().to(self.device)), 1
        return cross_entropy, 1

    def _gradients(
        self, trained: list[Tensor], batches: Iterable[Tensor]
    ) -> Iterator[tuple[int, Tensor, Sequence[Tensor | None]]]:
        """Each minibatch's size, loss and gradients, at the weights as they are when it is asked for."""
        gradients = None
        for rows in batches:
            x, y = self._batch(rows)
            gradients = gradients or gradients_of(self.model, trained, self._loss, x)
            loss, found = gradients(x, y)
            yield y.shape[0], loss, clip(found, LONGEST_GRADIENT) if self.regression else found

    def _gradient_reply(self, rows: Tensor, declared: str) -> tuple[list[Array], float]:
        tensors = self._state.tensors()
        trained = [index for index, tensor in enumerate(tensors) if tensor.requires_grad]
        _, loss, found = next(self._gradients([tensors[index] for index in trained], [rows]))
        by_index, buffers = dict(zip(trained, found, strict=True)), self._state.buffers(declared)
        arrays, sent = [], set()
        for index, tensor in enumerate(self._state.tensors()):
            if index in buffers:
                arrays.append(copy_of(tensor))
            elif (gradient := by_index.get(index)) is None:
                arrays.append(np.zeros_like(copy_of(tensor)))
            else:
                # Tied weights get one gradient between them, but a caller may write to each array.
                memory = (gradient := gradient.to_dense().contiguous()).data_ptr()
                is_copied = memory in sent or gradient.dtype == torch.bfloat16
                arrays.append(copy_of(gradient) if is_copied else gradient.numpy(force=True))
                sent.add(memory)
        return arrays, loss.item()

    def _train(self, sent: list[Array], count: int, size: int, rate: float) -> tuple[list[Array], float]:
        tensors = self._state.tensors()
        # Tied weights appear under several names, and take one step between them.
        indices = {id(tensor): index for index, tensor in enumerate(tensors) if tensor.requires_grad}
        trained = [tensors[index] for index in indices.values()]
        optimizer = LocalOptimizer(trained, [sent[index] for index in indices.values()], self.training, rate)
        total, seen = torch.zeros((), device=self.device), 0
        for samples, loss, found in self._gradients(trained, self._batches(count, size)):
            total.add_(loss, alpha=samples)
            seen += samples
            optimizer.step(found)
            if self.project:
                self._state.load(self.project(self._state.arrays()))
        weights = dict(zip(indices, optimizer.weights, strict=True))
        arrays = [
            copy_of(weights.get(id(tensor), tensor) if tensor.dtype == torch.bfloat16 else tensor)
            for tensor in self._state.tensors()
        ]
        return arrays, total.item() / seen

    def _batches(self, count: int, size: int) -> Iterator[Tensor]:
        """A round's minibatches. They are evened out: a short last one would take a full step on noise."""
        each = -(-count // size)
        epochs = (torch.randperm(count).tensor_split(each) for _ in repeat(None))
        steps = self.training.local_steps or self.training.local_epochs * each
        return islice(chain.from_iterable(epochs), steps)

    def _batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        x, y = batch(self.dataset, rows, regression=self.regression)
        return x.to(self.device), y.to(self.device)
