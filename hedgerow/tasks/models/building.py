"""From a model's name to a module that fits the data."""

from torch import nn

from hedgerow.options import unknown
from hedgerow.tasks.models import networks
from hedgerow.tasks.models.networks import Shape
from hedgerow.tasks.settings import MODELS, ModelSettings

HIDDEN = {"mlp": (256, 128), "fcn": (512,)}


def build(settings: ModelSettings, shape: Shape, classes: int) -> nn.Module:
    """A fresh model, its weights drawn from torch's random stream."""
    name = settings.name
    if name in HIDDEN:
        return networks.dense(shape, classes, HIDDEN[name] if settings.hidden is None else settings.hidden)
    raise unknown("model", name, MODELS)
