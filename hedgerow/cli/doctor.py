"""The command that finds out why a machine cannot take part."""

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.deploying import Data
from hedgerow.cli.terminal import SetOption, parse_changes
from hedgerow.common.errors import SettingError
from hedgerow.common.text import plural

app = typer.Typer()

COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@app.command()
def doctor(
    folder: Annotated[Path | None, typer.Argument(metavar="[KIT]", help="This machine's kit.")] = None,
    data: Data = None,
    changes: SetOption = None,
    stay: Annotated[bool, typer.Option("--stay", help="The server stays, and takes submitted jobs.")] = False,
) -> None:
    """Check this machine and its kit, and say how to fix each fault."""
    if folder is None and (data or changes or stay):
        raise SettingError("--data, --set and --stay apply to a kit; name one")

    from hedgerow.doctor import examine

    faults = 0
    for finding in examine(folder, parse_changes(changes) if changes else None, data, stay):
        status = typer.style(f"{finding.status:<8}", fg=COLOURS[finding.status])
        typer.echo(f"{status} {finding.topic:<12} {finding.text}".replace("\n", "\n" + " " * 22))
        faults += finding.failed
    typer.echo(f"{plural(faults, 'fault') if faults else 'No faults'} found.")
    raise typer.Exit(1 if faults else 0)
