"""Attacks by a coalition. Nothing here knows how updates travel."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from hedgerow.attacks.base import Attack
from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.view import View
from hedgerow.common import seeds
from hedgerow.common.errors import SettingError
from hedgerow.common.states import State, nest, part
from hedgerow.layout import Array, Exchange, TrainRequest
from hedgerow.rules import Context, Rule
from hedgerow.rules.updates import Id

if TYPE_CHECKING:
    from flwr.client import NumPyClient

    from hedgerow.attacks.clients import Fit, FitConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AttackContext:
    """All that there is to know of one aggregation. An attack gets only the part that its type allows."""

    own: Array
    """The attackers' honest updates, a row each."""
    honest: Array | None = None
    """The honest nodes' updates. Only an omniscient attack needs them."""
    nodes: int | None = None
    """How many take part. By default the rows above, or five times the attackers if `honest` is not given."""
    own_ids: Sequence[Id] | None = None
    honest_ids: Sequence[Id] | None = None
    """The ids that the rule knows the rows by. By default the honest rows count from 0, and the own go on."""
    round: int = 1
    seed: int | str = 0
    rule: Rule | None = None
    context: Context | None = None
    """The rule's. Its secret seed never reaches the attack."""
    exchange: Exchange = "weights"


class ColludingAttack(Attack):
    """Crafts the updates of a whole coalition, once a round, from the updates that it can see."""

    colludes = True
    knows_rule: ClassVar[bool] = False
    """Whether its `View` has the defence."""

    _nodes_in_all: int | None = PrivateAttr(None)
    """The size of the federation that `assign` or `among` placed the attack in."""
    _has_hook: bool = PrivateAttr(False)
    """Whether a hook at the aggregator crafts the poison."""

    @abstractmethod
    def craft(self, view: View) -> Array:
        """The update that every attacker sends, or a row for each."""

    @property
    def prepares(self) -> bool:
        """Whether a member sends the coalition what `prepare` gives, in place of its honest reply."""
        return False

    def prepare(self, client: NumPyClient, parameters: list[Array], config: FitConfig) -> Fit:
        """On a member's node, the reply whose update becomes its row of `View.own`."""
        return client.fit(parameters, config)

    @property
    def needs_spread(self) -> bool:
        """Whether the attack does nothing if it sees a single update."""
        return True

    @property
    def needs_size(self) -> bool:
        """Whether the attack is worked out from the number of nodes, so that a guess will not do."""
        return False

    @property
    def threat(self) -> str:
        omniscient, own = ("T1", "T2") if self.knows_rule else ("T3", "T4")
        return omniscient if self.knowledge == "omniscient" else own

    @property
    def fewest(self) -> int:
        return 2 if self.needs_spread and not self.omniscient else 1

    def among(self, attackers: int, nodes: int) -> Self:
        if self.needs_spread and self.omniscient and nodes - attackers < 2:
            raise SettingError(
                f"{self.name} would do nothing: it works from the spread of 2 or more honest nodes"
            )
        placed = self.model_copy()
        placed._nodes_in_all = nodes
        return placed

    def on_node(self) -> Attack | None:
        own_part = self.model_copy()
        own_part._has_hook = True
        return own_part if self.inflate > 1 or self.prepares else None

    def collude(self, known: AttackContext, memory: State | None = None) -> Array:
        """What the attackers send, a row for each of `known.own`. Pass the same `memory` every round."""
        view = self.view(known, {} if memory is None else memory)
        crafted = self.craft(view)
        if self.disguise:
            crafted = view.own + (crafted - view.mean)
        return np.broadcast_to(crafted.astype(view.own.dtype, copy=False), view.own.shape)

    def view(self, known: AttackContext, memory: State) -> View:
        """The part of what is `known` that the threat type allows."""
        if self.omniscient and known.honest is None:
            raise SettingError(f"omniscient {self.name} needs the honest updates")
        if self.needs_size and known.nodes is None and known.honest is None:
            raise SettingError(
                f"{self.name} is worked out from the number of nodes, which it has not been told; take the "
                "attack from attacks.assign(..., nodes=...), or call among(attackers, nodes) on it"
            )
        own = _read_only(known.own)
        honest = own[:0] if known.honest is None else _read_only(known.honest)
        nodes = known.nodes or (5 * len(own) if known.honest is None else len(own) + len(honest))
        own_ids = list(known.own_ids or range(len(honest), len(honest) + len(own)))
        # In a round without honest replies, even an omniscient coalition sees only its own.
        omniscient = self.omniscient and len(honest) > 0
        honest_ids = list(known.honest_ids or range(len(honest)))
        reference, ids = (honest, honest_ids) if omniscient else (own, own_ids)
        rng = seeds.generator(known.seed, "collude", known.round)

        context, defence = known.context or Context(round=known.round), None
        if self.knows_rule:
            counts = context.counts
            if counts is not None and not isinstance(counts, Mapping):
                counts = dict(zip([*honest_ids, *own_ids], counts, strict=True))
            context = replace(context, seed=seeds.derive(known.seed, "simulate"), counts=counts, invalid=0)
            if omniscient:
                defence = KnownDefence(known.rule, context, reference, ids, own_ids, nodes)
            else:
                defence = self._simulated(known.rule, context, own, own_ids, nodes)
        sent = None if context.model is None else _read_only(context.model)
        return View(
            reference, ids, own, omniscient, nodes, rng, memory, defence, known.round, known.exchange, sent
        )

    def _simulated(
        self, rule: Rule | None, context: Context, own: Array, own_ids: list[Id], nodes: int
    ) -> KnownDefence:
        """Its own updates stand in for the honest ones, beside attackers in the real proportion."""
        stand_ins = {type(node)(-1 - row): node for row, node in enumerate(own_ids)}

        def with_stand_ins(values: Any, inflation: int = 1) -> dict[Id, float] | None:
            if values is None:
                return None
            its_own = {node: values[node] for node in own_ids if node in values}
            return its_own | {
                new: its_own[old] / inflation for new, old in stand_ins.items() if old in its_own
            }

        context = replace(
            context,
            own=None if context.own is None else next(iter(stand_ins)),
            counts=with_stand_ins(context.counts, self.inflate),
            weights=with_stand_ins(context.weights),
        )
        attackers = own_ids[: max(1, len(own) ** 2 // nodes)]
        return KnownDefence(rule, context, own, list(stand_ins), attackers, nodes)

    def _attacker(self, client: NumPyClient, node: int, seed: int) -> NumPyClient:
        from hedgerow.attacks.clients import ColludingClient, MemberClient

        def craft(
            updates: Array, members: list[int], nodes: int | None, request: TrainRequest, memory: State
        ) -> Array:
            coalition, own = (
                Coalition(self, members, seed, memory=memory),
                {row: row for row in range(len(updates))},
            )
            context = Context(request.round, model=request.layout.flatten(request.arrays))
            return coalition.craft(
                updates, own, {}, self._nodes_in_all or nodes, context, exchange=request.exchange
            )

        fit = partial(self.prepare, client) if self.prepares else client.fit
        if self._has_hook:
            return MemberClient(client, self, fit, node, seed)
        return ColludingClient(client, self, fit, craft, node, seed)


@dataclass
class Coalition:
    """The nodes that run one colluding attack against one aggregator, with what they remember."""

    attack: ColludingAttack
    members: Sequence[int]
    """Their indices, in order."""
    seed: int
    victim: int | None = None
    """The aggregator, if it is a peer."""
    memory: State = field(default_factory=dict)

    def craft(
        self,
        updates: Array,
        own: Mapping[int, int],
        honest: Mapping[int, int],
        nodes: int | None,
        context: Context,
        rule: Rule | None = None,
        *,
        exchange: Exchange = "weights",
        informed: bool = False,
    ) -> Array:
        """What the members send, a row for each of `own`. Every runtime's `AttackContext` is built here.

        Args:
            updates: The round's honest updates, the members' among them.
            own: By id, the row of each member that takes part.
            honest: By id, the row of each update that an omniscient attack would see.
            nodes: How many take part in the round, if that is known.
            informed: Whether the attack sees `honest` even if it is not omniscient.
        """
        if not own:
            return updates[:0]
        attack = self.attack.model_copy(update={"knowledge": "omniscient"}) if informed else self.attack
        known = AttackContext(
            own=updates[list(own.values())],
            own_ids=list(own),
            honest=updates[list(honest.values())] if attack.omniscient else None,
            honest_ids=list(honest),
            nodes=nodes,
            round=context.round,
            seed="/".join(str(key) for key in (self.seed, self.members[0], self.victim) if key is not None),
            rule=rule,
            context=replace(context, loss=None),  # that is the victim's own data
            exchange=exchange,
        )
        return attack.collude(known, self.memory)


class Coalitions:
    """The coalitions in an `assignment` of attacks to nodes: those that share an attack object are one."""

    def __init__(self, assignment: Mapping[int, Attack], seed: int, victim: int | None = None) -> None:
        self.assignment = dict(sorted(assignment.items()))
        attacks = {id(each): each for each in self.assignment.values() if isinstance(each, ColludingAttack)}
        self.all = [
            Coalition(attack, [node for node, its in self.assignment.items() if its is attack], seed, victim)
            for attack in attacks.values()
        ]

    def active(self, round: int) -> list[Coalition]:
        return [coalition for coalition in self.all if coalition.attack.active(round)]

    def rows(
        self, coalition: Coalition, ids: Sequence[int], round: int
    ) -> tuple[dict[int, int], dict[int, int]]:
        """By node, the rows of `coalition` among `ids`, and of those that do not attack in `round`."""
        attacking = {node for node, attack in self.assignment.items() if attack.active(round)}
        members, rows = set(coalition.members), list(enumerate(ids))
        own = {node: row for row, node in rows if node in members}
        return own, {node: row for row, node in rows if node not in attacking}

    def warn_if_omniscient(self) -> None:
        for coalition in self.all:
            if coalition.attack.omniscient:
                log.warning(
                    "Drill: the omniscient attack %s reads every node's update", coalition.attack.name
                )

    def state(self) -> State:
        """What the attacks remember from round to round."""
        return nest(**{str(coalition.members[0]): coalition.memory for coalition in self.all})

    def restore(self, state: State) -> None:
        for coalition in self.all:
            coalition.memory = part(state, str(coalition.members[0]))


def _read_only(matrix: Array) -> Array:
    view = np.ascontiguousarray(matrix, np.result_type(np.asarray(matrix), np.float32)).view()
    view.flags.writeable = False
    return view
