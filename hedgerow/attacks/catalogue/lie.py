"""A little is enough."""

from statistics import NormalDist
from typing import ClassVar, Literal, Self

from pydantic import PositiveFloat

from hedgerow.attacks.collusion import ColludingAttack
from hedgerow.attacks.view import Direction, View
from hedgerow.common.errors import SettingError
from hedgerow.layout import Array


class LieFamily(ColludingAttack):
    """An attack whose size z comes from the formula of "A Little Is Enough"."""

    least_z: ClassVar[float]
    """The floor under the default, since the formula gives 0 in a small federation."""

    z: PositiveFloat | Literal["formula"] | None = None
    """A number, or "formula". By default the formula's value, with a floor."""

    @property
    def needs_size(self) -> bool:
        return self.z == "formula"

    def among(self, attackers: int, nodes: int) -> Self:
        if self.z == "formula" and not supported_z(attackers, nodes):
            raise SettingError(
                f"{self.name} would do nothing: the formula gives no positive z for {attackers} of {nodes}"
            )
        return super().among(attackers, nodes)

    def derived_options(self, attackers: int, nodes: int) -> dict[str, float]:
        if isinstance(self.z, float):
            return {"z": self.z}
        return {"z": max(supported_z(attackers, nodes), 0 if self.z == "formula" else self.least_z)}

    def z_in(self, view: View) -> float:
        """z for the nodes that take part in this round."""
        return self.derived_options(view.attackers, view.nodes)["z"]


class Lie(LieFamily):
    """Sends μ − zσ: in each coordinate, as far from the mean as some honest nodes are.

    With m attackers of n, s = ⌊n/2 + 1⌋ − m honest nodes must lie farther out, which gives
    z = Φ⁻¹((n − m − s)/(n − m)). That is 1.426 for 24 of 50, but 0 for 2 of 10, hence a floor of 1.5.

    Baruch et al., "A Little Is Enough: Circumventing Defenses for Distributed Learning", NeurIPS 2019.
    https://arxiv.org/abs/1902.06156
    """

    name = "lie"
    least_z: ClassVar[float] = 1.5

    direction: Direction = "std"
    """Sends μ + zp, where p is −σ ("std"), −μ/‖μ‖ ("uv") or −sign(μ) ("sgn")."""

    @property
    def needs_spread(self) -> bool:
        return self.direction == "std"

    def craft(self, view: View) -> Array:
        return view.mean + self.z_in(view) * view.direction(self.direction)


def supported_z(attackers: int, nodes: int) -> float:
    """The paper's z, or 0 where that is not positive. A majority is taken to need one supporter."""
    honest, supporters = nodes - attackers, max(nodes // 2 + 1 - attackers, 1)
    return NormalDist().inv_cdf(1 - supporters / honest) if honest > 2 * supporters else 0.0
