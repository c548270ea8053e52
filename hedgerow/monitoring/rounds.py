"""Metrics of a run's rounds: how the model is doing, and what became of each node's update."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from threading import Lock
from typing import get_args

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import SummaryMetricFamily
from prometheus_client.registry import Collector

from hedgerow.monitoring.families import counter, gauge
from hedgerow.monitoring.pace import DIRECTIONS, Pace
from hedgerow.monitoring.scores import LatestScores
from hedgerow.record import Line
from hedgerow.record.lines import APART
from hedgerow.strategies.screening import RejectionKind


class RoundMetrics(Collector):
    """Follows the lines of a run's record. Only the names that `roster` gives ever become labels."""

    def __init__(
        self, registry: CollectorRegistry, roster: Callable[[], Collection[str]], scores: LatestScores
    ) -> None:
        self._roster = roster
        self._lock = Lock()
        self._completed = self._skipped = 0
        self._phases: Counter[str] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._bytes: Counter[str] = Counter()
        self._asked: Counter[str] = Counter()
        self._rejections: Counter[tuple[str, str]] = Counter()
        self._late: Counter[str] = Counter()
        self.begin(scores, 0, time.time())
        registry.register(self)

    def begin(self, scores: LatestScores, completed: int, progressed: float) -> None:
        """Follow a run with these `scores`, which has `completed` rounds and last `progressed` then."""
        with self._lock:
            self._round, self._progressed = completed, progressed
            self._scores, self._pace = scores, Pace()
            self._weights: dict[str, float] = {}
            self._ages: dict[str, int] = {}
            self._streaks: Counter[str] = Counter()
            self._absences: Counter[str] = Counter()
            self._apart: Counter[str] = Counter()
            self._discounted: Counter[str] = Counter()

    def observe(self, line: Line) -> None:
        """Take in a round's line of the record."""
        with self._lock:
            self._round = line["round"]
            self._completed += 1
            if line["skipped"]:
                self._skipped += 1
            else:
                self._progressed = time.time()
            self._scores.observe(line)
            self._pace.observe(line)
            for phase, seconds in line["phases"].items():
                self._phases[phase] += 1
                self._seconds[phase] += seconds
            for direction in DIRECTIONS:
                self._bytes[direction] += line.get(f"bytes-{direction}", 0)
            for name in {*line["weights"], *line["reasons"]}.intersection(self._roster()):
                self._count_verdict(name, line)
            self._late.update(set(line.get("late", ())).intersection(self._roster()))
            self._absences.update(name for name in line.get("busy", ()) if self._absences[name])

    def _count_verdict(self, name: str, line: Line) -> None:
        kind = line["reasons"].get(name, {}).get("kind")
        self._asked[name] += 1
        self._weights[name] = line["weights"].get(name, 0)
        self._ages[name] = line.get("ages", {}).get(name, 0)
        is_rejected = kind not in (None, APART)
        if is_rejected:
            self._rejections[name, kind] += 1
        self._absences[name] = self._absences[name] + 1 if kind == "absent" else 0
        if kind != "absent":
            for streaks, goes_on in (
                (self._streaks, is_rejected),
                (self._apart, kind == APART),
                (self._discounted, name in line.get("discounts", ())),
            ):
                streaks[name] = streaks[name] + 1 if goes_on else 0

    def collect(self) -> list[Metric]:
        with self._lock:
            return [*self._of_run(), *self._of_nodes(self._roster())]

    def _of_run(self) -> Iterator[Metric]:
        yield gauge("round", "The last round completed.", self._round)
        yield counter("played_rounds", "Rounds completed since this process started.", self._completed)
        yield counter("skipped_rounds", "Rounds that left the model as it was.", self._skipped)
        yield gauge(
            "progress_timestamp_seconds", "When the model last changed, or else the start.", self._progressed
        )
        yield from self._scores.collect()
        yield from self._pace.collect((*get_args(RejectionKind), APART))
        phases = SummaryMetricFamily("hedgerow_phase_seconds", "Time in each phase.", labels=["phase"])
        for phase, count in self._phases.items():
            phases.add_metric([phase], count, self._seconds[phase])
        yield phases
        yield counter("network_bytes", "Bytes exchanged with the nodes.", self._bytes, "direction")

    def _of_nodes(self, names: Collection[str]) -> Iterator[Metric]:
        def each(values: Mapping[str, float]) -> dict[str, float]:
            return {name: values.get(name, 0) for name in names}

        # Every reason starts at 0, or Prometheus would miss a node's first rejection.
        reasons = {
            (name, kind): self._rejections[name, kind] for name in names for kind in get_args(RejectionKind)
        }
        yield counter("node_rejections", "Rounds in which a node was left out.", reasons, "node", "reason")
        yield counter("node_rounds", "Rounds in which a node was asked.", each(self._asked), "node")
        yield counter("node_late_updates", "Updates that came after their round.", each(self._late), "node")
        yield gauge("node_update_age", "How many rounds old its last update was.", each(self._ages), "node")
        yield gauge("node_weight", "A node's weight when it was last asked.", each(self._weights), "node")
        yield gauge(
            "node_rejection_streak", "How many replies in a row were rejected.", each(self._streaks), "node"
        )
        yield gauge(
            "node_apart_streak", "How many replies in a row were set apart.", each(self._apart), "node"
        )
        yield gauge(
            "node_discount_streak",
            "How many replies in a row were discounted.",
            each(self._discounted),
            "node",
        )
        yield gauge(
            "node_absence_streak", "How many rounds in a row it missed.", each(self._absences), "node"
        )
