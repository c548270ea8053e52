"""What Sieve costs honest federations that are few, unequal or non-IID: the tables of docs/non-iid.md.

    python benchmarks/sieve_sites.py --data ~/data --out runs/sites.jsonl [peace] [attacks] [long]

Each federation is played by `hedgerow run`, and by `RobustStrategy` with plain clients. Each finished run is
a line of --out, so the script goes on where it stopped; --print plays nothing.
"""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import plain_client
from federations import CLASSES, FEDERATIONS, sites_of
from flwr.app import ArrayRecord
from resumable import main
from sieve_tables import ALL, DISGUISED, HonestAlone

from hedgerow import attacks, rules
from hedgerow.attacks.coalition import CoalitionGrid
from hedgerow.client import client_app
from hedgerow.common.errors import DivergedError
from hedgerow.experiments import launch
from hedgerow.network import LocalGrid
from hedgerow.scenario import Scenario
from hedgerow.strategies import RobustStrategy, StalledError

SEEDS = 31, 32, 33
"""Sieve was designed on others."""
ROUNDS, LONG = 40, 1000
INTERFACES = "run", "plain"
BASELINE = "arc, nnm, trimmed-mean"
ATTACKS = {
    "ascent": ALL,
    "shrink": ALL,
    "label-flip": {},
    "undertow, disguised": DISGUISED,
    "inflated-count": {},
    "lie": ALL,
    "sign-flip": {},
    "poisonedfl, disguised": DISGUISED,
    "adaptive": ALL,
}
"""Each also claims `INFLATE` times its examples, unless it has the largest site. The baseline meets four."""
INFLATE = 10
SMALL = "3 unequal", "2 alike"
"""A fifth of these is nobody."""
UNEQUAL = "5 unequal", "20 log-normal", "1 of 10 is 20x", "table", "regression"
LONG_RUNS = "5 unequal", "2 of 10 dimmed", "5 by Dirichlet 0.5", "table"

sites_of = lru_cache(1)(sites_of)


def attackers_of(sites, largest):
    """A fifth of the sites: the first if all are of a size, and else middling ones, or with the largest."""
    count, by_size = len(sites) // 5, np.argsort([-len(site.y) for site in sites], kind="stable")
    if len({len(site.y) for site in sites}) == 1:
        return list(range(count))
    chosen = by_size[np.linspace(0, len(sites) - 1, count + 2).round().astype(int)[1:-1]].tolist()
    return sorted([int(by_size[0]), *chosen[1:]] if largest else chosen)


def outputs_of(sites):
    return 1 if sites[0].y.dtype.kind == "f" else 2 if max(site.y.max() for site in sites) == 1 else CLASSES


def by_hedgerow_run(sites, defence, attack, seed, rounds):
    outputs = outputs_of(sites)
    training = {"learning-rate": 0.05, "batch-size": plain_client.BATCH}
    if defence["rule"] == "trimmed-mean":
        training["client-momentum"] = 0.9
    with TemporaryDirectory() as folder:
        for node, site in enumerate(sites):
            np.savez(Path(folder, f"{node}.npz"), **site._asdict())
        task = {"task": "regression"} if outputs == 1 else {"classes": outputs}
        settings = {
            "rounds": rounds,
            "seed": seed,
            "rollback-megabytes": 0,
            "federation": {"nodes": len(sites)},
            "data": {"name": f"{folder}/{{node}}.npz", **task},
            "model": {"name": "fcn", "hidden": [plain_client.HIDDEN]},
            "training": training,
            "evaluation": {"by": "clients", "every": rounds},
            "defence": defence,
            "attack": [attack] if attack else [],
        }
        lines, scores = [], {}
        with suppress(DivergedError):
            scores = launch.run(Scenario.parse(settings), Path(folder, "run"), observers=[lines.append])[
                "sites"
            ]
    key, names = {1: "r2", 2: "auc"}.get(outputs, "accuracy"), [f"node-{node}" for node in range(len(sites))]
    counts = [
        [sum(name in line.get(kind, ()) for line in lines) for name in names]
        for kind in ("rejected", "apart")
    ]
    return [scores.get(name, {}).get(key, 0) for name in names], *counts


def by_plain_clients(sites, defence, attack, seed, rounds):
    options, outputs = dict(defence), outputs_of(sites)
    rule = rules.make(options.pop("rule"), **options)
    table = dict(attack or {})
    assigned = attacks.assign([attacks.make(table.pop("name"), **table)] if attack else [], len(sites))
    clients = [plain_client.PlainClient(site.x, site.y, (seed, node)) for node, site in enumerate(sites)]
    for node, each in assigned.items():
        clients[node].dataset.num_classes = 0 if outputs == 1 else outputs
        clients[node] = each.wrap(clients[node], node=node, seed=seed)
    grid = LocalGrid(client_app(lambda context: clients[context.node_id]), len(sites))
    strategy = RobustStrategy(rule, fraction_evaluate=0.0, secret=seed)
    first = ArrayRecord(plain_client.first_model(sites[0].x.shape[1], outputs, seed))
    try:
        result = strategy.start(CoalitionGrid(grid, assigned, rule=rule) if attack else grid, first, rounds)
    except StalledError as error:
        result = error.result
    own, lines = strategy.own_models(result.arrays), result.train_metrics_clientapp.values()
    models = [own.get(node, result.arrays).to_numpy_ndarrays() for node in range(len(sites))]
    nodes = range(len(sites))
    counts = [
        [sum(node in line.get(kind, ()) for line in lines) for node in nodes]
        for kind in ("rejected", "apart")
    ]
    scores = [
        plain_client.score(model, site.x_test, site.y_test) for model, site in zip(models, sites, strict=True)
    ]
    return scores, *counts


def play(data, federation, interface, rule, attack, largest, seed, rounds=ROUNDS):
    """The honest sites' scores in points, and the percentages of their updates rejected and set apart."""
    sites = sites_of(federation, data, seed)
    attackers, table = attackers_of(sites, largest) if attack else [], None
    if rule == HonestAlone.name:
        defence = {"rule": rule, "left-out": attackers}
    else:
        defence = (
            {"rule": "trimmed-mean", "pre": ["arc", "nnm"], "f": 0.2} if rule == BASELINE else {"rule": rule}
        )
        if attack:
            table = {"name": attack.split(",")[0], "nodes": [f"node-{node}" for node in attackers]}
            table |= ATTACKS[attack] | (
                {} if largest and attack != "inflated-count" else {"inflate": INFLATE}
            )
    played = (by_hedgerow_run if interface == "run" else by_plain_clients)(
        sites, defence, table, seed, rounds
    )
    scores, rejected, apart = (100 * np.delete(np.array(each, float), attackers) for each in played)
    return {
        "scores": scores.clip(0).tolist(),
        "rejected": rejected.mean() / rounds,
        "apart": apart.mean() / rounds,
    }


def losses(runs, federation, interface, rule, attack, largest, seed, *rounds):
    """Each honest site's loss against FedAvg over the honest, and the run. It is None if a run is missing."""
    base = runs(federation, interface, HonestAlone.name, attack and "any", largest, seed, *rounds)
    run = runs(federation, interface, rule, attack, largest, seed, *rounds)
    return (np.subtract(base["scores"], run["scores"]), run) if base and run else None


def peace(runs, federation, seeds=SEEDS, *rounds):
    row = [federation]
    for interface in INTERFACES:
        found = [losses(runs, federation, interface, "sieve", None, False, seed, *rounds) for seed in seeds]
        if not all(found):
            return None
        rejected, apart = (mean(run[key] for _, run in found) for key in ("rejected", "apart"))
        row += [
            f"{mean(lost.mean() for lost, _ in found):.1f}",
            f"{mean(lost.max() for lost, _ in found):.1f}",
        ]
        row.append(f"{rejected:.1f}, {apart:.0f}")
    return row


def worst(runs, federation, interface, rule, largest):
    """The attack that costs most on the first seed, with its mean cost on all."""

    def cost(attack, seed):
        found = losses(runs, federation, interface, rule, attack, largest, seed)
        return found[0].mean() if found else np.nan

    names = [name for name in ATTACKS if (federation, name) != ("regression", "label-flip")]
    costs = {name: cost(name, SEEDS[0]) for name in (names[:4] if rule == BASELINE else names)}
    attack = max(costs, key=costs.get)
    return f"{np.mean([cost(attack, seed) for seed in SEEDS]):.1f} ({attack})"


def attacked(runs, federation, largest):
    columns = ("run", "sieve"), ("plain", "sieve"), ("run", BASELINE)
    name = federation + ", largest attacks" * largest
    return [name, *(worst(runs, federation, interface, rule, largest) for interface, rule in columns)]


HEAD = [
    "Federation",
    *(f"{how}: {what}" for how in INTERFACES for what in ("mean", "worst", "rejected, apart")),
]
TABLES = {
    "peace": (HEAD, peace, [(name,) for name in FEDERATIONS]),
    "attacks": (
        ["Federation", "run", "plain", BASELINE],
        attacked,
        [(name, False) for name in FEDERATIONS if name not in SMALL] + [(name, True) for name in UNEQUAL],
    ),
    "long": (HEAD, peace, [(name, SEEDS[:1], LONG) for name in LONG_RUNS]),
}

if __name__ == "__main__":
    main(__file__, __doc__, TABLES)
