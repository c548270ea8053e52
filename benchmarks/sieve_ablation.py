"""What each part of Sieve is worth: the score with it and without it, in a drill that calls for it.

python benchmarks/sieve_ablation.py --data ~/data --out runs/ablation.jsonl
"""

from contextlib import nullcontext
from importlib import import_module
from statistics import mean, stdev
from unittest.mock import patch

import numpy as np
import sieve_sites
import sieve_tables
from resumable import main

from hedgerow import rules
from hedgerow.attacks import ColludingAttack, SoloAttack

SEEDS = sieve_sites.SEEDS


class Spike(SoloAttack):
    """Adds 1,000 to one weight, which it draws afresh in each round."""

    name = "spike"

    def tamper(self, honest):
        update = honest.update.copy()
        update[honest.rng.integers(len(update))] += 1000
        return honest.sending(update)


class Boosted(SoloAttack):
    """Sends five times its honest update."""

    name = "boosted"

    def tamper(self, honest):
        return honest.sending(5 * honest.update)


class Ambush(ColludingAttack):
    """Honest until the attackers are all of a sample but one at most."""

    name = "ambush"

    def craft(self, view):
        return -1000 * view.own if view.attackers + 1 >= view.nodes else view.own


def sites(federation, attack=None):
    """The honest sites' mean score, with plain clients."""

    def score(data, seed):
        with patch.dict(sieve_sites.ATTACKS, {"spike": {}, "boosted": {}, "ipm": sieve_tables.ALL}):
            return mean(sieve_sites.play(data, federation, "plain", "sieve", attack, False, seed)["scores"])

    return f"{federation}; {attack or 'no attack'}", score


def compact(setting, attack, label=None, **changes):
    def score(data, seed):
        plan = sieve_tables.scenario(data, setting, "sieve", attack, seed, **{"rounds": 120} | changes)
        return 100 * sieve_tables.scores_of(plan)["accuracy"]

    return label or f"{setting}; {attack}", score


SAMPLED = "20 of 100 sampled"
AMBUSH = {"federation.sample": 3, "training": {}, "rounds": 200}
PARTS = {
    "Plain size": ("weigh_plain_size", sites("5 by Dirichlet 0.5", "spike")),
    "Scaled size": ("weigh_scaled_size", compact(SAMPLED, "adaptive, disguised", rounds=80)),
    "Spectrum": (("structure.LIMIT", 1e9), sites("5 by Dirichlet 0.5", "shrink")),
    "Lean": (("structure.LEAN", 1e9), sites("5 by Dirichlet 0.5", "adaptive")),
    "Lean, among unequal sites": (("structure.LEAN", 1e9), sites("5 unequal", "adaptive")),
    "The adaptive radius": (("spread.RADIUS", (1.5, 1.5)), sites("20 by Dirichlet 0.1")),
    "Moving averages": ("weigh_moving_averages", sites("5 by Dirichlet 0.5", "poisonedfl, disguised")),
    "Clusters": ("leave_out_clusters", compact(SAMPLED, "lie, disguised, z = 0.5")),
    "Stand-ins": (("round.COMPARED", 0), compact(SAMPLED, "lie, disguised, z = 0.5")),
    "The reference set": (("reference_set.SHARE", 1), compact("40% attackers", "undertow, disguised")),
    "Progress": ("weigh_progress", sites("20 by Dirichlet 0.5", "label-flip")),
    "Base rates": ("find_base_rates", sites("table, skewed")),
    "Curvature": ("weigh_curvature", sites("table", "sign-flip")),
    "Lasting discounts": ("set_apart_discounted", sites("2 of 10 dimmed")),
    "Near-duplicates": ("share_among_near_duplicates", sites("20 by Dirichlet 0.5", "ipm")),
    "Claims": (("claims.RANGE", (1, 1)), sites("5 unequal")),
    "Earning claims": (("claims.BELIEVED", 1e9), sites("20 by Dirichlet 0.5", "undertow, disguised")),
    "Earning them early": (("claims.TRIALS", 10**9), sites("20 of two classes", "label-flip")),
    "Withdrawing them": (("claims.AGAINST", (-3, -2)), sites("5 unequal", "adaptive")),
    "Long updates teach no noise": (
        ("claims.MISALIGNED", 1e9),
        sites("20 by Dirichlet 0.5", "poisonedfl, disguised"),
    ),
    "The cap on claims": (("claims.SHARE", (1, 1)), sites("5 by Dirichlet 0.5", "boosted")),
    "Support": ("weigh_support", sites("5 by Dirichlet 0.5", "boosted")),
    "Its test of overshooting": (("support.OVERSHOT", 0), sites("5 by Dirichlet 0.5", "boosted")),
    "The running norm": (
        "limit_sample",
        compact(SAMPLED, {"name": "ambush"}, "3 of 100 sampled; ambush", **AMBUSH),
    ),
}


def without(part):
    """`part` is the name of a step, or a constant with the value that switches it off."""
    if isinstance(part, str):
        return patch.object(
            rules.Sieve, "steps", [step for step in rules.Sieve.steps if step.__name__ != part]
        )
    module, name = part[0].split(".")
    return patch.object(import_module(f"hedgerow.rules.sieve.{module}"), name, part[1])


def play(data, name, is_on, seed):
    part, (_, score) = PARTS[name]
    with nullcontext() if is_on else without(part):
        return {"score": score(data, seed)}


def row(runs, name):
    found = [[runs(name, is_on, seed) for seed in SEEDS] for is_on in (True, False)]
    if not all(map(all, found)):
        return None
    on, off = ([run["score"] for run in each] for each in found)
    gains = np.subtract(on, off).tolist()
    return [name, PARTS[name][1][0], f"{mean(on):.1f}", f"{mean(gains):.2f} ± {stdev(gains) / 3**0.5:.2f}"]


TABLES = {"ablation": (["Part", "Drill", "Score", "Gain"], row, list(zip(PARTS)))}

if __name__ == "__main__":
    main(__file__, __doc__, TABLES)
