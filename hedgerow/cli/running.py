"""Commands that run a whole federation on this machine."""

import time
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.cli.progress import conclusion, progress
from hedgerow.cli.reporting import report
from hedgerow.cli.terminal import SetOption, load_scenario
from hedgerow.common.errors import DivergedError

if TYPE_CHECKING:
    from hedgerow.scenario import Scenario

app = typer.Typer()


class RuntimeChoice(StrEnum):
    local = "local"
    processes = "processes"


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="By default a new folder under runs/.")] = None,
) -> None:
    """Watch an attack ruin FedAvg, and fail against the default defence."""
    out = out or Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    scenario = Path(__file__).with_name("demo.toml")
    print("Ten client processes learn handwritten digits over gRPC and TLS. Two of them send nonsense.")
    print("\n== Plain FedAvg ==")
    run(
        scenario,
        out / "fedavg",
        RuntimeChoice.processes,
        ["defence.rule=fedavg", "title=Demo: FedAvg under attack"],
    )
    print("\n== Hedgerow's default defence ==")
    run(scenario, out / "robust", RuntimeChoice.processes)


@app.command()
def run(
    scenario: Annotated[Path, typer.Argument(help="The scenario file.")],
    out: Annotated[Path, typer.Option(help="The run directory to write.")],
    runtime: Annotated[
        RuntimeChoice, typer.Option(help="One process, or one for each node over gRPC.")
    ] = RuntimeChoice.local,
    changes: SetOption = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume the run in --out.")] = False,
) -> None:
    """Run a scenario on this machine."""
    loaded = load_scenario(scenario, changes)
    loaded.data.check_present()
    if runtime is RuntimeChoice.processes:
        from hedgerow.experiments.processes import check_count

        check_count(loaded.federation.nodes)

    from hedgerow.experiments import launch

    where: Any = runtime.value
    watch(
        loaded,
        out,
        lambda show: launch.run(loaded, out, runtime=where, resume=resume, observers=[show]),
    )


@app.command()
def rollback(
    directory: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory that is not in use.")],
    target: Annotated[
        str | None, typer.Argument(metavar="[ROUND|best]", help="Without it, list what the run keeps.")
    ] = None,
) -> None:
    """Take a run back to its best model, or to an earlier round."""
    from hedgerow.record.reading import MODEL, read_scenario
    from hedgerow.record.rollback import best_of, restore_points, roll_back

    if target is None:
        points = restore_points(directory)
        print(f"{directory} can be rolled back to:" if points else f"{directory} has no checkpoint yet.")
        for point in points:
            print(f"  {point}{'  (best)' * (point == best_of(points))}")
        return
    point, backup = roll_back(directory, target)
    print(f"{directory} is now at {point}, as is its {MODEL}.")
    if "app" not in read_scenario(directory):
        print("To train on, resume it, or give it to a new job as model.weights.")
    print(f"The run as it was is kept in {backup}.")
    report(directory)


def watch(scenario: "Scenario", out: Path, start: Callable[[Any], dict[str, Any]]) -> None:
    """Call `start` with an observer, show the progress and the conclusion, and write the report."""
    try:
        with progress(scenario.rounds, scenario.scores) as show:
            summary = start(show)
    except DivergedError as error:
        report(out)
        raise DivergedError(f"{error}\n`hedgerow rollback {out}` lists the earlier models") from None
    print(conclusion(summary))
    report(out)
