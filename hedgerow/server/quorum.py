"""How many nodes a server asks and waits for, as nodes are added to its roster and revoked."""

import math

from flwr.serverapp import Grid

from hedgerow.network import GrpcGrid
from hedgerow.scenario import Scenario
from hedgerow.strategies.sampling import Attendance, Sample, wait_for_nodes


def attendance(scenario: Scenario, enrolled: int) -> Attendance:
    """That of `scenario`, were it written for `enrolled` nodes. Its `available` is the quorum."""
    total = max(enrolled, scenario.network.quorum or 1)
    federation = scenario.federation.model_copy(update={"nodes": total})
    quorum = scenario.model_copy(update={"federation": federation}).quorum
    asked = min(federation.per_round, total)
    trainers, evaluators = Sample(asked / total, min(asked, quorum)), Sample(asked / total, 1)
    return Attendance(trainers, evaluators, quorum, math.ceil(quorum * asked / total))


def wait_for_quorum(grid: Grid, scenario: Scenario) -> Attendance:
    """The attendance for the roster as it is, once enough nodes are available for it."""

    def current() -> Attendance:
        enrolled = len(grid.roster.nodes()) if isinstance(grid, GrpcGrid) else scenario.federation.nodes
        return attendance(scenario, enrolled)

    wait_for_nodes(grid, lambda: current().available, scenario.network.patience)
    return current()
