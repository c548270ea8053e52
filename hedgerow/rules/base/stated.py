"""Rules that take the operator's word: how much each site weighs, and which sites to trust."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_index, node_name
from hedgerow.rules.base.context import Context
from hedgerow.rules.base.rule import RULES, Rule
from hedgerow.rules.updates import Outcome, SourceMatrix, Updates

NodeName = Annotated[str, AfterValidator(lambda name: node_name(node_index(name)))]
LIGHTEST, HEAVIEST = 1e-9, 1e15


class WeightedRule(Rule):
    """A rule that reads `Context.weights`. That is None, or has a weight for each of the round's ids."""

    weights: dict[NodeName, Annotated[float, Field(ge=LIGHTEST, le=HEAVIEST, strict=True)]] | None = None
    """Each node's weight by name, such as its number of examples, in place of what it claims."""

    def _run(self, source: SourceMatrix, context: Context) -> tuple[Outcome, Updates]:
        stated = context.weights or {node_index(name): each for name, each in (self.weights or {}).items()}
        _check_weights(stated)
        least = min(stated.values(), default=0)  # for a node that has joined since
        weights = dict.fromkeys(source.ids, least) | dict(stated) if stated else None
        return super()._run(source, replace(context, weights=weights))


class TrustingRule(Rule):
    """A rule that reads `Context.trusted`."""

    trusted: tuple[NodeName, ...] | None = None
    """The nodes that you vouch for, by name. Their updates are still screened."""

    @property
    def trusted_ids(self) -> set[int]:
        """The ids of the nodes that `trusted` names."""
        return set(map(node_index, self.trusted or ()))

    def _run(self, source: SourceMatrix, context: Context) -> tuple[Outcome, Updates]:
        return super()._run(source, replace(context, trusted={*context.trusted, *self.trusted_ids}))


READERS = {"weights": WeightedRule, "trusted": TrustingRule}


def check_reads(rule: type[Rule], option: str) -> None:
    """Raise a `SettingError` if `rule` would ignore `option`, which is "weights" or "trusted"."""
    if not issubclass(rule, reader := READERS[option]):
        others = " or ".join(name for name, kind in RULES.items() if issubclass(kind, reader))
        raise SettingError(
            f"{option} would have no effect: {rule.name} ignores it; use {others}", key=option, unused=True
        )


def check_stated(rule: Rule, weights: Mapping[int, float] | None, trusted: Collection[int]) -> None:
    """Raise a `SettingError` unless `rule` reads these, and they are given by node id."""
    for option, nodes in {"weights": weights, "trusted": trusted}.items():
        if nodes:
            check_reads(type(rule), option)
            if strays := [node for node in nodes if not isinstance(node, Integral)]:
                raise SettingError(f"{option} takes node ids, which are integers, not {strays[0]!r:.60}")
    _check_weights(weights or {})


def _check_weights(weights: Mapping[Any, float]) -> None:
    if not isinstance(weights, Mapping):
        raise SettingError("weights should map each node's id to its weight")
    for node, weight in weights.items():
        if not (isinstance(weight, Real) and LIGHTEST <= float(weight) <= HEAVIEST):
            raise SettingError(
                f"the weight of node {node} should be from {LIGHTEST:g} to {HEAVIEST:g}, not {weight!r:.60}"
            )
