"""Commands that an operator gives to a standing server: submit, status, cancel, fetch and vouch."""

import json
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.cli.progress import conclusion, progress
from hedgerow.cli.reporting import report
from hedgerow.cli.terminal import SetOption, parse_changes, starting
from hedgerow.common.errors import HedgerowError

if TYPE_CHECKING:
    from hedgerow.federation.operator import Operator
    from hedgerow.scenario import Scenario

app = typer.Typer()

OperatorKit = Annotated[Path, typer.Option("--kit", metavar="KIT", help="The operator's kit: KITS/operator.")]
JobId = Annotated[
    int, typer.Argument(metavar="ID", help="The job's number, as `submit` and `status` show it.")
]


@app.command()
def submit(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A scenario file, or a sweep file.")],
    kit: OperatorKit,
    out: Annotated[Path | None, typer.Option(help="Follow the job, and fetch its results here.")] = None,
    changes: SetOption = None,
) -> None:
    """Sign a job, and queue it on a server that was started with --stay."""
    operator = load_operator(kit)

    from hedgerow.experiments.submitting import submit_file
    from hedgerow.record.folders import check_vacant

    if out:
        check_vacant(out)
    number, scenario = submit_file(operator, job, parse_changes(changes))
    print(f"Job {number} is queued.", flush=True)
    if out:
        try:
            ended = _follow(operator, number, scenario)
        except KeyboardInterrupt:
            print(f"Job {number} goes on; see `hedgerow status`, `fetch` and `cancel`.")
            raise
        _collect(operator, ended, out)


@app.command()
def status(
    kit: OperatorKit, as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False
) -> None:
    """Show a server's nodes, its queue, and the running job's progress."""
    from hedgerow.cli.status import describe

    found = load_operator(kit).status()
    print(json.dumps(found, indent=1) if as_json else describe(found))


@app.command()
def cancel(job: JobId, kit: OperatorKit) -> None:
    """Take a job out of the queue, or stop it."""
    load_operator(kit).cancel(job)
    print(f"Job {job} is cancelled.")


@app.command()
def fetch(
    job: JobId, kit: OperatorKit, out: Annotated[Path, typer.Option(help="A new folder for the results.")]
) -> None:
    """Copy the run directory, or the sweep directory, of a job that has ended."""
    load_operator(kit).fetch(job, out)
    print(f"Job {job} is in {out}.")
    report(out)


@app.command()
def vouch(
    name: Annotated[str, typer.Argument(metavar="NODE", help="A node's name.")],
    kit: OperatorKit,
    lift: Annotated[bool, typer.Option("--lift", help="Stop trusting it.")] = False,
) -> None:
    """Have Sieve trust a node in every job, however its data differs. Its updates are still screened."""
    load_operator(kit).vouch(name, lift)
    if lift:
        print(f"From the next round {name} is judged as any other, unless a job lists it in defence.trusted.")
    else:
        print(
            f"From the next round {name} is trusted, in every job whose rule takes `trusted`, as Sieve does."
        )


@starting()
def load_operator(folder: Path) -> "Operator":
    from hedgerow.federation.operator import Operator

    return Operator.load(folder)


def _follow(operator: "Operator", number: int, scenario: "Scenario | None") -> dict[str, Any]:
    """Show the progress of a job's `scenario`, or of a sweep, and return its entry once it has ended."""
    with progress(scenario.rounds, scenario.scores) if scenario else nullcontext(lambda _: None) as show:
        return operator.follow(number, show, lambda news: print(news, flush=True))


def _collect(operator: "Operator", job: dict[str, Any], out: Path) -> None:
    from hedgerow.record.reading import SUMMARY, read_summary

    if job["status"] != "finished":
        with suppress(HedgerowError):  # it may have no results
            operator.fetch(job["id"], out)
            report(out)
        raise HedgerowError(
            f"job {job['id']} {job['status']}" + (f": {job['error']}" if job["error"] else "")
        )
    operator.fetch(job["id"], out)
    if (out / SUMMARY).exists():
        print(conclusion(read_summary(out)))
    report(out)
