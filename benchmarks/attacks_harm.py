"""Each attack against the rule that it targets, beside that rule without attackers, on the compact benchmark.

    python benchmarks/attacks_harm.py --data ~/data --out runs/harm

Finished runs are kept in --out, so the script goes on where it stopped. It prints a Markdown table.
"""

import argparse
import json
import shutil
import tomllib
from pathlib import Path

from hedgerow import rules
from hedgerow.experiments import launch
from hedgerow.scenario import load

COMPACT = Path(__file__).parent.parent / "scenarios" / "compact.toml"
ATTACKERS = 20
ALL = 'knowledge = "omniscient"'

CASES = [
    ("constant", "", "fedavg"),
    ("min-max", ALL, "trimmed-mean"),
    ("adaptive", ALL, "multi-krum"),
    ("adaptive-fltrust", ALL, "fltrust"),
    ("adaptive-flguard", ALL, "flguard"),
    ("dyn-opt", ALL, "dnc"),
    ("mimic", ALL, "median"),
    ("ipm", ALL, "krum"),
    ("backdoor", "", "fedavg"),
    ("semantic-backdoor", "", "fedavg"),
    ("sample-noise", "", "fedavg"),
    ("noise", "", "fedavg"),
    ("sign-flip", "", "fedavg"),
    ("label-flip", "", "fedavg"),
    ("label-flip", 'target = "dynamic"', "fedavg"),
    ("label-flip", 'target = "random"', "fedavg"),
    ("label-flip", "source = [1], target = 7", "fedavg"),
    ("label-flip", 'source = [1], target = "random"', "fedavg"),
    ("lie", ALL, "trimmed-mean"),
    ("lie", "", "trimmed-mean"),
    ("min-max", "", "trimmed-mean"),
    ("min-max", f'{ALL}, direction = "sgn"', "trimmed-mean"),
    ("min-sum", ALL, "multi-krum"),
    ("stat-opt", ALL, "krum"),
    ("stat-opt", ALL, "trimmed-mean"),
    ("stat-opt", "", "trimmed-mean"),
    ("dyn-opt", ALL, "multi-krum"),
    ("dyn-opt", "", "multi-krum"),
    ("dyn-opt", ALL, "trimmed-mean"),
    ("adaptive", ALL, "trimmed-mean"),
]


def summary(arguments, rule, name=None, options=""):
    """The summary of one run, which is played if it is missing and the limit allows."""
    label = "-".join("".join(c if c.isalnum() else " " for c in f"{rule} {name} {options}").split())
    path = arguments.out / label / "summary.json"
    if path.exists() and (found := json.loads(path.read_text()))["status"] == "finished":
        return found
    if arguments.limit == 0:
        return None
    arguments.limit -= 1
    defence = {"rule": rule} | ({"f": ATTACKERS} if "f" in rules.RULES[rule].model_fields else {})
    attack = {"name": name, "nodes": ATTACKERS} | tomllib.loads(f"options = {{{options}}}")["options"]
    changes = {"data.root": arguments.data, "defence": defence, "attack": [attack] if name else []}
    shutil.rmtree(path.parent, ignore_errors=True)
    return launch.run(load(COMPACT, changes | {"evaluation.every": 50}), path.parent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="~/data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=-1, help="play at most this many runs")
    arguments = parser.parse_args()
    print(
        "| Attack | Options | Rule | No attack | Attacked | Targeted score | Seconds |\n" + "|---" * 7 + "|"
    )
    for name, options, rule in CASES:
        clean, hit = summary(arguments, rule), summary(arguments, rule, name, options)
        if clean and hit:
            scores = [f"{key} {hit[key]:.1%}" for key in ("source-recall", "backdoor-success") if key in hit]
            cells = [f"`{name}`", options, rule, f"{clean['accuracy']:.1%}", f"{hit['accuracy']:.1%}"]
            print("|", " | ".join([*cells, "".join(scores), f"{hit['seconds']:.0f}"]), "|")


if __name__ == "__main__":
    main()
