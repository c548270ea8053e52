"""The scenario's [model] section."""

import re
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from hedgerow.common.errors import SettingError
from hedgerow.common.options import Options, refuse_unused, unknown
from hedgerow.common.paths import Place, anchor
from hedgerow.tasks.settings.values import is_function

MOST_PARAMETERS = 10**9

MODELS = ("mlp", "fcn", "cnn", "convnet", "resnet14")
#: The names of torchvision's classifiers, so that a typo is caught without importing it.
TORCHVISION = re.compile(
    "alexnet|convnext_(tiny|small|base|large)|densenet(121|161|169|201)|efficientnet_(b[0-7]|v2_[sml])|"
    "googlenet|inception_v3|maxvit_t|mnasnet(0_5|0_75|1_0|1_3)|mobilenet_(v2|v3_small|v3_large)|"
    "regnet_[xy]_[0-9_]+[mg]f|resnet(18|34|50|101|152)|resnext(50_32x4d|101_32x8d|101_64x4d)|"
    "shufflenet_v2_x(0_5|1_0|1_5|2_0)|squeezenet1_[01]|swin(_v2)?_[tsb]|vgg1[1369](_bn)?|"
    "vit_([bl]_16|[bl]_32|h_14)|wide_resnet(50|101)_2"
)


def check_widths(widths: Sequence[int]) -> None:
    """Refuse dense layers that are too large to build."""
    if (count := sum(map(prod, pairwise(widths)))) > MOST_PARAMETERS:
        raise SettingError(
            f"layers of {list(widths)!r:.60} have {count:,} weights, and the limit is {MOST_PARAMETERS:,}"
        )


class ModelSettings(Options):
    """The network. Built-in and torchvision models fit themselves to the data's shape and classes."""

    name: str = "mlp"
    """mlp, fcn, cnn, convnet, resnet14, a torchvision classifier such as resnet18, or module:function."""
    hidden: tuple[Annotated[int, Field(ge=1, le=10**6)], ...] | None = Field(None, max_length=1_000)
    """The widths of the hidden layers of mlp (by default 256, 128) or fcn (512)."""
    weights: Place | None = Field(None, min_length=1)
    """Starting weights: an earlier run's directory, or a state_dict in a .safetensors or .pt file."""
    frozen: Literal["local"] | None = None
    """With "local", frozen parameters never travel: each machine keeps those that it built the model with."""
    loss: str | None = None
    """A module:function that takes a batch's outputs and labels, and returns the loss to minimise."""
    metrics: str | None = None
    """A module:function that takes a test set's outputs and labels, and returns more scores by name."""
    code: Place | None = None
    """The folder in which module:function is looked for first. By default the scenario's."""

    @field_validator("loss", "metrics")
    @classmethod
    def _name_a_function(cls, name: str | None) -> str | None:
        if name is not None and not is_function(name):
            raise SettingError(f"should be module:function, not {name!r:.60}")
        return name

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not (self.name in MODELS or is_function(self.name) or TORCHVISION.fullmatch(self.name)):
            raise unknown(
                "model", self.name, (*MODELS, "resnet18", "mobilenet_v3_small", "module:function"), "name"
            )
        refuse_unused(self, {"hidden": (self.name in ("mlp", "fcn"), "the model mlp or fcn")})
        refuse_unused(self, {"frozen": (is_function(self.name), "a model of your own")})
        check_widths(self.hidden or ())
        return self

    @property
    def functions(self) -> dict[str, str]:
        """Each module:function that these settings name, by its key."""
        named = {"name": self.name, "loss": self.loss, "metrics": self.metrics}
        return {key: name for key, name in named.items() if name and is_function(name)}

    def anchored(self, base: Path | str) -> Self:
        """These settings with `weights`, and module:function, looked up from the folder `base`."""
        changes = {"weights": self.weights and anchor(self.weights, base)}
        if self.functions:
            changes["code"] = anchor(self.code or "", base)
        return self.model_copy(update=changes)
