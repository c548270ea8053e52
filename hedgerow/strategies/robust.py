"""The Flower strategy around any rule."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from hedgerow import rules
from hedgerow.common.errors import SettingError
from hedgerow.common.options import unknown
from hedgerow.layout import Exchange
from hedgerow.network.grid import replies as replies_from
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.strategies.aggregator import Aggregator
from hedgerow.strategies.collecting import Collector
from hedgerow.strategies.optimizers import SGD, Optimizer
from hedgerow.strategies.outcome import RoundOutcome
from hedgerow.strategies.own_models import hand_out
from hedgerow.strategies.replies import Answer, answers
from hedgerow.strategies.reporting import RunReport, VerdictLog, left_out, log, train_metrics
from hedgerow.strategies.sampling import Sampler, SampleSize, SamplingPolicy
from hedgerow.strategies.screening import Rejection, Screen
from hedgerow.strategies.waiting import Patience, StalledError
from hedgerow.strategies.wrappers import ReplyFilter


class RobustStrategy(Strategy):
    """Screens every reply, aggregates the valid ones with `rule`, and applies the result with `optimizer`.

    >>> strategy = RobustStrategy(rules.make("trimmed-mean", f=2), fraction_evaluate=0.0)
    >>> result = strategy.start(grid, initial_arrays, num_rounds=5)
    >>> result.train_metrics_clientapp[5]["rejected"]
    [3, 7]

    Those metrics also list the nodes set `apart` and those `discounted`, in a round that has any. A node that
    keeps being set apart trains a model of its own, which `own_models` gives.

    The sampling options and record keys are those of Flower's `FedAvg`. Beside them:

    Args:
        exchange: Whether clients return their trained "weights" or their "gradients".
        optimizer: Applies the aggregate. By default SGD at rate 1, which suits weights only.
        buffers: The names of float arrays that are not trained. Batch norm's are recognised unaided.
        root: A client on the server's own clean data, for rules such as FLTrust.
        weights: By node id, each node's weight, in place of the count that it claims. One that is not
            listed gets the least of them.
        trusted: The ids of the nodes that you vouch for. Their updates are still screened.
        min_replies: The fewest valid updates that a round goes on with.
        wait_for: Close a round once this share of its nodes has replied. The rest count when they arrive.
            On Flower's own Grids, a reply that misses the `timeout` counts only if this is given; 1 will do.
        patience: The seconds to wait for enough nodes, or for their errors to end, before giving up.
        secret: Seeds sampling and the rule. Keep it from the clients. By default it is random.
    """

    def __init__(
        self,
        rule: rules.Rule | str = DEFAULT_RULE,
        *,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        weighted_by_key: str = "num-examples",
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        exchange: Exchange = "weights",
        optimizer: Optimizer | None = None,
        buffers: Collection[str] = (),
        root: NumPyClient | None = None,
        weights: Mapping[int, float] | None = None,
        trusted: Collection[int] = (),
        min_replies: int = 1,
        wait_for: float | None = None,
        patience: float = 600.0,
        secret: int | str | None = None,
    ) -> None:
        self.rule = rules.make(rule) if isinstance(rule, str) else rule
        if exchange not in ("weights", "gradients"):
            raise unknown("exchange", exchange, ("weights", "gradients"))
        if exchange == "gradients" and optimizer is None:
            raise SettingError("gradients need an optimizer, such as Adam(learning_rate=0.001)")
        if "root" in self.rule.needs and root is None:
            raise SettingError(f"{self.rule.name} needs `root`, a NumPyClient on the server's own clean data")
        self.aggregator = Aggregator(
            self.rule,
            optimizer or SGD(),
            secret=secrets.token_hex() if secret is None else secret,
            exchange=exchange,
            buffers=buffers,
            count_key=weighted_by_key,
            weights=weights,
            trusted=trusted,
        )
        self.outcome = RoundOutcome(0)
        """The verdicts of the latest round."""
        self.evaluation = RoundOutcome(0)
        """What each node answered when it was last asked to score the model."""
        self.num_rounds: int | None = None
        self.may_end_at: int | None = None
        """An earlier round that may prove to be the last, so that slow nodes are to score its model too."""
        trainers = SampleSize(fraction_train, min_train_nodes)
        evaluators = SampleSize(fraction_evaluate, min_evaluate_nodes)
        policy = SamplingPolicy(trainers, evaluators, min_available_nodes, min_replies)
        self.patience = Patience(patience)
        self.collector = Collector(self.rule, wait_for)
        self.sampler = Sampler(policy, self.rule, self.patience, self.aggregator.secret)
        self._keys = arrayrecord_key, configrecord_key
        self._root = root if "root" in self.rule.needs else None
        self._requests: list[Message] = []
        self._attempt: int | None = None
        """Which attempt at its round `train` is making. It is None in a loop that is not this strategy's."""
        self._filter: ReplyFilter | None = None
        self._verdicts = VerdictLog()
        self._excused: set[int] = set()

    def summary(self) -> None:
        log.info("\t└──> Hedgerow aggregates %s with %r", self.aggregator.exchange, self.rule)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._held_back()
        if defer_to := getattr(grid, "defer_to", None):  # a `DefendedGrid` must not judge the replies too
            defer_to(self)
        if self._attempt is None and self.collector.wait_for:
            raise SettingError(
                "wait_for needs RobustStrategy's own `start`, and another strategy's loop is running it"
            )
        aggregator = self.aggregator
        aggregator.vouched = getattr(grid, "vouched", set)()
        self._grid, self._cohort = grid, self.sampler.trainers(grid, server_round, self._attempt or 0)
        self._screen, own = aggregator.split(arrays, self._cohort.nodes, server_round)
        self._config = self._screen.instructions(config, server_round)
        if self._attempt is None:
            self._filter = ReplyFilter(
                grid, lambda node: Screen(arrays, [node], aggregator.exchange, aggregator.buffers)
            )
        return self._messages(self._cohort.nodes, MessageType.TRAIN, server_round, arrays, self._config, own)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        screen, cohort, replies = self._screen, self._cohort, chain(self._held_back(), replies)
        if not cohort.nodes:
            return None, None
        answered = chain(answers(replies, cohort.nodes, server_round, self._requests), self._revocations())
        outcome = self.outcome = self.aggregator.admit(screen, answered, server_round)
        self.collector.rebase(screen, outcome)
        root = None if self._root is None else screen.update_of(self._root, self._config)
        arrays = self.aggregator.decide(
            screen, outcome, away=cohort.away, needed=cohort.needed, rounds=self.num_rounds, root=root
        )
        self.collector.note_busy(outcome)
        self.aggregator.own.learn(screen, outcome, self.aggregator.optimizer)
        if self._attempt is None:
            self._verdicts.add(outcome)
        return arrays, train_metrics(outcome)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._held_back()
        drawn = self.sampler.evaluators(grid, server_round)
        self._excused = self.collector.excused(is_final=server_round in (self.num_rounds, self.may_end_at))
        self._excused.intersection_update(drawn)
        self._evaluating = [node for node in drawn if node not in self._excused]
        config = ConfigRecord({**config, "server-round": server_round})
        own = self.aggregator.own.records(arrays, self._evaluating)
        return self._messages(self._evaluating, MessageType.EVALUATE, server_round, arrays, config, own)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        heard = self.evaluation = RoundOutcome(server_round, busy=sorted(self._excused))
        for node, content in answers(replies, self._evaluating, server_round, self._requests):
            heard.note(node, content)
        if heard.rejections:
            log.warning("Round %d is not scored by %s", server_round, left_out(heard))
        return MetricRecord(scores) if (scores := heard.scores) else None

    def train(
        self, grid: Grid, server_round: int, arrays: ArrayRecord, config: ConfigRecord, timeout: float
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        """One round of training: the model after it, and its metrics. `outcome` then holds its verdicts.

        While the round has too few nodes to be judged, it waits and is retried.
        """
        self._attempt = 0
        try:
            while True:
                if not (messages := self.configure_train(server_round, arrays, config, grid)):
                    self.outcome = RoundOutcome(server_round)
                    return arrays, None
                trained, metrics = self.aggregate_train(server_round, self.collect(grid, messages, timeout))
                if not (self.outcome.skipped and self._screen.branches):  # or else at once, with those nodes
                    if self.collector.reopens(self.outcome):
                        continue
                    available, has_trained = self._cohort.available, self.aggregator.has_trained
                    if not self.patience.retries(grid, available, self.outcome, has_trained):
                        break
                self._attempt += 1
        finally:
            self._attempt = None
        self._verdicts.add(self.outcome)
        return arrays if trained is None else trained, metrics

    def collect(self, grid: Grid, messages: list[Message], timeout: float | None) -> Iterable[Message]:
        """The replies to the round's `messages` to train, with the late updates that count in it."""
        # A `DefendedGrid` calls this again, with the Grid behind it.
        if self._attempt is None or hasattr(grid, "defer_to"):
            return replies_from(grid, messages, timeout)
        return self.collector.collect(grid, messages, timeout, self._cohort, self._screen)

    def evaluate(
        self, grid: Grid, server_round: int, arrays: ArrayRecord, config: ConfigRecord, timeout: float
    ) -> MetricRecord | None:
        """The median of the figures that the clients report for `arrays`, or for a model of their own.

        Nodes that are busy or were late are asked only for the last round's.
        """
        messages = self.configure_evaluate(server_round, arrays, config, grid)
        timeout = self.collector.extended(timeout, self._evaluating)
        return self.aggregate_evaluate(
            server_round, replies_from(grid, messages, timeout) if messages else ()
        )

    def own_models(self, arrays: ArrayRecord) -> dict[int, ArrayRecord]:
        """By node id, the models of the nodes that are set apart, given the main model `arrays`."""
        return self.aggregator.own.records(arrays)

    def rounds(
        self, grid: Grid, arrays: ArrayRecord, numbers: Iterable[int], config: ConfigRecord, timeout: float
    ) -> Iterator[tuple[int, ArrayRecord, MetricRecord | None]]:
        """A server's round loop. It yields each round's number, the model after it, and its metrics.

        It raises a `StalledError` if rounds keep being skipped, or if round `num_rounds` ends a run that has
        trained nothing. That happens once the caller is done with the round, and asks for the next.
        """
        for number in numbers:
            started = time.perf_counter()
            arrays, metrics = self.train(grid, number, arrays, config, timeout)
            outcome = self.outcome
            outcome.seconds["train"] = time.perf_counter() - started - outcome.seconds.get("aggregate", 0)
            yield number, arrays, metrics
            is_last = number == self.num_rounds
            self.patience.check(outcome, has_trained=self.aggregator.has_trained, is_last=is_last)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        *,
        first_round: int = 1,
    ) -> Result:
        """As Flower's `Strategy.start`, but it takes replies as they come and can begin at any round."""
        if (size := getattr(grid, "size", None)) is not None:
            self.sampler.check(size)
        self.num_rounds = num_rounds
        report = RunReport(self, initial_arrays, num_rounds, train_config, evaluate_config)
        if evaluate_fn:
            report.started(first_round - 1, evaluate_fn(first_round - 1, initial_arrays))
        numbers = report.announced(range(first_round, num_rounds + 1))
        train_config, evaluate_config = train_config or ConfigRecord(), evaluate_config or ConfigRecord()
        try:
            for number, arrays, metrics in self.rounds(grid, initial_arrays, numbers, train_config, timeout):
                report.trained(number, arrays, metrics)
                report.evaluated(number, self.evaluate(grid, number, arrays, evaluate_config, timeout))
                if evaluate_fn:
                    report.evaluated_globally(number, evaluate_fn(number, arrays))
        except StalledError as error:
            error.result = report.result
            raise
        finally:
            self.collector.close()
        return report.finished(self.aggregator.own.holders)

    def _held_back(self) -> Iterator[Message]:
        """Stop screening for a wrapper, and return the replies that were kept from it."""
        installed, self._filter = self._filter, None
        return installed.remove() if installed else iter(())

    def _revocations(self) -> Iterator[Answer]:
        """The nodes asked that have been revoked since. It looks only once the last reply is in."""
        revoked: Callable[[], set[int]] = getattr(self._grid, "revoked", set)
        for node in sorted(revoked().intersection(self._cohort.nodes)):
            yield node, Rejection("absent", "it was revoked before the round ended")

    def _messages(
        self,
        nodes: list[int],
        kind: str,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        own: Mapping[int, ArrayRecord],
    ) -> list[Message]:
        """Those that hold a node's `own` model come last, since a Grid may take the first for the round's."""
        if nodes:
            log.info("configure_%s: Sampled %d nodes", kind, len(nodes))
        content = RecordDict(dict(zip(self._keys, (arrays, config), strict=True)))
        self._requests = [
            self._message(content, node, kind, server_round) for node in sorted(nodes, key=own.__contains__)
        ]
        hand_out(self._requests, own)
        return list(self._requests)

    def _message(self, content: RecordDict, node: int, kind: str, server_round: int) -> Message:
        return Message(content, node, kind, group_id=str(server_round))
