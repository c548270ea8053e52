"""The parts of a run's files that its readers rely on. Any other key is let through."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from hedgerow.common.options import kebab
from hedgerow.record.scores import Values, values_in

NodeKey = Annotated[str, Field(pattern=r"^node-(0|[1-9][0-9]{0,8})$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Reasons = dict[NodeKey, Annotated[dict[Literal["kind", "detail"], str], Field(min_length=2)]]
LinkCounts = dict[Literal["bytes-sent", "bytes-received", "messages-sent", "messages-received"], Count]


class StoredShape(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, alias_generator=kebab, defer_build=True)

    @classmethod
    def check(cls, value: Any) -> Any:
        """`value` as it is, or a `ValueError` that says in a few words what is wrong with it."""
        try:
            cls.model_validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(": ".join((*map(str, first["loc"]), first["msg"].lower()))[:200]) from None
        return value


class _Scores(StoredShape):
    metrics: Values = {}
    sites: dict[NodeKey, Values] = {}
    evaluation_errors: Reasons = {}

    @model_validator(mode="before")
    @classmethod
    def _check_own_keys(cls, table: Any) -> Any:
        """Scores under keys of their own must be numbers too."""
        if isinstance(table, dict) and isinstance(table.get("metrics", {}), dict):
            return table | {"metrics": values_in(table)}
        return table


class _StoredRound(_Scores):
    round: PositiveInt
    seconds: float
    phases: dict[str, float]
    train_loss: float | None = None
    train_metrics: Values = {}
    skipped: str | None
    rejected: list[NodeKey]
    apart: list[NodeKey] = []
    reasons: Reasons
    discounts: dict[NodeKey, str] = {}
    late: list[NodeKey] = []
    ages: dict[NodeKey, Count] = {}
    busy: list[NodeKey] = []
    weights: dict[NodeKey, float]
    attackers: list[NodeKey]
    detection: dict[Literal["caught", "missed", "wronged", "cleared", "missed-apart", "cleared-apart"], Count]
    leader: NodeKey = "node-0"

    def model_post_init(self, _: Any) -> None:
        if not self.reasons.keys() >= set(self.rejected):
            raise ValueError("a rejected node has no reason")
        if not self.reasons.keys() >= set(self.apart):
            raise ValueError("a node set apart has no reason")
        if not self.ages.keys() >= set(self.late):
            raise ValueError("a late update has no age")


class _View(_StoredRound):
    honest: bool
    links: dict[NodeKey, Annotated[LinkCounts, Field(min_length=4)]]
    distances: dict[NodeKey, float]


class LineShape(_StoredRound):
    """A line of rounds.jsonl."""

    bytes_sent: Count = 0
    bytes_received: Count = 0
    peers: dict[NodeKey, _View] = {}


class _Peer(StoredShape):
    honest: bool


class _Repeated(StoredShape):
    rounds: Count
    reason: str


class _Late(StoredShape):
    updates: Count
    oldest: Count


class _Backdoor(StoredShape):
    before: float | None = None
    last_attacked: Count = 0
    lifespan: Count = 0
    faded: bool = False


class _Description(StoredShape):
    label: str
    higher_is_better: bool | None
    share: bool


class _Graph(StoredShape):
    nodes: list[Annotated[dict[Literal["name", "role"], str], Field(min_length=2)]] = Field(min_length=1)
    links: list[Annotated[list[NodeKey], Field(min_length=2, max_length=2)]]

    def model_post_init(self, _: Any) -> None:
        if not {node["name"] for node in self.nodes}.issuperset(name for link in self.links for name in link):
            raise ValueError("a link leads to no node")


class SummaryShape(_Scores):
    """summary.json."""

    status: Literal["running", "finished", "stopped", "failed"]
    runtime: str
    error: str | None = None
    rounds: Count
    skipped: Count
    seconds: NonNegativeFloat
    scores: dict[str, _Description] = Field({}, min_length=1)
    best: Values
    attackers: dict[NodeKey, str]
    rejections: dict[NodeKey, Count]
    apart: dict[NodeKey, _Repeated] = {}
    discounts: dict[NodeKey, _Repeated] = {}
    late: dict[NodeKey, _Late] = {}
    own_models: dict[NodeKey, Values] = {}
    detection: dict[str, float]
    backdoor: _Backdoor | None = None
    split: list[NodeKey] = []
    classes: list[str] = []
    confusion: list[list[Count]] = Field([], min_length=1)
    peers: dict[NodeKey, _Peer] = {}
    graph: _Graph | None = None

    @model_validator(mode="before")
    @classmethod
    def _gather_bests(cls, table: dict[str, Any]) -> dict[str, Any]:
        return table | {"best": {key: value for key, value in table.items() if key.startswith("best-")}}

    def model_post_init(self, _: Any) -> None:
        if "graph" in self.model_fields_set and not self.graph:
            raise ValueError("the graph is empty")
        if any(len(row) != len(self.confusion) for row in self.confusion):
            raise ValueError("the confusion matrix is not square")


class _Federation(StoredShape):
    nodes: PositiveInt


class _Defence(StoredShape):
    rule: str


class ScenarioShape(StoredShape):
    """scenario.toml, with its defaults filled in."""

    title: str = ""
    description: str = ""
    rounds: PositiveInt
    federation: _Federation
    defence: _Defence | None = None
    app: dict[str, Any] | None = None

    def model_post_init(self, _: Any) -> None:
        if not (self.defence or self.app):
            raise ValueError("it has no [defence]")
