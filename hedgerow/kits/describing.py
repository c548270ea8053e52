"""Writes into a scenario what its machines must agree on about the data, and could not each find alone."""

import logging

from hedgerow.errors import HedgerowError
from hedgerow.scenario import Scenario

log = logging.getLogger(__name__)


def described(scenario: Scenario) -> Scenario:
    """`scenario` with the classes, shape and columns of a user's own data, if this machine can read it."""
    if scenario.data.named:
        return scenario
    try:
        return scenario.model_copy(update={"data": scenario.task().described()})
    except HedgerowError as error:
        log.warning(
            "warning: the kits do not describe the data, which cannot be read here: %s\n"
            "So that labels map alike on every machine, set data.classes and data.shape (for a CSV file,"
            " data.classes and data.features) in the scenario, and provision again.",
            str(error).splitlines()[0],
        )
        return scenario
