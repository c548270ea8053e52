"""The Grid that a user's Flower app runs on: it defends the app, and records its rounds."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from threading import get_ident
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from hedgerow import rules
from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.states import State, Stateful, nest, part
from hedgerow.jobs.recording import Observer, record_round
from hedgerow.network import flower
from hedgerow.network.arrays import pack, view
from hedgerow.network.grid import replies
from hedgerow.record import RunDirectory
from hedgerow.record.lines import line_of
from hedgerow.record.reading import MODEL
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.scenario.app import App
from hedgerow.server.first_model import first_model
from hedgerow.server.grid_state import stateful_parts, traffic_of
from hedgerow.server.quorum import current_policy
from hedgerow.strategies import DefendedGrid, RobustStrategy, RoundOutcome, StalledError, contents
from hedgerow.strategies.defended import NotUpdatesError
from hedgerow.strategies.replies import rejection_in

log = logging.getLogger(__name__)

LOCAL_PATIENCE = 5.0
"""How long an app may ask for more nodes than a Grid of fixed size has."""


class RecordingGrid(DefendedGrid):
    """The Grid that an app is given. Each batch of training messages opens a round of the run record."""

    def __init__(
        self, grid: Grid, app: App, secret: int | str, directory: RunDirectory, observers: list[Observer]
    ) -> None:
        scenario = self._scenario = directory.scenario
        network = scenario.network
        super().__init__(
            grid, scenario.rule(), wait_for=network.wait_for, patience=network.patience, secret=secret
        )
        self.policy = lambda: current_policy(grid, scenario)
        self.strategy.aggregator.hook = self._hook = scenario.drill.hook()
        self.is_closed, self.num_rounds = False, app.rounds
        self._is_defended, self._directory, self._observers = app.defended, directory, observers
        directory.name_defence(scenario.defence.name if app.defended else None, is_stated=app.defended)
        self._checkpoint = directory.take_checkpoint()
        self._model = pack(saved := part(self._checkpoint, "model"), saved.values())
        self._is_resumable = False
        self._thread = get_ident()
        self._polls: list[float] = []
        """When the app has asked for the nodes, since it last sent a message."""
        self._group: str | None = None
        """The group id of the open round's messages, or None if no round is open."""
        self._evaluation, self._scores = RoundOutcome(0), dict[str, Any]()
        self._trained_at = 0.0
        self._ready: dict[int, Message] | None = None
        """For a legacy server, the replies to the training messages that it is about to send."""

    def get_node_ids(self) -> Iterable[int]:
        if self.is_closed:
            raise flower.RunNotRunningException  # which ends the thread in which a legacy server polls
        nodes = list(self.grid.get_node_ids())
        if get_ident() == self._thread and self.strategy is self._relay:
            self._polls = [*self._polls[:3], time.monotonic()]
            patience = LOCAL_PATIENCE if self.size else self._scenario.network.patience
            if len(self._polls) > 3 and self._polls[-1] - self._polls[0] > patience:
                raise StalledError(
                    f"the app waited {patience:g} s for more than the {len(nodes)} nodes available"
                )
        return nodes

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        messages, self._polls = list(messages), []
        kind, deadline = contents.purpose_of(messages), self._scenario.network.deadline
        timeout = deadline if timeout is None else min(timeout, deadline)
        if kind == MessageType.TRAIN and self._ready is not None:
            asked = (message.metadata.dst_node_id for message in messages)
            yield from [self._ready.pop(node) for node in asked if node in self._ready]
        elif kind == MessageType.TRAIN:
            yield from self._training(messages, timeout)
        elif (
            kind == flower.MessageTypeLegacy.GET_PARAMETERS and len(messages) == 1 and self._wants_first_model
        ):
            yield self._first_model(messages[0], timeout)
        else:
            for reply in super().stream(messages, timeout):
                if kind == MessageType.EVALUATE:
                    _note(self._evaluation, reply)
                yield reply

    def defer_to(self, strategy: RobustStrategy) -> None:
        if strategy is self.strategy:
            return
        stated = self._scenario.defence
        if repr(stated) not in (repr(rules.make(DEFAULT_RULE)), repr(strategy.rule)):
            raise SettingError(
                f"defence: the app's RobustStrategy judges by {strategy.rule!r}; leave [defence] out"
            )
        log.info("the app's own RobustStrategy judges the updates, by %s", strategy.rule.name)
        self._directory.name_defence(strategy.rule.name, is_stated=repr(stated) == repr(strategy.rule))
        own = strategy.sampler.policy()
        strategy.sampler.policy = lambda: replace(own, members=self.policy().members)
        strategy.aggregator.hook = self._hook
        super().defer_to(strategy)

    def starting(self, strategy: Strategy, arguments: dict[str, Any]) -> None:
        """Have the first strategy go on from the checkpoint, if it is one that can."""
        is_first = self._group is None and (bool(self._checkpoint) or not self._directory.round)
        self._is_resumable = is_first and isinstance(strategy, RobustStrategy)
        if not isinstance(strategy, RobustStrategy):
            return
        self.defer_to(strategy)
        if "resumable" in self._checkpoint:
            for name, keeper in self._keepers().items():
                keeper.restore(part(self._checkpoint, name))
            first = arguments["initial_arrays"]
            arguments["initial_arrays"] = ArrayRecord({name: self._model[name] for name in first})
            arguments["first_round"] += self._directory.round
            self._checkpoint = {}

    def expect(self, rounds: int) -> None:
        self._relay.collector.close()
        self.num_rounds = self._round + rounds

    def scored(self, arrays: ArrayRecord, scores: Mapping[str, Any]) -> None:
        if self._group is not None:
            self._model = arrays
            self._scores = {name: value for name, value in scores.items() if isinstance(value, Real | list)}

    def ended(self, arrays: ArrayRecord) -> None:
        self._model = arrays

    def train_together(self, messages: list[Message], timeout: float | None) -> None:
        self._ready = None
        answered = self.send_and_receive(messages, timeout=timeout)
        if answered and self._is_defended:
            # Many legacy strategies drop a round in which any node failed, so every node gives the aggregate.
            content = answered[0].content
            answered = [
                Message(flower.copied(content), reply_to=flower.identified(each)) for each in messages
            ]
        self._ready = {reply.metadata.src_node_id: reply for reply in answered}

    def end_round(self) -> None:
        if self._group is None:
            return
        self._group, directory, heard = None, self._directory, self._evaluation
        outcome = self.strategy.outcome
        outcome.round = number = directory.round + 1
        if self._scores or heard.reports or heard.rejections:
            outcome.seconds["evaluate"] = time.perf_counter() - self._trained_at
        line = line_of(
            outcome, self._scenario.drill.attacking(number), heard.majority_scores | self._scores, heard
        )
        record_round(directory, line | traffic_of(self.grid), self._state, self._observers)
        if not outcome.skipped:
            directory.save(self._state)

    def conclude(self) -> dict[str, Any]:
        """Save the final model, and return the finished run's summary."""
        self.end_round()
        self._refuse_to_resume()
        directory = self._directory
        if not directory.round:
            raise HedgerowError("the app ended without sending any message to train")
        directory.check_result()
        directory.save(self._state, now=True)
        self._save_models()
        return directory.summarise("finished", resumable=self._is_resumable)

    def keep_last_model(self) -> None:
        """After a failure, record the round that had trained and write the model, unless it can resume."""
        if self._group is not None and self._trained_at and not self._is_resumable:
            self.end_round()
        if self._directory.round and not self._is_resumable:
            if not self._checkpoint:
                self._directory.save(self._state, now=True)
            self._save_models()

    def _save_models(self) -> None:
        self._directory.save_model(main := _named(self._model))
        self._directory.save_own_models(self.strategy.aggregator.own.arrays(main), {})

    @property
    def _wants_first_model(self) -> bool:
        return self._is_defended and self._group is None and not self._directory.round

    def _first_model(self, request: Message, timeout: float) -> Message:
        """The reply to a legacy server that asks one node for its first model: the median of all nodes'."""
        policy = self.policy()
        enrolled = policy.members or 0
        needed = max(policy.available, enrolled // 2 + 1)
        nodes = self._relay.patience.wait_for_nodes(self.grid, lambda: needed)
        try:
            model = first_model(self.grid, nodes, enrolled, timeout, request)
        except HedgerowError as error:
            raise NotUpdatesError(str(error)) from None
        status = ConfigRecord({"code": 0, "message": "Success"})
        content = RecordDict({"getparametersres.parameters": model, "getparametersres.status": status})
        return Message(content, reply_to=flower.identified(request))

    def _training(self, messages: list[Message], timeout: float) -> Iterator[Message]:
        self._refuse_to_resume()
        group, is_own = messages[0].metadata.group_id, self.strategy is not self._relay
        if not (is_own and group == self._group):  # or the app's own strategy is retrying its round
            self.end_round()
        self._group, self._trained_at = group, 0.0
        self._evaluation, self._scores = RoundOutcome(0), {}
        # The strategy may have stepped since it was last seen.
        self._model = next(iter(messages[0].content.array_records.values()), self._model).copy()
        if is_own:
            yield from super().stream(messages, timeout)
        else:
            answered = (
                super().stream(messages, timeout)
                if self._is_defended
                else self._undefended(messages, timeout)
            )
            yield from map(_without_device_figures, answered)
        self._trained_at = time.perf_counter()

    def _judged(self, arrays: ArrayRecord) -> None:
        super()._judged(arrays)
        self._model, self._trained_at = arrays, time.perf_counter()

    def _undefended(self, messages: list[Message], timeout: float) -> list[Message]:
        number, started = self._directory.round + 1, time.perf_counter()
        outcome = self._relay.outcome = RoundOutcome(number)
        for message in messages:
            message.metadata.group_id = message.metadata.group_id or str(number)
        answered = list(replies(self.grid, map(flower.identified, messages), timeout))
        for reply in answered:
            _note(outcome, reply)
        outcome.weights = {node: 1 / len(outcome.reports) for node in outcome.reports}
        outcome.skipped = None if outcome.weights else "no node replied"
        outcome.seconds["train"] = time.perf_counter() - started
        return answered

    def _refuse_to_resume(self) -> None:
        if self._checkpoint:
            path = self._directory.path
            raise SettingError(
                f"{path} stopped after round {self._directory.round}, and only an app that starts one"
                f" RobustStrategy can be resumed. Its last model is {path / MODEL};"
                " run it again in another folder"
            )

    def _keepers(self) -> dict[str, Stateful]:
        return stateful_parts(self.grid, self.strategy.aggregator)

    def _state(self) -> State:
        state = nest(model=_named(self._model))
        if self._is_resumable:
            state |= nest(**{name: keeper.state() for name, keeper in self._keepers().items()})
            state["resumable"] = np.array(True)
        else:  # a rollback needs them
            state |= nest(strategy=nest(own=self.strategy.aggregator.own.state()))
        return state


def _note(outcome: RoundOutcome, reply: Message) -> None:
    answer = contents.modern(reply.content) if reply.has_content() else rejection_in(reply)
    outcome.note(reply.metadata.src_node_id, answer)


def _without_device_figures(reply: Message) -> Message:
    """Devices differ in which figures they report, and Flower's strategies insist on the same keys."""
    for record in reply.content.metric_records.values() if reply.has_content() else ():
        for name in [name for name in record if name.startswith("device-")]:
            del record[name]
    return reply


def _named(model: ArrayRecord) -> State:
    """The arrays of `model` by name. One that NumPy cannot read, such as a tree, is kept as bytes."""
    named = {}
    for name, array in model.items():
        try:
            named[name] = view(array)
        except ValueError:
            named[name] = np.frombuffer(array.data, np.uint8)
    return named
