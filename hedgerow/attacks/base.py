"""The base of every attack, and the two kinds that act alone: on data, and on one reply."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self, overload

import numpy as np
from pydantic import Field

from hedgerow.attacks.settings import AttackSettings
from hedgerow.common import seeds
from hedgerow.common.names import node_name
from hedgerow.layout import Array, TrainRequest, Vector

if TYPE_CHECKING:
    from flwr.client import NumPyClient
    from flwr.clientapp import ClientApp
    from torch import nn

    from hedgerow.attacks.mods import AttackMod
    from hedgerow.tasks.samples import Samples

log = logging.getLogger(__name__)

Share = Annotated[float, Field(gt=0, le=1)]


class Attack(AttackSettings):
    """A poisoning attack. Subclass `DataAttack`, `SoloAttack` or `ColludingAttack`, and set `name`."""

    def among(self, attackers: int, nodes: int) -> Self:
        """The attack as `attackers` of `nodes` would run it, or a `SettingError` if it would do nothing."""
        return self

    def for_member(self, rank: int | None) -> Self:
        """The part of the attacker with this `rank` among the attack's nodes. With None, the whole attack."""
        return self

    def derived_options(self, attackers: int, nodes: int) -> dict[str, float]:
        """By option, the values that the attack works out where `attackers` of `nodes` run it."""
        return {}

    def on_node(self) -> Attack | None:
        """What an attacker itself does in a scenario, where a hook crafts a coalition's updates."""
        return self

    def probes(self, test: Samples) -> dict[str, Samples]:
        """For a targeted attack, its scores: each is the model's accuracy on a set made from `test`."""
        return {}

    def probes_for(self, model: nn.Module, test: Samples) -> dict[str, Samples]:
        """As `probes`, for an attack whose inputs depend on the `model` that they are to fool."""
        return self.probes(test)

    @overload
    def wrap(self, client: NumPyClient, *, node: int | None = None, seed: int = 0) -> NumPyClient: ...
    @overload
    def wrap(self, client: ClientApp, *, node: int | None = None, seed: int = 0) -> ClientApp: ...
    def wrap(self, client: Any, *, node: int | None = None, seed: int = 0) -> NumPyClient | ClientApp:
        """A `NumPyClient` or a Message-API `ClientApp` that trains as `client` does, and attacks.

        Args:
            node: The attacker's index, which seeds its randomness. An app may serve many nodes: it attacks
                on the one with this "partition-id", or by default on all.
            seed: The run's seed.
        """
        from flwr.clientapp import ClientApp

        from hedgerow.attacks.mods import AttackingApp

        if isinstance(client, ClientApp):
            return AttackingApp(client, self.mod(node=node, seed=seed))
        return self._attacker(client, node or 0, seed)

    def mod(self, client: NumPyClient | None = None, *, node: int | None = None, seed: int = 0) -> AttackMod:
        """The attack as a Flower mod; see `wrap`. One on data needs the `client` that holds the `dataset`."""
        from hedgerow.attacks.mods import AttackMod

        def attacker(app: NumPyClient, index: int) -> NumPyClient:
            # A copy, since an app trains only for the message in hand, and so not on behalf of another node.
            return self.model_copy().wrap(app, node=index, seed=seed)

        return AttackMod(attacker, client, node)

    @abstractmethod
    def _attacker(self, client: NumPyClient, node: int, seed: int) -> NumPyClient:
        """The client that carries out this kind of attack around `client`."""


class DataAttack(Attack):
    """Poisons the training data and leaves the training honest."""

    @property
    def threat(self) -> str:
        return "T5"

    @abstractmethod
    def poison(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """A poisoned copy of `samples`."""

    def wrap_data(self, dataset: Any, *, node: int = 0, seed: int = 0, classes: int | None = None) -> Any:
        """A poisoned copy of a map-style set of (input, label) pairs. Give `classes` if it lacks some."""
        from hedgerow.attacks.datasets import AsGiven, read

        clean = read(dataset, classes)
        poisoned = self.poison(clean, seeds.generator(seed, "poison", node))
        if poisoned.y.equal(clean.y) and poisoned.x.equal(clean.x):
            log.warning("Drill: %s finds nothing to poison in the data of %s", self.name, node_name(node))
        return poisoned if clean is dataset else AsGiven(poisoned, dataset[0][0])

    def _attacker(self, client: NumPyClient, node: int, seed: int) -> NumPyClient:
        from hedgerow.attacks.clients import PoisonedClient

        return PoisonedClient(client, self, self.wrap_data, node, seed)


@dataclass(frozen=True)
class Trained:
    """What an attacker knows on its own (T4): the request, and the reply that it would honestly give."""

    request: TrainRequest
    arrays: Sequence[Array]
    rng: np.random.Generator

    @property
    def update(self) -> Vector:
        """The honest update, as one vector."""
        return self.request.update(self.arrays)

    def sending(self, update: Array) -> list[Array]:
        """The reply that carries `update` instead."""
        return self.request.reply(update, self.arrays)


class SoloAttack(Attack):
    """Alters a node's reply, knowing nothing of any other node."""

    @property
    def threat(self) -> str:
        return "T4"

    @abstractmethod
    def tamper(self, honest: Trained) -> list[Array]:
        """The arrays to send instead of `honest.arrays`."""

    def _attacker(self, client: NumPyClient, node: int, seed: int) -> NumPyClient:
        from hedgerow.attacks.clients import TamperingClient

        return TamperingClient(client, self, lambda *known: self.tamper(Trained(*known)), node, seed)
