"""The scenario's [data] section."""

import os
import re
from math import prod
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from hedgerow.common.errors import SettingError
from hedgerow.common.options import Options, refuse_unused, unknown
from hedgerow.common.paths import Place, anchor, expanded
from hedgerow.tasks.settings.values import Fraction, Positive, is_function

Pixels = Literal["0-255", "0-1", "raw"]

MOST_CLASSES, MOST_CATEGORIES, MOST_INPUTS = 5_000, 100_000, 10**7

#: The named data sets, each with its number of classes and of training samples.
DATA_SETS = {
    "digits": (10, 1_438),
    "mnist": (10, 60_000),
    "fashion-mnist": (10, 60_000),
    "emnist": (47, 112_800),
    "emnist-byclass": (62, 697_932),
    "emnist-bymerge": (47, 697_932),
    "emnist-digits": (10, 240_000),
    "emnist-letters": (26, 124_800),
    "cifar10": (10, 50_000),
    "cifar100": (100, 50_000),
    "femnist": (62, 814_277),
    "ch-mnist": (8, 5_000),
}
NODE = "{node}"


class DataSettings(Options):
    """Where the data comes from, and how it is spread over the nodes."""

    name: Place = Field("digits", min_length=1)
    """A named data set, an image folder, a .npz, .csv or .parquet file, or module:function. With {node} \
in a path, each node reads its own."""
    root: Place = "~/data"
    """The folder that holds the named data sets."""
    # Left out of files at its default, so that runs from before this key compare as the same.
    task: Literal["classification", "regression"] = Field(
        "classification", exclude_if=lambda task: task == "classification"
    )
    """Whether a label is one of some classes, or a number."""
    partition: Literal["iid", "skew", "dirichlet", "natural"] = "iid"
    """How one source is split among the nodes."""
    q: float = Field(0.5, ge=0, le=1)
    """Under skew, the chance that a sample goes to its own class's group of nodes; 1/classes is IID."""
    alpha: Positive = 0.9
    """Under dirichlet, the concentration: the smaller, the more uneven."""
    group: str | None = None
    """The column or array that says whose each sample is, for the natural partition."""
    label: str | None = None
    """The column or array of labels. By default label, class, target or y."""
    features: tuple[str, ...] | None = Field(None, min_length=1)
    """The input columns of a table, in order. By default all that hold numbers or categories."""
    categories: dict[str, tuple[str, ...]] | None = None
    """A table's columns of text, each with the categories that get an input of their own."""
    gaps: tuple[str, ...] | None = None
    """The columns of numbers that get a second input, which says whether the value was missing."""
    fill: dict[str, Annotated[float, Field(ge=-1e38, le=1e38)]] | None = None
    """For columns of numbers, the value that takes the place of a gap. By default the median."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file, needed only where its numbers leave that in doubt."""
    test: bool | Place = True
    """The server's test set: a path or module:function, true for the data's own, false for none."""
    holdout: Fraction = 0.2
    """The share kept back for testing where the data has no test set."""
    classes: int | tuple[str, ...] | None = None
    """The class names in order, or their number if labels count from 0. By default, read from the data."""
    shape: tuple[PositiveInt, ...] | None = Field(None, min_length=1, max_length=8)
    """One sample's shape before pooling, channels first. Images in a folder are resized to it."""
    pixels: Pixels | None = None
    """The scale of your own images; "raw" takes their values as they are. By default, read from the data."""
    pool: PositiveInt = 1
    """Shrinks images by averaging squares of this side."""
    own: bool = False
    """Whether `name` is the reading node's own data, to be used whole."""
    code: Place | None = None
    """The folder in which module:function is looked for first. By default the scenario's."""

    @field_validator("classes", mode="before")
    @classmethod
    def _name_classes(cls, classes: object) -> object:
        return tuple(map(str, classes)) if isinstance(classes, list | tuple) else classes

    @field_validator("categories", mode="before")
    @classmethod
    def _name_categories(cls, categories: object) -> object:
        if not isinstance(categories, dict):
            return categories
        return {column: cls._name_classes(names) for column, names in categories.items()}

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.num_classes is not None and not 2 <= self.num_classes <= MOST_CLASSES:
            raise SettingError(f"classes: a task has 2 to {MOST_CLASSES:,}, not {self.num_classes:,}")
        if (listed := sum(map(len, (self.categories or {}).values()))) > MOST_CATEGORIES:
            raise SettingError(
                f"categories: {listed:,} are listed, and the limit is {MOST_CATEGORIES:,}; list fewer"
            )
        if prod(self.shape or ()) > MOST_INPUTS:
            raise SettingError(f"shape: a sample has at most {MOST_INPUTS:,} values")
        if isinstance(self.classes, tuple) and len(set(self.classes)) < len(self.classes):
            raise SettingError("classes names one class twice")
        if self.named and self.num_classes != DATA_SETS[self.name][0]:
            raise SettingError(f"{self.name} has {DATA_SETS[self.name][0]} classes, not {self.num_classes}")
        if isinstance(self.test, str) and (self.test in DATA_SETS or not self.test):
            raise SettingError(f"test takes a path, module:function, true or false, not {self.test!r}")
        mine = (not self.named, "your own data, not a named data set")
        refuse_unused(
            self,
            {
                "q": (self.partition == "skew", 'partition = "skew"'),
                "alpha": (self.partition == "dirichlet", 'partition = "dirichlet"'),
                "partition": (not self.per_node, "one source to split, but each node has its own data"),
                **dict.fromkeys(("group", "label", "features", "decimal", "pixels", "own", "task"), mine),
                **dict.fromkeys(("categories", "gaps", "fill"), mine),
                "classes": (not self.regression, 'task = "classification"'),
            },
        )
        if self.regression and self.partition in ("skew", "dirichlet"):
            raise SettingError(
                f"the {self.partition} partition deals out classes, and a regression has none; "
                'use "iid" or "natural"',
                key="partition",
            )
        if self.partition == "natural" and self.group is None and self.name != "femnist":
            raise SettingError(
                "the natural partition needs femnist, or a .npz or .csv file and `group`, the column that "
                "says whose each sample is"
            )
        return self

    @property
    def named(self) -> bool:
        return self.name in DATA_SETS

    @property
    def regression(self) -> bool:
        return self.task == "regression"

    @property
    def labels_known(self) -> bool:
        """Whether the settings say what the labels can be, so that no data need be read to find out."""
        return self.regression or bool(self.classes)

    @property
    def per_node(self) -> bool:
        """Whether the settings give each node data of its own."""
        return self.own or NODE in self.name

    @property
    def num_classes(self) -> int | None:
        """The number of classes, if it is known without reading the data."""
        if self.classes is not None:
            return self.classes if isinstance(self.classes, int) else len(self.classes)
        return DATA_SETS[self.name][0] if self.named else None

    @property
    def class_names(self) -> tuple[str, ...]:
        """The stated classes, by index."""
        return tuple(map(str, range(self.classes))) if isinstance(self.classes, int) else self.classes or ()

    def check(self, nodes: int) -> None:
        """Refuse what can never work for `nodes` nodes."""
        if self.named and nodes > (samples := DATA_SETS[self.name][1]):
            raise SettingError(f"{self.name} has at most {samples:,} training samples for {nodes:,} nodes")
        if self.partition == "skew" and nodes < (self.num_classes or 0):
            raise too_few_for_skew(nodes, self.num_classes or 0)

    def check_present(self) -> None:
        """Refuse a path that this machine lacks, sooner than reading it would."""
        for key, name in (("data.name", not self.named and self.name), ("data.test", self.test)):
            if isinstance(name, str) and not (is_function(name) or NODE in name):
                existing(name, key)

    def anchored(self, base: Path | str) -> Self:
        """These settings with relative paths, and module:function, looked up from the folder `base`."""
        if re.fullmatch(r"[\w -]+", self.name) and not self.named and not Path(base, self.name).exists():
            raise unknown("data set", self.name, DATA_SETS, key="name")
        changes = {"root": anchor(self.root, base)}
        for key, name in (("name", self.name), ("test", self.test)):
            if isinstance(name, bool) or name in DATA_SETS:
                continue
            if is_function(name):
                changes["code"] = anchor(self.code or "", base)
            else:
                changes[key] = anchor(name, base)
        return self.model_copy(update=changes)

    def located(self, path: Path | str, *, nodes_score: bool = False) -> Self:
        """The settings of a node whose own data is at `path`, which may also be a module:function.

        For a named set, `path` is the root; a scenario's module:function is handed it as `root`. Unless
        `nodes_score` the model, data that replaces the scenario's one source is all used for training.
        """
        place = anchor(str(path), Path.cwd())
        if self.named:
            return self.model_copy(update={"root": place})
        table = self.model_dump(by_alias=False, exclude={"partition", "q", "alpha"}) | {"own": True}
        if is_function(str(path)):
            table["name"] = str(path)
        else:
            table["root" if is_function(self.name) else "name"] = place
        if self.test is True and not (nodes_score or self.per_node or is_function(self.name)):
            table["holdout"] = 0  # the server tests on its own copy of the scenario's data
        return self.parse(table)


def is_present(name: str) -> bool:
    return os.path.exists(expanded(name))  # noqa: PTH110 (`Path.exists` raises in a closed folder)


def existing(name: str, key: str = "") -> Path:
    if not is_present(name):
        raise SettingError(f"there is no data at {expanded(name)}", key=key)
    return expanded(name)


def too_few_for_skew(nodes: int, classes: int) -> SettingError:
    return SettingError(
        f"the skew partition needs a node for each of the {classes} classes, and there are {nodes}; "
        'add nodes or use partition = "dirichlet"'
    )
