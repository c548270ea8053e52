import shutil

import pytest

from hedgerow.errors import HedgerowError, SettingError
from hedgerow.kits import Kit, KitSet
from hedgerow.scenario import Scenario, load

TABLE = {
    "federation": {"nodes": 3},
    "defence": {"rule": "signguard"},
    "attack": [{"name": "lie", "nodes": ["node-1"], "knowledge": "omniscient"}],
    "network": {"server": "fl.example.org:9092", "names": ["10.1.2.3"]},
}


@pytest.fixture
def kits(tmp_path):
    KitSet.provision(Scenario.parse(TABLE), tmp_path / "kits")
    return tmp_path / "kits"


def contents(folder):
    return "".join(file.read_text() for file in sorted(folder.iterdir()))


def test_a_kit_holds_only_what_its_machine_needs(kits):
    server, honest, attacker = (Kit.load(kits / name) for name in ("server", "node-0", "node-1"))
    for hidden in ("signguard", '"lie"', "node-1", server.manifest.secret):
        assert hidden not in contents(honest.folder)
    assert (honest.manifest.tapped, attacker.manifest.attack.name) == (True, "lie")
    for kit in (server, honest, attacker):
        assert (kits / "authority" / "ca.key").read_text() not in contents(kit.folder)


def test_keys_and_secrets_are_private(kits):
    private = [*kits.rglob("*.key"), *kits.rglob("kit.toml")]
    assert len(private) == 9
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}


def test_add_renew_and_revoke_leave_the_rest_alone(kits):
    untouched, old = contents(kits / "node-0"), Kit.load(kits / "node-1").credentials.certificate
    assert KitSet.load(kits).add() == "node-3"
    KitSet.load(kits).renew("node-1")
    KitSet.load(kits).revoke("node-2")
    roster = Kit.load(kits / "server").roster()
    certificates = [Kit.load(kits / f"node-{node}").credentials.certificate for node in range(4)]
    assert certificates[1] != old
    assert [roster.admit(certificates[node]) for node in (0, 1, 3)] == roster.nodes() == [0, 1, 3]
    with pytest.raises(HedgerowError, match="revoked"):
        roster.admit(certificates[2])
    assert contents(kits / "node-0") == untouched


def test_mistakes_are_named(kits):
    with pytest.raises(SettingError, match="not empty"):
        KitSet.provision(Scenario(), kits)
    with pytest.raises(SettingError, match="hedgerow server"):
        Kit.load(kits / "server", "client")
    with pytest.raises(SettingError, match="not a kit"):
        Kit.load(kits)
    with pytest.raises(SettingError, match="unknown node 'node-9'"):
        KitSet.load(kits).revoke("node-9")
    shutil.copy(kits / "node-1" / "node.key", kits / "node-0")
    with pytest.raises(HedgerowError, match="is not the key"):
        Kit.load(kits / "node-0").credentials.check()


def test_a_kit_carries_the_code_that_it_names(tmp_path):
    (tmp_path / "own_net.py").write_text("from torch import nn\ndef net(): return nn.Linear(1, 1)\n")
    (tmp_path / "s.toml").write_text("[model]\nname = 'own_net:net'")
    KitSet.provision(load(tmp_path / "s.toml"), tmp_path / "kits")
    moved = shutil.move(tmp_path / "kits" / "node-0", tmp_path / "elsewhere")
    assert Kit.load(moved).scenario.model.code == str(moved)
    assert (moved / "own_net.py").exists()
