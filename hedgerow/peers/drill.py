"""Coalitions among peers.

As with a server's `CoalitionGrid`, colluders send their honest models, and the poison is crafted where it is
received, just before the rule sees it. So each victim gets poison made for its own neighbourhood, and no
model travels twice.
"""

from collections.abc import Collection

from hedgerow.attacks.assignment import coalitions
from hedgerow.attacks.collusion import Scene
from hedgerow.layout import Array
from hedgerow.names import node_name
from hedgerow.rules import Context, Rule
from hedgerow.scenario import Scenario
from hedgerow.states import State, nest, part


class Drill:
    """The ground truth of the attacks on the peer `node`. Its defence never sees any of it."""

    def __init__(self, scenario: Scenario, node: int) -> None:
        self._scenario, self._node = scenario, node
        aimed = {
            attacker: attack
            for attacker, attack in scenario.attackers.items()
            if attack.victims is None or node_name(node) in attack.victims
        }
        self._coalitions = {
            str(first): attack
            for first, attack in coalitions(aimed).items()
            if attack is not aimed.get(node)  # none attacks its own
        }
        self._attackers = {
            source: aimed[source] for source in scenario.graph.sources[node] if source in aimed
        }
        self._memories: dict[str, State] = {}

    def attacking(self, number: int) -> set[int]:
        """The nodes that send this peer poison in the round `number`."""
        return {node for node, attack in self._attackers.items() if attack.active(number)}

    def poison(self, nodes: list[int], updates: Array, rule: Rule, context: Context, *, led: bool) -> None:
        """Replace the colluders' rows of `updates`. If the peer is `led`, the other row is its leader's."""
        attacking = self.attacking(context.round)
        honest = [node for node in nodes if node not in attacking]
        for key, attack in self._coalitions.items():
            members = [node for node in nodes if node in attacking and self._attackers[node] is attack]
            if not members:
                continue
            seen = honest if attack.omniscient or led else self._heard(members, honest)
            if self._node not in seen:
                seen = []
            rows = [nodes.index(node) for node in members]
            reference = [nodes.index(node) for node in seen]
            if attack.needs_spread and len(seen) == 1:  # the colluders' honest updates make up the spread
                reference, seen = reference + rows, seen + [-1 - node for node in members]
            scene = Scene(
                own=updates[rows],
                own_ids=members,
                honest=updates[reference],
                honest_ids=seen,
                nodes=len(nodes),
                round=context.round,
                seed=f"{self._scenario.seed}/{key}/{self._node}",
                rule=rule,
                context=context,
            )
            informed = attack.model_copy(update={"knowledge": "omniscient"})
            updates[rows] = informed.collude(scene, self._memories.setdefault(key, {}))

    def state(self) -> State:
        return nest(**self._memories)

    def restore(self, state: State) -> None:
        self._memories = {key: part(state, key) for key in self._coalitions}

    def _heard(self, members: Collection[int], honest: list[int]) -> list[int]:
        """Without a tap, a coalition knows the models that its members are sent as neighbours."""
        graph = self._scenario.graph
        hearing = [] if graph.settings.has_leader else set(members).intersection(graph.aggregators)
        return [node for node in honest if any(node in graph.sources[member] for member in hearing)]
