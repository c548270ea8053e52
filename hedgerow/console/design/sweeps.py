"""A draft crossed with lists of values, as a sweep file."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from hedgerow.common.errors import SettingError
from hedgerow.common.options import unknown
from hedgerow.console.design.draft import Draft
from hedgerow.console.design.edits import FIRST
from hedgerow.console.design.sections import STEPS, listed
from hedgerow.console.design.values import Schema, choices, typed
from hedgerow.console.permissions import Permissions
from hedgerow.experiments.sweep.planning import Plan, plan_of
from hedgerow.scenario.files import Table

FIXED = ("title", "description", "extensions", "monitoring", STEPS)
"""What no axis may vary."""


class TypedAxis(BaseModel):
    """An axis as the dialog has it: a setting's key, and its values with commas between."""

    key: str
    text: str


def axis_choices(draft: Draft) -> dict[str, list[str]]:
    """The keys that a sweep of `draft` may vary, each with the values that it takes, if they are few."""
    return {
        key: ["none"] * (key == "attack.name") + choices(schema) for key, schema in _schemas(draft).items()
    }


def sweep_table(draft: Draft, axes: Sequence[TypedAxis]) -> Table:
    """A sweep file that needs no base, and whose paths hold wherever it is put."""
    scenario, schemas = draft.runnable(), _schemas(draft)
    lists: Table = {}
    for axis in axes:
        if axis.key not in schemas:
            raise unknown("setting", axis.key, schemas)
        if axis.key in lists:
            raise SettingError(f"{axis.key} is varied twice")
        lists[axis.key] = typed(axis.text, {"type": "array", "items": schemas[axis.key]})
        if not lists[axis.key]:
            raise SettingError(f"give {axis.key} some values")
    fixed = {key: value for key, value in draft.located().items() if key != "title"}
    return {"title": scenario.title, "description": scenario.description, "set": fixed, "axes": lists}


def admitted(table: Table, permissions: Permissions, size: int | None = None) -> Plan:
    """The plan of the sweep file `table`, if `permissions` allow each cell. `size` is as a `Draft`'s."""
    axes, fixed = table.get("axes", {}), table.get("set", {})
    if "base" in table or not axes.keys() <= _schemas(draft := Draft(fixed, permissions, size=size)).keys():
        raise SettingError("the console did not design that sweep; `hedgerow sweep` runs it")
    draft.runnable()  # first, since planning runs the extensions
    plan = plan_of(table, Path(permissions.runs, "sweep"), size)
    for scenario in plan.runs().values():
        permissions.admit(scenario)
    return plan


def _schemas(draft: Draft) -> dict[str, Schema]:
    if not (attacks := listed(draft.table, "attack")):
        draft = draft.with_table(draft.table | {"attack": [{"name": FIRST["attack"]}]})
    return {
        key.replace("attack.0.", "attack.") if len(attacks) < 2 else key: schema
        for key, schema in draft.schemas.items()
        if schema and not key.startswith(FIXED)
    }
