"""What typing in the form, or clicking on the drawing, does to a draft."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field

from hedgerow.common.errors import Fault, SettingError
from hedgerow.common.names import node_name
from hedgerow.console.design.draft import Draft
from hedgerow.console.design.drawing import SPARE, Drawing, Node, drawing
from hedgerow.console.design.sections import STEPS, changed, listed
from hedgerow.console.design.values import typed
from hedgerow.topology import shapes
from hedgerow.topology.settings import Role

FIRST = {"attack": "constant", STEPS: "nnm"}
"""What a new member of each list starts as."""
KeyChanges = dict[str, Any]


class Set(BaseModel):
    do: Literal["set"]
    key: str
    text: str

    def changes(self, draft: Draft) -> KeyChanges:
        if self.key not in draft.schemas:
            raise SettingError(f"the scenario has no {self.key}")
        return {self.key: typed(self.text, draft.schemas[self.key])}


class Resize(BaseModel):
    """Removes a member of a list, or else adds one."""

    do: Literal["resize"]
    key: Literal["attack", "defence.pre"]
    remove: int | None = None

    def changes(self, draft: Draft) -> KeyChanges:
        kept = [each for number, each in enumerate(listed(draft.table, self.key)) if number != self.remove]
        return {self.key: [*kept, {"name": FIRST[self.key]}] if self.remove is None else kept or None}


class Link(BaseModel):
    """Adds or removes a link, which makes the topology a custom one."""

    do: Literal["link"]
    ends: tuple[int, int]

    def changes(self, draft: Draft) -> KeyChanges:
        drawn, (a, b) = _drawn(draft), self.ends
        if not (links := set(drawn.links)) and "federation.edges" in draft.values:
            raise SettingError("mend the federation's fault first, or its edges would be lost")
        stated = getattr(draft.federation, "directed", None)
        directed = bool(stated) or links != {(end, start) for start, end in links}
        links ^= {(a, b)} if directed else {(a, b), (b, a)}
        federation = {
            "topology": "custom",
            "edges": [list(map(node_name, link)) for link in sorted(links) if directed or link[0] < link[1]],
            "directed": (directed and bool(links)) or None,
            "roles": {node.name: node.role for node in drawn.nodes if node.role != "aggregator"},
        }
        return {f"federation.{key}": value or None for key, value in federation.items()}


class NextRole(BaseModel):
    do: Literal["role"]
    node: int

    def changes(self, draft: Draft) -> KeyChanges:
        drawn, order, federation = _drawn(draft), get_args(Role), draft.federation
        if drawn.server or federation is None:
            raise SettingError("only peers have roles")
        clicked, roles = _node(drawn, self.node), {node.name: node.role for node in drawn.nodes}
        roles[clicked.name] = order[(order.index(clicked.role) + 1) % len(order)]
        usual = shapes.roles(federation.model_copy(update={"roles": None}))
        unusual = {
            name: role for (name, role), other in zip(roles.items(), usual, strict=True) if role != other
        }
        return {"federation.roles": unusual or None}


class Mark(BaseModel):
    """Makes a node run one of the attacks, or a new one if there is none, or makes it honest again."""

    do: Literal["mark"]
    node: int
    attack: Annotated[int, Field(ge=0)] = 0

    def changes(self, draft: Draft) -> KeyChanges:
        clicked, attacks = _node(_drawn(draft), self.node), listed(draft.table, "attack")
        spare = draft.shelf.get(SPARE)
        if self.attack >= len(attacks):
            attacks.append(dict(spare) if isinstance(spare, dict) else {"name": FIRST["attack"]})
            spare = None
        chosen, coalitions = min(self.attack, len(attacks) - 1), [*draft.coalitions, []]
        for number in {chosen, clicked.attack} - {None}:
            assert number is not None
            others = [name for name in coalitions[number] if name != clicked.name]
            attacks[number]["nodes"] = others + [clicked.name] * (number != clicked.attack)
        spare = next((attack for attack in attacks if attack.get("nodes") == []), spare)
        return {"attack": [attack for attack in attacks if attack.get("nodes") != []] or None, SPARE: spare}


Edit = Annotated[Set | Resize | Link | NextRole | Mark, Field(discriminator="do")]


def edited(draft: Draft, edit: Edit) -> Draft:
    """The draft after `edit`. What it leaves without a meaning is shelved, and what gains one comes back."""
    changes = edit.changes(draft)
    shelved = {SPARE: changes.pop(SPARE)} if SPARE in changes else {}
    after = draft.with_table(changed(draft.table, changes))
    shelf = {
        key: value
        for key, value in (draft.shelf | draft.values | shelved).items()
        if value is not None and not any(f"{key}.".startswith(f"{each}.") for each in changes)
    }
    tried = {key: value for key, value in shelf.items() if key in after.schemas and key not in after.values}
    after = draft.with_table(changed(after.table, tried)) if tried else after
    # A key that was just typed, or was unused before, is the user's to mend.
    unused = _unused(after.faults) - _unused(draft.faults + draft.suspected) - changes.keys()
    unused |= _unused(after.faults + after.suspected) & tried.keys()
    if unused := unused & after.values.keys():
        after = draft.with_table(changed(after.table, dict.fromkeys(unused)))
    after.shelf = {key: value for key, value in shelf.items() if key not in after.values}
    return after


def _unused(faults: list[Fault]) -> set[str]:
    return {fault.key for fault in faults if fault.unused}


def _drawn(draft: Draft) -> Drawing:
    if (drawn := drawing(draft)) is None:
        raise SettingError("this federation cannot be drawn")
    return drawn


def _node(drawn: Drawing, index: int) -> Node:
    if not 0 <= index < len(drawn.nodes):
        raise SettingError(f"there is no {node_name(index)}")
    return drawn.nodes[index]
