"""The keys of [federation] that say how nodes are arranged."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_index, node_name
from hedgerow.common.options import Options, refuse_unused

MAX_NODES, MAX_PEERS = 100_000, 1000

Mode = Literal["centralized", "decentralized", "semi-decentralized"]
TopologyName = Literal[
    "fully-connected",
    "ring",
    "one-way-ring",
    "star",
    "two-cliques",
    "clusters",
    "random",
    "regular",
    "custom",
]
Role = Literal["aggregator", "trainer", "proxy", "idle"]
NodeReference = Annotated[str, BeforeValidator(lambda node: node_name(node) if type(node) is int else node)]


class Topology(Options):
    """How many nodes there are, how they are linked, and who aggregates."""

    mode: Mode = "centralized"
    """Who aggregates: a server, every peer for itself, or one peer after another."""
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 10
    """The number of nodes, named node-0, node-1, ..."""
    topology: TopologyName | None = None
    """How peers are linked. By default "fully-connected", or "custom" if there are `edges`."""
    degree: PositiveInt | None = None
    """In a regular graph, each node's number of neighbours. By default 4."""
    probability: Annotated[float, Field(gt=0, le=1)] | None = None
    """In a random graph, the chance of each link. By default 0.5."""
    clusters: Annotated[int, Field(ge=2)] | None = None
    """The number of clusters, each a clique whose last node is its proxy. By default 2."""
    edges: tuple[tuple[NodeReference, NodeReference], ...] | None = None
    """Your own links, as pairs of names or of numbers."""
    directed: bool | None = None
    """Whether each of `edges` carries models one way only, from its first node to its second."""
    roles: dict[str, Role] | None = None
    """By name, the peers that are not aggregators: "trainer", "proxy" or "idle"."""
    leader: Literal["in-turn", "random", "capacity"] | None = None
    """How leadership rotates in semi-decentralized mode. By default in turn, or by `capacity` if given."""
    capacity: dict[str, PositiveFloat] | None = None
    """By name, how often a peer leads, relative to the others. Those left out have 1."""

    @field_validator("mode", mode="before")
    @classmethod
    def _spelt_either_way(cls, mode: Any) -> Any:
        return mode.replace("centralised", "centralized") if isinstance(mode, str) else mode

    @model_validator(mode="after")
    def _agree(self) -> Self:
        among_peers = self.has_peers, 'mode = "decentralized" or "semi-decentralized"'
        refuse_unused(self, dict.fromkeys(("topology", "edges", "roles"), among_peers))
        refuse_unused(
            self,
            {
                "degree": (self.shape == "regular", 'topology = "regular"'),
                "probability": (self.shape == "random", 'topology = "random"'),
                "clusters": (self.shape == "clusters", 'topology = "clusters"'),
                "edges": (self.shape == "custom", 'topology = "custom"'),
                "directed": (self.edges is not None, "edges"),
                **dict.fromkeys(("leader", "capacity"), (self.has_leader, 'mode = "semi-decentralized"')),
            },
        )
        refuse_unused(self, {"capacity": (self.rotation == "capacity", 'leader = "capacity"')})
        if self.has_peers and not 2 <= self.nodes <= MAX_PEERS:
            raise SettingError(
                f"a federation of peers has from 2 to {MAX_PEERS:,} nodes, not {self.nodes:,}", key="nodes"
            )
        if self.shape == "custom" and not self.edges:
            raise SettingError('a custom topology needs edges, such as [["node-0", "node-1"]]')
        for edge in self.edges or ():
            if self.index(edge[0]) == self.index(edge[1]):
                raise SettingError(f"edges links {edge[0]} to itself")
        for name in (*(self.roles or ()), *(self.capacity or ())):
            self.index(name)
        return self

    @property
    def has_peers(self) -> bool:
        return self.mode != "centralized"

    @property
    def has_leader(self) -> bool:
        return self.mode == "semi-decentralized"

    @property
    def shape(self) -> TopologyName:
        return self.topology or ("fully-connected" if self.edges is None else "custom")

    @property
    def rotation(self) -> str:
        return self.leader or ("capacity" if self.capacity else "in-turn")

    def index(self, name: str) -> int:
        """The index of the node `name`, which must exist."""
        if (index := node_index(name)) >= self.nodes:
            raise SettingError(f"there is no {name} among {self.nodes} nodes")
        return index
