"""The scenario's own sections. Those for data, model, training, defence and attacks live with their code."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hedgerow.addresses import Address, Host
from hedgerow.options import Options

MAX_NODES = 100_000
SERVER_METRICS, NODE_METRICS = "127.0.0.1:9464", "127.0.0.1:9465"


class Federation(Options):
    """Who takes part."""

    mode: Literal["centralized"] = "centralized"
    """Who aggregates."""
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 10
    """The number of training nodes, named node-0, node-1, ..."""
    sample: PositiveInt | Annotated[float, Field(gt=0, le=1)] | None = None
    """How many nodes train in each round: a count, or a share. By default all."""
    root_samples: NonNegativeInt | None = None
    """The clean samples that the server keeps from the nodes. By default 100 if the rule needs any."""

    @property
    def per_round(self) -> int:
        if isinstance(self.sample, float):
            return max(round(self.sample * self.nodes), 1)
        return self.sample or self.nodes


class Evaluation(Options):
    """How the model is scored."""

    by: Literal["server", "clients"] | None = None
    """On the server's test set, or as the median of the clients' scores. By default the first, if it can."""
    every: PositiveInt = 1
    """Score every so many rounds, and after the last."""


class Network(Options):
    """How machines find each other, and how long they wait."""

    server: Address = "localhost:9092"
    """Where clients reach the server."""
    listen: Address | None = None
    """What the server binds. By default `server`'s port on every interface, or on loopback if it is local."""
    names: tuple[Host, ...] = ()
    """Other DNS names and IP addresses by which the server may be reached."""
    deadline: PositiveFloat = 600.0
    """The seconds that a round waits for replies."""
    quorum: PositiveInt | None = None
    """The fewest nodes to go on with. By default a majority, or more if the rule needs them."""
    gather: NonNegativeFloat = 30.0
    """Once it has a quorum, the seconds that a starting server waits for the other nodes."""
    patience: PositiveFloat = 600.0
    """The seconds that a server waits for a quorum, or a client for its server, before it gives up."""


class Monitoring(Options):
    """Where Prometheus finds /metrics."""

    address: Address | None = None
    """What the server binds; in a node's kit, what that node binds. By default `run` serves none, and a kit \
serves on loopback: port 9464 for a server, 9465 for a node, or a free one if that is busy."""
    nodes: dict[str, Address] = Field(default_factory=dict)
    """Nodes that Prometheus scrapes directly, each name with its address. The server shows every client."""
