"""The options that all attacks share."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from hedgerow.attacks.schedule import Rounds, spans
from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_name
from hedgerow.common.options import Options

MOST_INFLATED = 10**9


def unless_default(default: Any, **bounds: Any) -> Any:
    """An option that is written out only if it is changed, so that it does not rename runs that lack it."""
    return Field(default, exclude_if=lambda value: value == default, **bounds)


class AttackSettings(Options):
    """Who attacks, when, and with what knowledge."""

    name: ClassVar[str]
    colludes: ClassVar[bool] = False
    """Whether its nodes act together."""

    nodes: int | float | tuple[str, ...] | None = None
    """Who attacks: a count, a share below 1, or a list of names. By default a fifth of the nodes."""
    rounds: Rounds | None = None
    """When: a list of rounds, or spans such as "10-20", "50-" or "1-/2" (every second). By default always."""
    knowledge: Literal["own", "omniscient"] = "own"
    """Whose updates a coalition sees: its own, or those of the honest nodes."""
    disguise: bool = False
    """Each attacker adds the attack's shift to its own honest update, so that no two send the same."""
    victims: tuple[str, ...] | None = Field(None, min_length=1)
    """Among peers, the only nodes that are sent the poison. The others are sent an honest model."""
    inflate: int = unless_default(1, ge=1, le=MOST_INFLATED)
    """Multiplies the number of examples that each attacker claims."""

    @field_validator("nodes", mode="before")
    @classmethod
    def _check_nodes(cls, nodes: Any) -> Any:
        if isinstance(nodes, str) or (isinstance(nodes, list | tuple) and {type(n) for n in nodes} != {str}):
            raise SettingError(f'give a count, a share or a list of names such as ["node-3"], not {nodes!r}')
        if isinstance(nodes, int) and nodes < 1:
            raise SettingError(f"an attack needs at least 1 node, not {nodes}")
        if isinstance(nodes, float) and not 0 < nodes < 1:
            raise SettingError(f"a share lies between 0 and 1 and a count is whole; {nodes} is neither")
        return nodes

    @field_validator("rounds")
    @classmethod
    def _check_rounds(cls, rounds: Rounds | None) -> Rounds | None:
        if rounds is not None:
            spans(rounds)
        return rounds

    @property
    @abstractmethod
    def threat(self) -> str:
        """The threat type, "T1" to "T5"."""

    @property
    def omniscient(self) -> bool:
        """Whether the attack reads honest nodes' updates, as only an eavesdropper could."""
        return self.threat in ("T1", "T3")

    @property
    def fewest(self) -> int:
        """The number of attackers below which the attack would do nothing."""
        return 1

    def aims_at(self, peer: int | None) -> bool:
        """Whether `peer` is sent the poison. None is the server."""
        return self.victims is None or peer is None or node_name(peer) in self.victims

    def active(self, round: int) -> bool:
        """Whether the attack runs in `round`. Outside its rounds an attacker counts as honest."""
        return self.rounds is None or any(round in span for span in spans(self.rounds))
