"""A run's latest scores, under whatever names its task and its clients give them."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric

from hedgerow.common.scores import Score
from hedgerow.monitoring.families import gauge
from hedgerow.record import Line
from hedgerow.record.scores import MOST_NAMES, Values, is_scored, main_score, values_in

OWN_METRICS = {"accuracy": "accuracy_ratio", "loss": "loss"}
"""The scores that also have a metric of their own, which the first release's dashboards read."""


class LatestScores:
    """The latest scores of the run in the directory `run`.

    Each name costs Prometheus a series, so only the `declared` ones and the first `MOST_NAMES` others show.
    """

    def __init__(self, declared: Sequence[Score], run: str = "") -> None:
        self._declared, self._run = declared, run
        self._names = {score.name for score in declared}
        self._most_names = len(self._names) + MOST_NAMES
        self._scores: dict[str, float] = {}
        self._training: dict[str, float] = {}
        self._train_loss: float | None = None

    def observe(self, line: Line) -> None:
        """Take in a round's line. If scoring failed in that round, the earlier scores go."""
        if (values := values_in(line)) or is_scored(line):
            self._scores = self._shown(values)
        self._training = self._shown(line.get("train-metrics", {}))
        self._train_loss = line.get("train-loss", self._train_loss)

    def collect(self) -> Iterator[Metric]:
        """A score's name is a client's text, so it is a label's value and never a metric's name."""
        scores = self._scores
        yield gauge("score", "The model's scores when it was last scored.", scores, "score")
        main = main_score(self._declared, scores)
        labels = main.name, "higher" if main.higher_is_better else "lower", self._run
        headline = {labels: scores[main.name]} if main.name in scores else None
        yield gauge("main_score", "The task's first score.", headline, "score", "better", "run")
        yield gauge("train_score", "The medians of what training last reported.", self._training, "score")
        yield gauge("train_loss", "The median training loss of the accepted nodes.", self._train_loss)
        for name, metric in OWN_METRICS.items():
            yield gauge(metric, f"The model's {name} when it was last scored.", scores.get(name))

    def _shown(self, values: Values) -> dict[str, float]:
        for name in values:
            if len(self._names) < self._most_names:
                self._names.add(name)
        return {name: value for name, value in values.items() if name in self._names and value is not None}
