"""The sweep file, and the scenario that it gives each cell."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from hedgerow import scenario as scenarios
from hedgerow.errors import SettingError
from hedgerow.experiments.sweep.reading import FORMAT, Axis
from hedgerow.options import Options, kebab
from hedgerow.scenario import Scenario

MAX_CELLS = 10_000

Table = dict[str, Any]


class SweepFile(Options):
    """A scenario, and the keys to cross it with."""

    title: str = ""
    """Shown in reports."""
    description: str = ""
    """Shown in reports."""
    base: str | None = None
    """The scenario file, from this file's folder. By default the default scenario."""
    set: Table = Field(default_factory=dict)
    """Changes to the base, for every cell."""
    axes: Table = Field(default_factory=dict)
    """Each key's list of values."""


@dataclass(frozen=True)
class Planned:
    """A cell. It has a scenario, or the reason why there is none."""

    labels: dict[str, str]
    scenario: Scenario | None = None
    error: str | None = None


@dataclass(frozen=True)
class Plan:
    title: str
    description: str
    axes: list[Axis]
    cells: list[Planned]

    def runs(self) -> dict[str, Scenario]:
        """The distinct scenarios, by the names of their run directories."""
        return {run_name(cell.scenario): cell.scenario for cell in self.cells if cell.scenario}

    def manifest(self) -> Table:
        cells = [
            {"labels": cell.labels, "run": cell.scenario and run_name(cell.scenario), "error": cell.error}
            for cell in self.cells
        ]
        head = {"format": FORMAT, "title": self.title, "description": self.description}
        return head | {"axes": list(map(asdict, self.axes)), "cells": cells}


def run_name(scenario: Scenario) -> str:
    """A digest of the settings that decide a result. A sweep reuses the run that bears it."""
    table = scenario.table()
    for key in ("title", "description", "network", "monitoring"):
        table.pop(key, None)
    return hashlib.blake2b(json.dumps(table, sort_keys=True).encode(), digest_size=8).hexdigest()


def load(path: Path, changes: Mapping[str, Any] | None = None, base: Path | None = None) -> Plan:
    """The plan in the sweep file at `path`. `changes` apply to its base, or narrow or replace an axis."""
    table = scenarios.read(path) | ({"base": str(base.absolute())} if base else {})
    try:
        return plan(SweepFile.parse(table), path.parent, changes or {})
    except SettingError as error:
        raise SettingError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None


def plan(file: SweepFile, folder: Path, changes: Mapping[str, Any]) -> Plan:
    changes = {kebab(key): value for key, value in changes.items()}
    axes = [_axis(name, values) for name, values in _flatten(file.axes)]
    if not axes:
        raise SettingError('needs [axes], such as defence.rule = ["fedavg", "median"]')
    axes = [_chosen(axis, changes.pop(axis.name)) if axis.name in changes else axis for axis in axes]
    if (count := math.prod(len(axis.labels) for axis in axes)) > MAX_CELLS:
        raise SettingError(f"{count:,} cells are more than the {MAX_CELLS:,} that a sweep may have; split it")
    base: Table = {}
    if file.base:
        base, folder = scenarios.read(folder / file.base), (folder / file.base).parent
    base = scenarios.override(scenarios.override(base, dict(_flatten(file.set))), changes)
    choices = [list(zip(axis.labels, axis.values, strict=True)) for axis in axes]
    names = [axis.name for axis in axes]
    cells = [_cell(base, dict(zip(names, choice, strict=True)), folder) for choice in product(*choices)]
    _refuse_mistakes(axes, cells)
    return Plan(file.title, file.description, axes, cells)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key, whether the file quotes its keys or nests them."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield kebab(prefix + key), value


def _axis(name: str, values: Any) -> Axis:
    if not isinstance(values, list) or not values:
        raise SettingError(f"axes.{name} should be a list of one value or more; a fixed value goes in [set]")
    if len(values) > MAX_CELLS:
        raise SettingError(f"axes.{name} has more values than the {MAX_CELLS:,} cells that a sweep may have")
    try:
        json.dumps(values, allow_nan=False)
    except (TypeError, ValueError):
        raise SettingError(f"axes.{name} holds a date, nan or inf, which no setting takes") from None
    by_label: Table = {}
    for value in values:
        if (label := _label(value)) in by_label:
            raise SettingError(f"axes.{name} has {label!r} twice; remove one, or give each its own label")
        table = isinstance(value, dict)
        by_label[label] = {key: part for key, part in _flatten(value) if key != "label"} if table else value
    return Axis(name, list(by_label), list(by_label.values()))


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return _label(value.get("label", list(value.values())))
    if isinstance(value, list):
        return " ".join(map(_label, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _chosen(axis: Axis, wanted: Any) -> Axis:
    """The axis with the values `wanted`, in which one of its own labels stands for that label's value."""
    known = dict(zip(axis.labels, axis.values, strict=True))
    values = []
    for value in wanted if isinstance(wanted, list) else [wanted]:
        own = None if isinstance(value, dict) else known.get(_label(value))
        values.append({"label": value, **own} if isinstance(own, dict) else value)
    return _axis(axis.name, values)


def _cell(base: Table, choice: Mapping[str, tuple[str, Any]], folder: Path) -> Planned:
    labels = {name: label for name, (label, _) in choice.items()}
    changes: Table = {}
    for name, (_, value) in choice.items():
        changes |= _changes(name, value)
    # An empty table removes its section, whatever other axes say of the keys in it.
    removed = tuple(f"{key}." for key, value in changes.items() if value is None)
    changes = {key: value for key, value in changes.items() if not key.startswith(removed)}
    title = ", ".join(f"{name} = {label}" for name, label in labels.items())
    try:
        table = scenarios.override(base, changes) | {"title": title}
        return Planned(labels, Scenario.parse(table).anchored(folder))
    except SettingError as error:
        return Planned(labels, error=str(error))


def _changes(name: str, value: Any) -> Table:
    if not isinstance(value, dict):
        return {name: value}
    if name.partition(".")[0].replace("-", "_") not in Scenario.model_fields:
        return value
    return {f"{name}.{key}": part for key, part in value.items()} or {name: None}


def _refuse_mistakes(axes: list[Axis], cells: list[Planned]) -> None:
    """A value that suits no cell may be a rule that needs more nodes. One that is unknown is a slip."""
    if not any(cell.scenario for cell in cells):
        raise SettingError(f"no cell can run. {cells[0].error}")
    for axis in axes:
        known = {cell.labels[axis.name] for cell in cells if "unknown " not in (cell.error or "")}
        for cell in cells:
            if cell.labels[axis.name] not in known:
                raise SettingError(f"axes.{axis.name}: {cell.labels[axis.name]}: {cell.error}")
