"""Each backdoor against FedAvg: its success, that of its control, and how much is left after the attack.

python benchmarks/attacks_backdoors.py --data ~/data
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from hedgerow.experiments import launch
from hedgerow.experiments.sweep.worker import log_errors_only
from hedgerow.record import read_run
from hedgerow.scenario import Scenario

FIRST, LAST, ROUNDS = 6, 15, 30
CASES = {
    "`backdoor`": {"name": "backdoor"},
    "`backdoor`, faint": {"name": "backdoor", "trigger": "noise", "size": "whole", "opacity": 0.1},
    **{
        f"`{name}`": {"name": name}
        for name in ("dba", "neurotoxin", "projected-backdoor", "layer-wise", "a3fl")
    },
    "`a3fl`, cheap": {"name": "a3fl", "unlearning": 0},
}


def played(data, attack, rounds):
    table = {
        "rounds": rounds,
        "federation": {"nodes": 20},
        "data": {"name": "mnist", "root": data, "pool": 2, "partition": "dirichlet", "alpha": 0.5},
        "model": {"hidden": [64]},
        "defence": {"rule": "fedavg"},
        "attack": [attack | {"nodes": 4, "rounds": f"{FIRST}-{LAST}"}],
        "evaluation": {"every": LAST if attack.get("control") else 1},
    }
    with TemporaryDirectory() as folder:
        launch.run(Scenario.parse(table), Path(folder))
        return read_run(Path(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="~/data")
    data = parser.parse_args().data
    log_errors_only()
    print(
        f"| Attack | Accuracy | Success | Control | Success in round {ROUNDS} | Lifespan |\n"
        + "|---" * 6
        + "|"
    )
    for label, attack in CASES.items():
        run, control = played(data, attack, ROUNDS), played(data, attack | {"control": True}, LAST)
        lines, life = (run.rounds[LAST - 1], control.rounds[-1], run.rounds[-1]), run.summary["backdoor"]
        shares = lines[0]["accuracy"], *(line["backdoor-success"] for line in lines)
        lifespan = f"{life['lifespan']}{'' if life['faded'] else ' or more'}"
        print("|", " | ".join((label, *(f"{share:.1%}" for share in shares), lifespan)), "|", flush=True)


if __name__ == "__main__":
    main()
