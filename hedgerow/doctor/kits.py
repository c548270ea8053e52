"""Checks of a kit: its folder, its credentials and its data."""

import os
import shlex
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from hedgerow.common.errors import HedgerowError
from hedgerow.common.paths import expanded
from hedgerow.common.platforms import IS_WINDOWS
from hedgerow.common.text import plural
from hedgerow.doctor.findings import Finding
from hedgerow.doctor.trial import trial
from hedgerow.federation.enrolment import Enrolment
from hedgerow.federation.kit import ISSUER, MANIFEST, Kit
from hedgerow.jobs.apps import AppFactory, factory_for
from hedgerow.network.certificates import EXPIRY_NOTICE
from hedgerow.network.grid import node_context
from hedgerow.peers.quorum import quorum
from hedgerow.tasks.compute import prepare_torch

LEAST_DISK = 200e6


def storage(kit: Kit) -> Finding:
    """Whether the kit's folder can take checkpoints, jobs and renewed certificates."""
    folder, free = kit.folder, shutil.disk_usage(kit.folder).free
    if not os.access(folder, os.W_OK):
        return Finding("warning", "kit", f"this user cannot keep state in {folder}; make them its owner")
    if free < LEAST_DISK:
        return Finding("warning", "kit", f"{folder} has {free / 1e6:.0f} MB for checkpoints; make room")
    return Finding("ok", "kit", f"the {kit.manifest.role}'s, with {free / 1e9:.1f} GB of disk free")


def certificate(kit: Kit) -> Finding:
    """Whether the kit's key and certificates work now, and will for some weeks."""
    credentials = kit.credentials
    try:
        credentials.check()
    except HedgerowError as error:
        return Finding("fault", "certificate", str(error))
    end = credentials.certificate.not_valid_after_utc
    text = f"{credentials.name}, valid until {end:%F}"
    if end - datetime.now(UTC) < EXPIRY_NOTICE:
        return Finding("warning", "certificate", f"{text}; run `hedgerow kits renew KITS {credentials.name}`")
    return Finding("ok", "certificate", text)


def key_permissions(kit: Kit) -> Iterator[Finding]:
    """Whether others can read its secrets. Copying a kit, by memory stick above all, can lose permissions."""
    if IS_WINDOWS or not kit.folder.stat().st_mode & 0o011:  # on Windows, a file's mode says nothing of it
        return
    secrets = (kit.credentials.key_file, kit.folder / MANIFEST, *kit.folder.glob(f"{ISSUER}/*.key"))
    if exposed := [str(path) for path in secrets if path.stat().st_mode & 0o077]:
        yield Finding("warning", "key", f"other users can read it; run `chmod 600 {shlex.join(exposed)}`")


def roster(kit: Kit, stay: bool = False) -> Iterator[Finding]:
    """Whether a server or a peer has enough nodes on its roster to train."""
    if kit.manifest.role != "client":
        try:
            count = _clients(kit, stay) if kit.manifest.role == "server" else _sources(kit)
        except HedgerowError as error:
            yield Finding("fault", "roster", str(error))
        else:
            yield Finding("ok", "roster", f"it may hear from {plural(count, 'node')}")


def permissions(kit: Kit) -> Iterator[Finding]:
    """What code a signed job may make this machine run."""
    manifest = kit.manifest
    if manifest.role != "peer":
        allowed = ", ".join(("only the code in this kit", *(manifest.functions or ())))
        yield Finding("ok", "jobs", f"they may run {'any code' if manifest.accept_code else allowed}")


def _clients(kit: Kit, stay: bool) -> int:
    count = len(Enrolment(kit).nodes())
    if not stay:
        kit.scenario.defence.check(_check_quorum(count, kit.scenario.network.quorum or 1, "add"))
    return count


def _sources(kit: Kit) -> int:
    roster, graph = kit.roster(), kit.scenario.graph
    roster.admit(kit.credentials.certificate)  # or the roster is another federation's, or out of date
    heard = set(graph.sources.get(kit.node) or graph.readers(kit.node)).intersection(roster.nodes())
    return _check_quorum(len(heard), quorum(kit.scenario, kit.node), "renew")


def _check_quorum(count: int, needed: int, command: str) -> int:
    if count < needed:
        raise HedgerowError(
            f"{count} nodes, for a quorum of {needed}; run `hedgerow kits {command}`, or lower network.quorum"
        )
    return count


def data(kit: Kit, stay: bool = False) -> Finding:
    """Whether this machine's data is there, and whether the kit's own job loads on it."""
    try:
        kit.check_data_is_present()
    except HedgerowError as error:
        return Finding("fault", "data", str(error))
    advice = "fix the code that the scenario names, or give --data"
    found = None if stay else trial("data", partial(_load, kit), advice)
    # A token does not hold the whole of a job, and a path in kit.toml is for the jobs that will be submitted.
    takes_jobs = kit.credentials.issuer_file.exists() or (kit.data and kit.data == kit.manifest.data)
    if found and not (found.failed and takes_jobs):
        return found
    if kit.data and (place := expanded(kit.data)).exists() and not os.access(place, os.R_OK):
        return Finding("fault", "data", f"this user cannot read {place}")
    held = f"{kit.data} is there" if kit.data else "it has none of its own"
    if found and (not kit.data or kit.scenario != kit.stated):
        return Finding(
            "warning", "data", f"only submitted jobs can run, as the kit's own fails: {found.text}"
        )
    return Finding("ok", "data", f"{held}; each submitted job says what to read")


def _load(kit: Kit) -> Finding:
    """Do what the machine does as the kit's own job starts."""
    kit.check_data_is_used()
    scenario, factory = kit.scenario, factory_for(kit.scenario)
    if isinstance(factory, AppFactory):
        (factory.server_app if kit.manifest.role == "server" else factory.preload)()
        return Finding("ok", "data", "the app loads, and finds its own data")
    prepare_torch(scenario.device, scenario.threads)
    if kit.manifest.role == "server":
        from hedgerow.server import Coordinator  # it loads torch, which only a trial may

        Coordinator(factory, kit.manifest.secret)
        test = None if scenario.evaluation.by == "clients" else factory.task.test
        held = "the clients score the model" if test is None else f"{len(test):,} test samples"
    elif scenario.federation.has_peers and kit.node not in scenario.graph.learners:
        return Finding("ok", "data", "a proxy needs none")
    else:
        factory.client(node_context(kit.node, scenario.federation.nodes))
        own = factory.task.custom_client(kit.node) is not None
        held = (
            "a client of your own" if own else f"{len(factory.task.node_data(kit.node)):,} training samples"
        )
    return Finding("ok", "data", f"{scenario.data.name}: {held}")
