"""Commands that change who takes part: `kits`, on the operator's machine, and `join`, on a device."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hedgerow.cli.deploying import AcceptCode, Data
from hedgerow.cli.operating import load_operator
from hedgerow.cli.terminal import starting
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import OPERATOR, SERVER

if TYPE_CHECKING:
    from hedgerow.federation.provisioning import KitSet

app = typer.Typer()
kits_app = typer.Typer(help="Invite, add, renew, quarantine or revoke a node.", no_args_is_help=True)
app.add_typer(kits_app, name="kits")

KitsFolder = Annotated[Path, typer.Argument(metavar="KITS", help="The folder that `provision` made.")]
AnyKits = Annotated[
    Path, typer.Argument(metavar="KITS", help="The folder that `provision` made, or its operator's kit.")
]
NodeArgument = Annotated[str, typer.Argument(help="A node's name.")]


@app.command()
def join(
    token: Annotated[
        str, typer.Argument(help="What `kits invite` printed, or - to read it from standard input.")
    ],
    out: Annotated[Path, typer.Option(metavar="KIT", help="A new folder for this device's kit.")],
    data: Data = None,
    accept_code: AcceptCode = False,
    proxy: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="An HTTP proxy to connect through.")
    ] = None,
) -> None:
    """Join a federation. This device's key is made here, and never leaves."""
    with starting():
        from hedgerow.federation import invitations
        from hedgerow.scenario.files import LONGEST

    parsed = invitations.Token.parse(sys.stdin.read(LONGEST) if token == "-" else token)
    kit = invitations.join(parsed, out, accept_code=accept_code, data=data, proxy=proxy)
    print(f"Joined {kit.scenario.network.server} as {parsed.name}. Now run `hedgerow client {out}`.")
    if not (kit.data or kit.stated.data.named):  # the token chose the place, and its holder cannot read it
        print(f"Jobs may read {kit.stated.data.name} on this machine; `--data PATH` chooses another place.")


@kits_app.command()
def invite(
    folder: KitsFolder,
    name: Annotated[
        str | None, typer.Argument(help="A node whose place it takes. By default a new one.")
    ] = None,
    hours: Annotated[float, typer.Option(min=0, max=24 * 365, help="How long the token lasts.")] = 24,
) -> None:
    """Print a token with which one device can join, once."""
    print(token := _kits(folder).invite(name, hours))
    advice = f"It lasts {hours:g} h, and whoever uses it first becomes {token.name}."
    print(f"On the device, run `hedgerow join TOKEN --out KIT`. {advice}", file=sys.stderr)


@kits_app.command()
def add(folder: KitsFolder, accept_code: AcceptCode = False) -> None:
    """Make a kit for one more node, to be copied to it."""
    kits = _kits(folder)
    print(f"Copy {folder / kits.add(accept_code)} to the new machine. {_hand_over_roster(kits)}")


@kits_app.command()
def renew(
    folder: KitsFolder, name: Annotated[str, typer.Argument(help="A node's name, server or operator.")]
) -> None:
    """Give a machine, or the operator, a new key and certificate."""
    (kits := _kits(folder)).renew(name)
    if name == OPERATOR:
        print(f"{folder / name} is ready. Once it has been used, the server refuses any earlier one.")
    elif name == SERVER:
        print(f"Copy node.key and node.crt from {folder / name} into the server's kit, and restart it.")
    else:
        print(f"{_hand_over_roster(kits)} Then copy {folder / name} over its old kit, and restart it.")


@kits_app.command()
def revoke(folder: AnyKits, name: NodeArgument) -> None:
    """Disconnect a node at once, and refuse its certificates."""
    from hedgerow.federation.kit import AUTHORITY

    kits = _kits(folder) if (folder / AUTHORITY).is_dir() else None
    has_key_from_here = kits is not None and kits.revoke(name)
    try:
        if kits and kits.scenario.federation.has_peers:
            raise HedgerowError("peers have no server to tell")
        was_enrolled = load_operator(folder).revoke(name)
    except HedgerowError as error:
        if not (kits and has_key_from_here):
            raise HedgerowError(f"{name} is not revoked, since the server was not told: {error}") from None
        print(f"{name} is revoked once the new roster is in place ({error}). {_hand_over_roster(kits)}")
    else:
        print(f"{name} is revoked." if was_enrolled else f"No {name} has joined. Any token for it is void.")


@kits_app.command()
def quarantine(
    folder: AnyKits,
    name: NodeArgument,
    lift: Annotated[bool, typer.Option("--lift", help="End its quarantine.")] = False,
) -> None:
    """Send a node no more models or jobs. It keeps its kit, and stays connected."""
    load_operator(folder).quarantine(name, lift)
    print(f"{name} takes part again." if lift else f"{name} is in quarantine.")


@starting()
def _kits(folder: Path) -> "KitSet":
    from hedgerow.federation import KitSet

    return KitSet.load(folder)


def _hand_over_roster(kits: "KitSet") -> str:
    holder = "every peer" if kits.scenario.federation.has_peers else "the server"
    return f"Copy {kits.roster_file} into {holder}'s kit; it needs no restart."
