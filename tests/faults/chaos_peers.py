"""Plays a schedule of faults on peers: each runs `run_peer` from its kit, in one simulated process."""

from math import inf
from statistics import fmean
from unittest.mock import patch

from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name
from hedgerow.federation import Kit, KitSet
from hedgerow.jobs.clients import ClientFactory
from hedgerow.peers.peer import Peer
from hedgerow.peers.runner import run_peer
from tests.faults.clock import Clock
from tests.faults.schedules import ROUND_SECONDS
from tests.peers.simulation import Simulation

RESTART_SECONDS = 30.0
"""A peer whose training raises exits, and its service manager starts it again after this."""


class TrainingError(Exception):
    """What an `error` fault raises."""


class Federation:
    """After `run`, `ends` holds each peer's summary, or the error with which it gave up."""

    def __init__(self, schedule, folder):
        self.scenario, self.folder, self.ends = schedule.scenario(), folder, {}
        self.clock = Clock(schedule.faults)
        self.simulation = Simulation(self.clock, lambda node: self._struck("freeze", node), self._is_cut)
        self._factory = ClientFactory(self.scenario)
        self._left = set(self.scenario.graph.members)
        with patch("os.fsync"):
            KitSet.provision(self.scenario, folder / "kits", str(schedule.seed))

    def run(self):
        def train(peer, number):
            for fault in self.clock.begin(number):
                self.simulation.spawn(None, self._inject, fault)
            self.simulation.sleep(ROUND_SECONDS)
            if self._struck("error", peer.node):
                raise TrainingError
            return really_train(peer, number)

        really_train = Peer.train
        for node in self._left:
            self.simulation.spawn(node, self._live, node)
        with self.simulation.installed(), patch.object(Peer, "train", train):
            self.simulation.run(lambda: not self._left)
        return self

    def _live(self, node):
        kit = Kit.load(self.folder / "kits" / node_name(node), changes={"threads": 1})
        while True:
            self.simulation.wait(lambda: not self._struck("kill", node))
            try:
                self.ends[node] = run_peer(kit, self.folder / node_name(node), factory=self._factory)
            except HedgerowError as error:
                self.ends[node] = error
            except TrainingError:
                self.simulation.kill(node)
                if self._struck("error", node, inf):
                    break
                self.simulation.sleep(RESTART_SECONDS)
                continue
            break
        self._left.discard(node)

    def _inject(self, fault):
        for node in self._left.intersection(fault.nodes):
            if fault.kind == "kill":
                self.simulation.kill(node)
                self.simulation.spawn(node, self._live, node)
            if fault.kind in ("kill", "freeze") and fault.seconds == inf:
                self._left.discard(node)
        self.simulation.sleep(fault.seconds)

    def _struck(self, kind, node, seconds=0):
        return any(node in fault.nodes and fault.seconds >= seconds for fault in self.clock.active(kind))

    def _is_cut(self, a, b):
        return any((a in fault.nodes) != (b in fault.nodes) for fault in self.clock.active("partition"))


def play(schedule, folder):
    """The scores of the honest peers that report success, even if they say that the run ended split."""
    federation = Federation(schedule, folder).run()
    ends = [end for node, end in federation.ends.items() if node not in federation.scenario.attackers]
    if not (scores := [end["accuracy"] for end in ends if isinstance(end, dict)]):
        raise next(iter(ends), HedgerowError("every honest peer is gone"))
    return {"status": "finished", "accuracy": fmean(scores), "worst-accuracy": min(scores)}
