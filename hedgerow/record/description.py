"""data.json: what a run's model takes and gives, so that the model can be used without the data."""

import json
from pathlib import Path

from hedgerow.common.errors import SettingError
from hedgerow.common.files import write_atomically
from hedgerow.record.folders import damage_to
from hedgerow.tasks.description import Description
from hedgerow.tasks.functions import source_files
from hedgerow.tasks.settings import ModelSettings

DESCRIPTION, CODE = "data.json", "code"


def read_description(run: Path) -> Description | None:
    """None for a run that was written before runs kept one."""
    if not (run / DESCRIPTION).exists():
        return None
    with damage_to(run / DESCRIPTION):
        return Description.parse(json.loads((run / DESCRIPTION).read_bytes()))


def write_description(run: Path, description: Description, model: ModelSettings) -> None:
    """Store `description`, with the code that defines a user's own model."""
    write_atomically(run / DESCRIPTION, json.dumps(description.table(), indent=1).encode() + b"\n")
    for path, source in source_files(model.name, model.code).items():
        write_atomically(run / CODE / path, source.read_bytes())


def check_description(run: Path, description: Description) -> None:
    """Refuse to go on with `run` if its model's inputs or outputs would now mean something else."""
    before = read_description(run)
    if before and (key := before.difference(description)):
        raise SettingError(
            f"the data no longer gives the data.{key} that {run} was trained with; state it as it is in"
            f" {run / DESCRIPTION}, or choose another folder"
        )
    if not before and description.left_out:
        raise SettingError(
            f"{run} was also trained on {', '.join(description.left_out):.200}, which would now be left out;"
            " to go on, list all its inputs in data.features, in the table's order"
        )
    if not before and (column := next(iter(description.categories or ()), None)):
        raise SettingError(
            f"{run} was trained on {column!r:.80} as a number, and it would now be categories;"
            " to go on, give that column any value in data.fill"
        )
