"""Collusion over any Flower `Grid`."""

from collections.abc import Mapping

from flwr.client import NumPyClient
from flwr.serverapp import Grid

from hedgerow.attacks.base import Attack, ColludingAttack


def colluding(
    grid: Grid,
    assignment: Mapping[int, Attack],
    *,
    seed: int = 0,
    rule: object = None,
    rounds: int | None = None,
    root: NumPyClient | None = None,
) -> Grid:
    """`grid` behind a `CoalitionGrid`, or `grid` itself when no attack colludes.

    Attacks that know the defence simulate a copy of `rule`. For the rules that need them, give the total
    number of `rounds` and the `root` client that trains on the server's own data.
    """
    if any(isinstance(attack, ColludingAttack) for attack in assignment.values()):
        raise NotImplementedError
    return grid
