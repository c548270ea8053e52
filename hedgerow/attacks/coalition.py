"""Collusion under any Flower strategy, as a `Grid` around its own.

The attackers train honestly and mark their replies. The Grid holds those back, crafts the poison once for
each coalition, and hands it to the strategy in their place, unmarked. So nothing travels twice, no client
is ever sent another's update, and the strategy sees what it would see of attackers with a channel of
their own.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from statistics import mode
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.client import NumPyClient
from flwr.serverapp import Grid

from hedgerow.attacks.base import Attack
from hedgerow.attacks.clients import COALITION, MEMBER
from hedgerow.attacks.collusion import Coalition, Coalitions
from hedgerow.attacks.mods import COUNTS, completed, instructions, overwrite
from hedgerow.common.errors import SettingError
from hedgerow.common.states import State
from hedgerow.layout import TrainRequest
from hedgerow.network.arrays import unpack
from hedgerow.network.grid import StreamingGrid, WrappingGrid, replies
from hedgerow.network.message_types import is_training
from hedgerow.rules import Context, Rule
from hedgerow.strategies.replies import arrays_in, metrics_in
from hedgerow.strategies.screening import Screen

log = logging.getLogger(__name__)

_WRAP = (
    "An attacker needs attack.wrap(client, node=index), in a ClientApp that passes on the config to fit and "
    "the metrics from it"
)


class CoalitionGrid(WrappingGrid):
    """Lets the attackers in `assignment` act together. Nodes that share an attack object are a coalition.

    Each attacker's client is `assignment[i].wrap(client, node=i)`, and its ClientApp must pass on the config
    to `fit` and the metrics from it. Attacks that know the defence try updates on the strategy's own `rule`.
    For rules that need them, give the total number of `rounds` and the server's `root` client, and
    any `weights` and `trusted` nodes that the strategy was given.
    """

    def __init__(
        self,
        grid: Grid,
        assignment: Mapping[int, Attack],
        *,
        seed: int = 0,
        rule: Rule | None = None,
        rounds: int | None = None,
        root: NumPyClient | None = None,
        weights: Mapping[int, float] | None = None,
        trusted: Collection[int] = (),
    ) -> None:
        super().__init__(grid)
        if isinstance(rule, str):
            raise SettingError(
                "attackers try updates on the rule in its present state: give rule=strategy.rule"
            )
        self._rule, self._root = rule, root
        self._stated = Context(rounds=rounds, weights=weights, trusted=set(trusted))
        self._counts: dict[int, float] = {}
        self._coalitions = Coalitions(assignment, seed)
        self._assignment = self._coalitions.assignment
        self._screen: Screen | None = None
        self._heard_from_any = False
        for coalition in self._coalitions.all:
            if len(coalition.members) < (attack := coalition.attack).fewest:
                raise SettingError(
                    f"{attack.name} would do nothing unless {attack.fewest} nodes share its object"
                )
            if "root" in getattr(rule, "needs", ()) and attack.knows_rule and root is None:
                raise SettingError(f"{attack.name} simulates the rule, which needs the `root` client")
        self._coalitions.warn_if_omniscient()

    def state(self) -> State:
        """What the attacks remember from round to round."""
        return self._coalitions.state()

    def restore(self, state: State) -> None:
        """The inverse of `state`."""
        self._coalitions.restore(state)

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        messages = list(messages)
        if not messages or not is_training(messages[0]):
            yield from replies(self.grid, messages, timeout)
            return
        sent, config = instructions(_main_content(messages))
        names, request = list(sent), TrainRequest.of(unpack(sent), config)
        if not (active := self._coalitions.active(request.round)):
            yield from replies(self.grid, messages, timeout)
            return

        apart = _sent_own_models(messages, sent)
        asked = [node for message in messages if (node := message.metadata.dst_node_id) not in apart]
        buffers = [names[index] for index in request.layout.buffers]
        screen = self._screen = Screen(sent, asked, request.exchange, buffers, self._screen)
        honest_screen = screen if any(coalition.attack.omniscient for coalition in active) else None
        held: dict[int, Message] = {}
        self._counts = {}
        colluders = {node for coalition in active for node in coalition.members}
        yield from self._gather(messages, set(asked), timeout, honest_screen, colluders, held)

        senders = {node: held[node].metadata.src_node_id for node in sorted(held)}
        for node, sender in senders.items():
            self._admit(screen, sender, held[node])
        screen.close()
        ids, updates = screen.updates()
        rows = {sender: row for row, sender in enumerate(ids)}
        honest = {sender: row for sender, row in rows.items() if sender not in senders.values()}
        for coalition in active:
            members = [node for node in coalition.members if senders.get(node) in rows]
            own = {senders[node]: rows[senders[node]] for node in members}
            context = replace(self._context(screen, request.round, config, coalition), apart=apart)
            crafted = coalition.craft(
                updates, own, honest, len(asked), context, self._rule, exchange=request.exchange
            )
            for node, update in zip(members, crafted, strict=True):
                (record,) = held[node].content.array_records.values()
                arrays = request.reply(update, completed(record, names, request))
                overwrite(held[node].content, names, arrays)
        yield from (held[node] for node in senders)

    def _gather(
        self,
        messages: list[Message],
        waiting: set[int],
        timeout: float | None,
        honest_screen: Screen | None,
        colluders: Collection[int],
        held: dict[int, Message],
    ) -> Iterator[Message]:
        """Pass on each reply as it comes, but for the `waiting` colluders, whose are `held` by index.

        The honest replies are also read into `honest_screen`, if an omniscient attack needs them.
        """
        _announce_grid(messages)
        for reply in replies(self.grid, messages, timeout):
            sender, claim = reply.metadata.src_node_id, _unmark(reply)
            if sender in waiting and reply.metadata.group_id == messages[0].metadata.group_id:
                waiting.remove(sender)
                # Hedgerow's Grids know a node by its index. On any other, its word is all there is.
                node = sender if isinstance(self.grid, StreamingGrid) else -1 if claim is None else claim
                if claim is not None and node in colluders and node not in held:
                    held[node] = reply
                    continue
                if node in colluders and claim is None and reply.has_content():
                    log.warning("Drill: node %d should collude, but replied honestly. %s", sender, _WRAP)
                elif claim is not None and (node in held or node not in self._assignment):
                    log.warning(
                        "Drill: node %d claims a place among the attackers that is not its own", sender
                    )
                if honest_screen and (claim is None or node not in self._assignment):
                    self._admit(honest_screen, sender, reply)
            yield reply
        self._heard_from_any |= bool(held)
        if not self._heard_from_any and not isinstance(self.grid, StreamingGrid):
            log.warning("Drill: no colluding attacker has replied yet. %s", _WRAP)

    def _context(self, screen: Screen, round: int, config: dict[str, Any], coalition: Coalition) -> Context:
        root, needs = None, self._rule.needs if self._rule and coalition.attack.knows_rule else ()
        if self._root is not None and "root" in needs:
            root = screen.update_of(self._root, config)
        model, shapes = screen.layout.flatten(screen.sent), screen.layout.trained_shapes
        return replace(self._stated, round=round, counts=self._counts, root=root, model=model, shapes=shapes)

    def _admit(self, screen: Screen, node: int, reply: Message) -> None:
        record = arrays_in(reply.content) if reply.has_content() else None
        if isinstance(record, ArrayRecord):
            screen.admit(node, record)
            metrics = metrics_in(reply.content)
            self._counts[node] = next((metrics[key] for key in COUNTS if key in metrics), 1)


def _main_content(messages: list[Message]) -> RecordDict:
    """The first content that holds the model which most nodes are sent."""
    models = [id(arrays_in(message.content)) for message in messages]
    return messages[models.index(mode(models))].content


def _sent_own_models(messages: list[Message], main: ArrayRecord) -> list[int]:
    """The nodes that are set apart: a minority that is not sent the record that the rest share."""
    others = [each.metadata.dst_node_id for each in messages if arrays_in(each.content) is not main]
    return sorted(others) if 2 * len(others) < len(messages) else []


def _announce_grid(messages: list[Message]) -> None:
    """Tell attackers of this Grid, in a copy of each content that keeps its type and stays shared."""
    contents = {id(message.content): message.content for message in messages}
    for key, content in contents.items():
        contents[key] = announced = type(content)(dict(content.items()))
        for name, config in (content.config_records or {"config": ConfigRecord()}).items():
            announced[name] = ConfigRecord({**config, COALITION: True})
    for message, key in [(message, id(message.content)) for message in messages]:
        message.content = contents[key]


def _unmark(reply: Message) -> int | None:
    """Take an attacker's mark off `reply`, and return the index that it claims."""
    for record in reply.content.values() if reply.has_content() else ():
        if isinstance(node := record.get(MEMBER), int | float) and node % 1 == 0:
            del record[MEMBER]
            return int(node)
    return None
