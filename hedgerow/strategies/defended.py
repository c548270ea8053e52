"""A Grid that defends any Flower strategy, by judging the replies before the strategy sees them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.serverapp import Grid

from hedgerow import rules
from hedgerow.common.errors import SettingError
from hedgerow.network import flower
from hedgerow.network.arrays import view
from hedgerow.network.grid import WrappingGrid, replies
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.strategies import contents
from hedgerow.strategies.own_models import hand_out
from hedgerow.strategies.robust import RobustStrategy
from hedgerow.strategies.sampling import SampleSize, SamplingPolicy


class NotUpdatesError(SettingError):
    """An app's training does not exchange one model's weights, so no rule can judge it."""


class DefendedGrid(WrappingGrid):
    """Stands in front of `grid`, and makes whichever strategy runs on it robust.

    >>> result = FedAdam(fraction_evaluate=0.0).start(DefendedGrid(grid), initial_arrays, num_rounds=10)

    Training replies are screened and judged by `rule`, and those rejected or set apart are withheld. Each of
    the others then holds the rule's aggregate and the median of each metric, so the strategy arrives at that
    aggregate however it weighs them. A node with a model of its own is sent that, to train and to score. A
    `RobustStrategy` is left to judge for itself. The options are as for that class.

    Nodes that are busy or were late are not asked to score the model, except after round `num_rounds`.
    """

    def __init__(
        self,
        grid: Grid,
        rule: rules.Rule | str = DEFAULT_RULE,
        *,
        buffers: Collection[str] = (),
        root: NumPyClient | None = None,
        weights: Mapping[int, float] | None = None,
        trusted: Collection[int] = (),
        wait_for: float | None = None,
        num_rounds: int | None = None,
        patience: float = 600.0,
        secret: int | str | None = None,
    ) -> None:
        super().__init__(grid)
        self._relay = _Relay(
            rule,
            min_available_nodes=1,
            buffers=buffers,
            root=root,
            weights=weights,
            trusted=trusted,
            wait_for=wait_for,
            patience=patience,
            secret=secret,
        )
        self.strategy: RobustStrategy = self._relay
        """What judges the replies. Its `outcome` holds the latest verdicts, and it has the `own_models`."""
        self.policy: Callable[[], SamplingPolicy] = self._relay.sampler.policy
        """How many nodes a round waits for. Which of them it asks is the strategy's choice."""
        self.num_rounds, self._round = num_rounds, 0

    def defer_to(self, strategy: RobustStrategy) -> None:
        """Leave the judging to `strategy`, which calls this as it configures a round."""
        self.strategy = strategy
        strategy.collector.wait_for = strategy.collector.wait_for or self._relay.collector.wait_for

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        # The inner Grid gives the messages their ids.
        return self._frozen.exchange(messages, lambda restored: self.stream(restored, timeout))

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        messages = list(messages)
        kind = contents.purpose_of(messages)
        if self.strategy is not self._relay:
            gather = self.strategy.collect if kind == MessageType.TRAIN else replies
            yield from gather(self.grid, messages, timeout)
        elif kind == MessageType.TRAIN:
            yield from self._train(messages, timeout)
        elif kind == MessageType.EVALUATE:
            yield from self._evaluate(messages, timeout)
        else:
            yield from self.grid.send_and_receive(messages, timeout=timeout)

    def _evaluate(self, messages: Sequence[Message], timeout: float | None) -> list[Message]:
        collector = self._relay.collector
        excused = collector.excused(is_final=self._round == self.num_rounds)
        if not (messages := [each for each in messages if each.metadata.dst_node_id not in excused]):
            return []
        self._hand_out_own_models(messages)
        timeout = collector.extended(timeout, [each.metadata.dst_node_id for each in messages])
        return contents.conforming(list(self.grid.send_and_receive(messages, timeout=timeout)))

    def _hand_out_own_models(self, messages: Sequence[Message]) -> None:
        own = self._relay.aggregator.own
        holders = set(own.holders)
        for message in messages:
            if (node := message.metadata.dst_node_id) in holders and len(message.content.array_records) == 1:
                (main,) = message.content.array_records.values()
                hand_out([message], own.records(main, [node]))

    def _train(self, messages: Sequence[Message], timeout: float | None) -> list[Message]:
        relay, sent = self._relay, _one_model(messages)
        relay.requests = {message.metadata.dst_node_id: message for message in messages}
        relay.sampler.preferred = set(relay.requests)
        share = len(messages) / max(len(list(self.grid.get_node_ids())), len(messages))
        relay.sampler.policy = lambda: _for_share(self.policy(), share)
        self._round += 1
        answered = []
        wait = timeout or messages[0].metadata.ttl
        for _, arrays, _ in relay.rounds(self.grid, sent, [self._round], ConfigRecord(), wait):
            self._judged(arrays)
            if not relay.outcome.skipped:
                answered = self._replies(messages, arrays)
        return answered

    def _judged(self, arrays: ArrayRecord) -> None:
        """Is called once a round is over, with the aggregate or else the model that was sent."""
        outcome = self._relay.outcome
        reasons = list(outcome.rejections.values())
        is_all_malformed = reasons and not outcome.valid and all(why.kind == "malformed" for why in reasons)
        if is_all_malformed and not self._relay.aggregator.has_trained:
            raise NotUpdatesError(f"no reply to training is an update of the model sent: {reasons[0].detail}")

    def _replies(self, messages: Sequence[Message], arrays: ArrayRecord) -> list[Message]:
        accepted, kept = set(self._relay.outcome.accepted), self._relay.kept
        content = contents.typical([kept[node] for node in sorted(accepted) or kept], arrays)
        # If only nodes that were asked in addition are accepted, their aggregate must still get through.
        answering = [each for each in messages if each.metadata.dst_node_id in accepted] or messages[:1]
        identified = (each if each.metadata.message_id else flower.identified(each) for each in answering)
        return [Message(flower.copied(content), reply_to=message) for message in identified]


class _Relay(RobustStrategy):
    """Runs a round with another strategy's `requests`, and keeps the replies without their arrays."""

    requests: dict[int, Message]
    kept: dict[int, RecordDict]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self.kept = {}
        return super().aggregate_train(server_round, map(self._note, replies))

    def _note(self, reply: Message) -> Message:
        if not reply.has_content():
            return reply
        self.kept.setdefault(reply.metadata.src_node_id, contents.without_arrays(reply.content))
        return flower.restamp(reply, contents.modern(reply.content))

    def _message(self, content: RecordDict, node: int, kind: str, server_round: int) -> Message:
        request = self.requests.get(node) or next(iter(self.requests.values()))
        return super()._message(request.content, node, request.metadata.message_type, server_round)


def _for_share(policy: SamplingPolicy, share: float) -> SamplingPolicy:
    return replace(policy, trainers=SampleSize(share, 1), replies=math.ceil(policy.replies * share))


def _one_model(messages: Sequence[Message]) -> ArrayRecord:
    """The model that all of `messages` hold, or a `NotUpdatesError`."""
    models = [list(message.content.array_records.values()) for message in messages]
    if odd := [len(found) for found in models if len(found) != 1]:
        raise NotUpdatesError(f"a training message holds {odd[0]} array records, not one model")
    model = models[0][0]
    if any(other is not model and other != model for (other,) in models):
        raise NotUpdatesError("the nodes are sent different models, so their updates cannot be compared")
    try:
        has_weights = any([view(array).dtype.kind in "fc" for array in model.values()])  # noqa: C419 (it checks each)
    except ValueError:
        has_weights = False
    if not has_weights:
        raise NotUpdatesError("what the nodes are sent to train is not arrays of floating-point weights")
    return model
