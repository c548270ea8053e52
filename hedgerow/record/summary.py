"""A run's totals, kept up as its rounds come so that memory does not grow with them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hedgerow.common.names import node_index
from hedgerow.common.scores import LOSS, Score
from hedgerow.record.detection import Detection
from hedgerow.record.lifespan import Lifespan
from hedgerow.record.lines import has_diverged
from hedgerow.record.reading import Line
from hedgerow.record.scores import (
    ALWAYS_IN_PEER,
    ALWAYS_IN_SUMMARY,
    Values,
    descriptions,
    is_scored,
    main_score,
    values_in,
    written,
)


class Tally:
    """The totals of the lines that were added. `scores` are those that the run's task and attacks declare."""

    def __init__(self, scores: Sequence[Score]) -> None:
        self.scores = scores
        self.rounds = 0
        self.skipped = 0
        self.scored_round = 0
        self.values: Values = {}
        """The scores of `scored_round`, and none of an earlier one."""
        self.diverged = False
        self._has_trained = False
        self._best: dict[str, tuple[float, int]] = {}
        self._sites: dict[str, Values] = {}
        self._errors: dict[str, Any] = {}
        self._seconds = 0.0
        self._rejections: Counter[str] = Counter()
        self._repeated: dict[str, dict[str, dict[str, Any]]] = {"apart": {}, "discounts": {}}
        """By node, in how many `rounds` it was set apart or discounted, and the latest `reason`."""
        self._late: dict[str, dict[str, int]] = {}
        """By node, how many of its `updates` came late, and the age at which the `oldest` did."""
        self._busy: set[str] = set()
        self._heard: set[str] = set()
        """The nodes that were busy through some round, and those that have had an update judged."""
        self._detection = Detection()
        self._lifespan = Lifespan()
        self._peers: dict[str, dict[str, Any]] = {}

    @property
    def best_round(self) -> int | None:
        """The first round at which the main score was at its best."""
        best = self._best.get(main_score(self.scores, self._best).name)
        return best[1] if best else None

    def add(self, line: Line) -> None:
        self.rounds = line["round"]
        self.skipped += bool(line["skipped"])
        self._seconds += line["seconds"]
        self._rejections.update(line["rejected"])
        self._repeat("apart", {name: line["reasons"][name]["detail"] for name in line.get("apart", ())})
        self._repeat("discounts", line.get("discounts", {}))
        for name in line.get("late", ()):
            late = self._late.setdefault(name, {"updates": 0, "oldest": 0})
            late.update(updates=late["updates"] + 1, oldest=max(late["oldest"], line["ages"][name]))
        self._busy.update(line.get("busy", ()))
        self._heard.update(line.get("weights", ()), line["rejected"], line.get("apart", ()))
        self._detection += Detection.read(line["detection"])
        self._lifespan.add(line)
        # A peer whose training never worked has bad data, and may still get a sound model from the others.
        self.diverged = has_diverged(line) or ("diverged" in line and self._has_trained)
        self._has_trained |= "diverged" not in line
        if is_scored(line):
            self.rescore(values_in(line))
            self._errors = line.get("evaluation-errors", {})
            self._sites = dict(line.get("sites", {}))
            self._note_best()
        for name, view in line.get("peers", {}).items():
            if "train-loss" in view:  # a proxy has no model
                self._add_peer(name, view)

    def rescore(self, values: Values) -> None:
        """Take `values` as the scores of the latest round."""
        self.scored_round, self.values = self.rounds, values
        # A client's number that is not finite is dropped as it arrives, so its loss goes missing instead.
        is_lost = bool(values) and LOSS.name in self._best and LOSS.name not in values
        self._sites, self._errors = {}, {}
        self.diverged |= is_lost or values.get(LOSS.name, 0) is None

    def summary(self) -> dict[str, Any]:
        """The totals, under their keys in summary.json."""
        optional: dict[str, Any] = {
            "sites": self._sites,
            "evaluation-errors": self._errors,
            "peers": self._peers,
        }
        optional |= {key: _by_node(table) for key, table in self._repeated.items()}
        optional |= {"late": _by_node(self._late), "backdoor": self._lifespan.table()}
        optional["too-slow"] = sorted(self._busy - self._heard, key=node_index)
        bests = {f"best-{name}": value for name, (value, _) in self._best.items()}
        main = f"best-{main_score(self.scores, self._best).name}"
        return {
            "rounds": self.rounds,
            **dict.fromkeys(ALWAYS_IN_SUMMARY),
            **written(self.values),
            **{key: value for key, value in bests.items() if key in (main, *ALWAYS_IN_SUMMARY)},
            "best-round": self.best_round,
            "scores": descriptions(self.scores),
            "skipped": self.skipped,
            "seconds": round(self._seconds, 3),
            "rejections": _by_node(self._rejections),
            "detection": self._detection.scores(),
            **{key: table for key, table in optional.items() if table},
        }

    def _repeat(self, key: str, reasons: Mapping[str, str]) -> None:
        table = self._repeated[key]
        for name, reason in reasons.items():
            table[name] = {"rounds": table.get(name, {}).get("rounds", 0) + 1, "reason": reason}

    def _note_best(self) -> None:
        for score in self.scores:
            if (value := self.values.get(score.name)) is not None and not self.diverged:
                best = self._best.get(score.name)
                if best is None or score.merit(value) > score.merit(best[0]):
                    self._best[score.name] = value, self.rounds

    def _add_peer(self, name: str, view: Line) -> None:
        if is_scored(view):
            self._sites[name] = values_in(view)
        values = self._sites.get(name, {})
        own = {key: values.get(key) for key in ALWAYS_IN_PEER}
        self._peers[name] = {"honest": view["honest"], **own, "rounds": self.rounds}


def _by_node(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name: table[name] for name in sorted(table, key=node_index)}
