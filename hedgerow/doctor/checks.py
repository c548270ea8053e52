"""The doctor's checks, in order. One is left out where an earlier fault would make it fail too."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hedgerow.common.errors import HedgerowError
from hedgerow.doctor import machine
from hedgerow.doctor.findings import Finding


def examine(
    folder: Path | None = None,
    changes: Mapping[str, Any] | None = None,
    data: str | None = None,
    stay: bool = False,
) -> Iterator[Finding]:
    """Check this machine, and the kit in `folder` as it would be run with `changes` and `data`.

    With `stay`, its server takes submitted jobs, so the kit's own job is not checked.
    """
    yield machine.python()
    yield (packages := machine.packages())
    yield (torch := machine.torch())
    yield machine.memory()
    yield from machine.clock()
    if folder is None or packages.failed:
        return

    from hedgerow.doctor import kits, reach
    from hedgerow.federation import Kit

    try:
        kit = Kit.load(folder, None, changes, data)
    except HedgerowError as error:
        yield Finding("fault", "kit", str(error))
        return
    if stay and kit.manifest.role == "peer":
        yield Finding("fault", "kit", "--stay is for a federation with a server, and this is a peer's kit")
    yield kits.storage(kit)
    yield (certificate := kits.certificate(kit))
    if certificate.failed:
        return
    yield from kits.key_permissions(kit)
    if kit.manifest.role == "operator":
        yield reach.standing_server(kit)
        return
    yield from kits.roster(kit, stay)
    yield from kits.permissions(kit)
    if not torch.failed:
        yield kits.data(kit, stay)
    yield from reach.ports(kit)
    yield from reach.links(kit)
