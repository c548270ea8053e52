"""A draft's federation as nodes and links, even while it is disconnected or otherwise at fault."""

from contextlib import suppress
from dataclasses import dataclass

from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_name
from hedgerow.console.design.draft import Draft
from hedgerow.console.design.sections import listed
from hedgerow.topology import shapes

MOST_DRAWN = 120
SPARE = "spare-attack"
"""Where the shelf keeps the attack that lost its last node, for the next node that is marked."""


@dataclass(frozen=True)
class Node:
    name: str
    role: str
    attack: int | None
    """Which of the scenario's attacks it runs."""


@dataclass(frozen=True)
class Drawing:
    server: bool
    nodes: list[Node]
    links: list[tuple[int, int]]
    """Each carries the models of its first node to its second."""
    attacks: list[str]
    """The name of each attack that a node can be given."""


def drawing(draft: Draft) -> Drawing | None:
    federation, seed = draft.federation, draft.table.get("seed")
    if federation is None or federation.nodes > MOST_DRAWN:
        return None
    roles: list[str] = ["client"] * federation.nodes
    links: list[tuple[int, int]] = []
    if federation.has_peers:
        roles = ["aggregator"] * federation.nodes
        with suppress(SettingError):
            roles = list(shapes.roles(federation))
            stated = [key for key in ("topology", "edges") if f"federation.{key}" in draft.values]
            if all(getattr(federation, key) for key in stated):  # or it only stands in for a faulty one
                links = shapes.links(federation, seed if isinstance(seed, int) and seed > 0 else 0)
    attacks = {name: number for number, names in enumerate(draft.coalitions) for name in names}
    nodes = [Node(node_name(node), role, attacks.get(node_name(node))) for node, role in enumerate(roles)]
    offered = [*listed(draft.table, "attack"), *listed(draft.shelf, SPARE)]
    return Drawing(not federation.has_peers, nodes, links, [str(each.get("name", "")) for each in offered])
