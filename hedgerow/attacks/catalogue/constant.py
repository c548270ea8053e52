"""One value for every weight."""

import numpy as np
from pydantic import Field

from hedgerow.attacks.base import SoloAttack, Trained
from hedgerow.layout import Array


class Constant(SoloAttack):
    """Sends one value for every weight, or for every entry of the gradient.

    One node that sends 9999 ruins a plain average. Disguised, it adds the value to its honest reply.

    Näscher, thesis on poisoning FedStellar, University of Zurich, 2023.
    """

    name = "constant"

    value: float = Field(9999.0, ge=-3e38, le=3e38)
    """What every entry becomes."""

    def tamper(self, honest: Trained) -> list[Array]:
        layout = honest.request.layout
        base = layout.flatten(honest.arrays) if self.disguise else np.zeros(layout.size, np.float32)
        return layout.unflatten(base + self.value, honest.arrays)
