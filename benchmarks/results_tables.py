"""Fills the tables of docs/results.md from the CSV files in docs/results.

    python -m benchmarks.results_tables

The page gives each table's rows, columns and published figures. Every other cell is computed here.
"""

import csv
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"

Row = list[str]
Filler = Callable[[Row, Row], Row]
"""From a table's header and one of its rows, that row's cells after the first."""


@cache
def runs(file: str) -> list[dict[str, str]]:
    with (DOCS / "results" / f"{file}.csv").open(encoding="utf-8-sig", newline="") as source:
        return list(csv.DictReader(source))


def percent(file: str, where: dict[str, str], score: str = "accuracy") -> float:
    """The `score` of the one run that matches `where`, by default of seed 0."""
    wanted = ({"seed": "0"} | where).items()
    (run,) = (run for run in runs(file) if all(({"seed": "0"} | run)[key] == value for key, value in wanted))
    return 100 * float(run[score])


def crossed(file: str, down: str, across: str) -> Filler:
    """A table of accuracies, with the values of `down` as its rows and those of `across` as its columns."""
    return lambda header, row: [
        f"{percent(file, {down: row[0], across: as_in_csv(column)}):.1f}" for column in header[1:]
    ]


def as_in_csv(column: str) -> str:
    return f"{float(column[:-1]) / 100:g}" if column.endswith("%") else column


@cache
def under_attack(rule: str) -> dict[str, float]:
    attacks = {run["attack"] for run in runs("compact-attacks")} - {"none"}
    return {attack: percent("compact-attacks", {"defence": rule, "attack": attack}) for attack in attacks}


def worst_attack(rule: str) -> str:
    return min((accuracies := under_attack(rule)), key=accuracies.__getitem__)


def worst_cases(_: Row, row: Row) -> Row:
    clean = percent("compact-attacks", {"defence": "FedAvg", "attack": "none"})
    where = {"defence": row[0], "attack": worst_attack(row[0])}
    seeds = [percent("compact-attacks", where | {"seed": seed}) for seed in "012"]
    withstood = sum(accuracy >= clean - 3 for accuracy in under_attack(row[0]).values())
    listed = ", ".join(f"{accuracy:.1f}" for accuracy in seeds)
    return [str(withstood), where["attack"], listed, f"−{clean - seeds[0]:.1f}", *row[5:]]


def every_attack(header: Row, row: Row) -> Row:
    cells = zip(header[1:], crossed("compact-attacks", "attack", "defence")(header, row), strict=True)
    return [f"**{cell}**" if worst_attack(rule) == row[0] else cell for rule, cell in cells]


def best_and_final(file: str, rule: str, q: str) -> Row:
    where = {"defence": rule, "data.q": q}
    return [f"{percent(file, where, score):.2f}" for score in ("best-accuracy", "accuracy")]


def no_attack(_: Row, row: Row) -> Row:
    iid, skewed = (best_and_final("mnist-no-attack", row[0], q) for q in ("0.1", "0.5"))
    return [row[1], *iid, row[4], *skewed]


def plain_network(_: Row, row: Row) -> Row:
    return [*row[1:3], *best_and_final("mnist-plain-network", row[0], row[1])]


def fedstellar(_: Row, row: Row) -> Row:
    scores = (percent("fedstellar", {"case": row[0]}, score) for score in ("accuracy", "recall-of-1"))
    return [*(f"{score:.1f}" for score in scores), row[3]]


def flips(header: Row, row: Row) -> Row:
    """The file lacks each class's recall without attack, so that column comes from `class_recall`."""
    cells = [row[1]]
    for share, cell in zip(header[2:], row[2:], strict=True):
        where = {"attack": row[0], "attack.nodes": as_in_csv(share)}
        lost = float(row[1]) - percent("fashion-mnist-flips", where, "source-recall-last-10")
        cells.append(f"{lost:.1f} {cell.split()[1]}")
    return cells


TABLES: dict[str, list[Filler]] = {
    "Each rule's worst case": [worst_cases],
    "Every attack": [every_attack],
    "The other rules": [crossed("compact-other-rules", "defence", "attack")],
    "More attackers, and more skew": [
        crossed("compact-share", "defence", "share"),
        crossed("compact-skew", "defence", "data.q"),
    ],
    "FLGuard's MNIST table without attack, at full size": [no_attack, plain_network],
    "CIFAR-10, shortened": [crossed("cifar10-short", "defence", "attack")],
    "By writer, shortened": [crossed("by-writer", "defence", "attack")],
    "FedStellar, centralized": [fedstellar],
    "Targeted label flips on Fashion-MNIST": [flips],
}
"""By heading, what fills each table under it."""


def filled(page: str) -> str:
    """`page` with the measured cells of all `TABLES` computed afresh."""
    parts = re.split(r"(?m)^(#+ .*)$", page)
    places = {heading.lstrip("# "): 2 * (index + 1) for index, heading in enumerate(parts[1::2])}
    for heading, fillers in TABLES.items():
        tables = re.findall(r"(?m)(?:^\|.*\n)+", parts[places[heading]])
        for table, fill in zip(tables, fillers, strict=True):
            parts[places[heading]] = parts[places[heading]].replace(table, filled_table(table, fill))
    return "".join(parts)


def filled_table(table: str, fill: Filler) -> str:
    lines = table.splitlines(keepends=True)
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return "".join([*lines[:2], *(f"| {' | '.join([row[0], *fill(header, row)])} |\n" for row in rows)])


if __name__ == "__main__":
    file = DOCS / "results.md"
    file.write_text(filled(file.read_text("utf-8")), "utf-8")
