"""The operator's set of kits, with the authority that issued them."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Self, TypeVar

from hedgerow import scenario as scenarios
from hedgerow.common import addresses
from hedgerow.common.errors import SettingError
from hedgerow.common.files import write_atomically
from hedgerow.common.names import OPERATOR, SERVER, node_index, node_name
from hedgerow.common.options import unknown
from hedgerow.federation.invitations import INVITED, Token
from hedgerow.federation.kit import AUTHORITY, ROSTER, SCENARIO, Kit, Manifest, read_scenario
from hedgerow.federation.targets import monitoring_of, write_targets
from hedgerow.jobs.code import APP, files_of, weights_of, write_files
from hedgerow.network.certificates import (
    AUTHORITY_LIFETIME,
    DAMAGE,
    NODE_LIFETIME,
    Authority,
    Credentials,
    authority_of,
    new_key,
)
from hedgerow.network.roster import Roster
from hedgerow.scenario import Scenario

INVITATIONS = "invited.txt"
"""Lists the names for which there has been a token. Only the server knows what became of them."""
DESCRIPTION = ("description", "data.classes", "data.shape", "data.categories", "data.gaps", "data.fill")
"""Left out of a token, since each job states them. `data.features` stays: it limits an unsigned job."""

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class KitSet:
    """A folder with a kit for each machine, and `authority`, which is given to none of them."""

    folder: Path
    scenario: Scenario

    @classmethod
    def provision(
        cls, scenario: Scenario, folder: Path, secret: str | None = None, *, accept_code: bool = False
    ) -> Self:
        """With `accept_code`, the server and the clients will run the code that a signed job carries."""
        if accept_code and scenario.federation.has_peers:
            raise SettingError("--accept-code would have no effect: peers take no jobs")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise SettingError(
                f"{folder} is not empty; choose a new folder, or change it with `hedgerow kits`"
            )
        Authority.create().save(folder / AUTHORITY)
        whole = _with_own_files(scenario, folder / AUTHORITY)
        write_atomically(folder / AUTHORITY / SCENARIO, scenarios.dump(whole).encode())
        kits = cls(folder, scenario)
        if scenario.federation.has_peers:
            nodes = [kits._peer(node, secret) for node in scenario.graph.members]
        else:
            nodes = [kits._client(node, accept_code) for node in range(scenario.federation.nodes)]
            manifest = Manifest(role="server", secret=secret or token_hex(), accept_code=accept_code)
            kits._write(server := Kit(folder / SERVER, manifest, scenario))
            server.ensure_issuer()
            kits._write_operator()
        Roster.create(kits.roster_file, (issued.certificate for issued in _at_once(kits._write, nodes)))
        kits._share_roster()
        write_targets(scenario, folder)
        return kits

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The kits in a `folder` that `provision` made."""
        if not (folder / AUTHORITY).is_dir():
            raise SettingError(f"{folder} has no {AUTHORITY}; give the folder that `hedgerow provision` made")
        return cls(folder, read_scenario(folder / AUTHORITY, "server"))

    def add(self, accept_code: bool = False) -> str:
        """Make a kit for one more node, and return its name."""
        node = self.next_node()
        self._roster.add(self._write(self._client(node, accept_code)).certificate)
        return node_name(node)

    def invite(self, name: str | None = None, hours: float = 24) -> Token:
        """A token with which one device joins as the next node, or in the place of the node `name`."""
        following = self.next_node()
        if (node := following if name is None else node_index(name)) > following:
            raise SettingError(f"there is no {name} to replace, and the next node is {node_name(following)}")
        names = dict.fromkeys((*self._invited(), node_name(node)))
        write_atomically(
            self.folder / AUTHORITY / INVITATIONS, "".join(f"{each}\n" for each in names).encode()
        )
        key, lifetime = new_key(), timedelta(hours=hours)
        certificate = self._authority.certify(INVITED + node_name(node), key.public_key(), lifetime=lifetime)
        stated, unsaid = (
            self._client(node).stated.table(),
            ("app", "extensions", "data.code", "model.code", *DESCRIPTION),
        )
        scenario = Scenario.parse(scenarios.override(stated, dict.fromkeys(unsaid)))
        return Token(key, certificate, self._authority.certificate, scenario)

    def renew(self, name: str) -> None:
        """Give `name` a new key and certificate. The old one works until it expires or is revoked."""
        self._check_known(name, *([] if self.scenario.federation.has_peers else [SERVER, OPERATOR]))
        credentials = self._write_operator() if name == OPERATOR else self._issue(name)
        if name not in (SERVER, OPERATOR):
            self._roster.add(credentials.certificate)
            self._share_roster()

    def revoke(self, name: str) -> bool:
        """Take `name` off the roster here, and say whether that is enough: if it was invited, it is not."""
        self._check_known(name, *(invited := self._invited()))
        if name in self._roster.names():
            self._roster.revoke(name)
            self._share_roster()
        return name not in invited

    @property
    def roster_file(self) -> Path:
        """The roster that is kept up to date: the server's, or the one of which every peer has a copy."""
        return self.folder / (AUTHORITY if self.scenario.federation.has_peers else SERVER) / ROSTER

    @cached_property
    def _authority(self) -> Authority:
        with suppress(OSError, *DAMAGE):
            authority = Authority.load(self.folder / AUTHORITY)
            authority.certificate.verify_directly_issued_by(authority.certificate)
            if authority.key.public_key() == authority.certificate.public_key():
                return authority
        raise SettingError(
            f"ca.key or ca.crt in {self.folder / AUTHORITY} is missing, damaged or another federation's;"
            " restore it from a backup, or provision again"
        )

    @cached_property
    def _roster(self) -> Roster:
        return Roster(self.roster_file, authority_of(self._authority.certificate))

    def _share_roster(self) -> None:
        if self.scenario.federation.has_peers:
            roster = self.roster_file.read_bytes()
            kept = filter(Path.is_dir, (self.folder / name for name in self._roster.names()))
            _at_once(lambda kit: write_atomically(kit / ROSTER, roster), kept)

    def _check_known(self, name: str, *others: str) -> None:
        if name not in (known := [*self._roster.names(), *others]):
            raise unknown("node", name, known)

    def next_node(self) -> int:
        """The index that the next node to be added or invited gets."""
        if self.scenario.federation.has_peers:
            raise SettingError(
                "a new peer would change the topology, which every kit holds; raise federation.nodes and"
                " provision again. To allow for late joiners, provision them now and start them later"
            )
        return max(map(node_index, (*self._roster.names(), *self._invited()))) + 1

    def _invited(self) -> list[str]:
        file = self.folder / AUTHORITY / INVITATIONS
        return file.read_text("utf-8").split() if file.exists() else []

    def _write_operator(self) -> Credentials:
        """The operator's kit says where the server is, and nothing else."""
        scenario = Scenario.parse({"network": {"server": self.scenario.network.server}})
        return self._write(Kit(self.folder / OPERATOR, Manifest(role="operator"), scenario))

    def _client(self, node: int, accept_code: bool = False) -> Kit:
        """A client learns neither the defence nor who else attacks."""
        full, attackers = self.scenario, self.scenario.attackers
        federation = full.federation.model_copy(
            update={"nodes": max(full.federation.nodes, node + 1), "root_samples": full.root_samples}
        )
        own = attackers.get(node)
        manifest = Manifest(
            role="client",
            attack=own and own.model_copy(update={"nodes": None}),
            accept_code=accept_code,
            tapped=any(attack.omniscient for attack in full.attack),
        )
        monitoring = monitoring_of(full, node_name(node))
        model = full.model.model_copy(update={"weights": None})
        hidden = {
            "model": model,
            "defence": None,
            "attack": (),
            "extensions": full.extensions if own else None,
        }
        part = full.model_copy(update={"federation": federation, "monitoring": monitoring, **hidden})
        return Kit(self.folder / node_name(node), manifest, part)

    def _peer(self, node: int, secret: str | None) -> Kit:
        """A peer aggregates and keeps a record, so it knows what a server would."""
        full, name = self.scenario, node_name(node)
        changes = {"monitoring": monitoring_of(full, name), "federation": full.graph.pinned}
        manifest = Manifest(role="peer", secret=f"{secret}/{node}" if secret else token_hex())
        return Kit(self.folder / name, manifest, full.model_copy(update=changes))

    def _write(self, kit: Kit) -> Credentials:
        credentials = self._issue(kit.folder.name)
        replace(kit, stated=_with_own_files(kit.stated, kit.folder)).save()
        return credentials

    def _issue(self, name: str) -> Credentials:
        network = self.scenario.network
        hosts = (addresses.split(network.server)[0], *network.names) if name == SERVER else ()
        # Peers know each other by name alone, so one may change its address and keep its kit.
        hosts = (name,) if self.scenario.federation.has_peers else hosts
        # Only the authority could renew these two, and it is on no machine that is always running.
        lifetime = AUTHORITY_LIFETIME if name in (SERVER, OPERATOR) else NODE_LIFETIME
        return self._authority.issue(name, self.folder / name, hosts, lifetime=lifetime)


def _at_once(write: Callable[[T], R], kits: Iterable[T]) -> list[R]:
    """Each file waits for the disk, which serves many such waits together."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(write, kits))


def _with_own_files(scenario: Scenario, folder: Path) -> Scenario:
    """Copy the modules and starting weights that `scenario` names into `folder`, and have it look there."""
    data, model = scenario.data, scenario.model
    write_files(files_of(scenario), folder)
    if weights := weights_of(scenario):
        write_atomically(folder / f"weights{weights.suffix}", weights.read_bytes())
    return scenario.model_copy(
        update={
            "data": data.model_copy(update={"code": None}),
            "model": model.model_copy(
                update={"code": None, "weights": weights and f"weights{weights.suffix}"}
            ),
            "app": scenario.app and scenario.app.model_copy(update={"path": APP}),
            "extensions": tuple(Path(file).name for file in scenario.extensions or ()) or None,
        }
    )
