"""The command that uses a run's model on new data."""

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.common.errors import SettingError
from hedgerow.common.text import plural

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's directory.")],
    inputs: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A table, a .npz file, an image or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use the model that this node ends with, such as its own."),
    ] = None,
) -> None:
    """Predict a label for each sample, with a run's final model."""
    from hedgerow.record.reading import read_summary
    from hedgerow.tasks.settings import existing

    read_summary(run)  # These two fail sooner than torch loads.
    existing(str(inputs))
    if out.exists() and out.samefile(inputs):
        raise SettingError(f"--out would write over the input, {inputs}")
    if out.suffix.lower() not in (".csv", ".txt", ""):
        raise SettingError(f"predictions are written as CSV, so name the file {out.with_suffix('.csv')}")

    from hedgerow.prediction import load_model

    count = load_model(run, node).write(inputs, out)
    print(f"{plural(count, 'prediction')}: {out.absolute()}")
