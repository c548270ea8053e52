"""Finds the sources that the settings name, and what they have in common: classes, shape and columns."""

import sys
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from hedgerow.common.errors import SettingError
from hedgerow.common.paths import expanded
from hedgerow.tasks import sources
from hedgerow.tasks.functions import Function
from hedgerow.tasks.randomness import seeded
from hedgerow.tasks.settings import NODE, DataSettings, existing, is_function, is_present
from hedgerow.tasks.sources.column_kinds import choose_encoding
from hedgerow.tasks.sources.encoding import Encoding
from hedgerow.tasks.sources.labels import find_classes
from hedgerow.tasks.sources.pixels import common_scale
from hedgerow.tasks.sources.split import Source, Split
from hedgerow.tasks.sources.table import encoded, input_columns, label_column
from hedgerow.tasks.sources.table_files import SUFFIXES


class Reader:
    """Reads nothing until asked, and keeps only the shared source and the last node's."""

    def __init__(self, data: DataSettings, nodes: int, seed: int) -> None:
        self.data, self.nodes, self.seed = data, nodes, seed
        self.returned, self.own = lru_cache(1)(self._returned), lru_cache(1)(self._own)
        self.left_out: dict[str, str] = {}
        """The columns that were found to be no inputs, and what each holds."""
        self._columns: dict[str, Any] = {}

    @cached_property
    def per_node(self) -> bool:
        """Whether each node has a source of its own."""
        if self.data.per_node or not is_function(self.data.name):
            return self.data.per_node
        return Function(self.data.name, self.data.code).takes("node") or is_client(self.returned(0))

    @property
    def server_has_test(self) -> bool:
        """Whether the settings name one separate test set."""
        return isinstance(self.data.test, str) and NODE not in self.data.test

    def _returned(self, node: int) -> Any:
        """What the data's module:function gives for `node`."""
        function = Function(self.data.name, self.data.code)
        if self.data.partition != "iid" and function.takes("node"):
            raise SettingError(
                f"data.partition would have no effect: {function.name} gives each node its own data"
            )
        if self.data.root != DataSettings().root and not function.takes("root"):
            raise SettingError(
                f"{function.name} has no parameter `root`, so it cannot be told of {self.data.root}"
            )
        return self._call(function, node)

    @cached_property
    def shared(self) -> Source:
        """The one source that is split among the nodes."""
        return self._encoded(self._shared_as_read)

    @cached_property
    def _shared_as_read(self) -> Source:
        return sources.read_named(self.data) if self.data.named else self._read(self.data, 0)

    def _own(self, node: int) -> Source:
        return self._encoded(self._read(self.described, node))

    def release(self) -> None:
        self.returned.cache_clear()
        self.own.cache_clear()
        for cached in ("shared", "_shared_as_read"):
            vars(self).pop(cached, None)

    def separate_test(self, node: int = 0) -> Split:
        test = self._test(self.described.model_copy(update={"partition": "iid"}), node)
        return self._encoded(Source(test)).train

    def _encoded(self, source: Source) -> Source:
        if (sheet := source.train.sheet) is None:
            return source
        data = self.described
        self._columns = self._columns or {
            "label": label_column(sheet, data),
            "features": input_columns(sheet, data),
        }
        splits = encoded(source.splits, data)
        return Source(splits[0], splits[1] if source.test else None)

    @property
    def known(self) -> DataSettings:
        """The settings with whatever has been found so far. This reads nothing."""
        return vars(self).get("described", self.data).model_copy(update=self._columns)

    @cached_property
    def described(self) -> DataSettings:
        """The settings with classes, shape, scale and a table's columns and encoding filled in from the data.

        Settings that state the classes and the shape are complete, and are the same on every machine.
        """
        data = self.data
        is_table = Path(data.name).suffix.lower() in SUFFIXES
        several_tables = is_table and (data.per_node or isinstance(data.test, str))
        if data.labels_known and data.shape and (data.features or not several_tables):
            return data
        if data.labels_known and data.features and not self.has_sample:
            return data.model_copy(update={"shape": (Encoding(data).width,)})
        if not self.per_node:
            first = self._shared_as_read
            test = [self._test(sources.like(first, data))] if self.server_has_test else []
            return self._describe(first.splits + test)
        try:
            splits = self._of_all_nodes(is_table)
        except SettingError as error:
            if self.has_sample and not is_function(data.name):
                raise
            keys = "data.classes and data.features" if is_table else "data.classes and data.shape"
            raise SettingError(
                f"{error}\nAll nodes must agree on {keys}: set them in the scenario, unless data.test or "
                "every node's data is on this machine"
            ) from None
        return self._describe(splits)

    @property
    def has_sample(self) -> bool:
        """Whether this machine holds all the files from which the settings would be completed."""
        data, test = self.data, [str(self.data.test)] * self.server_has_test
        if not data.per_node:
            names = [data.name, *test]
        elif data.own or test:
            names = test
        else:
            names = [
                data.name.replace(NODE, str(node)) for node in range(1 if data.labels_known else self.nodes)
            ]
        return bool(names) and all(map(is_present, names))

    def _of_all_nodes(self, is_table: bool) -> list[Split]:
        """What shows the data of nodes that each have their own: the test set, or else theirs."""
        data = self.data
        if self.server_has_test:
            return self._read(data, 0, test=True).splits
        if data.own and (is_table or not data.labels_known):
            raise SettingError("one node's data does not show them")
        splits = self._read(data, 0).splits
        for node in range(1, self.nodes):
            if not data.labels_known or (splits[0].sheet and is_present(data.name.replace(NODE, str(node)))):
                split = self._read(data, node).train
                splits.append(split if split.sheet else replace(split, x=split.labels))
        return splits

    def _describe(self, splits: list[Split]) -> DataSettings:
        data = self.data
        if first := splits[0].sheet:
            names = input_columns(first, data)
            data = data.model_copy(update={"features": names})
            if not data.shape:  # A stated shape counts the columns as they are.
                sheets = [split.sheet for split in splits if split.sheet]
                data, self.left_out = choose_encoding(sheets, names, self.data)
            if not data.features:
                kinds = ", ".join(f"{name} holds {kind}" for name, kind in self.left_out.items())
                first.add_fault(
                    [first.start], "no column other than the label can be an input", f"{kinds:.300}"
                )
                first.check()
            self._columns = {"label": label_column(first, data), "features": data.features}
            splits = encoded(splits, data)
        found = {
            "classes": data.classes if data.labels_known else find_classes(splits),
            "shape": data.shape or splits[0].x.shape[1:],
            "pixels": data.pixels or common_scale(splits),
        }
        return data.model_copy(update=found)

    def _test(self, data: DataSettings, node: int = 0) -> Split:
        source = self._read(data, node, test=True)
        return source.test or source.train

    def _read(self, data: DataSettings, node: int, test: bool = False) -> Source:
        name = str(data.test) if test else data.name
        if not is_function(name):
            return sources.read_path(existing(name.replace(NODE, str(node))), data)
        returned = self._call(Function(name, data.code), node) if test else self.returned(node)
        if is_client(returned):
            raise SettingError(f"{name} returns a whole client, whose data cannot be seen from outside")
        with seeded(self.seed, "items", node):
            return sources.read_objects(returned, name, data.regression)

    def _call(self, function: Function, node: int) -> Any:
        root = expanded(self.data.root)
        call = partial(function, node=node, nodes=self.nodes, seed=self.seed, root=root)
        if "torch" not in sys.modules:  # a client that does without torch must not load it
            returned = call()
            if "torch" not in sys.modules:
                return returned
        # One seed for all nodes, so that a function which splits at random splits alike on each.
        with seeded(self.seed, "data"):
            return call()


def is_client(returned: object) -> bool:
    return hasattr(returned, "fit")
