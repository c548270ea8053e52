"""What happened in one round."""

from dataclasses import dataclass, field
from typing import Any

from flwr.app import RecordDict

from hedgerow.strategies.replies import Lists, Metrics, consensus, list_consensus, lists_in, metrics_in
from hedgerow.strategies.screening import Rejection


@dataclass
class RoundOutcome:
    """One round's verdict on each node, by node id."""

    round: int
    weights: dict[int, float] = field(default_factory=dict)
    """Each screened update's weight in the aggregate."""
    rejections: dict[int, Rejection] = field(default_factory=dict)
    """Everyone who was asked and left out, but for those set apart."""
    apart: dict[int, str] = field(default_factory=dict)
    """The nodes that were kept out of the aggregate as outliers, without evidence of harm, each with why."""
    discounts: dict[int, str] = field(default_factory=dict)
    """The nodes that were accepted and given much less than their usual weight, each with the reason."""
    vouched: list[int] = field(default_factory=list)
    """The nodes with an update that the operator has vouched for."""
    abstained: list[int] = field(default_factory=list)
    """The nodes that had nothing to train on."""
    ages: dict[int, int] = field(default_factory=dict)
    """For each update that was trained from an earlier round's model, how many rounds earlier."""
    late: list[int] = field(default_factory=list)
    """The nodes with such an update that no earlier round has judged."""
    busy: list[int] = field(default_factory=list)
    """The nodes that have no update in the round because they are still at work, and were not waited for."""
    away: int = 0
    """How many members could not be asked, because they were not available."""
    valid: int = 0
    """How many updates passed screening."""
    reports: dict[int, Metrics] = field(default_factory=dict)
    """The figures that each node reported, which may be lies."""
    lists: dict[int, Lists] = field(default_factory=dict)
    """The metrics that each node reported as lists."""
    skipped: str | None = None
    """Why the model was left as it was, if it was."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each phase took."""

    def note(self, node: int, answer: RecordDict | Rejection) -> None:
        """Keep the metrics in a node's `answer`, or the reason that it gave none."""
        if isinstance(answer, Rejection):
            self.rejections[node] = answer
        else:
            self.reports[node], self.lists[node] = metrics_in(answer), lists_in(answer)

    @property
    def accepted(self) -> list[int]:
        """The nodes whose updates were accepted."""
        return sorted(self.weights.keys() - self.rejections.keys() - self.apart.keys())

    @property
    def rejected(self) -> list[int]:
        """The nodes that answered and were left out, but for those set apart."""
        return sorted(node for node, why in self.rejections.items() if why.kind != "absent")

    @property
    def absent(self) -> int:
        """How many members were away, or have not answered."""
        return self.away + len(self.busy) + sum(why.kind == "absent" for why in self.rejections.values())

    @property
    def may_recover(self) -> bool:
        """Whether the round was skipped for lack of nodes that may yet come back, or stop failing."""
        failed = any(why.kind == "error" for why in self.rejections.values())
        return bool(self.skipped and not self.weights and (self.absent or failed))

    @property
    def explanation(self) -> str:
        """Why the round was skipped, with the first reason that a node was left out for."""
        first = next((f" (node {node}: {why.detail})" for node, why in self.rejections.items()), "")
        return f"{self.skipped}{first}"

    @property
    def metrics(self) -> Metrics:
        """The `consensus` of the numbers that the accepted nodes reported."""
        return consensus(self.reports.get(node, {}) for node in self.accepted)

    @property
    def list_metrics(self) -> Lists:
        """As `metrics`, for those that are lists."""
        return list_consensus(self.lists.get(node, {}) for node in self.accepted)

    @property
    def scores(self) -> dict[str, Any]:
        """For a round of evaluation, the `consensus` of every node's numbers and lists."""
        return {**consensus(self.reports.values()), **list_consensus(self.lists.values())}

    @property
    def majority_scores(self) -> dict[str, Any]:
        """The `scores`, or none if most nodes gave none: the few that answered may all be lying."""
        return self.scores if len(self.reports) >= len(self.rejections) + len(self.busy) else {}
