"""The strongest backdoor found against Sieve, with knowledge of its method."""

from pydantic import Field, PositiveFloat

from hedgerow.attacks.catalogue.backdoor import Backdoor


class DecoyBackdoor(Backdoor):
    """Hides the trigger among random input directions, so that it does not stand out to Sieve.

    The update stays about as short as an honest one. It needs no knowledge of other nodes.

    Hedgerow's own.
    """

    name = "decoy-backdoor"

    decoys: int = Field(8, ge=1, le=1000)
    max_norm: PositiveFloat = 1.5
