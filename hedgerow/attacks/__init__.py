"""The published poisoning attacks, with which to drill your own federation.

>>> client = attacks.make("sign-flip").wrap(my_numpy_client)  # doctest: +SKIP

Each attack is a file in `catalogue`, and holds only its maths. `clients` and `coalition` put it on the wire.
"""

from typing import Any

from hedgerow.attacks.assignment import assign
from hedgerow.attacks.base import Attack, DataAttack, SoloAttack
from hedgerow.attacks.collusion import ColludingAttack, Scene
from hedgerow.attacks.knowledge import Trained
from hedgerow.attacks.view import View
from hedgerow.registry import Registry

__all__ = [
    "ATTACKS",
    "Attack",
    "ColludingAttack",
    "DataAttack",
    "Scene",
    "SoloAttack",
    "Trained",
    "View",
    "assign",
    "make",
]

ATTACKS = Registry("attack", Attack, "hedgerow.attacks.catalogue")  # type: ignore[type-abstract]


def make(name: str, /, **options: Any) -> Attack:
    """An attack by name. An unknown name or option raises a `SettingError`."""
    return ATTACKS.make(name, **options)
