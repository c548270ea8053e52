"""Sign flipping."""

from pydantic import Field

from hedgerow.attacks.base import SoloAttack, Trained
from hedgerow.layout import Array


class SignFlip(SoloAttack):
    """Sends its own update backwards: −scale·g.

    At scale 1 the norm is an honest one. With m attackers of n, the mean reverses past (n − m)/m.

    Li et al., "RSA: Byzantine-Robust Stochastic Aggregation Methods", AAAI 2019.
    https://arxiv.org/abs/1811.03761
    """

    name = "sign-flip"

    scale: float = Field(1.0, gt=0)
    """How many times longer than the honest update."""

    def tamper(self, honest: Trained) -> list[Array]:
        return honest.sending(-self.scale * honest.update)
