"""The operator's set of kits, with the authority that issued them."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Self

from hedgerow import addresses
from hedgerow import scenario as scenarios
from hedgerow.errors import SettingError
from hedgerow.files import write_atomically
from hedgerow.kits.kit import ROSTER, SCENARIO, Kit, Manifest
from hedgerow.kits.targets import monitoring_of, write_targets
from hedgerow.names import SERVER, node_index, node_name
from hedgerow.network.certificates import Authority, Credentials
from hedgerow.network.roster import Roster
from hedgerow.options import unknown
from hedgerow.scenario import Scenario
from hedgerow.tasks.settings import is_function

AUTHORITY = "authority"


@dataclass(frozen=True)
class KitSet:
    """A folder with a kit for each machine, and `authority`, which is given to none of them."""

    folder: Path
    scenario: Scenario

    @classmethod
    def provision(cls, scenario: Scenario, folder: Path, secret: str | None = None) -> Self:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise SettingError(
                f"{folder} is not empty; choose a new folder, or change it with `hedgerow kits`"
            )
        Authority.create().save(folder / AUTHORITY)
        write_atomically(folder / AUTHORITY / SCENARIO, scenarios.dump(scenario).encode())
        kits = cls(folder, scenario)
        clients = [kits._client(node) for node in range(scenario.federation.nodes)]
        kits._write(SERVER, Manifest(role="server", secret=secret or token_hex()), scenario)
        Roster.create(folder / SERVER / ROSTER, (client.certificate for client in clients))
        write_targets(scenario, folder)
        return kits

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / AUTHORITY).is_dir():
            raise SettingError(f"{folder} has no {AUTHORITY}; give the folder that `hedgerow provision` made")
        return cls(folder, scenarios.load(folder / AUTHORITY / SCENARIO))

    def add(self) -> str:
        """Make a kit for one more node, and return its name."""
        node = max(map(node_index, self._roster.names())) + 1
        self._roster.add(self._client(node).certificate)
        return node_name(node)

    def renew(self, name: str) -> None:
        """Give `name` a new key and certificate. The old one works until it expires or is revoked."""
        self._check_known(name, SERVER)
        credentials = self._issue(name)
        if name != SERVER:
            self._roster.add(credentials.certificate)

    def revoke(self, name: str) -> None:
        """Refuse every certificate that `name` has been given."""
        self._check_known(name)
        self._roster.revoke(name)

    @cached_property
    def _authority(self) -> Authority:
        return Authority.load(self.folder / AUTHORITY)

    @cached_property
    def _roster(self) -> Roster:
        return Roster(self.folder / SERVER / ROSTER)

    def _check_known(self, name: str, *others: str) -> None:
        if name not in (known := [*self._roster.names(), *others]):
            raise unknown("node", name, known)

    def _client(self, node: int) -> Credentials:
        """A client learns neither the defence nor who else attacks."""
        full, attackers = self.scenario, self.scenario.attackers
        federation = full.federation.model_copy(
            update={"nodes": max(full.federation.nodes, node + 1), "root_samples": full.root_samples}
        )
        own = attackers.get(node)
        manifest = Manifest(
            role="client",
            attack=own and own.model_copy(update={"nodes": None}),
            tapped=any(attack.omniscient for attack in full.attack),
        )
        monitoring = monitoring_of(full, node_name(node))
        part = full.model_copy(
            update={"federation": federation, "monitoring": monitoring, "defence": None, "attack": ()}
        )
        return self._write(node_name(node), manifest, part)

    def _write(self, name: str, manifest: Manifest, scenario: Scenario) -> Credentials:
        credentials = self._issue(name)
        Kit(credentials.folder, manifest, _with_own_code(scenario, credentials.folder)).save()
        return credentials

    def _issue(self, name: str) -> Credentials:
        network = self.scenario.network
        hosts = (addresses.split(network.server)[0], *network.names) if name == SERVER else ()
        return self._authority.issue(name, self.folder / name, hosts)


def _with_own_code(scenario: Scenario, folder: Path) -> Scenario:
    """Copy the modules that `scenario` names from beside it into `folder`, and have it look there."""
    data, model = scenario.data, scenario.model
    for name, home in ((data.name, data.code), (data.test, data.code), (model.name, model.code)):
        if isinstance(name, str) and home and is_function(name):
            module = Path(home).expanduser() / name.split(":")[0].split(".")[0]
            if module.with_suffix(".py").is_file():
                shutil.copy(module.with_suffix(".py"), folder)
            for source in module.rglob("*.py"):
                write_atomically(folder / source.relative_to(module.parent), source.read_bytes())
    unanchored = {"code": None}
    return scenario.model_copy(
        update={"data": data.model_copy(update=unanchored), "model": model.model_copy(update=unanchored)}
    )
