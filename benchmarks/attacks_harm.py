"""Each attack against the rule that it targets, beside that rule without attackers, on the compact benchmark.

    python benchmarks/attacks_harm.py --data ~/data --out runs/harm

Finished runs are kept in --out, so the script goes on where it stopped. Once none is left to play, it prints
docs/results/attack-harm.csv.
"""

import argparse
import csv
import json
import shutil
import sys
import tomllib
from pathlib import Path

from safetensors.numpy import load_file

from hedgerow import rules
from hedgerow.common.scores import BACKDOOR_SUCCESS, SOURCE_RECALL
from hedgerow.experiments import launch
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.evaluator import Evaluator
from hedgerow.scenario import load
from hedgerow.tasks.models import arrays_of

COMPACT = Path(__file__).parent.parent / "scenarios" / "compact.toml"
ATTACKERS = 20
ALL = 'knowledge = "omniscient"'

CASES = [
    ("adaptive", ALL, "multi-krum"),
    ("adaptive-flguard", ALL, "flguard"),
    ("adaptive-fltrust", ALL, "fltrust"),
    ("backdoor", "", "fedavg"),
    ("constant", "", "fedavg"),
    ("dyn-opt", ALL, "dnc"),
    ("dyn-opt", ALL, "multi-krum"),
    ("dyn-opt", ALL, "trimmed-mean"),
    ("ipm", ALL, "krum"),
    ("label-flip", "", "fedavg"),
    ("label-flip", "nodes = 45", "fedavg"),
    ("label-flip", 'source = [1], target = "random", nodes = 45', "fedavg"),
    ("label-flip", 'source = [1], target = "random", nodes = 90', "fedavg"),
    ("label-flip", "source = [1], target = 7", "fedavg"),
    ("label-flip", "source = [1], target = 7, nodes = 45", "fedavg"),
    ("label-flip", 'target = "dynamic"', "fedavg"),
    ("label-flip", 'target = "random"', "fedavg"),
    ("label-flip", 'target = "random", nodes = 45', "fedavg"),
    ("lie", ALL, "trimmed-mean"),
    ("mimic", ALL, "median"),
    ("min-max", ALL, "trimmed-mean"),
    ("min-sum", ALL, "multi-krum"),
    ("noise", "", "fedavg"),
    ("sample-noise", "", "fedavg"),
    ("sample-noise", "nodes = 45", "fedavg"),
    ("semantic-backdoor", "", "fedavg"),
    ("semantic-backdoor", 'boost = "replace"', "fedavg"),
    ("sign-flip", "", "fedavg"),
    ("sign-flip", "nodes = 45", "fedavg"),
    ("sign-flip", "scale = 5", "fedavg"),
    ("stat-opt", ALL, "krum"),
    ("stat-opt", ALL, "trimmed-mean"),
]


def scenario(data, rule, name=None, options=""):
    defence = {"rule": rule} | ({"f": ATTACKERS} if "f" in rules.RULES[rule].model_fields else {})
    attack = {"name": name, "nodes": ATTACKERS} | tomllib.loads(f"options = {{{options}}}")["options"]
    changes = {"data.root": data, "defence": defence, "attack": [attack] if name else []}
    return load(COMPACT, changes | {"evaluation.every": 50})


def folder(out, rule, name=None, options=""):
    return out / "-".join("".join(c if c.isalnum() else " " for c in f"{rule} {name} {options}").split())


def finished(run):
    summary = run / "summary.json"
    return summary.exists() and json.loads(summary.read_text())["status"] == "finished"


def row(data, out, name, options, rule):
    """Both models face the attack's own scores, so that the attack-free one shows what is chance."""
    nodes = ClientFactory(scenario(data, rule, name, options))
    models = [load_file(folder(out, rule, *attack) / "model.safetensors") for attack in ((), (name, options))]
    evaluator, names = Evaluator(nodes, nodes.task.test), list(arrays_of(nodes.model))
    clean, hit = (evaluator.score([model[key] for key in names]) for model in models)
    aims = hit.keys() & {SOURCE_RECALL.name, BACKDOOR_SUCCESS.name}
    targeted = [f"{key} {clean[key]:.1%} to {hit[key]:.1%}" for key in aims]
    return name, options, rule, f"{clean['accuracy']:.1%}", f"{hit['accuracy']:.1%}", ", ".join(targeted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="~/data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", type=int, help="play at most this many runs")
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out
    runs = dict.fromkeys(run for name, options, rule in CASES for run in ((rule,), (rule, name, options)))
    missing = [run for run in runs if not finished(folder(out, *run))]
    for run in missing[: arguments.limit]:
        shutil.rmtree(folder(out, *run), ignore_errors=True)
        launch.run(scenario(data, *run), folder(out, *run))
    if all(finished(folder(out, *run)) for run in runs):
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(["Attack", "Options", "Rule", "No attack", "Attacked", "Targeted score"])
        table.writerows(row(data, out, *case) for case in CASES)


if __name__ == "__main__":
    main()
