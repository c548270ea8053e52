"""Recording a job as a server or a peer runs it: its rounds, its checkpoints and its final model."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flwr.app import ArrayRecord

from hedgerow.common.errors import SettingError
from hedgerow.common.states import State
from hedgerow.jobs.evaluator import Evaluator
from hedgerow.network.arrays import pack, unpack
from hedgerow.record import Line, RunDirectory
from hedgerow.strategies.own_models import OwnModels

log = logging.getLogger(__name__)

Observer = Callable[[Line], None]
"""Is shown each round's line as it is recorded."""


def record_rounds(
    directory: RunDirectory,
    lines: Iterable[Line],
    state: Callable[[], State],
    observers: Iterable[Observer],
    *,
    always: bool = False,
) -> None:
    """Append `lines` as they come, and checkpoint the `state` after them when it is due, or `always`.

    A run that diverged or trained nothing ends in an error. Its last round is then not checkpointed, so that
    resuming repeats the failed rounds.
    """
    first, last = directory.round + 1, directory.scenario.rounds
    for line in () if directory.stops_early else lines:
        record_round(directory, line, state, observers)
        if directory.stops_early and not line["skipped"]:
            log.info("stopping early at round %d: the score has stopped improving", last := line["round"])
            break
        if line["round"] < last and not line["skipped"]:
            directory.save(state, now=always)
    if first <= directory.round == last:
        directory.check_result()
        directory.save(state, now=True)


def record_round(
    directory: RunDirectory, line: Line, state: Callable[[], State], observers: Iterable[Observer]
) -> None:
    """Append `line`, keep the `state` after it if it is one to roll back to, and show it to `observers`."""
    directory.append(line)
    directory.keep(state)
    for observe in observers:
        observe(line)


def conclude(
    directory: RunDirectory,
    model: ArrayRecord,
    evaluator: Evaluator | None,
    own: OwnModels | None = None,
    **extras: Any,
) -> dict[str, Any]:
    """Save the final model, with those of the nodes that have their `own`, and return the run's summary."""
    # A resumed run may have had no round left to run.
    directory.rescore(evaluator.score(unpack(model)) if evaluator and not evaluator.details else {})
    directory.check_result()
    directory.save_model(named(model))
    details = evaluator.details if evaluator else {}  # before it scores another model
    if own:
        models = own.arrays(named(model))
        scores = (
            {node: evaluator.score(list(its.values())) for node, its in models.items()} if evaluator else {}
        )
        directory.save_own_models(models, scores)
    return directory.summarise("finished", **details, **extras)


def named(model: ArrayRecord) -> State:
    """The arrays of `model` by name, as a checkpoint holds them."""
    return dict(zip(model, unpack(model), strict=True))


def restored(model: ArrayRecord, saved: Mapping[str, Any]) -> ArrayRecord:
    """The inverse of `named`, for arrays that must be shaped as those of `model`."""
    forms = [{name: (a.shape, a.dtype) for name, a in arrays.items()} for arrays in (saved, named(model))]
    if forms[0] != forms[1]:
        raise SettingError(
            "the run's checkpoint holds a model of other shapes or types; has its code changed?"
        )
    return pack(model, (saved[name] for name in model))
