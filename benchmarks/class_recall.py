"""The recalls in docs/results.md that a sweep's own CSV export lacks, from the sweep's directory.

    python -m benchmarks.class_recall DIR

For each cell it prints the final model's recall of every class and, under a targeted attack, the mean recall
of the source class over the last 10 rounds.
"""

import csv
import sys
from pathlib import Path
from statistics import fmean

from hedgerow.record import read_run
from hedgerow.record.sweeps import read_sweep


def recalls(path: Path) -> dict[str, float]:
    run = read_run(path)
    rows = enumerate(zip(run.summary["classes"], run.summary["confusion"], strict=True))
    found = {f"recall-of-{name}": counts[index] / sum(counts) for index, (name, counts) in rows}
    if last := [line["source-recall"] for line in run.rounds[-10:] if "source-recall" in line]:
        found["source-recall-last-10"] = fmean(last)
    return {name: round(value, 4) for name, value in found.items()}


if __name__ == "__main__":
    cells = [cell for cell in read_sweep(Path(sys.argv[1])).cells if cell.path and cell.status == "done"]
    table = [cell.labels | recalls(cell.path) for cell in cells]
    writer = csv.DictWriter(sys.stdout, list(dict.fromkeys(key for row in table for key in row)))
    writer.writeheader()
    writer.writerows(table)
