"""Whether a folder may hold a run: it is new, or holds the beginning of that same run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hedgerow import scenario as scenarios
from hedgerow.common.errors import SettingError
from hedgerow.common.files import sha256_of
from hedgerow.record.folders import check_vacant
from hedgerow.record.reading import CHECKPOINT, MODEL, SCENARIO, SUMMARY, read_summary
from hedgerow.record.scores import declared, main_score, values_in
from hedgerow.scenario import Scenario
from hedgerow.scenario.app import ROUNDS_KEYS

log = logging.getLogger(__name__)

KIT = "kit"
"""The runtime of a server or a peer that was started from its kit."""

FREE_TO_CHANGE = {
    *("title", "description", "rounds", "device", "threads", "network", "monitoring", "evaluation"),
    *("data.root", "data.code", "model.code", "extensions", "rollback-megabytes", "defence.trusted"),
    *("planned-rounds", "node-config", "app.path", *(f"app.config.{key}" for key in ROUNDS_KEYS)),
}
FOUND_IN_DATA = ("data.label", "data.features", "data.categories.", "data.gaps", "data.fill.")
"""A resumed run may state these where it had found them, since they are then held against data.json."""


def check_usable(path: Path, scenario: Scenario, *, resume: bool, runtime: str) -> None:
    """Refuse `path` unless it is new, or empty, or holds the beginning of `scenario` and is to be resumed."""
    if not (path / SUMMARY).exists():
        check_vacant(path)
        return
    began = read_summary(path)["runtime"]
    if not (path / CHECKPOINT).exists() and not (path / MODEL).exists():
        return  # it never completed a round
    if not resume:
        raise SettingError(f"{path} already holds a run; pass --resume to go on with it, or choose another")
    table = scenario.table()
    # The run of an app that has its own defence, or none, keeps no [defence].
    if key := difference({"defence": table["defence"]} | scenarios.read(path / SCENARIO), table):
        raise SettingError(f"{path} holds a run with another {key}; undo that, or choose another folder")
    # Simulated nodes must not carry on a real run, and each runtime keeps its nodes' state in its own place.
    nodes_have_state = scenario.federation.has_peers or scenario.training.client_momentum or scenario.app
    if began != runtime and (KIT in (began, runtime) or nodes_have_state):
        how = "from its kit" if began == KIT else f"with `hedgerow run --runtime {began}`"
        raise SettingError(f"{path} was begun {how}; go on with it in the same way")


def finished_already(
    path: Path, scenario: Scenario, *, resume: bool, runtime: str = KIT
) -> dict[str, Any] | None:
    """The summary, if `path` holds the whole run. A folder that cannot be used for the run is refused."""
    check_usable(path, scenario, resume=resume, runtime=runtime)
    summary = read_summary(path) if (path / SUMMARY).exists() else {}
    if summary.get("status") != "finished":
        return None
    same_score = main_score(declared(summary), values_in(summary)).name == scenario.scores[0].name
    stopped = same_score and scenario.evaluation.is_out_of_patience(
        summary["rounds"], summary.get("best-round")
    )
    # An app runs as many rounds as it likes, so what counts is how many it was asked for.
    asked = (scenarios.read(path / SCENARIO) if scenario.app else summary)["rounds"]
    if asked != scenario.rounds and not stopped:
        if not summary.get("resumable", True):
            raise SettingError(
                f"{path} is finished, and only an app with a RobustStrategy can go on from there"
            )
        return None
    if "model-sha256" in summary:  # a proxy has no model
        if not (path / MODEL).exists():
            return None
        if sha256_of(path / MODEL) != summary["model-sha256"]:
            raise SettingError(
                f"{path / MODEL} is not the model that the run ended with; move it away, and the same command"
                " writes it again from the checkpoint"
            )
    log.info(
        "%s is finished already; raise `%s` to go on", path, "evaluation.patience" if stopped else "rounds"
    )
    return summary


def difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """The first key by which two scenarios, as tables, describe different runs."""
    before, after = fixed(first), fixed(second)
    keys = (
        key for key in before | after if not key.startswith(FOUND_IN_DATA) or (key in before and key in after)
    )
    return next((key for key in keys if before.get(key) != after.get(key)), None)


def fixed(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key, the settings that a resumed run must keep."""
    settings: dict[str, Any] = {}
    for key, value in table.items():
        if prefix + key not in FREE_TO_CHANGE:
            settings |= fixed(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return settings
