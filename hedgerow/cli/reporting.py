"""The command that writes reports."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(directory: Annotated[Path, typer.Argument(help="A run directory.")]) -> None:
    """Write a run's report.html."""
    from hedgerow.reports import write_report

    print(f"Report: {write_report(directory).absolute()}")
