"""The tables of docs/sieve.md.

    python benchmarks/sieve_tables.py --data ~/data --out runs/sieve.jsonl [TABLE]...

Runs are played as `hedgerow run` plays them. Each finished run is a line of --out, so the script goes on
where it stopped; --print plays nothing. A rule meets each attack on the first seed, and its worst on all.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from resumable import main

from hedgerow import rules
from hedgerow.common.errors import DivergedError
from hedgerow.experiments import launch
from hedgerow.record import read_run
from hedgerow.record.detection import with_apart_scores
from hedgerow.scenario import load

COMPACT = Path(__file__).parent.parent / "scenarios" / "compact.toml"
SEEDS = 4, 5, 6
"""Sieve was designed on other seeds: 1 to 3, and 100 to 102."""

ALL, DISGUISED = {"knowledge": "omniscient"}, {"knowledge": "omniscient", "disguise": True}
ATTACKS = {
    "adaptive": ALL,
    "min-max, sgn": ALL | {"direction": "sgn"},
    "stat-opt, krum": ALL | {"target": "krum"},
    "lie, disguised, z = 0.5": DISGUISED | {"z": 0.5},
    "undertow, disguised": DISGUISED,
    "sign-flip": {},
    "mimic, disguised": DISGUISED,
    "label-flip": {},
    "lie": ALL,
    "ipm, ε = 2": ALL | {"epsilon": 2.0},
    "constant": {},
    "adaptive, disguised": DISGUISED,
    "adaptive, own, disguised": {"disguise": True},
    "noise": {},
    "sample-noise": {},
    "label-flip, dynamic": {"target": "dynamic"},
    "label-flip, random": {"target": "random"},
    "ipm": ALL,
    "mimic": ALL,
    "lie, own, disguised": {"disguise": True},
    "min-max": ALL,
    "min-sum, disguised": DISGUISED,
    "min-sum, own, uv": {"direction": "uv"},
    "stat-opt": ALL,
    "dyn-opt, disguised": DISGUISED,
    "adaptive-flguard": ALL,
    "adaptive-fltrust": ALL,
}
FOR_RIVALS, SHORT_LIST = list(ATTACKS)[:6], list(ATTACKS)[:10]
"""The other rules, told f, meet only the most harmful, which can only flatter them."""
FURTHER = {
    "ascent": ALL,
    "shrink": ALL,
    "poisonedfl, disguised": DISGUISED,
    "inflated-count": {},
    "poisonedfl": ALL,
    "sparse": ALL,
    "rop": ALL,
}
"""These are tabled apart, since the other rules have not met them."""


def weights(nodes, **partition):
    data = {"name": "mnist", "pool": 2, **partition}
    return {"federation.nodes": nodes, "data": data, "training": {"exchange": "weights"}, "rounds": 20}


WRITERS = {"name": "train.npz", "test": "test.npz", "group": "writer", "partition": "natural", "pool": 2}
SETTINGS = {
    "q = 0.5": {},
    "q = 0.1": {"data.q": 0.1},
    **{f"{n} nodes, Dirichlet": weights(n, partition="dirichlet", alpha=0.5) for n in (5, 10, 20)},
    **{f"{n} nodes, IID": weights(n) for n in (5, 10, 20)},
    "40% attackers": {},
    "20 of 100 sampled": {"federation.sample": 20},
    "60 of 539 writers": {"data": WRITERS, "federation.nodes": 539, "federation.sample": 60},
}
FULL = "q = 0.5", "q = 0.1"
LONG_RUN = {"2,000 rounds": {"federation.nodes": 20, "rounds": 2000}}
HARDEST = {
    "q = 0.5": "mimic, disguised",
    "q = 0.1": "adaptive, disguised",
    "20 nodes, IID": "mimic, disguised",
    "40% attackers": "undertow, disguised",
    "20 of 100 sampled": "sign-flip",
    "60 of 539 writers": "undertow, disguised",
}
"""The attack that cost release 0.1.0 most in each setting. Elsewhere it was `adaptive`."""
HONEST = "honest alone"
BEST = "foolsgold", "fltrust", "flguard"
"""The three other rules with the best worst case in docs/results.md."""
RIVALS = *BEST, "dnc", "caf"


class HonestAlone(rules.FedAvg):
    """The baseline: FedAvg that is told who attacks, and gives them no weight."""

    name = "honest-alone"

    left_out: tuple[int, ...] = ()

    def aggregate(self, updates, f, context):
        counts = context.counts | dict.fromkeys(self.left_out, 0)
        return super().aggregate(updates, f, replace(context, counts=counts))


def rivals(setting):
    """DnC and CAF do well where nodes are few or alike."""
    return RIVALS if setting in FULL or "nodes" in setting else BEST


def scenario(data, setting, rule, attack, seed, /, **more):
    """`attack` is one of the labels above, or a table."""
    share, changes = 0.4 if setting == "40% attackers" else 0.2, (SETTINGS | LONG_RUN)[setting] | more
    if changes.get("data") is WRITERS:
        files = {key: str(data / "mnist-by-writer" / WRITERS[key]) for key in ("name", "test")}
        changes["data"] = WRITERS | files
    else:
        changes["data.root"] = str(data)
    name = "fedavg" if rule == HONEST else rule
    changes["defence"] = {"rule": name} | ({"f": share} if "f" in rules.RULES[name].model_fields else {})
    if isinstance(attack, str):
        attack = {"name": attack.split(",")[0]} | (ATTACKS | FURTHER)[attack]
    changes["attack"] = [attack | {"nodes": share}] if attack else []
    changes |= {"seed": seed, "evaluation.every": 10**6, "rollback-megabytes": 0}
    if rule == HONEST and attack:
        left_out = list(load(COMPACT, changes).attackers)
        changes |= {"defence": {"rule": HonestAlone.name, "left-out": left_out}, "attack": []}
    return load(COMPACT, changes)


def scores_of(plan, observers=()):
    """The final scores of a run, and those of its detection. A model that diverged has its last score."""
    with TemporaryDirectory() as folder:
        with suppress(DivergedError):
            launch.run(plan, Path(folder), observers=observers)
        summary = read_run(Path(folder)).summary
    return summary["metrics"] | with_apart_scores(summary["detection"])


def play(data, setting, rule, attack, seed):
    return scores_of(scenario(data, setting, rule, attack, seed))


def loss(runs, setting, rule, attack, seed=SEEDS[0]):
    """Points lost against FedAvg over the honest nodes alone. It is NaN if a run is missing."""
    base = runs(setting, HONEST, "constant", seed) if attack else runs(setting, "fedavg", None, seed)
    run = runs(setting, rule, attack, seed)
    return 100 * (base["accuracy"] - run["accuracy"]) if base and run else float("nan")


def worst(runs, setting, rule, attacks):
    attack = max(attacks, key=lambda attack: loss(runs, setting, rule, attack))
    return f"{mean(loss(runs, setting, rule, attack, seed) for seed in SEEDS):.2f} ({attack})"


def percent(run, key):
    return f"{100 * run[key]:.1f}" if run and key in run else ""


def sieve_row(runs, setting):
    listed = {FULL[0]: ATTACKS, FULL[1]: list(ATTACKS)[:13]}.get(setting, SHORT_LIST)
    further = FURTHER if setting == FULL[0] else list(FURTHER)[:3]
    alone = percent(runs(setting, HONEST, "constant", SEEDS[0]), "accuracy")
    return [setting, alone, worst(runs, setting, "sieve", listed), worst(runs, setting, "sieve", further)]


def hardest_row(runs, setting):
    return [setting, worst(runs, setting, "sieve", [HARDEST.get(setting, "adaptive")])]


def rivals_row(runs, setting):
    return [setting, *(worst(runs, setting, r, FOR_RIVALS) if r in rivals(setting) else "" for r in RIVALS)]


def peace_row(runs, setting):
    losses = ", ".join(f"{loss(runs, setting, 'sieve', None, seed):.2f}" for seed in SEEDS)
    run = runs(setting, "sieve", None, SEEDS[0])
    return [setting, losses, percent(run, "false-positive-rate"), percent(run, "honest-apart")]


def attack_row(runs, attack, setting=FULL[0]):
    run = runs(setting, "sieve", attack, SEEDS[0])
    shares = (percent(run, key) for key in ("recall", "poison-apart", "false-positive-rate", "honest-apart"))
    return [attack, f"{loss(runs, setting, 'sieve', attack):.2f}", *shares]


SHARES = "Poison rejected", "Poison set apart", "Honest rejected", "Honest set apart"
TABLES = {
    "hardest": (["Setting", "Loss"], hardest_row, list(zip(reversed(SETTINGS)))),
    "worst": (["Setting", "Honest alone", "Worst", "Worst of the further"], sieve_row, list(zip(SETTINGS))),
    "attacks": (["Attack", "Loss", *SHARES], attack_row, list(zip(ATTACKS | FURTHER))),
    "long": (
        ["Attack", "Loss", *SHARES],
        attack_row,
        [(name, *LONG_RUN) for name in FURTHER if "poisonedfl" in name],
    ),
    "peace": (
        ["Setting", "Loss", *SHARES[2:]],
        peace_row,
        [(name,) for name in SETTINGS if "q" in name or "of" in name],
    ),
    "rivals": (["Setting", *RIVALS], rivals_row, list(zip(SETTINGS))),
}

if __name__ == "__main__":
    main(__file__, __doc__, TABLES)
