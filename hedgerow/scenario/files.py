"""Scenarios as TOML, and changes to them by dotted key."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import tomli_w

from hedgerow import attacks, rules
from hedgerow.errors import SettingError
from hedgerow.options import kebab
from hedgerow.registry import Registry
from hedgerow.scenario.schema import Scenario

Table = dict[str, Any]

_CHOOSERS: dict[tuple[str, str], Registry[Any]] = {
    ("defence", "rule"): rules.RULES,
    ("attack", "name"): attacks.ATTACKS,
}


def read(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}") from None


def load(path: Path | str, changes: Mapping[str, Any] | None = None) -> Scenario:
    """The scenario in the file at `path`, after `changes`. Its relative paths start at the file's folder."""
    path = Path(path)
    table = override(read(path), changes or {})
    try:
        return Scenario.parse(table).anchored(path.parent)
    except SettingError as error:
        raise SettingError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None


def dump(scenario: Scenario) -> str:
    return tomli_w.dumps(scenario.table())


def parse_change(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML or else plain text. An empty one means the default."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise SettingError(f"{text!r} is not KEY=VALUE, such as defence.rule=median")
    with suppress(tomllib.TOMLDecodeError):
        return key, tomllib.loads(f"value = {value}")["value"]
    return key, value or None


def override(table: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    """A copy of `table` with each dotted key set, or removed if its value is None.

    `attack.1.nodes` reaches the second attack, and `attack.nodes` the only one. Choosing another rule or
    attack drops those of the old one's options that the new one lacks.
    """
    changed = deepcopy(dict(table))
    for key, value in sorted(changes.items(), key=lambda change: _order(change[0])):
        *parents, leaf = _path(key)
        holder = _holder(changed, parents, key)
        if (registry := _CHOOSERS.get(_role(key))) and isinstance(value, str) and holder.get(leaf) != value:
            kept = {kebab(field) for field in registry.find(value).model_fields}
            for option in [option for option in holder if kebab(option) not in kept]:
                del holder[option]
        for spelling in (leaf, leaf.replace("-", "_")):
            holder.pop(spelling, None)
        if value is not None:
            holder[leaf] = deepcopy(value)
    return changed


def _path(key: str) -> list[str]:
    return kebab(key).split(".")


def _role(key: str) -> tuple[str, str]:
    return _path(key)[0], _path(key)[-1]


def _order(key: str) -> tuple[bool, bool]:
    """Whole sections first, then the names of rules and attacks, then their options."""
    return "." in key, _role(key) not in _CHOOSERS


def _holder(table: Table, parents: list[str], key: str) -> Table:
    holder: Any = table
    if parents[:1] == ["attack"] and isinstance(listed := table.setdefault("attack", []), list):
        numbered = parents[1:2] and parents[1].isdecimal()
        if not numbered and len(listed) > 1:
            raise SettingError(f"{key}: there are {len(listed)} attacks; say which, as in attack.0.nodes")
        index = int(parents[1]) if numbered else 0
        if index > len(listed):
            raise SettingError(f"{key}: there are only {len(listed)} attacks, counted from 0")
        listed.extend([{}] * (index == len(listed)))
        holder, parents = listed[index], parents[2 if numbered else 1 :]
    for parent in parents:
        holder = holder.setdefault(parent, {}) if isinstance(holder, dict) else None
    if not isinstance(holder, dict):
        raise SettingError(f"{key}: {'.'.join(_path(key)[:-1])} is not a table")
    return holder
