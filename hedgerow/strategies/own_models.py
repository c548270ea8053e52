"""A model of its own for each node that the rule keeps setting apart.

It is the main model plus an offset that only that node's updates move, much as in Ditto (Li et al., 2021).
Nodes that look alike share nothing, since attackers who imitate a few odd sites could be most of their group.
docs/non-iid.md has the method.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from flwr.app import ArrayRecord, Message

from hedgerow.common import seeds
from hedgerow.common.states import State, nest, part
from hedgerow.layout import Array
from hedgerow.network.arrays import pack, view
from hedgerow.network.grid import OwnContent
from hedgerow.strategies.optimizers import Optimizer
from hedgerow.strategies.outcome import RoundOutcome
from hedgerow.strategies.screening import Screen

ENOUGH_VERDICTS, MOST_VERDICTS = 3, 6
"""Being set apart counts 1, up to the second, and any other verdict -1. A model lasts from the first to 0."""
REVIEW_EVERY = 4
"""In one round of so many, every node is sent the main model and is judged."""
FULL_STEPS = 16
"""After so many rounds' training, steps shrink with the root of their number: one site's are noisy."""
PULL = 0.02
"""The share of its offset that a model loses in a full step, so that it does not overfit its one site."""
MINIBATCHES = 16
"""How many gradients stand for one round of local training, in the two figures above."""
MOST_PARAMETERS = 10**8
"""The most that the models hold together, unless one for each node of a round takes more."""


@dataclass(frozen=True)
class OwnModel:
    """How one node's model differs from the main one. Arrays go by name."""

    offsets: State = field(default_factory=dict)
    buffers: State = field(default_factory=dict)
    """The arrays that are not trained, as the node last returned them."""
    moments: State = field(default_factory=dict)
    """The state of the server's optimiser."""
    steps: int = 0
    reason: str = ""
    """Why the rule set the node apart, if that is its latest verdict."""

    def fits(self, main: Mapping[str, Array]) -> bool:
        """Whether `main` has the form of the model that this was trained from."""
        own = self.offsets | self.buffers
        return all(name in main and main[name].shape == array.shape for name, array in own.items())

    def arrays(self, main: Mapping[str, Array]) -> State:
        """The node's model, given the `main` one."""
        with np.errstate(over="ignore"):
            moved = {name: np.asarray(main[name] + by, main[name].dtype) for name, by in self.offsets.items()}
        return {**main, **moved, **self.buffers}

    def trained(self, screen: Screen, optimizer: Optimizer) -> Self | None:
        """This model after the one update in `screen`, or None if that would make it overflow."""
        (node,), (update,) = screen.updates()
        work = 1 / MINIBATCHES if screen.exchange == "gradients" else 1
        rate = min(FULL_STEPS / (work * (self.steps + 1)), 1) ** 0.5
        offsets, buffers = {}, dict(self.buffers)
        with np.errstate(all="ignore"):
            step, moments = optimizer.step(update, screen.layout.flatten(screen.sent), self.moments)
            arrays = screen.stepped(step := rate * step, [node], update)
            for index, name in enumerate(screen.names):
                if screen.is_optimised(index):
                    pulled = (1 - PULL * work * rate) * self.offsets.get(name, 0)
                    offsets[name] = np.asarray(pulled - screen.layout.part(step, index))
                elif arrays[index] is not screen.sent[index]:
                    buffers[name] = arrays[index]
        if screen.overflows(arrays):
            return None
        return replace(self, offsets=offsets, buffers=buffers, moments=moments, steps=self.steps + 1)

    def state(self) -> State:
        reason = np.frombuffer(self.reason.encode(), np.uint8)
        arrays = nest(offsets=self.offsets, buffers=self.buffers, moments=self.moments)
        return arrays | {"steps": np.array(self.steps), "reason": reason}

    @classmethod
    def restored(cls, state: State) -> Self:
        offsets, buffers, moments = (part(state, key) for key in ("offsets", "buffers", "moments"))
        return cls(offsets, buffers, moments, int(state["steps"]), state["reason"].tobytes().decode())


class OwnModels:
    """Decides which nodes have a model of their own and in which rounds they train it, and keeps the models.

    The `secret` draws the rounds in which everyone is judged, and who gets a model if room is short.
    """

    def __init__(self, secret: int | str = 0) -> None:
        self._secret = secret
        self._verdicts: dict[int, int] = {}
        self._models: dict[int, OwnModel] = {}
        self.first_buffers: State = {}
        """The buffers in which a new model differs from the main one."""
        self.must_review = False
        """Whether a round was skipped without these nodes, so that each must have them until one is not."""

    @property
    def holders(self) -> list[int]:
        """The nodes that have trained a model of their own."""
        return sorted(node for node, model in self._models.items() if model.steps)

    def due(self, asked: Collection[int], server_round: int) -> list[int]:
        """Those of the nodes `asked` that are to train their own model in that round.

        All are reviewed together, so that the rule sees either the whole federation or none of them.
        """
        if not self._models or self.must_review:
            return []
        block, place = divmod(server_round - 1, REVIEW_EVERY)
        if place == seeds.derive(self._secret, "review", block) % REVIEW_EVERY:
            return []
        return [node for node in asked if node in self._models and self._models[node].reason]

    def reason(self, node: int) -> str:
        """Why `node` is kept out of a round in which it trains its own model."""
        return f"{self._models[node].reason}; it trains a model of its own"

    def arrays(self, main: Mapping[str, Array], nodes: Iterable[int] | None = None) -> dict[int, State]:
        """By node, the model of each of `nodes` that has trained one. By default it is every node."""
        holders = self.holders if nodes is None else sorted(set(self.holders).intersection(nodes))
        return {node: self._models[node].arrays(main) for node in holders if self._models[node].fits(main)}

    def records(self, main: ArrayRecord, nodes: Iterable[int] | None = None) -> dict[int, ArrayRecord]:
        """The same as `arrays`, as Flower holds a model."""
        if not self._models:
            return {}
        models = self.arrays({name: view(array) for name, array in main.items()}, nodes)
        return {node: pack(arrays, arrays.values()) for node, arrays in models.items()}

    def to_train(self, main: ArrayRecord, node: int) -> ArrayRecord:
        """What `node` is sent in a round in which it is `due`."""
        model, arrays = self._models[node], {name: view(array) for name, array in main.items()}
        own = model.arrays(arrays) if model.fits(arrays) else arrays
        return pack(own, own.values())

    def forget(self, nodes: Iterable[int]) -> None:
        """Take `nodes` back into the main model at once."""
        for node in nodes:
            self._verdicts.pop(node, None)
            self._models.pop(node, None)

    def learn(self, screen: Screen, outcome: RoundOutcome, optimizer: Optimizer) -> None:
        """Take in a round that is over: step the models that were trained, and count the verdicts."""
        self.must_review = bool(outcome.skipped and (screen.branches or self.must_review))
        if outcome.skipped:
            return
        for node, branch in screen.branches.items():
            self._train(node, branch, outcome, optimizer)
        room = max(
            len(screen.nodes) + len(screen.branches) + outcome.away, MOST_PARAMETERS // screen.layout.size
        )
        # A busy node's update is judged in many rounds, and counts against it in the first alone.
        repeated = outcome.apart.keys() & (outcome.ages.keys() - outcome.late)
        for node in outcome.weights:
            if node not in repeated and (node in outcome.apart or node in self._verdicts):
                self._count(node, outcome.apart.get(node), room)

    def state(self) -> State:
        state = nest(**{str(node): model.state() for node, model in self._models.items()})
        return state | {f"{node}/verdicts": np.array(count) for node, count in self._verdicts.items()}

    def restore(self, state: State) -> None:
        nodes: defaultdict[int, State] = defaultdict(dict)
        for key, array in state.items():
            node, _, name = key.partition("/")
            nodes[int(node)][name] = array
        self._verdicts = {node: int(its["verdicts"]) for node, its in nodes.items()}
        self._models = {node: OwnModel.restored(its) for node, its in nodes.items() if "steps" in its}

    def _train(self, node: int, screen: Screen, outcome: RoundOutcome, optimizer: Optimizer) -> None:
        """A model that its node has ruined starts again from the main one."""
        model = self._models[node]
        fresh = OwnModel(buffers=self.first_buffers, reason=model.reason)
        if screen.updates()[0]:
            fits = model.fits(dict(zip(screen.names, screen.sent, strict=True)))
            self._models[node] = (model if fits else fresh).trained(screen, optimizer) or fresh
        elif node in outcome.rejections and outcome.rejections[node].kind == "non-finite":
            self._models[node] = fresh

    def _count(self, node: int, reason: str | None, room: int) -> None:
        count = min(self._verdicts.get(node, 0) + (-1 if reason is None else 1), MOST_VERDICTS)
        self._verdicts[node] = count
        if not count:
            self.forget([node])
        elif node in self._models:
            self._models[node] = replace(self._models[node], reason=reason or "")
        elif count >= ENOUGH_VERDICTS and reason:
            self._models[node] = OwnModel(buffers=self.first_buffers, reason=reason)
            if len(self._models) > room:  # by a fixed lot, which no node can improve by coming first
                del self._models[max(self._models, key=lambda each: seeds.derive(self._secret, "room", each))]


def hand_out(messages: Iterable[Message], models: Mapping[int, ArrayRecord]) -> None:
    """Put each node's own model, if it is among `models`, in place of the one that its message holds."""
    for message in messages:
        if (model := models.get(message.metadata.dst_node_id)) is not None:
            (key,) = message.content.array_records
            message.content = OwnContent({**message.content, key: model})
