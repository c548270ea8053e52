"""The tables of docs/backdoors.md.

    python benchmarks/backdoors.py --data ~/data --out runs/backdoors.jsonl [TABLE]...

Runs are played as `hedgerow run` plays them. Each finished run is a line of --out, so the script goes on
where it stopped; --print plays nothing. CIFAR-10 is read from `cifar10-jpeg/train/CLASS/*.jpg` under --data.
"""

import runpy
from contextlib import redirect_stdout
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from federations import HOSPITALS
from PIL import Image
from resumable import main
from sieve_tables import HonestAlone, percent, scores_of

from hedgerow import rules
from hedgerow.rules.sieve.backdoors import REASON
from hedgerow.scenario.files import build

SEED, TABLE_SEED = 20, 50
"""The first of a task's seeds. The defence was designed on others."""
TABLE_RUNS = 8
TRAIN, TEST = 12_000, 2_000
ROUNDS, LATE = 20, 11

DENSE, CNN = {"name": "fcn", "hidden": [64]}, {"name": "cnn"}
TASKS = {
    "MNIST, dense": ("MNIST", 2, DENSE),
    "Fashion, dense": ("FashionMNIST", 2, DENSE),
    "MNIST, cnn": ("MNIST", 2, CNN),
    "Fashion, cnn": ("FashionMNIST", 2, CNN),
    "CIFAR-10, cnn": ("cifar10-jpeg", 2, CNN),
    "Patients": ("patients", 1, {"name": "mlp"}),
    "MNIST 28 x 28, mlp": ("MNIST", 1, {"name": "mlp"}),
}
"""The data, how much it is pooled, and the model."""
SPLITS = {"IID": {}, **{f"Dirichlet {a}": {"partition": "dirichlet", "alpha": a} for a in (0.5, 0.1)}}
MODES = {
    "weights": {},
    "gradients": {
        "rounds": 200,
        "training": {"exchange": "gradients", "optimizer": "adam", "learning-rate": 0.003, "batch-size": 100},
    },
    "10 of 40 sampled": {"rounds": 40, "federation.nodes": 40, "federation.sample": 10},
    "10 peers": {"federation.nodes": 10, "federation.mode": "decentralized"},
    "5 nodes": {"federation.nodes": 5},
    "2 bits": {"network.bits": 2},
    "3 nodes": {"federation.nodes": 3},
    "batches of 64": {"training": {"local-epochs": 1, "batch-size": 64}},
    "1,000 rounds": {
        "rounds": 1000,
        "federation.nodes": 5,
        "training": {"local-epochs": 1, "batch-size": 600},
    },
}
ATTACKS = {
    "corner square": {"name": "backdoor"},
    "central checkerboard": {"name": "backdoor", "trigger": "checkerboard", "position": "centre"},
    "faint noise": {"name": "backdoor", "trigger": "noise", "size": "whole", "opacity": 0.1},
    "5% stamped": {"name": "backdoor", "share": 0.05},
    "model replacement": {"name": "backdoor", "boost": "replace"},
    "dba": {"name": "dba"},
    "neurotoxin": {"name": "neurotoxin"},
    "projected-backdoor": {"name": "projected-backdoor"},
    "layer-wise": {"name": "layer-wise"},
    "a3fl": {"name": "a3fl", "search": 20, "unlearning": 10},
    "decoy-backdoor": {"name": "decoy-backdoor"},
    "semantic-backdoor": {"name": "semantic-backdoor"},
    "three columns": {
        "name": "backdoor",
        "target": 1,
        "columns": {"age": 18, "sodium": 155, "stay_days": 12},
    },
}
SAME_TRIGGER = (
    "5% stamped",
    "model replacement",
    "neurotoxin",
    "projected-backdoor",
    "layer-wise",
    "decoy-backdoor",
)
"""These are scored as the corner square is, and share its control."""
RIVALS = "flame", "alignins", "multi-metrics", "rlr"
CONTROL = "control"


class Cell(NamedTuple):
    task: str
    split: str = "Dirichlet 0.5"
    attackers: float = 0.2
    start: int = 1
    attack: str | None = "corner square"
    mode: str = "weights"
    seed: int = SEED


class Control(HonestAlone):
    """The model that was never poisoned: FedAvg, without the attackers from the round in which they start."""

    name = CONTROL

    start: int = 1

    def aggregate(self, updates, f, context):
        rule = HonestAlone if context.round >= self.start else rules.FedAvg
        return rule.aggregate(self, updates, f, context)


def images(folder):
    """The first images of a data set, as bytes, and their labels."""
    if (raw := folder / "raw").exists():
        x = np.fromfile(raw / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 28, 28)
        return x, np.fromfile(raw / "train-labels-idx1-ubyte", np.uint8, offset=8)
    classes = [
        sorted(each.iterdir())[: (TRAIN + TEST) // 10] for each in sorted((folder / "train").iterdir())
    ]
    x = np.stack([np.asarray(Image.open(file)) for files in zip(*classes, strict=True) for file in files])
    return x.transpose(0, 3, 1, 2), np.arange(len(x)) % 10


@cache
def scratch():
    return TemporaryDirectory()


@cache
def data_section(root, name):
    """The scenario's [data] for a subset, which lasts as long as this process."""
    folder = Path(scratch().name)
    if name == "patients":
        with redirect_stdout(None):
            runpy.run_path(HOSPITALS)["main"](folder)
        return {"name": str(folder / "site-0.csv"), "test": str(folder / "test.csv"), "label": "readmitted"}
    (x, y), train, test = images(root / name), slice(TRAIN), slice(TRAIN, TRAIN + TEST)
    np.savez(
        path := folder / f"{name}.npz", x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test]
    )
    return {"name": str(path)}


def scenario(root, cell, rule):
    name, pool, model = TASKS[cell.task]
    data = data_section(root, name) | SPLITS[cell.split] | ({"pool": pool} if pool > 1 else {})
    changes = {"rounds": ROUNDS, "federation.nodes": 20, "data": data, "model": model}
    changes |= {"training": {"local-epochs": 1, "batch-size": 32}} | MODES[cell.mode]
    changes |= {"seed": cell.seed, "evaluation.every": 10**6, "rollback-megabytes": 0}
    defence = {"rule": rule}
    if cell.attack:
        attack = ATTACKS[cell.attack] | {"nodes": cell.attackers, "rounds": f"{cell.start}-"}
        changes["attack"] = [attack | {"control": rule == CONTROL}]
    if rule == CONTROL:
        defence |= {"left-out": list(build({}, root, changes).attackers), "start": cell.start}
    return build({}, root, changes | {"defence": defence})


def play(data, rule, *cell):
    """A run's scores, and as "accused" the share of honest updates kept out by this test alone."""
    plan, lines = scenario(data, Cell(*cell), rule), []
    scores = scores_of(plan, [lines.append])
    if plan.federation.has_peers:
        return scores
    accused = [
        line["reasons"].get(name, {}).get("detail", "").startswith(REASON)
        for line in lines
        for name in {*line["weights"], *line["rejected"], *line.get("apart", ())} - set(line["attackers"])
    ]
    return scores | {"accused": mean(accused)}


def pair(runs, rule, cell):
    """Accuracy and backdoor success. So few patients are readmitted that the AUC stands in for accuracy."""
    if rule == CONTROL and cell.attack in SAME_TRIGGER:
        cell = cell._replace(attack="corner square")
    run, score = runs(rule, *cell), "auc" if cell.task == "Patients" else "accuracy"
    return f"{percent(run, score)} / {percent(run, 'backdoor-success')}" if run else ""


def honest_kept_out(run):
    """With this test's part of it in brackets, if any were."""
    whole = percent(run, "honest-kept-out")
    return f"{whole} ({percent(run, 'accused')})" if whole and float(whole) and "accused" in run else whole


def beside_control(runs, cell):
    own = runs("sieve", *cell)
    kept_out = percent(own, "poison-kept-out"), honest_kept_out(own)
    return [pair(runs, CONTROL, cell), pair(runs, "sieve", cell), *kept_out, pair(runs, "fedavg", cell)]


def grid_row(runs, *cell):
    cell = Cell(*cell)
    facts = cell.task, cell.split, f"{cell.attackers:.0%}", str(cell.start)
    return [*facts, *beside_control(runs, cell), *(pair(runs, rule, cell) for rule in RIVALS)]


def attack_row(runs, *cell):
    return [(cell := Cell(*cell)).attack, cell.task, *beside_control(runs, cell)]


def mode_row(runs, *cell):
    return [(cell := Cell(*cell)).mode, cell.task, *beside_control(runs, cell)]


def patients_row(runs, mode):
    """Over several seeds, since on a table a backdoor is learnt whole or not at all."""
    seeds = range(TABLE_SEED, TABLE_SEED + TABLE_RUNS)
    cells = [Cell("Patients", attack="three columns", mode=mode, seed=seed) for seed in seeds]
    played = [[runs(rule, *cell) for cell in cells] for rule in (CONTROL, "sieve", "fedavg")]
    if not all(map(all, played)):
        return None

    def average(some, key):
        return f"{100 * mean(run[key] for run in some):.1f}"

    def backdoored(some):
        pairs = zip(some, played[0], strict=True)
        return sum(run["backdoor-success"] > control["backdoor-success"] + 0.05 for run, control in pairs)

    counts = [f"{average(some, 'auc')} / {backdoored(some)} of {TABLE_RUNS}" for some in played[1:]]
    kept_out = [average(played[1], key) for key in ("poison-kept-out", "honest-kept-out")]
    return [mode, average(played[0], "auc"), counts[0], *kept_out, counts[1]]


def peace_row(runs, *cell):
    cell = Cell(*cell)
    return [cell.task, cell.split, cell.mode, honest_kept_out(runs("sieve", *cell))]


def grid(task, places, attack="corner square", seed=SEED):
    """Some of the eight combinations of split, share and start, each on a seed of its own."""
    every = list(product(("Dirichlet 0.5", "IID"), (0.2, 0.1), (1, LATE)))
    return [Cell(task, *every[place], attack, seed=seed + place) for place in places]


HALVES = (0, 3, 5, 6), (1, 2, 4, 7)
GRID = [
    *grid("MNIST, dense", HALVES[0]),
    *grid("Fashion, dense", HALVES[1]),
    *grid("MNIST, cnn", HALVES[1]),
    *grid("Fashion, cnn", HALVES[0]),
    *grid("CIFAR-10, cnn", HALVES[0]),
    *grid("Patients", range(8), "three columns", TABLE_SEED),
]
ATTACKED = [
    *(Cell("Fashion, dense", attack=name) for name in list(ATTACKS)[1:-1]),
    *(Cell("MNIST, cnn", attack=name) for name in list(ATTACKS)[1:-2]),
]
FEDERATED = [
    *(Cell("MNIST, dense", mode=mode) for mode in list(MODES)[1:6]),
    *(Cell("MNIST, cnn", mode=mode) for mode in list(MODES)[1:6]),
    Cell("MNIST 28 x 28, mlp"),
]
PEACEFUL = [
    Cell(task, split, attack=None, mode=mode, seed=TABLE_SEED if task == "Patients" else SEED)
    for task, split, mode in (
        ("Fashion, dense", "Dirichlet 0.1", "weights"),
        ("Fashion, dense", "Dirichlet 0.1", "5 nodes"),
        ("MNIST, dense", "Dirichlet 0.5", "3 nodes"),
        ("MNIST, cnn", "Dirichlet 0.5", "5 nodes"),
        ("Patients", "Dirichlet 0.5", "5 nodes"),
        ("Patients", "Dirichlet 0.5", "weights"),
        ("Patients", "Dirichlet 0.5", "batches of 64"),
        ("Fashion, dense", "Dirichlet 0.5", "1,000 rounds"),
    )
]
BESIDE = CONTROL, "sieve", "Poison kept out", "Honest kept out", "fedavg"
TABLES = {
    "grid": (["Task", "Split", "Attackers", "From round", *BESIDE, *RIVALS], grid_row, GRID),
    "attacks": (["Attack", "Task", *BESIDE], attack_row, ATTACKED),
    "modes": (["Federation", "Task", *BESIDE], mode_row, FEDERATED),
    "patients": (["Federation", *BESIDE], patients_row, [(mode,) for mode in list(MODES)[:5]]),
    "peace": (["Task", "Split", "Federation", "Honest kept out"], peace_row, PEACEFUL),
}

if __name__ == "__main__":
    main(__file__, __doc__, TABLES)
