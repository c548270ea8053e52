"""One version of a scenario that is being designed, and everything that is wrong with it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hedgerow.common.errors import Fault, SettingError
from hedgerow.common.names import node_name
from hedgerow.console.design.sections import Section, changed, federation_of, listed, sections
from hedgerow.console.design.values import Schema
from hedgerow.console.permissions import Permissions
from hedgerow.scenario import Scenario
from hedgerow.scenario.drill import Attack
from hedgerow.scenario.files import Table, parse, with_app

MOST_PASSES = 40
_BASIS = ("federation", "federation.mode", "federation.nodes")
_SIZED = ("", "federation", "defence", "attack", "network", "monitoring")
"""The sections whose checks depend on the keys of `_BASIS`."""


class Draft:
    """A scenario's table, right or wrong.

    Its `shelf` has, by dotted key, the settings that edits left without a meaning. They are no part of the
    scenario, and come back when they have one again. `size` is that of the standing federation that is to
    run it, if one is, and so the number of nodes unless the table states one.
    """

    def __init__(
        self, table: Table, permissions: Permissions, shelf: Table | None = None, size: int | None = None
    ) -> None:
        self.table, self.permissions, self.shelf, self.size = table, permissions, shelf or {}, size
        self.federation = federation_of(self._sized(table))
        self.sections: list[Section] = list(sections(table))
        self.schemas: dict[str, Schema] = {
            section.key_of(option): schema
            for section in self.sections
            for option, schema in section.schemas.items()
        }
        self.values: dict[str, Any] = {
            section.key_of(option): value
            for section in self.sections
            for option, value in section.values.items()
            if option in section.schemas
        }
        self.scenario: Scenario | None = None
        """As it would be run, if it has no faults."""
        self.faults: list[Fault] = []
        """Each at the key of a field or, failing that, of a section."""
        self.suspected: list[Fault] = []
        """Faults that may only follow from the others."""
        self._check()

    @classmethod
    def read(cls, toml: str, permissions: Permissions, shelf: str = "", size: int | None = None) -> Self:
        return cls(parse(toml.removeprefix("\ufeff")), permissions, parse(shelf), size)

    def with_table(self, table: Table) -> "Draft":
        """Another version of it, with an empty shelf."""
        return Draft(table, self.permissions, size=self.size)

    def runnable(self) -> Scenario:
        """The scenario, or a `SettingError` with all its faults."""
        if self.scenario is None:
            lines = (": ".join(filter(None, (fault.key, fault.reason))) for fault in self.faults)
            raise SettingError("\n".join(lines), faults=self.faults)
        return self.scenario

    def with_data(self) -> Scenario:
        """The scenario, for a use that needs its data to be on this machine."""
        (scenario := self.runnable()).data.check_present()
        return scenario

    def located(self) -> Table:
        """The table with the scenario's own paths, which hold wherever its file is put."""
        scenario, keys = self.runnable(), {"data", "model", "extensions"}
        app = {"app": self.table["app"] | {"path": scenario.app.path}} if scenario.app else {}
        return self.table | scenario.model_dump(mode="json", include=keys, exclude_defaults=True) | app

    def ending_at(self, rounds: int) -> "Draft":
        """The draft of a run that has begun, with another number of rounds."""
        scenario, table = self.runnable(), self.table | {"rounds": rounds}
        if scenario.app:
            table |= with_app(table, Path.cwd(), {"rounds": rounds})
        if rounds < scenario.rounds and any(attack.rounds for attack in scenario.attack):
            table["planned-rounds"] = max(scenario.rounds, scenario.planned_rounds or 0)
        return self.with_table(table)

    def _placed(self, fault: Fault) -> Fault:
        """`fault` at the nearest field or section that the form has."""
        homes, key = {*self.schemas, *(section.key for section in self.sections)}, fault.key
        while not (home := {key, f"{key}.0"} & homes):
            key = key.rpartition(".")[0]
        return fault._replace(key=min(home))

    @cached_property
    def coalitions(self) -> list[list[str]]:
        """For each attack, its nodes' names. Those drawn by count are known once there is no fault."""
        drawn: dict[int, tuple[Attack, list[str]]] = {}
        for node, attack in self.scenario.attackers.items() if self.scenario else ():
            drawn.setdefault(id(attack), (attack, []))[1].append(node_name(node))

        def members(table: Table) -> list[str]:
            if isinstance(nodes := table.get("nodes"), list):
                return list(map(str, nodes))
            alike = (
                key for key, (each, _) in drawn.items() if (each.name, each.nodes) == (table["name"], nodes)
            )
            return drawn.pop(key)[1] if (key := next(alike, None)) else []

        return list(map(members, listed(self.table, "attack")))

    def _check(self) -> None:
        """One fault hides the checks that come after it, so each is taken out, and the rest checked again."""
        table = self.table
        for _ in range(MOST_PASSES):
            try:
                scenario = self.permissions.admit(Scenario.parse(self._with_app(self._sized(table))))
            except SettingError as error:
                found = list(map(self._placed, error.faults))
            else:
                self.scenario = None if self.faults else scenario
                return
            causes = [fault for fault in self.faults or found if not fault.unused]
            for fault in [fault for fault in found if fault not in self.faults]:
                follows = (fault.unused or fault not in causes) and self._may_follow(fault, causes)
                (self.suspected if follows else self.faults).append(fault)
            if table == (table := self._without(table, found)):
                return

    def _sized(self, table: Table) -> Table:
        if self.size and isinstance(federation := table.get("federation", {}), dict):
            return table | {"federation": {"nodes": self.size} | federation}
        return table

    def _with_app(self, table: Table) -> Table:
        """`table` with its app's run config and rounds, as they are once its file is loaded."""
        if "app" not in table or not self.permissions.code:  # without that, its folder is not even read
            return table
        whole = table | with_app(table, Path.cwd(), {})
        if type(stated := table.get("rounds")) is int and whole["rounds"] != stated:
            reason = f"rounds would have no effect: app.config asks for {whole['rounds']}"
            raise SettingError(reason, key="rounds", unused=True)
        return whole

    def _may_follow(self, fault: Fault, causes: Sequence[Fault]) -> bool:
        """Whether `fault` may be due to a default that stands in for one of `causes`."""
        section, vague = _section(fault), fault.unused or fault.key not in self.values
        return any(
            (cause.key in _BASIS and section in _SIZED)
            or (vague and fault.key.startswith(f"{cause.key.rpartition('.')[0]}."))
            or fault.key == cause.key.rpartition(".")[0]
            for cause in causes
        )

    def _without(self, table: Table, faults: Sequence[Fault]) -> Table:
        """`table` less the settings at fault or, if it has none of them, less their sections."""
        fewer = table
        with suppress(SettingError):  # a section that is no table
            fewer = changed(table, {fault.key: None for fault in faults if fault.key in self.values})
        if fewer != table:
            return fewer
        return {key: value for key, value in table.items() if key not in set(map(_section, faults))}


def _section(fault: Fault) -> str:
    return fault.key.partition(".")[0]
