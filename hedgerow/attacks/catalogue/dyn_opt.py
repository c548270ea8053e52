"""DYN-OPT: along a fixed direction, as far as the rule allows."""

from collections.abc import Callable
from typing import Literal

from hedgerow import rules
from hedgerow.attacks.defence import KnownDefence
from hedgerow.attacks.search import InformedAttack, largest, picks_copies
from hedgerow.attacks.view import Direction, View
from hedgerow.layout import Array
from hedgerow.rules.krum import krum_select, krum_select_iteratively

Target = Literal["krum", "multi-krum", "bulyan", "trimmed-mean", "dnc"]

_TARGETS: dict[str | None, Target] = {
    "krum": "krum",
    "bulyan": "bulyan",
    "dnc": "dnc",
    "trimmed-mean": "trimmed-mean",
    "median": "trimmed-mean",
    "meamed": "trimmed-mean",
}


class DynOpt(InformedAttack):
    """Sends μ + γp, with the largest γ that succeeds in a simulation of the target.

    Success is that Krum picks a copy; that Multi-Krum, Bulyan or DnC keeps every copy; or that a trimmed
    mean ends farther from μ than at the previous trial. The search starts at γ = 10 and halves its step. So
    that it suits updates of any scale, p is as long as σ whatever its direction.

    Shejwalkar and Houmansadr, "Manipulating the Byzantine", NDSS 2021.
    https://doi.org/10.14722/ndss.2021.24498
    """

    name = "dyn-opt"

    target: Target | None = None
    """The rule to aim at. By default the one in use, or its nearest relative, or else Multi-Krum."""
    direction: Direction = "std"
    """p points along −σ ("std"), −μ ("uv") or −sign(μ) ("sgn")."""

    def craft_against(self, view: View, defence: KnownDefence) -> Array:
        target = self.target or _TARGETS.get(defence.name, "multi-krum")
        if target != defence.name:
            defence = defence.with_rule(rules.make(target, f=len(defence.attackers)))
        direction = view.direction(self.direction, view.radius)
        if target == "dnc":
            gamma = largest(lambda gamma: defence.admits(view.mean + gamma * direction))
        else:
            gamma = largest(
                (_moves_more if target == "trimmed-mean" else _is_picked)(view, defence, direction)
            )
        return view.mean + gamma * direction


def _moves_more(view: View, defence: KnownDefence, direction: Array) -> Callable[[float], bool]:
    moves = [-1.0]

    def succeeds(gamma: float) -> bool:
        move = defence.judge(view.mean + gamma * direction).update - view.mean
        moves.append(view.updates.norm_of(view.updates.vector(move)))
        return moves[-1] > moves[-2]

    return succeeds


def _is_picked(view: View, defence: KnownDefence, direction: Array) -> Callable[[float], bool]:
    """Krum needs only distances, and those to μ + γp are a quadratic in γ: no trial reads the updates."""
    distances, along = view.updates.squared_distances(), view.along(direction)
    copies, f, n = len(defence.attackers), defence.f, defence.rows
    if defence.name == "bulyan":
        select, count = krum_select_iteratively, n - 2 * f
    elif defence.has("iterative"):
        select, count = krum_select_iteratively, n - 2 * f - 2
    else:
        select, count = krum_select, 1 if defence.name == "krum" else n - f

    def succeeds(gamma: float) -> bool:
        to_copy = view.spread**2 + 2 * gamma * along + (gamma * view.radius) ** 2
        return picks_copies(select, distances, to_copy, copies, f, max(count, 1))

    return succeeds
