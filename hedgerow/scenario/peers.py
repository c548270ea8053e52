"""What a scenario must satisfy if its nodes are peers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hedgerow.common.errors import SettingError
from hedgerow.common.names import node_name
from hedgerow.common.text import plural
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.scenario import drill
from hedgerow.topology import Topology

if TYPE_CHECKING:
    from hedgerow.rules import Rule
    from hedgerow.scenario.sections import Federation, Network
    from hedgerow.tasks.settings import TrainingSettings
    from hedgerow.topology.graph import Graph

SPARSE_RULE = "tether"
FEWEST_TO_VOTE = 5


def default_rule(federation: Topology) -> str:
    """Peers that hear everyone get a server's default, if they are enough to outvote an attacker."""
    if not federation.has_peers:
        return DEFAULT_RULE
    from hedgerow.topology.shapes import roles  # numpy is slow to load

    learners = sum(role not in ("proxy", "idle") for role in roles(federation))
    hears_all = federation.has_leader or federation.shape == "fully-connected"
    return DEFAULT_RULE if hears_all and learners >= FEWEST_TO_VOTE else SPARSE_RULE


def check_no_server_keys(federation: Federation, training: TrainingSettings, network: Network) -> None:
    """Refuse the settings that only a server would act on."""
    stepped = training.exchange == "weights" and training.server_step != ("sgd", 1, 0, 0)
    for key, used in {
        "federation.sample": federation.per_round < federation.nodes,
        "federation.root-samples": federation.root_samples,
        "network.wait-for": network.wait_for,
        "training.server-optimizer, with its rate and momentum,": stepped,
    }.items():
        if used:
            raise SettingError(
                f"{key} would have no effect: a {federation.mode} federation has no server",
                key=key.split(",")[0],
            )


def check_neighbourhoods(graph: Graph, defence: Rule, quorum: int, network: Network) -> None:
    """Refuse a rule or a quorum that some peer has too few neighbours for, and addresses that cannot work."""
    for degree, node in sorted({len(graph.sources[node]): node for node in graph.aggregators[::-1]}.items()):
        hears = f"{node_name(node)} hears {plural(degree, 'other')}"
        try:
            defence.check(degree + 1)
        except SettingError as error:
            raise SettingError(f"defence: {hears}, and {error}, counting its own", key="defence") from None
        if quorum > degree:
            raise SettingError(f"network.quorum: {hears}, which is fewer than {quorum}", key="network.quorum")
    if network.peers:
        _check_addresses({node_name(node): network.peers.get(node_name(node)) for node in graph.members})


def attackers(attacks: tuple[drill.Attack, ...], graph: Graph, rounds: int) -> dict[int, drill.Attack]:
    """As `drill.assign`, among the nodes that train."""
    index = graph.settings.index

    def renumbered(name: str) -> str:
        if (node := index(name)) not in graph.learners:
            raise SettingError(f"{name} has the role {graph.roles[node]}, so it has no model to poison")
        return node_name(graph.learners.index(node))

    listed = [
        attack.model_copy(update={"nodes": tuple(map(renumbered, attack.nodes))})
        if isinstance(attack.nodes, tuple)
        else attack
        for attack in attacks
    ]
    placed = drill.assign(listed, len(graph.learners), graph.seed, rounds)
    assignment = {graph.learners[place]: attack for place, attack in placed.items()}
    for attack in assignment.values():
        for victim in attack.victims or ():
            heard = (assignment[node] for node in graph.sources.get(index(victim), ()) if node in assignment)
            if attack.for_member(None) not in [each.for_member(None) for each in heard]:
                raise SettingError(f"the victim {victim} hears no node that runs {attack.name}")
    return assignment


def _check_addresses(addresses: dict[str, str | None]) -> None:
    owners: dict[str, str] = {}
    for name, address in addresses.items():
        if address is None:
            raise SettingError(f"network.peers: {name} has no address", key="network.peers")
        if (owner := owners.setdefault(address, name)) != name:
            raise SettingError(
                f"network.peers: {owner} and {name} are both at {address}", key="network.peers"
            )
