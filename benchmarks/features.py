"""The milliseconds of a round with each feature, in one process, over gRPC and among peers.

python -m benchmarks.features [FEATURE ...]

Five nodes train a network on the digits or on a table, and then one with ten times the weights. Each figure
is the median round but the first, by the run's own record, so run it on an idle machine.
"""

import logging
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from hedgerow.common.errors import SettingError
from hedgerow.experiments.launch import run
from hedgerow.record import read_run
from hedgerow.scenario import build

BASE = {"rounds": 8, "federation": {"nodes": 5}}
HIDDEN = [256, 128], [900, 500]
INTERFACES = ("local", "centralized"), ("processes", "centralized"), ("local", "decentralized")
FEATURES = {
    "none": {},
    "table": {"data.name": "table.csv", "data.task": "regression", "evaluation.by": "clients"},
    "bits": {"network.bits": 2},
    "wait-for": {"network.wait-for": 0.8},
    "backdoor": {"attack": [{"name": "neurotoxin", "nodes": 1}]},
}


def write_table(file):
    """As many rows and inputs as the digits have."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1800, 36)).round(3)).add_prefix("x")
    table.assign(ward=random.choice(list("abcdefghijklmnopqrst"), 1800), target=table["x0"]).to_csv(
        file, index=False
    )


def milliseconds(folder, changes, runtime):
    try:
        scenario = build(BASE, folder, changes)
    except SettingError:  # peers have no server to wait
        return "–"
    with TemporaryDirectory() as out:
        run(scenario, Path(out), runtime=runtime)
        return f"{1000 * median(line['seconds'] for line in read_run(Path(out)).rounds[1:]):.0f}"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as scratch:
        write_table(Path(scratch, "table.csv"))
        for name in sys.argv[1:] or FEATURES:
            cells = (
                "; ".join(
                    milliseconds(
                        Path(scratch),
                        FEATURES[name] | {"model.hidden": hidden, "federation.mode": mode},
                        runtime,
                    )
                    for hidden in HIDDEN
                )
                for runtime, mode in INTERFACES
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
