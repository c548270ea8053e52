"""Coalitions in a scenario, as a hook in the aggregator's round.

Colluders send their honest updates, and the poison is crafted where it is received, just before the rule sees
it. So no update travels twice, and each peer gets poison made for its own neighbourhood.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from hedgerow.attacks.base import Attack
from hedgerow.attacks.collusion import Coalitions
from hedgerow.layout import Array, TrainRequest
from hedgerow.network.compression.replies import ReplyRounder
from hedgerow.rules import Context, Rule
from hedgerow.strategies.screening import Rejection, Screen

if TYPE_CHECKING:
    from hedgerow.topology.graph import Graph


class _Hook(Coalitions):
    """Coalitions whose poison is rounded to `bits`, if that is set, as it would be on its way."""

    def __init__(
        self, assignment: Mapping[int, Attack], seed: int, bits: int | None, victim: int | None = None
    ) -> None:
        super().__init__(assignment, seed, victim=victim)
        self._bits = bits

    def _as_sent(self, screen: Screen, node: int, update: Array) -> Array:
        """`update` as a reply would round it, so that the victim gets what a node could have sent."""
        request = TrainRequest(screen.sent, screen.layout, screen.exchange, 0)
        reply = request.reply(update, screen.sent)
        if self._bits:
            reply = ReplyRounder(self._bits, node).rounded(reply, screen.sent)
        return request.update(reply)


class ServerHook(_Hook):
    """The coalitions against a server. An omniscient one sees every honest update."""

    def __init__(self, assignment: Mapping[int, Attack], seed: int, bits: int | None = None) -> None:
        super().__init__(assignment, seed, bits)
        self.warn_if_omniscient()

    def poison(
        self, screen: Screen, rule: Rule, context: Context, *, led: bool = False
    ) -> dict[int, Rejection]:
        refused = {}
        for coalition in self.active(context.round):
            ids, updates = screen.updates()
            members, honest = self.rows(coalition, ids, context.round)
            crafted = coalition.craft(
                updates, members, honest, len(screen.nodes), context, rule, exchange=screen.exchange
            )
            for node, update in zip(members, crafted, strict=True):
                if why := screen.replace(node, self._as_sent(screen, node, update)):
                    refused[node] = why
        return refused


class PeerHook(_Hook):
    """The coalitions against the peer `node`."""

    def __init__(
        self, assignment: Mapping[int, Attack], seed: int, graph: "Graph", node: int, bits: int | None = None
    ) -> None:
        aimed = {attacker: attack for attacker, attack in assignment.items() if attack.aims_at(node)}
        super().__init__(aimed, seed, bits, node)
        self._graph, self._node = graph, node

    def poison(
        self, screen: Screen, rule: Rule, context: Context, *, led: bool = False
    ) -> dict[int, Rejection]:
        refused = {}
        if context.model is None:
            context = replace(context, model=screen.layout.flatten(screen.sent))
        for coalition in self.active(context.round):
            if self._node in coalition.members:
                continue
            ids, updates = screen.updates()
            members, honest = self.rows(coalition, ids, context.round)
            # The victim's own update is honest, even if it attacks others.
            honest = dict(sorted((honest | {self._node: ids.index(self._node)}).items()))
            if not (coalition.attack.omniscient or led):
                honest = self._received_by(members, honest)
            if self._node not in honest:  # without the victim's model, the rest are no guide
                honest = {}
            if coalition.attack.needs_spread and len(honest) == 1:
                # One model has no spread, so the colluders' honest models count too, under ids of their own.
                honest |= {-1 - node: row for node, row in members.items()}
            crafted = coalition.craft(updates, members, honest, len(ids), context, rule, informed=True)
            for node, update in zip(members, crafted, strict=True):
                if why := screen.replace(node, self._as_sent(screen, node, update) if self._bits else update):
                    refused[node] = why
        return refused

    def _received_by(self, members: Mapping[int, int], honest: dict[int, int]) -> dict[int, int]:
        """The models that the members are sent as neighbours."""
        graph = self._graph
        listeners = [] if graph.settings.has_leader else set(members).intersection(graph.aggregators)
        return {node: row for node, row in honest.items() if any(node in graph.sources[m] for m in listeners)}
