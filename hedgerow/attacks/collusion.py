"""Attacks by a coalition. Nothing here knows how updates travel."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hedgerow import seeds
from hedgerow.attacks.base import Attack
from hedgerow.attacks.defence import Defence
from hedgerow.attacks.view import View
from hedgerow.errors import SettingError
from hedgerow.layout import Array
from hedgerow.rules import Context, Rule
from hedgerow.rules.updates import Id
from hedgerow.states import State

if TYPE_CHECKING:
    from flwr.client import NumPyClient

    from hedgerow.attacks.band import Band


@dataclass(frozen=True, kw_only=True)
class Scene:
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


class ColludingAttack(Attack):
    """Crafts the updates of a whole coalition, once a round, from the updates that it can see."""

    knows_rule: ClassVar[bool] = False
    """Whether its `View` has the defence."""

    @abstractmethod
    def craft(self, view: View) -> Array:
        """The update that every attacker sends, or a row for each."""

    @property
    def needs_spread(self) -> bool:
        """Whether the attack does nothing if it sees a single update."""
        return True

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
        return self

    def collude(self, scene: Scene, memory: State | None = None) -> Array:
        """What the attackers send, a row for each of `scene.own`. Pass the same `memory` every round."""
        view = self.view(scene, {} if memory is None else memory)
        crafted = self.craft(view)
        if self.disguise:
            crafted = view.own + (crafted - view.mean)
        return np.broadcast_to(crafted.astype(view.own.dtype, copy=False), view.own.shape)

    def view(self, scene: Scene, memory: State) -> View:
        """The part of `scene` that the threat type allows."""
        if self.omniscient and scene.honest is None:
            raise SettingError(f"omniscient {self.name} needs the honest updates")
        own = _read_only(scene.own)
        honest = own[:0] if scene.honest is None else _read_only(scene.honest)
        nodes = scene.nodes or (5 * len(own) if scene.honest is None else len(own) + len(honest))
        own_ids = list(scene.own_ids or range(len(honest), len(honest) + len(own)))
        # In a round without honest replies, even an omniscient coalition sees only its own.
        omniscient = self.omniscient and len(honest) > 0
        reference, ids = (
            (honest, list(scene.honest_ids or range(len(honest)))) if omniscient else (own, own_ids)
        )
        rng = seeds.generator(scene.seed, "collude", scene.round)

        defence = None
        if self.knows_rule:
            context = scene.context or Context(round=scene.round)
            context = replace(context, seed=seeds.derive(scene.seed, "simulate"), counts=None, invalid=0)
            if omniscient:
                defence = Defence(scene.rule, context, reference, ids, own_ids, nodes)
            else:
                # Its own updates stand in for the honest ones, beside attackers in the real proportion.
                stand_ins = [type(own_ids[0])(-1 - row) for row in range(len(own))]
                context = replace(context, own=None if context.own is None else stand_ins[0])
                attackers = own_ids[: max(1, len(own) ** 2 // nodes)]
                defence = Defence(scene.rule, context, reference, stand_ins, attackers, nodes)
        return View(reference, ids, own, omniscient, nodes, rng, memory, defence)

    def wrap(self, client: NumPyClient, *, node: int = 0, seed: int = 0) -> NumPyClient:
        """Under a `CoalitionGrid` it joins that coalition; else, the clients that this object has wrapped."""
        from hedgerow.attacks.band import ColludingClient

        return ColludingClient(client, self, node, seed, self._band)

    @cached_property
    def _band(self) -> Band:
        from hedgerow.attacks.band import Band

        return Band()


def _read_only(matrix: Array) -> Array:
    view = np.ascontiguousarray(matrix, np.result_type(np.asarray(matrix), np.float32)).view()
    view.flags.writeable = False
    return view
