"""The `NumPyClient`s that attacks wrap around honest ones."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np
from flwr.app import Context
from flwr.client import NumPyClient

from hedgerow.attacks.settings import AttackSettings
from hedgerow.common import seeds
from hedgerow.common.errors import SettingError
from hedgerow.common.states import State
from hedgerow.layout import Array, TrainRequest, round_of

COALITION = "hedgerow-coalition"
"""In a config: a `CoalitionGrid` stands between this client and the strategy."""
MEMBER = "hedgerow-attacker"
"""In the metrics of a reply to such a config: the attacker's index. That Grid takes it off again."""

_GRID = "run the strategy on hedgerow.attacks.coalition.CoalitionGrid(grid, assignment)"

FitConfig = dict[str, Any]
Fit = tuple[list[Array], int, dict[str, Any]]
Train = Callable[[list[Array], FitConfig], Fit]
Craft = Callable[[Array, list[int], int | None, TrainRequest, State], Array]
"""A coalition's poison, from its updates and indices, the number of nodes, the request, and its memory."""


class AttackingClient(NumPyClient):
    """Behaves as `client` does, except when it trains in one of the attack's rounds."""

    def __init__(self, client: NumPyClient, attack: AttackSettings, node: int, seed: int) -> None:
        self.client = client
        self.attack = attack
        self.node = node
        self.seed = seed
        self.nodes: int | None = None

    def set_context(self, context: Context) -> None:
        """Learn the federation's size, if the node's `Context` states it."""
        self.nodes = int(context.node_config.get("num-partitions", 0)) or None

    def fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        if self.attack.rounds is not None and "server-round" not in config:
            raise SettingError(f'{self.attack.name} runs in set rounds, so the config needs "server-round"')
        if not self.attack.active(round_of(config)):
            return self.client.fit(parameters, config)
        arrays, examples, metrics = self.malicious_fit(parameters, config)
        examples *= self.attack.inflate
        return arrays, examples, {**metrics, MEMBER: self.node} if config.get(COALITION) else metrics

    @abstractmethod
    def malicious_fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        """`fit`, in one of the attack's rounds."""

    def train(self, parameters: list[Array], config: FitConfig) -> Fit:
        """The honest result, leaving `parameters` as they were."""
        return self.client.fit([array.copy() for array in parameters], config)

    def evaluate(self, parameters: list[Array], config: FitConfig) -> tuple[float, int, dict[str, Any]]:
        return self.client.evaluate(parameters, config)

    def get_parameters(self, config: FitConfig) -> list[Array]:
        return self.client.get_parameters(config)

    def get_properties(self, config: FitConfig) -> dict[str, Any]:
        return self.client.get_properties(config)


class PoisonedClient(AttackingClient):
    """Trains on a poisoned copy of the client's `dataset`."""

    client: Any

    def __init__(
        self, client: Any, attack: AttackSettings, wrap_data: Callable[..., Any], node: int, seed: int
    ) -> None:
        super().__init__(client, attack, node, seed)
        advice = f'Build the client on attacks.make("{attack.name}").wrap_data(dataset) instead'
        owner = type(client).__name__
        if (dataset := getattr(client, "dataset", None)) is None:
            raise SettingError(f"{attack.name} poisons training data, but {owner} has no `dataset`. {advice}")
        if loader := _loader_of(client, dataset):
            raise SettingError(f"{loader} would go on loading the clean data. {advice}")
        self._poisoned = wrap_data(dataset, node=node, seed=seed)

    def malicious_fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        with replaced(self.client, dataset=self._poisoned):
            return self.client.fit(parameters, config)


@contextmanager
def replaced(owner: object, **attributes: Any) -> Iterator[None]:
    """Give `owner` other values for some of its attributes, for a while."""
    before = {name: getattr(owner, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def _loader_of(client: NumPyClient, dataset: Any) -> str | None:
    """The name of a `DataLoader` on any part of `dataset`, held by `client` or by a client inside it."""
    from hedgerow.attacks.datasets import lineage

    for name, held in vars(client).items():
        if hasattr(held, "batch_sampler") and any(each is dataset for each in lineage(held.dataset)):
            return f"{type(client).__name__}.{name}"
        if isinstance(held, NumPyClient) and (inner := _loader_of(held, dataset)):
            return inner
    return None


class TamperingClient(AttackingClient):
    """Trains honestly, and alters the result."""

    def __init__(
        self,
        client: NumPyClient,
        attack: AttackSettings,
        tamper: Callable[[TrainRequest, list[Array], np.random.Generator], list[Array]],
        node: int,
        seed: int,
    ) -> None:
        super().__init__(client, attack, node, seed)
        self._tamper = tamper

    def malicious_fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        request = TrainRequest.of(parameters, config)
        arrays, examples, metrics = self.train(parameters, config)
        rng = seeds.generator(self.seed, "tamper", self.node, request.round)
        return self._tamper(request, request.completed(arrays), rng), examples, metrics


class MemberClient(AttackingClient):
    """Replies with `prepare`, as a rule its honest training, to a Grid or a hook that crafts the poison."""

    def __init__(
        self, client: NumPyClient, attack: AttackSettings, prepare: Train, node: int, seed: int
    ) -> None:
        super().__init__(client, attack, node, seed)
        self._prepare = prepare

    def malicious_fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        return self._prepare(parameters, config)


class ColludingClient(MemberClient):
    """Replies as a member to a `CoalitionGrid`, or else colludes with its attack's other clients."""

    def __init__(
        self, client: NumPyClient, attack: AttackSettings, prepare: Train, craft: Craft, node: int, seed: int
    ) -> None:
        super().__init__(client, attack, prepare, node, seed)
        self.craft = craft
        self._together = _local_coalition(attack)
        self._place = self._together.join(self)

    def malicious_fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        if config.get(COALITION):
            return super().malicious_fit(parameters, config)  # the Grid crafts from this, and replaces it
        if self.attack.omniscient:
            raise SettingError(f"omniscient {self.attack.name} must see the honest updates: {_GRID}")
        return self._together.fit(self._place, parameters, config)


class _LocalCoalition:
    """The clients that one attack object has wrapped in this process. The first asked trains them all."""

    def __init__(self) -> None:
        self._members: WeakValueDictionary[int, ColludingClient] = WeakValueDictionary()
        self._places = count()
        self._lock = Lock()
        self._memory: State = {}
        self._asked: tuple[list[Array], FitConfig] = [], {}
        self._ready: dict[int, Fit] = {}

    def join(self, member: ColludingClient) -> int:
        place = next(self._places)
        self._members[place] = member
        return place

    def fit(self, place: int, parameters: list[Array], config: FitConfig) -> Fit:
        with self._lock:
            arrays, told = self._asked
            if place not in self._ready or config != told or not all(map(np.array_equal, arrays, parameters)):
                self._ready = self._collude(self._members[place], parameters, config)
                self._asked = [array.copy() for array in parameters], dict(config)
            return self._ready.pop(place)

    def _collude(self, asked: ColludingClient, parameters: list[Array], config: FitConfig) -> dict[int, Fit]:
        members = dict(sorted(self._members.items(), key=lambda member: member[1].node))
        if len(members) < (attack := asked.attack).fewest:
            raise SettingError(
                f"{attack.name} would do nothing: it works from the spread of the updates that it sees, and "
                f"this client is alone. Wrap {attack.fewest} or more NumPyClients with one attack object "
                f"before they train, or {_GRID}"
            )
        request = TrainRequest.of(parameters, config)
        fits = {place: member.train(parameters, config) for place, member in members.items()}
        updates = np.stack([request.update(arrays) for arrays, _, _ in fits.values()])
        indices = [member.node for member in members.values()]
        crafted = asked.craft(updates, indices, asked.nodes, request, self._memory)
        return {
            place: (request.reply(update.copy(), arrays), examples, metrics)
            for (place, (arrays, examples, metrics)), update in zip(fits.items(), crafted, strict=True)
        }


_LOCAL_COALITIONS: dict[int, _LocalCoalition] = {}
"""By the attack's identity, since two attacks with equal options are two coalitions."""


def _local_coalition(attack: AttackSettings) -> _LocalCoalition:
    if id(attack) not in _LOCAL_COALITIONS:
        _LOCAL_COALITIONS[id(attack)] = _LocalCoalition()
        finalize(attack, _LOCAL_COALITIONS.pop, id(attack))
    return _LOCAL_COALITIONS[id(attack)]
