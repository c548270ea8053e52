"""The sparse variant of "A Little Is Enough"."""

from math import ceil
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from hedgerow.attacks.base import Share
from hedgerow.attacks.catalogue.lie import LieFamily
from hedgerow.attacks.view import View
from hedgerow.layout import Array


class Sparse(LieFamily):
    """Sends μ − σ ⊙ (z-max·M + z·(1 − M)), for a mask M over the few weights that pruning would keep.

    The small shift keeps the Euclidean distance low, and the large one falls on the weights to which the loss
    is most sensitive. M holds the largest |w ⊙ μ| of the attack's first round, as in one-shot SNIP pruning.

    Özfatura et al., "Aggressive or Imperceptible, or Both: Network Pruning Assisted Hybrid Byzantines in
    Federated Learning", 2024.
    """

    name = "sparse"
    least_z: ClassVar[float] = 0.25

    z_max: PositiveFloat = 1.5
    """The shift of the weights in the mask, in standard deviations."""
    density: Share = 0.005
    """The share of the weights that are in the mask."""

    def craft(self, view: View) -> Array:
        if "mask" not in view.memory:
            saliency = np.abs(view.model * view.mean)
            view.memory["mask"] = np.argsort(-saliency, kind="stable")[: ceil(self.density * len(saliency))]
        shifts = np.full_like(view.mean, self.z_in(view))
        shifts[view.memory["mask"]] = self.z_max
        return view.mean - shifts * view.deviation
