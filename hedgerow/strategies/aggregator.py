"""The pipeline from one round's replies to the next model: decode, screen, rule, optimise.

It sends nothing itself, so a server, a peer and a benchmark differ only in how they gather the replies.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, RecordDict

from hedgerow.common import seeds
from hedgerow.common.errors import PreconditionError
from hedgerow.common.states import State, nest, part
from hedgerow.layout import Array, Exchange
from hedgerow.network.arrays import pack
from hedgerow.rules import Context, Rule, TrustingRule, Verdict
from hedgerow.rules.base.stated import check_stated
from hedgerow.strategies.hook import Hook
from hedgerow.strategies.optimizers import Optimizer
from hedgerow.strategies.outcome import RoundOutcome
from hedgerow.strategies.own_models import OwnModels
from hedgerow.strategies.quorum import Quorum, check_count, plausible_changes
from hedgerow.strategies.replies import Answer, arrays_in, lists_in, metrics_in
from hedgerow.strategies.screening import Rejection, Screen
from hedgerow.strategies.staleness import discounted


class Aggregator:
    """Runs the pipeline, and holds the state of its steps. For each round, call `screen`, `admit`, `decide`.

    Args:
        secret: The source of the rule's randomness.
        buffers: The names of float arrays that are not trained.
        count_key: The metric in which a node says how many examples it trained on.
        weights: Each node's weight, in place of that claim.
        trusted: The nodes that the operator vouches for.
    """

    def __init__(
        self,
        rule: Rule,
        optimizer: Optimizer,
        *,
        secret: int | str,
        exchange: Exchange = "weights",
        buffers: Collection[str] = (),
        count_key: str = "num-examples",
        weights: Mapping[int, float] | None = None,
        trusted: Collection[int] = (),
    ) -> None:
        check_stated(rule, weights, trusted)
        self.rule = rule
        self._weights, self._trusted = weights and dict(weights), set(trusted)
        self.vouched: Collection[int] = ()
        """The nodes that the operator has vouched for on the server, beside those of the job."""
        self.optimizer = optimizer
        self.secret = secret
        self.exchange = exchange
        self.hook: Hook | None = None
        self.buffers = buffers
        self._count_key = count_key
        self.has_trained = False
        """Whether any round has yet moved the model."""
        self.own = OwnModels(secret)
        """The models of the nodes that are set apart. A server has it `learn` from each round."""
        self._quorum = Quorum(rule)
        self._moments: State = {}
        self._screen: Screen | None = None

    @property
    def trusted(self) -> set[int]:
        """Every node that is vouched for, if the rule has `trusted`."""
        if not isinstance(self.rule, TrustingRule):
            return set()
        return self.rule.trusted_ids.union(self._trusted, self.vouched)

    def screen(self, sent: ArrayRecord, asked: Iterable[int]) -> Screen:
        """Open a round in which the nodes `asked` were sent the model `sent`."""
        self._screen = Screen(sent, asked, self.exchange, self.buffers, self._screen)
        return self._screen

    def split(
        self, main: ArrayRecord, asked: Collection[int], server_round: int
    ) -> tuple[Screen, dict[int, ArrayRecord]]:
        """Open a round as `screen` does, but let nodes train their own models, which it returns by node.

        None does unless the rest are a majority that can be judged alone.
        """
        self.own.forget(self.trusted)
        apart = self.own.due(asked, server_round)
        rest = set(asked).difference(apart)
        if not (apart and len(rest) > len(apart) and self._quorum.withstands(rest)):
            return self.screen(main, asked), {}
        screen, models = self.screen(main, rest), {node: self.own.to_train(main, node) for node in apart}
        for node, model in models.items():
            screen.branch(node, model)
        return screen, models

    def admit(
        self, screen: Screen, answered: Iterable[Answer], server_round: int, must_vote: Collection[int] = ()
    ) -> RoundOutcome:
        """Decode and screen each node's answer as it comes. A `Rejection` that follows it takes it back.

        A node abstains by claiming 0 examples and sending no change, unless it `must_vote`.
        """
        outcome, started = RoundOutcome(server_round), time.perf_counter()
        for node, content in answered:
            its_screen = screen.branches.get(node, screen)
            if isinstance(content, Rejection):
                its_screen.withdraw(node)
                outcome.reports.pop(node, None)
                outcome.rejections[node] = content
            else:
                self._admit(its_screen, outcome, node, content, may_abstain=node not in must_vote)
            del content  # a large one must go before the next is waited for
        outcome.rejections |= screen.close(honest_majority=not self.rule.needs & {"root", "own"})
        for node, branch in screen.branches.items():
            branch.close()
            if branch.updates()[0]:
                outcome.apart[node] = self.own.reason(node)
        outcome.abstained = sorted(set(outcome.abstained).difference(outcome.rejections))
        outcome.seconds["train"] = time.perf_counter() - started
        return outcome

    def decide(
        self, screen: Screen, outcome: RoundOutcome, *, away: int = 0, needed: int = 1, **context: Any
    ) -> ArrayRecord | None:
        """Apply the rule and the optimiser: the next model, or None if the round is skipped.

        It adds the verdict to `outcome`, or the reason for none.

        Args:
            away: How many members were not asked, because they are not available.
            needed: The fewest valid updates to go on with.
            context: Whatever else the rule's `Context` should hold.
        """
        if self.hook:
            known = self.context(screen, outcome, context)
            outcome.rejections |= self.hook.poison(screen, self.rule, known)
        started, outcome.away = time.perf_counter(), away
        try:
            return self._decide(screen, outcome, needed, context)
        except PreconditionError as error:
            outcome.skipped = str(error)
            return None
        finally:
            outcome.seconds["aggregate"] = time.perf_counter() - started

    def state(self) -> State:
        parts = nest(
            rule=self.rule.state(), optimizer=self._moments, quorum=self._quorum.state(), own=self.own.state()
        )
        return parts | {"has-trained": np.array(self.has_trained)}

    def restore(self, state: State) -> None:
        self.rule.restore(part(state, "rule"))
        self._moments = part(state, "optimizer")
        self._quorum.restore(part(state, "quorum"))
        self.own.restore(part(state, "own"))
        self.has_trained = bool(state.get("has-trained", True))

    def _admit(
        self, screen: Screen, outcome: RoundOutcome, node: int, content: RecordDict, *, may_abstain: bool
    ) -> None:
        arrays, metrics = arrays_in(content), metrics_in(content)
        outcome.reports[node], outcome.lists[node] = metrics, lists_in(content)
        rejection = arrays if isinstance(arrays, Rejection) else screen.admit(node, arrays)
        claims_nothing = may_abstain and metrics.get(self._count_key) == 0
        if claims_nothing and (
            not any(content.array_records.values()) if rejection else screen.is_idle(node)
        ):
            screen.withdraw(node)
            outcome.abstained.append(node)
        elif rejection:
            outcome.rejections[node] = rejection

    def _decide(
        self, screen: Screen, outcome: RoundOutcome, needed: int, extras: dict[str, Any]
    ) -> ArrayRecord:
        """Any step may end the round with a `PreconditionError`."""
        nodes, updates = screen.updates()
        outcome.valid, missing = len(nodes), outcome.away + len(outcome.rejections)
        check_count(outcome, needed)
        context = self.context(screen, outcome, extras)
        usual = self._quorum.check(
            nodes, updates, context, missing, len(outcome.abstained) + len(context.apart)
        )
        verdict = self._apply_rule(nodes, updates, context, outcome)
        voters = self._voters(screen, nodes, outcome, extras.get("own"), missing + len(context.apart))
        arrays = self._optimise(screen, verdict.update, context.model, voters)
        if usual is not None:
            self._quorum.remember(nodes, updates, context, verdict, usual)
        return arrays

    def context(self, screen: Screen, outcome: RoundOutcome, extras: dict[str, Any]) -> Context:
        """What the rule is told of the round, and so what a drill's attacks try their updates under."""
        nodes, _ = screen.updates()
        return Context(
            round=outcome.round,
            seed=seeds.derive(self.secret, "rule", outcome.round),
            invalid=sum(rejection.invalid for rejection in outcome.rejections.values()),
            counts={node: outcome.reports.get(node, {}).get(self._count_key, 1) for node in nodes},
            model=screen.layout.flatten(screen.sent),
            shapes=screen.layout.trained_shapes,
            weights=self._weights,
            trusted=self.trusted,
            apart=sorted(outcome.apart),
            **extras,
        )

    def _apply_rule(
        self, nodes: list[int], updates: Array, context: Context, outcome: RoundOutcome
    ) -> Verdict:
        verdict = self.rule(updates, nodes, context)
        if outcome.ages:
            verdict = discounted(self.rule, verdict, nodes, updates, context, outcome.ages)
        outcome.weights = dict(verdict.weights)
        outcome.rejections |= {node: Rejection("rule", verdict.reasons[node]) for node in verdict.rejected}
        outcome.apart |= {node: verdict.reasons[node] for group in verdict.apart for node in group}
        outcome.discounts = dict(verdict.discounts)
        outcome.vouched = [node for node in nodes if node in context.trusted]
        return verdict

    def _optimise(self, screen: Screen, aggregate: Array, weights: Array, voters: list[int]) -> ArrayRecord:
        with np.errstate(all="ignore"):
            step, moments = self.optimizer.step(aggregate, weights, self._moments)
            arrays = screen.stepped(step, voters, aggregate)
        if screen.overflows(arrays):
            raise PreconditionError("the step would make the model overflow")
        self._moments, self.has_trained = moments, True
        return pack(screen.names, arrays)

    def _voters(
        self, screen: Screen, admitted: list[int], outcome: RoundOutcome, own: int | None, missing: int
    ) -> list[int]:
        """Whose buffers go into the median.

        Rules never see buffers, so the few that one picks may all be lying about theirs: everyone votes,
        unless the rule is one that does without an honest majority. A median of two values is not robust, so
        a peer with fewer than three voters keeps its own buffers.
        """
        voters = admitted
        if self.rule.needs & {"root", "own"}:
            voters = outcome.accepted
        elif missing:
            voters = plausible_changes({node: screen.buffer_change(node) for node in admitted}, missing)
        return [own] if own is not None and len(voters) < 3 else voters
