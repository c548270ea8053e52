"""The sweep file, and the scenario that it gives each cell."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from hedgerow import rules
from hedgerow import scenario as scenarios
from hedgerow.common.errors import Fault, SettingError
from hedgerow.common.options import Options, blaming, kebab, unknown
from hedgerow.common.paths import Place, expanded
from hedgerow.experiments.sweep.axes import CHOOSERS, axis_of, changes_of, chosen, flattened
from hedgerow.experiments.sweep.naming import Namer
from hedgerow.record.sweeps import FORMAT, Axis, described
from hedgerow.scenario import Scenario, drill
from hedgerow.scenario.files import Table, normal_key

MAX_CELLS = 10_000


class SweepFile(Options):
    """A scenario, and the keys to cross it with."""

    title: str = ""
    """Shown in reports."""
    description: str = ""
    """Shown in reports."""
    base: Place | None = None
    """The scenario file, from this file's folder. By default the default scenario."""
    set: Table = Field(default_factory=dict)
    """Changes to the base, for every cell."""
    axes: Table = Field(default_factory=dict)
    """Each key's list of values."""


@dataclass(frozen=True)
class Planned:
    """A cell. It has a scenario, or the reason why there is none."""

    labels: dict[str, str]
    changes: Table
    unused: dict[str, str]
    """The keys that were left out since they mean nothing here, each with the reason."""
    scenario: Scenario | None = None
    error: str | None = None
    is_invalid: bool = False
    """Whether the error is of a key or a value that could mean nothing in any cell."""


class Plan:
    """A sweep's cells and the runs that they need. Making one runs nothing and writes nothing."""

    def __init__(self, file: SweepFile, axes: list[Axis], cells: list[Planned]) -> None:
        self.file, self.axes, self.cells = file, axes, cells
        name_of = Namer()
        self._names = [name_of(cell.scenario) if cell.scenario else None for cell in cells]

    def runs(self) -> dict[str, Scenario]:
        """The distinct scenarios, by the names of their run directories."""
        named = zip(self._names, self.cells, strict=True)
        return {name: cell.scenario for name, cell in named if name and cell.scenario}

    def manifest(self) -> Table:
        """What `sweep.json` holds."""
        cells = [
            {"labels": cell.labels, "run": name, "error": cell.error}
            for name, cell in zip(self._names, self.cells, strict=True)
        ]
        head = {"format": FORMAT, "title": self.file.title, "description": self.file.description}
        return head | {"axes": list(map(asdict, self.axes)), "cells": cells}


def load(
    path: Path, changes: Mapping[str, Any] | None = None, base: Path | None = None, nodes: int | None = None
) -> Plan:
    """The plan in the sweep file at `path`. `changes` apply to its base, or narrow or replace an axis.

    `nodes` is the size of the federation wherever the sweep does not state one.
    """
    table = scenarios.read(path) | ({"base": str(base.absolute())} if base else {})
    changes = {normal_key(key): value for key, value in (changes or {}).items()}
    with blaming(path):
        if "axes" not in table:
            raise SettingError('a sweep file needs [axes], such as defence.rule = ["fedavg", "median"]')
        return _plan(SweepFile.parse(table), path.parent, changes, nodes)


def plan_of(table: Table, folder: Path, nodes: int | None = None) -> Plan:
    """The plan in the table of a sweep file that lies in `folder`."""
    return _plan(SweepFile.parse(table), folder, {}, nodes)


def _plan(file: SweepFile, folder: Path, changes: Table, nodes: int | None) -> Plan:
    whole = [axis_of(name, values) for name, values in flattened(file.axes)]
    axes = [chosen(axis, changes.pop(axis.name)) if axis.name in changes else axis for axis in whole]
    if not axes:
        raise SettingError('[axes] is empty; give it a list, such as defence.rule = ["fedavg", "median"]')
    if (count := math.prod(len(axis.labels) for axis in axes)) > MAX_CELLS:
        raise SettingError(f"{count:,} cells are more than the {MAX_CELLS:,} that a sweep may have; split it")
    choices = list(map(changes_of, axes))
    varied = [{key: None for each in choice.values() for key in each} for choice in choices]
    _refuse_clashes([("--set", changes), *((f"axes.{a.name}", k) for a, k in zip(axes, varied, strict=True))])

    base: Table = {}
    if file.base:
        path = folder / expanded(file.base)
        base, folder = scenarios.read(path), path.parent
    base = scenarios.override(scenarios.override(base, dict(flattened(file.set))), changes)
    if nodes and isinstance(federation := base.setdefault("federation", {}), dict):
        federation.setdefault("nodes", nodes)
    base.pop("monitoring", None)  # parallel runs cannot share an address
    cells = []
    for choice in product(*(each.items() for each in choices)):
        labels = {axis.name: label for axis, (label, _) in zip(axes, choice, strict=True)}
        cells.append(_cell(base, folder, labels, {k: v for _, each in choice for k, v in each.items()}))

    _refuse_unknown_options([*_keys(base), *(key for keys in varied for key in keys)])
    _refuse_invalid_values(axes, cells)
    if axes == whole:  # or the cells in which a key matters may be among those left out
        _refuse_unused_keys(cells)
    return Plan(file, axes, cells)


def _cell(base: Table, folder: Path, labels: dict[str, str], changes: Table) -> Planned:
    if (
        changes.get("attack") == []
        or changes.get("attack.name") == "none"
        or changes.get("attack.nodes") == 0
    ):
        changes = {key: value for key, value in changes.items() if not key.startswith("attack.")}
        changes["attack"] = []
    title = described(labels)
    unused: dict[str, str] = {}
    while True:
        try:
            scenario = scenarios.build(base, folder, changes | dict.fromkeys(unused) | {"title": title})
            return Planned(labels, changes, unused, scenario)
        except SettingError as error:
            found = {
                fault.key.replace("attack.0", "attack"): f"{fault.key}: {fault.reason}"
                for fault in filter(_is_unused, error.faults)
            }
            if found.keys() <= unused.keys():
                is_invalid = any(fault.invalid for fault in error.faults)
                return Planned(labels, changes, unused, error=str(error), is_invalid=is_invalid)
            unused |= found


def _is_unused(fault: Fault) -> bool:
    """Whether the key means nothing beside the cell's other settings, as an option that its rule lacks."""
    return fault.unused and (not fault.invalid or fault.key.rpartition(".")[0] in ("defence", "attack.0"))


def _keys(base: Table) -> list[str]:
    listed = base.get("attack")
    tables = [base, *({"attack": each} for each in (listed if isinstance(listed, list) else ()))]
    return [key for table in tables for key, _ in flattened(table)]


def _refuse_clashes(sources: list[tuple[str, Table]]) -> None:
    """One of the two would win, and the other's labels would say what was not run."""
    setters: dict[str, str] = {}
    for source, keys in sources:
        for key in keys:
            if key in setters:
                raise SettingError(f"{key} is set by both {setters[key]} and {source}; leave it to one")
            setters[key] = source


def _refuse_unknown_options(keys: list[str]) -> None:
    """A cell leaves out the options that its rule or attack lacks, which must not hide a misspelt one."""
    for section, kinds in {"defence": rules.RULES.values(), "attack": drill.catalogue().values()}.items():
        known = {CHOOSERS[section], *(kebab(field) for kind in kinds for field in kind.model_fields)}
        for key in keys:
            if (found := re.match(rf"{section}\.([a-z][^.]*)", key)) and found[1] not in known:
                raise SettingError(f"{section}: {unknown('key', found[1], known)}")


def _refuse_invalid_values(axes: list[Axis], cells: list[Planned]) -> None:
    """A value that suits no cell may be a rule that needs more nodes. One that is unknown is a typo."""
    if not any(cell.scenario for cell in cells):
        raise SettingError(f"no cell can run. {cells[0].error}")
    for axis in axes:
        sound = {cell.labels[axis.name] for cell in cells if not cell.is_invalid}
        for cell in cells:
            if cell.labels[axis.name] not in sound:
                raise SettingError(f"axes.{axis.name}: {cell.labels[axis.name]}: {cell.error}")


def _refuse_unused_keys(cells: list[Planned]) -> None:
    """Each value of a key must mean something in some cell."""
    for key in dict.fromkeys(key for cell in cells for key in cell.unused):
        used = {repr(cell.changes.get(key)) for cell in cells if key not in cell.unused}
        for cell in cells:
            if key in cell.unused and repr(cell.changes.get(key)) not in used:
                raise SettingError(cell.unused[key])
