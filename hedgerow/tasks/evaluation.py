"""A model's predictions for a set of samples, and how good they are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hedgerow.common.errors import SettingError
from hedgerow.common.scores import ACCURACY, LOSS
from hedgerow.layout import Array
from hedgerow.rules.kernels.threads import in_parallel
from hedgerow.tasks.losses import Loss, cross_entropy, users_loss
from hedgerow.tasks.metrics import classification_scores, regression_scores
from hedgerow.tasks.models.calling import allocating, call, evaluating, logits, output_tensor, values
from hedgerow.tasks.models.scaling import target_scale
from hedgerow.tasks.samples import Samples

BATCH = 500


class Evaluation(NamedTuple):
    """How well a model does on a set of samples."""

    scores: dict[str, float]
    """By name, those that the samples define. A ruined model's loss is NaN or infinite."""
    confusion: Array
    """Counts by [true class, predicted class]. It is empty in a regression."""

    @property
    def loss(self) -> float:
        return self.scores[LOSS.name]

    @property
    def accuracy(self) -> float:
        return self.scores[ACCURACY.name]


@dataclass(frozen=True)
class OwnScoring:
    """A user's own loss and metrics. Each is a function of a model's output tensor and the labels."""

    loss: Loss | None = None
    """Gives the loss, which training minimises."""
    metrics: Callable[[Tensor, Tensor], Mapping[str, Any]] | None = None
    """Gives more scores by name, for a whole test set."""

    def scores(self, outputs: Tensor, y: Tensor, built_in: Mapping[str, float]) -> dict[str, float]:
        """The `built_in` scores, with the user's."""
        scores = dict(built_in)
        if self.loss:
            scores[LOSS.name] = users_loss(self.loss)(outputs, y).item()
        more = self.metrics(outputs, y) if self.metrics else {}
        if not isinstance(more, Mapping) or any(
            np.size(value) != 1 for value in map(np.asarray, more.values())
        ):
            raise SettingError("model.metrics must return a dict with one number for each name")
        if taken := scores.keys() & more.keys():
            raise SettingError(f"model.metrics returns {min(taken)!r}, which is a built-in score; rename it")
        return scores | {str(name): float(np.asarray(value).item()) for name, value in more.items()}


def evaluate(
    model: nn.Module,
    samples: Any,
    device: str | torch.device = "cpu",
    own: OwnScoring | None = None,
    *,
    threaded: bool = False,
) -> Evaluation:
    """Score `model` on `Samples`, or on any map-style set of (input, class index) pairs.

    If `threaded`, several threads may call the model at once, each on a batch. The scores are the same.
    """
    samples = Samples.of(samples)
    outputs, y = _outputs(model, samples, device, threaded), samples.y.numpy()
    if samples.regression:
        outputs = values(outputs)
        scores, confusion = regression_scores(outputs.numpy(), y), np.zeros((0, 0), int)
    else:
        loss, columns = cross_entropy(outputs, samples.y).item(), logits(outputs).numpy()
        classes = max(samples.num_classes, columns.shape[1])
        # numpy finds the largest of a short row several times faster than torch.
        confusion = np.bincount(y * classes + columns.argmax(1), minlength=classes**2).reshape(
            classes, classes
        )
        scores = classification_scores(columns, y, confusion) | {LOSS.name: loss}
    return Evaluation(own.scores(outputs, samples.y, scores) if own else scores, confusion)


def predictions(model: nn.Module, x: Any) -> Tensor:
    """For each of the inputs `x`, each class's probability, or the value that a regression predicts."""
    outputs = _outputs(model, Samples(x, torch.zeros(len(x)), 0), "cpu")
    return logits(outputs).softmax(1) if target_scale(model) is None else outputs


@allocating()
def _outputs(
    model: nn.Module, samples: Samples, device: str | torch.device, threaded: bool = False
) -> Tensor:
    first = next(model.parameters(), None)
    if first is None or first.device != torch.device(device):  # `to` visits every tensor even if none moves
        model.to(device)

    def output(batch: int) -> Tensor:
        torch.get_num_threads()  # A new thread takes torch's limit only when asked for it.
        with torch.no_grad():
            x = samples[batch * BATCH : batch * BATCH + BATCH][0]
            return output_tensor(call(model, x.to(device))).float()

    batches = -(-len(samples) // BATCH)
    with evaluating(model):
        return torch.cat(in_parallel(output, batches) if threaded else [*map(output, range(batches))]).cpu()
