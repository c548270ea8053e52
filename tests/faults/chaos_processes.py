"""Plays a chaos schedule on real `hedgerow` commands, from kits, over gRPC on loopback.

Signals are all that it has: a node with errors is killed instead, and one that is cut off is frozen. No fault
lasts longer than `LONGEST_SECONDS`.
"""

import json
import os
import signal
import time
from collections import Counter

from hedgerow.common.errors import HedgerowError
from hedgerow.federation import KitSet
from hedgerow.scenario import Scenario, override
from tests.commands import free_port
from tests.faults.cluster import Command
from tests.faults.schedules import SERVER

LONGEST_SECONDS = 10.0


def play(schedule, folder):
    federation = _Federation(schedule, folder)
    waiting, ends = list(schedule.faults), {}
    try:
        while ends or any(federation.commands[node].running for node in federation.judged):
            while waiting and waiting[0].round <= federation.rounds() + 1:
                fault = waiting.pop(0)
                federation.inject(fault)
                ends[fault] = time.monotonic() + min(fault.seconds, LONGEST_SECONDS)
            for fault in [fault for fault, end in ends.items() if end < time.monotonic()]:
                del ends[fault]
                federation.heal(fault)
            time.sleep(0.01)
    finally:
        for command in federation.commands.values():
            command.kill()
    return federation.result()


class _Federation:
    def __init__(self, schedule, folder):
        nodes = range(schedule.table["federation"]["nodes"])
        if schedule.has_peers:
            network = {"peers": {f"node-{node}": f"127.0.0.1:{free_port()}" for node in nodes}}
        else:
            network = {"server": f"127.0.0.1:{free_port()}"}
        own = {"network": network, "threads": 1, "monitoring.address": "127.0.0.1:0"}
        scenario = Scenario.parse(override(schedule.table, own))
        self._kits, self._has_peers = KitSet.provision(scenario, folder).folder, schedule.has_peers
        self._active_faults = Counter()
        self.judged = sorted({*nodes} - {*scenario.attackers}) if self._has_peers else [SERVER]
        self.commands = {node: self._start(node) for node in {*self.judged, *nodes}}

    def rounds(self):
        records = (self._kit(node) / "run" / "rounds.jsonl" for node in self.judged)
        return max((record.read_bytes().count(b"\n") for record in records if record.exists()), default=0)

    def inject(self, fault):
        self._active_faults.update(fault.nodes)
        for command in map(self.commands.get, fault.nodes):
            if fault.kind in ("kill", "error"):
                command.kill()
            elif command.running:
                os.kill(command.pid, signal.SIGSTOP)

    def heal(self, fault):
        self._active_faults.subtract(fault.nodes)
        for node in (node for node in fault.nodes if not self._active_faults[node]):
            if self.commands[node].running:
                os.kill(self.commands[node].pid, signal.SIGCONT)
            else:
                self.commands[node] = self._start(node)

    def result(self):
        """The summary of the server, or of the worst honest peer that reports success."""
        files = (self._kit(node) / "run" / "summary.json" for node in self.judged)
        summaries = [json.loads(file.read_bytes()) for file in files]
        if not (finished := [summary for summary in summaries if summary["status"] == "finished"]):
            raise HedgerowError(summaries[0]["error"])
        return min(finished, key=lambda summary: summary["accuracy"])

    def _kit(self, node):
        return self._kits / ("server" if node == SERVER else f"node-{node}")

    def _start(self, node):
        role = "server" if node == SERVER else "peer" if self._has_peers else "client"
        return Command([role, self._kit(node)], self._kits, self._kit(node).with_suffix(".log"))
