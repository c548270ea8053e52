"""The coordinator: it runs a scenario's rounds on a Grid, and keeps the run's record and checkpoints."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from hedgerow.common.errors import DivergedError
from hedgerow.common.states import State, Stateful, nest, part
from hedgerow.jobs.clients import ClientFactory, numbered
from hedgerow.jobs.evaluator import Evaluator
from hedgerow.jobs.optimizer import server_optimizer
from hedgerow.jobs.recording import Observer, conclude, named, record_rounds, restored
from hedgerow.network.arrays import pack, unpack
from hedgerow.record import Line, RunDirectory
from hedgerow.record.lines import has_diverged, line_of
from hedgerow.server.first_model import first_model
from hedgerow.server.grid_state import stateful_parts, traffic_of
from hedgerow.server.quorum import current_policy
from hedgerow.strategies import RobustStrategy, RoundOutcome, StalledError


class Coordinator:
    """Everything that can be wrong with the data or the model shows as this is built, before a run starts."""

    def __init__(self, factory: ClientFactory, secret: int | str) -> None:
        self.scenario = scenario = factory.scenario
        first = factory.first_arrays()
        self.arrays = pack(first, first.values())
        self._root = factory.trainer(-1, factory.task.root) if "root" in scenario.defence.needs else None
        self._evaluator = Evaluator.of(factory)
        self._description = factory.task.description()
        self._config: dict[str, Any] = {}
        self.strategy = RobustStrategy(
            scenario.rule(),
            exchange=scenario.training.exchange,
            optimizer=server_optimizer(scenario.training),
            buffers=factory.buffers,
            root=self._root,
            wait_for=scenario.network.wait_for,
            patience=scenario.network.patience,
            secret=secret,
        )
        self.strategy.num_rounds = scenario.rounds
        self.strategy.aggregator.own.first_buffers = factory.unmeasured

    def run(self, grid: Grid, directory: RunDirectory, observers: Iterable[Observer] = ()) -> dict[str, Any]:
        """Run the rounds that `directory` lacks, and return its summary."""
        scenario = self.scenario
        aggregator = self.strategy.aggregator
        aggregator.hook = scenario.drill.hook()
        keepers = stateful_parts(grid, aggregator)
        # A remote client can take back one round of its momentum, and no more. It also keeps its momentum
        # from run to run, and so must be told which run this is.
        if always := bool(scenario.training.client_momentum) and "nodes" not in keepers:
            self._config["run"] = secrets.randbits(63)
        directory.describe(self._description)
        self._restore(directory, keepers)
        self.strategy.sampler.policy = lambda: current_policy(grid, scenario)
        if not self.arrays:
            self.arrays = self._ask_for_model(grid)
        lines = self._lines(grid, directory)
        with closing(self.strategy.collector):
            record_rounds(directory, lines, lambda: self._state(keepers), observers, always=always)
        return conclude(directory, self.arrays, self._evaluator, aggregator.own)

    def _ask_for_model(self, grid: Grid) -> ArrayRecord:
        """It waits for a majority of the roster, whatever the quorum."""
        enrolled = current_policy(grid, self.scenario).members or 0
        nodes = self.strategy.patience.wait_for_nodes(grid, lambda: enrolled // 2 + 1)
        return first_model(grid, nodes, enrolled, self.scenario.network.deadline)

    def _lines(self, grid: Grid, directory: RunDirectory) -> Iterator[Line]:
        """Run the rounds that `directory` lacks, and yield each one's line of the record."""
        numbers = range(directory.round + 1, self.scenario.rounds + 1)
        config, deadline, line = ConfigRecord(self._config), self.scenario.network.deadline, None
        aggregator, training = self.strategy.aggregator, self.scenario.training
        aggregator.optimizer = server_optimizer(training, numbers.start)
        try:
            for number, arrays, _ in self.strategy.rounds(grid, self.arrays, numbers, config, deadline):
                self.arrays, aggregator.optimizer = arrays, server_optimizer(training, number + 1)
                self.strategy.may_end_at = number if directory.may_stop_at(number) else None
                yield (line := self._line(grid, number))
        except StalledError as error:
            if line and line["skipped"] and has_diverged(line):
                raise DivergedError(
                    f"the model diverged, and stopped at round {line['round']}: {error}"
                ) from None
            raise

    def _line(self, grid: Grid, number: int) -> Line:
        scenario, outcome, started = self.scenario, self.strategy.outcome, time.perf_counter()
        scores: dict[str, Any] = {}
        evaluation = None
        attackers = scenario.drill.attacking(number)
        # A run may end on a round that diverged, and its score is then the result.
        if scenario.is_scored(number) or (outcome.skipped and has_diverged(line_of(outcome, attackers, {}))):
            scores, evaluation = self._score(grid, number)
            outcome.seconds["evaluate"] = time.perf_counter() - started
        return line_of(outcome, attackers, scores, evaluation) | traffic_of(grid)

    def _score(self, grid: Grid, number: int) -> tuple[dict[str, Any], RoundOutcome | None]:
        """The model's scores, with each node's own answer if it is the nodes that score it."""
        if self._evaluator:
            return self._evaluator.score(unpack(self.arrays)), None
        deadline = self.scenario.network.deadline
        self.strategy.evaluate(grid, number, self.arrays, ConfigRecord(), deadline)
        return self.strategy.evaluation.majority_scores, self.strategy.evaluation

    def _state(self, keepers: dict[str, Stateful]) -> State:
        config = {key: np.array(value) for key, value in self._config.items()}
        kept = {name: keeper.state() for name, keeper in keepers.items()}
        return nest(model=named(self.arrays), config=config, **kept)

    def _restore(self, directory: RunDirectory, keepers: dict[str, Stateful]) -> None:
        if not (state := directory.take_checkpoint()):
            return
        saved = part(state, "model")
        self.arrays = restored(self.arrays or pack(numbered(saved), numbered(saved).values()), saved)
        self._config = {key: value.item() for key, value in part(state, "config").items()}
        for name, keeper in keepers.items():
            keeper.restore(part(state, name))
