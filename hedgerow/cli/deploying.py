"""Commands for a federation on separate machines."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hedgerow.cli.running import watch
from hedgerow.cli.terminal import SetOption, as_a_service, load_scenario, parse_changes, starting
from hedgerow.common.names import node_name

if TYPE_CHECKING:
    from hedgerow.federation.kit import Kit, KitRole

app = typer.Typer()

KitFolder = Annotated[Path, typer.Argument(metavar="KIT", help="This machine's kit.")]
Out = Annotated[Path | None, typer.Option(help="The run directory. By default KIT/run.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="Where this machine's data is.")]
AcceptCode = Annotated[bool, typer.Option("--accept-code", help="Run the code that signed jobs carry.")]


@app.command()
def provision(
    scenario: Annotated[Path, typer.Argument(help="The scenario file.")],
    out: Annotated[Path, typer.Option(help="A new folder for the kits.")],
    changes: SetOption = None,
    accept_code: AcceptCode = False,
) -> None:
    """Make a private CA, a kit for each machine, and one for the operator."""
    loaded = load_scenario(scenario, changes)

    from hedgerow.federation import KitSet
    from hedgerow.federation.data_description import described
    from hedgerow.federation.targets import TARGETS

    KitSet.provision(described(loaded), out, accept_code=accept_code)
    network = loaded.network
    if loaded.federation.has_peers:
        for node in loaded.graph.members:
            kit, address = out / node_name(node), network.peer(node)
            print(f"Copy {kit} to the machine at {address}, and run `hedgerow peer KIT`.")
    else:
        print(f"Copy {out / 'server'} to the machine at {network.server}, and run `hedgerow server KIT`.")
        print(f"Copy each {out / 'node-N'} to one client, and run `hedgerow client KIT`.")
        print(
            f"Keep {out / 'operator'} to yourself: with it you submit jobs to `hedgerow server KIT --stay`."
        )
    print(f"Give {out / TARGETS} to Prometheus: it lists what to scrape.")
    print(f"Keep {out / 'authority'} to yourself: it can issue certificates.")


@app.command()
def server(
    folder: KitFolder,
    out: Annotated[Path | None, typer.Option(help="By default KIT/run, or with --stay, KIT/jobs.")] = None,
    data: Data = None,
    changes: SetOption = None,
    stay: Annotated[bool, typer.Option("--stay", help="Run submitted jobs, and wait for more.")] = False,
) -> None:
    """Run a federation's server. It resumes an unfinished run, or its queue, by itself."""
    with as_a_service():
        kit = _kit(folder, "server", changes, data)

        from hedgerow.server import serve, standing

        if stay:
            kit.warn_of_overruled_changes()
            standing.stay(kit, out or folder / "jobs")
        else:
            directory = out or folder / "run"
            watch(kit.scenario, directory, lambda show: serve(kit, directory, [show]))


@app.command()
def client(folder: KitFolder, data: Data = None, changes: SetOption = None) -> None:
    """Run one of a federation's clients. It reconnects by itself."""
    with as_a_service():
        kit = _kit(folder, "client", changes, data)
        kit.warn_of_overruled_changes()

        from hedgerow.client.loop import run_client

        run_client(kit)


@app.command()
def peer(folder: KitFolder, out: Out = None, data: Data = None, changes: SetOption = None) -> None:
    """Run one of a federation's peers. It reconnects, and resumes an unfinished run, by itself."""
    with as_a_service():
        kit = _kit(folder, "peer", changes, data)

        from hedgerow.peers.runner import run_peer

        directory = out or folder / "run"
        watch(kit.scenario, directory, lambda show: run_peer(kit, directory, [show]))


@starting()
def _kit(folder: Path, role: "KitRole", changes: list[str] | None, data: str | None) -> "Kit":
    from hedgerow.federation import Kit

    return Kit.load(folder, role, parse_changes(changes), data)
