"""Using a finished run's model on new data, with nothing but the run directory."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from hedgerow.common.errors import SettingError
from hedgerow.common.files import spreadsheet, write_atomically
from hedgerow.common.names import node_index
from hedgerow.common.options import blaming
from hedgerow.common.paths import expanded
from hedgerow.layout import Array
from hedgerow.record.description import CODE, read_description
from hedgerow.record.own_models import own_model_file
from hedgerow.record.reading import MODEL, PEERS, SCENARIO, read_scenario, read_summary
from hedgerow.record.tensors import read_tensors
from hedgerow.tasks.description import Description
from hedgerow.tasks.evaluation import predictions
from hedgerow.tasks.models import arrays_of, load_arrays
from hedgerow.tasks.models.scaling import Standardise
from hedgerow.tasks.settings import DataSettings, ModelSettings
from hedgerow.tasks.sources.encoding import Encoding
from hedgerow.tasks.sources.unlabelled import read_unlabelled
from hedgerow.tasks.task import Task

__all__ = ["TrainedModel", "load_model"]

ROWS_AT_A_TIME = 20_000


class TrainedModel:
    """A run's final model, with what turns data into its inputs and its outputs into labels.

    `inputs` may be the path of a table, a .npz file, an image or a folder of images; a pandas data frame; or
    an array of samples as the model takes them.
    """

    def __init__(self, task: Task, module: nn.Module) -> None:
        self.module = module.eval()
        """The torch module."""
        self.classes = task.data.class_names
        """The names of the classes, by index. A regression has none."""
        self._task, self._data = task, _with_measured_fill(task.data, module)

    def predict(self, inputs: Any) -> Array:
        """The likeliest class of each sample, by name, or in a regression its value."""
        return self._labels(self._outputs(inputs)[0])

    def probabilities(self, inputs: Any) -> Array:
        """The probability of each of `classes`, in a row for each sample."""
        if self._data.regression:
            raise SettingError("a regression gives values, and no probabilities")
        return self._outputs(inputs)[0]

    def write(self, inputs: Any, out: Path) -> int:
        """Write a CSV file with a row for each sample, and return how many there are.

        A row has the sample's columns that are not inputs, or its file's name, and then what is predicted.
        """
        outputs, beside = self._outputs(inputs)
        columns = {"prediction": self._labels(outputs)}
        if outputs.ndim == 2:
            columns |= {f"probability-{name}": outputs[:, at] for at, name in enumerate(self._names(outputs))}
        header = [f"input-{name}" if name in columns else name for name, _ in beside] + list(columns)
        cells = [*(cells for _, cells in beside), *columns.values()]
        write_atomically(out, spreadsheet(chain([header], zip(*cells, strict=True))))
        return len(outputs)

    def _outputs(self, inputs: Any) -> tuple[Array, list[tuple[str, list[str]]]]:
        split, beside = read_unlabelled(inputs, self._data)
        batches = np.array_split(np.arange(len(split)), len(split) // ROWS_AT_A_TIME + 1)
        outputs = np.concatenate(
            [predictions(self.module, self._task.inputs(split, rows)) for rows in batches]
        )
        if not (finite := np.isfinite(outputs).reshape(len(outputs), -1).all(1)).all():
            raise SettingError(f"{split.where(finite.argmin())}: the model's output is not finite")
        return outputs[:, : len(self.classes)] if self.classes else outputs, beside

    def _names(self, probabilities: Array) -> tuple[str, ...]:
        return self.classes or tuple(map(str, range(probabilities.shape[1])))

    def _labels(self, outputs: Array) -> Array:
        return outputs if outputs.ndim == 1 else np.array(self._names(outputs))[outputs.argmax(1)]


def load_model(run: Path | str, node: str | None = None) -> TrainedModel:
    """The final model of the run directory `run`. A model that is a module:function runs that code.

    Given a `node`'s name, it is the model that the node ends with: its own if it is set apart, or is a peer.
    """
    run = expanded(str(run))
    summary, table = read_summary(run), read_scenario(run)
    if "app" in table:
        raise SettingError(f"{run} is a Flower app's run; load {MODEL} into that app's own model")
    if not (run / MODEL).exists():
        raise SettingError(f"{run} has no {MODEL}: its status is {summary['status']!r}")
    file = run / MODEL if node is None else _file_of(node, run, summary, table["federation"]["nodes"])
    with blaming(run / SCENARIO):
        data, model = DataSettings.parse(table.get("data", {})), ModelSettings.parse(table.get("model", {}))
    weights = read_tensors(file)
    if all(map(str.isdecimal, weights)) and "name" not in model.functions:
        raise SettingError(f"{run} is a run of your own clients; give them the arrays in {MODEL}, by number")
    if (run / CODE).is_dir():
        if model.code and model.code not in sys.path:
            sys.path.append(model.code)  # for the modules that it imports in turn
        model = model.model_copy(update={"code": str(run / CODE)})
    nodes, seed = table["federation"]["nodes"], table["seed"]
    description = read_description(run) or _found_again(Task(data, model, nodes=nodes, seed=seed), run)
    task = Task(description.completing(data), model, nodes=nodes, seed=seed)
    module = task.build_model()
    names = list(arrays_of(module))
    with blaming(file):
        if set(names) != set(weights):
            raise SettingError(f"these are not the weights of {model.name}: {min(set(names) ^ set(weights))}")
        load_arrays(module, [weights[name] for name in names])
    return TrainedModel(task, module)


def _file_of(node: str, run: Path, summary: Mapping[str, Any], nodes: int) -> Path:
    """Where `run` holds the model that `node` ends with."""
    index = node_index(node)
    if node in summary.get("own-models", ()):
        return own_model_file(run, node)
    if "graph" in summary and list(summary.get("peers", ())) != [node]:
        if not (file := run / PEERS / node / MODEL).exists():
            raise SettingError(f"{run} holds no model of the peer {node}")
        return file
    if index >= nodes:
        raise SettingError(f"there is no {node} among the {nodes} nodes of {run}")
    return run / MODEL


def _found_again(task: Task, run: Path) -> Description:
    """The description of a run that kept none, from its data. Such runs took every column as a number."""
    try:
        data = task.described()
    except SettingError as error:
        raise SettingError(
            f"{run} does not say what its model takes, so its data is needed: {error}"
        ) from None
    if (left_out := task.description().left_out or {}) or data.categories != task.data.categories:
        every_column = (len(data.features or ()) + len(left_out),)
        data = task.data.model_copy(update={"shape": every_column})
        task = Task(data, task.model, nodes=task.nodes, seed=task.seed)
        data = task.described()
    if not data.features and Path(data.name).suffix:
        with suppress(SettingError):
            task.node_data(0)  # which shows the order of a table's columns
    return task.description()


def _with_measured_fill(data: DataSettings, module: nn.Module) -> DataSettings:
    """Where the job gave no value for a column's gaps, the mean that the federation measured serves."""
    layer = next((layer for layer in module.modules() if isinstance(layer, Standardise)), None)
    if layer is None or layer.centre.ndim != 2 or not data.features:
        return data
    measured = dict(zip(Encoding(data).numbers, layer.centre[0].tolist(), strict=False))
    return data.model_copy(update={"fill": measured | (data.fill or {})})
