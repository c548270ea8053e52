"""A draft as a form: a group of fields for each section."""

from typing import Any

from hedgerow.common.names import node_index
from hedgerow.console.design.draft import Draft
from hedgerow.console.design.sections import Section
from hedgerow.console.design.values import Schema, alternatives, choices, closed_choices, shown
from hedgerow.scenario import Scenario

SIMPLE = {
    "": ("title", "rounds"),
    "federation": ("mode", "nodes"),
    "data": ("name", "partition"),
    "model": ("name",),
    "defence": ("rule", "name"),
    "attack": ("name", "nodes"),
}
"""The simple form has these options, and any other that is set or that a fault advises."""
TASK = ("data", "model")
"""Those of its sections that an app replaces."""


def form(draft: Draft) -> list[dict[str, Any]]:
    """For each section, its key, what it is about, and its fields."""
    notes, federation = _derived_options(draft), draft.federation
    also = {*notes, *(["federation.topology"] if federation and federation.has_peers else [])}
    has_app, resolved = "app.path" in draft.values, {"app.path": "none"}
    simple = {key: options for key, options in SIMPLE.items() if not (has_app and key in TASK)}
    simple |= {"app": ("path",)} if draft.permissions.code else {}
    if draft.size:
        resolved["federation.nodes"] = str(draft.size)
    if has_app and draft.scenario and "rounds" not in draft.values:
        resolved["rounds"] = str(draft.scenario.rounds)

    def field(section: Section, option: str, schema: Schema) -> dict[str, Any]:
        key, value = section.key_of(option), section.values.get(option)
        default = resolved.get(key) or shown(schema.get("default"))
        always = option in simple.get(section.key.partition(".")[0], ()) or key in also
        advised = any(
            f"{option} = " in each.reason for each in draft.faults if each.key.startswith(section.key)
        )
        return {
            "key": key,
            "label": option.replace("-", " ").capitalize() if len(option) > 1 else option,
            "help": schema.get("description", "").replace("`", ""),
            "value": shown(value),
            "default": default or schema.get("resolved") or "",
            "choices": choices(schema),
            "closed": all(map(closed_choices, alternatives(schema))),
            "optional": not default and option not in ("name", "title", "description"),
            "simple": always or advised or shown(value) not in ("", default),
            "note": notes.get(key),
        }

    return [
        {
            "key": section.key,
            "about": section.about,
            "fields": [field(section, *each) for each in section.schemas.items()],
        }
        for section in draft.sections
    ]


def _derived_options(draft: Draft) -> dict[str, str]:
    """By key, what the attacks work out from the number of attackers, such as LIE's z."""
    notes = {}
    if scenario := draft.scenario:
        for number, (attack, names) in enumerate(zip(scenario.attack, draft.coalitions, strict=True)):
            attackers, nodes = _odds(scenario, set(map(node_index, names)))
            for option, value in attack.derived_options(attackers, nodes).items():
                notes[f"attack.{number}.{option}"] = (
                    f"{option} = {value:.4g} where {attackers} of {nodes} attack"
                )
    return notes


def _odds(scenario: Scenario, coalition: set[int]) -> tuple[int, int]:
    """The attackers, and all the updates, in the aggregation that has the most of `coalition`."""
    if not scenario.federation.has_peers:
        return len(coalition), scenario.federation.nodes
    heard = ({node, *scenario.graph.sources[node]} for node in scenario.graph.aggregators)
    return max((len(coalition & each), len(each)) for each in heard)
