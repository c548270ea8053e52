"""Scores as a run's files hold them: values by name under `metrics`, and descriptions under `scores`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from hedgerow.common.scores import ACCURACY, BACKDOOR_SUCCESS, LOSS, SOURCE_RECALL, Score

Values = dict[str, float | None]
"""Scores by name. One that is not finite is None."""

MOST_NAMES, LONGEST_NAME = 64, 100
OTHER_FIGURES = ("precision", "recall", "false-positive-rate", "rounds", "seconds", "skipped")
"""The figures of a run and its defence whose names a task might also give to its scores."""

# The first release had only these, and wrote them as keys of their own, where scripts still find them.
FIRST_SCORES = (ACCURACY, LOSS, SOURCE_RECALL, BACKDOOR_SUCCESS)
OWN_KEYS = ("accuracy", "worst-accuracy", "loss", "source-recall", "backdoor-success")
ALWAYS_IN_SUMMARY, ALWAYS_IN_PEER = ("accuracy", "best-accuracy"), ("accuracy",)


def recordable(reported: Mapping[str, Any]) -> Values:
    """The first `MOST_NAMES` numbers that have plain names. A list's are named "name.0", "name.1", ..."""
    plain = (pair for pair in _numbers(reported) if len(pair[0]) <= LONGEST_NAME and pair[0].isprintable())
    return {name: value if math.isfinite(value) else None for name, value in islice(plain, MOST_NAMES)}


def written(values: Values) -> dict[str, Any]:
    """The keys under which a line or a summary holds `values`."""
    return {name: values[name] for name in OWN_KEYS if name in values} | {"metrics": values}


def values_in(table: Mapping[str, Any]) -> Values:
    """The inverse of `written`, for a line, a peer's view or a summary."""
    return table.get("metrics", {}) | {name: table[name] for name in OWN_KEYS if name in table}


def is_scored(line: Mapping[str, Any]) -> bool:
    """Whether the model was to be scored in that round, even if no score came of it."""
    return "evaluate" in line["phases"]


def descriptions(scores: Iterable[Score]) -> dict[str, Any]:
    """What a summary holds under `scores`."""
    return {
        score.name: {
            "label": score.label,
            "higher-is-better": score.higher_is_better,
            "share": score.is_share,
        }
        for score in scores
    }


def declared(summary: Mapping[str, Any]) -> tuple[Score, ...]:
    """The inverse of `descriptions`: the scores that a run's task and attacks declared."""
    if "scores" not in summary:
        return FIRST_SCORES
    described = summary["scores"].items()
    return tuple(Score(name, it["label"], it["higher-is-better"], it["share"]) for name, it in described)


def main_score(scores: Sequence[Score], values: Mapping[str, Any]) -> Score:
    """The first of `scores` that has a value, since a user's own client need not report them all."""
    return next((score for score in scores if values.get(score.name) is not None), scores[0])


def worst_of(score: Score) -> Score:
    """That score for the honest peer that does worst at it."""
    return replace(score, name=f"worst-{score.name}", label="worst honest peer")


def describe(scores: Sequence[Score], names: Iterable[str]) -> list[Score]:
    """A `Score` for each of `names`: those among `scores` in their order, and then the clients' own."""
    wanted = dict.fromkeys(names)
    known = {each.name: each for score in scores for each in (score, worst_of(score)) if each.name in wanted}
    return [*known.values(), *(_undeclared(name) for name in wanted if name not in known)]


def _undeclared(name: str) -> Score:
    """A client's own number, or one attack's part of a score, such as "backdoor-success.dba"."""
    whole, _, attack = name.partition(".")
    if found := [score for score in (SOURCE_RECALL, BACKDOOR_SUCCESS) if score.name == whole and attack]:
        return replace(found[0], name=name, label=f"{found[0].label} of {attack}")
    return Score(name, name, None)


def headline(summary: Mapping[str, Any]) -> tuple[Score, float | None]:
    """A run's main score, and its latest value."""
    score = main_score(declared(summary), values := values_in(summary))
    return score, values.get(score.name)


def final_scores(summary: Mapping[str, Any]) -> dict[Score, float]:
    """Every score that a run's latest model has, with the main one first."""
    values = {name: value for name, value in values_in(summary).items() if value is not None}
    return {score: values[score.name] for score in describe(declared(summary), values)}


def tabled_scores(summary: Mapping[str, Any]) -> dict[Score, float]:
    """The `final_scores`, for a table that also has `OTHER_FIGURES`. A name that clashes gets "metrics."."""
    return {
        replace(score, name=f"metrics.{score.name}") if score.name in OTHER_FIGURES else score: value
        for score, value in final_scores(summary).items()
    }


def _numbers(reported: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Accuracy and loss come first and lists last, so that what matters most is not crowded out."""
    numbers = {name: reported[name] for name in (*OWN_KEYS, *reported) if name in reported}
    yield from ((name, value) for name, value in numbers.items() if not isinstance(value, list))
    for name, value in reported.items():
        if isinstance(value, list):
            yield from ((f"{name}.{index}", each) for index, each in enumerate(value))
