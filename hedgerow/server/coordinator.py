"""The round loop: it plays a scenario on a Grid, and keeps the run's record and checkpoints."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from hedgerow.attacks.coalition import colluding
from hedgerow.attacks.scoring import attacking
from hedgerow.client.nodes import Nodes
from hedgerow.errors import HedgerowError, SettingError
from hedgerow.names import node_name
from hedgerow.network import GrpcGrid
from hedgerow.network.arrays import pack, unpack
from hedgerow.record import Line, RunDirectory
from hedgerow.record.lines import line_of
from hedgerow.server.examiner import Examiner
from hedgerow.states import State, Stateful, nest, part
from hedgerow.strategies import SGD, Adam, RobustStrategy
from hedgerow.strategies.optimizers import Optimizer
from hedgerow.tasks.models import arrays_of, buffer_names
from hedgerow.tasks.settings import TrainingSettings

Observer = Callable[[Line], None]
"""Is shown each round's line as it is recorded."""


class Coordinator:
    """Everything that can be wrong with the data or the model shows as this is built, before a run starts."""

    def __init__(self, nodes: Nodes, secret: int | str) -> None:
        self.scenario = scenario = nodes.scenario
        first = arrays_of(nodes.model)
        self.arrays = pack(first, first.values())
        self._root = nodes.trainer(-1, nodes.task.root) if "root" in scenario.defence.needs else None
        self._examiner = _examiner(nodes)
        total, per_round, quorum = scenario.federation.nodes, scenario.federation.per_round, scenario.quorum
        self.strategy = RobustStrategy(
            scenario.rule(),
            fraction_train=per_round / total,
            fraction_evaluate=per_round / total,
            min_train_nodes=min(per_round, quorum),
            min_evaluate_nodes=1,
            min_available_nodes=quorum,
            min_replies=math.ceil(quorum * per_round / total),
            exchange=scenario.training.exchange,
            optimizer=server_optimizer(scenario.training),
            buffers=buffer_names(nodes.model),
            root=self._root,
            patience=scenario.network.patience,
            secret=secret,
        )
        self.strategy.num_rounds = scenario.rounds

    def run(self, grid: Grid, directory: RunDirectory, observers: Iterable[Observer] = ()) -> dict[str, Any]:
        """Play the rounds that `directory` lacks, and return its summary."""
        scenario = self.scenario
        drilled = colluding(
            grid,
            scenario.attackers,
            seed=scenario.seed,
            rule=self.strategy.rule,
            rounds=scenario.rounds,
            root=self._root,
        )
        candidates = {
            "strategy": self.strategy.aggregator,
            "nodes": grid,
            "coalition": drilled is not grid and drilled,
        }
        keepers = {name: keeper for name, keeper in candidates.items() if isinstance(keeper, Stateful)}
        self._restore(directory, keepers)
        # A remote client can take back one round of its momentum, and no more.
        always = bool(scenario.training.client_momentum) and "nodes" not in keepers
        try:
            self._summarise(directory, "running")
            for number in range(directory.round + 1, scenario.rounds + 1):
                line = self._play(drilled, number)
                if isinstance(grid, GrpcGrid):
                    line |= _bytes(grid)
                directory.append(line)
                for observe in observers:
                    observe(line)
                self.strategy.check_progress()
                if (last := number == scenario.rounds) or not line["skipped"]:
                    directory.save(lambda: self._state(keepers), now=always or last)
        except BaseException as error:
            with suppress(HedgerowError):  # a full disk must not hide the first error
                stopped = isinstance(error, KeyboardInterrupt)
                self._summarise(directory, "stopped" if stopped else "failed", error=str(error) or None)
            raise
        directory.save_model(_named(self.arrays))
        if self._examiner and not self._examiner.details:
            self._examiner.score(unpack(self.arrays))
        return self._summarise(directory, "finished")

    def _play(self, grid: Grid, number: int) -> Line:
        scenario, scores = self.scenario, {}
        started = time.perf_counter()
        self.arrays, _ = self.strategy.train(
            grid, number, self.arrays, ConfigRecord(), scenario.network.deadline
        )
        outcome, trained = self.strategy.outcome, time.perf_counter()
        outcome.seconds["train"] = trained - started - outcome.seconds.get("aggregate", 0)
        if number % scenario.evaluation.every == 0 or number == scenario.rounds:
            scores = self._score(grid, number)
            outcome.seconds["evaluate"] = time.perf_counter() - trained
        return line_of(outcome, attacking(scenario.attackers, number), scores)

    def _score(self, grid: Grid, number: int) -> dict[str, float]:
        if self._examiner:
            return self._examiner.score(unpack(self.arrays))
        deadline = self.scenario.network.deadline
        figures: Any = self.strategy.evaluate(grid, number, self.arrays, ConfigRecord(), deadline) or {}
        return {key: figures[key] for key in ("accuracy", "loss") if key in figures}

    def _state(self, keepers: dict[str, Stateful]) -> State:
        return nest(model=_named(self.arrays), **{name: keeper.state() for name, keeper in keepers.items()})

    def _restore(self, directory: RunDirectory, keepers: dict[str, Stateful]) -> None:
        state, directory.checkpoint = directory.checkpoint, {}
        if not state:
            return
        model = part(state, "model")
        if {k: a.shape for k, a in model.items()} != {k: a.shape for k, a in self.arrays.items()}:
            raise SettingError(f"the checkpoint in {directory.path} holds a model of another shape")
        self.arrays = pack(self.arrays, (model[name] for name in self.arrays))
        for name, keeper in keepers.items():
            keeper.restore(part(state, name))

    def _summarise(self, directory: RunDirectory, status: str, **extras: Any) -> dict[str, Any]:
        attackers = {node_name(node): attack.name for node, attack in self.scenario.attackers.items()}
        details = self._examiner.details if self._examiner else {}
        return directory.summarise(status, attackers=attackers, **extras, **details)


def server_optimizer(training: TrainingSettings) -> Optimizer:
    name, rate, momentum, decay = training.server_step
    if name == "adam":
        return Adam(learning_rate=rate, weight_decay=decay)
    return SGD(learning_rate=rate, momentum=momentum, weight_decay=decay)


def _examiner(nodes: Nodes) -> Examiner | None:
    by = nodes.scenario.evaluation.by
    test = None if by == "clients" else nodes.task.test
    if by == "server" and test is None:
        raise SettingError('evaluation.by: the server has no test set; set data.test, or by = "clients"')
    return None if test is None else Examiner(nodes, test)


def _named(record: ArrayRecord) -> State:
    return dict(zip(record, unpack(record), strict=True))


def _bytes(grid: GrpcGrid) -> dict[str, int]:
    """What has crossed the network since this was last called."""
    links = grid.take_traffic().values()
    return {
        "bytes-sent": sum(link.bytes_sent for link in links),
        "bytes-received": sum(link.bytes_received for link in links),
    }
