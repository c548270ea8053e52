"""A federation of peers as processes on this machine. Each keeps its own record, and this joins them."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from hedgerow.common.addresses import reserve_port
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_index, node_name
from hedgerow.common.platforms import IS_LINUX
from hedgerow.experiments.processes import Processes
from hedgerow.federation import KitSet
from hedgerow.jobs.recording import Observer, record_rounds
from hedgerow.record import Line, RunDirectory, read_run
from hedgerow.record.description import read_description, write_description
from hedgerow.record.merging import merged, representative
from hedgerow.record.reading import MODEL, PEERS, ROUNDS, read_rounds_from
from hedgerow.record.tensors import read_tensors
from hedgerow.scenario import Scenario

POLL_SECONDS = 0.005
"""For each peer, so that watching many takes no more of the machine than watching few."""


class PeerProcesses:
    def __init__(self, scenario: Scenario, secret: str) -> None:
        self._scenario, self._secret = scenario, secret
        self._names = list(map(node_name, scenario.graph.members))
        self._present = self._names

    def run(self, directory: RunDirectory, observers: Iterable[Observer] = ()) -> dict[str, Any]:
        """Run the rounds that `directory` lacks, and return its summary."""
        folders = {name: directory.path / PEERS / name for name in self._names}
        with ExitStack() as stack:
            ports = [stack.enter_context(reserve_port()).getsockname()[1] for _ in self._names]
            if not IS_LINUX:  # where a peer cannot bind a port that is still reserved
                stack.close()
            lines = stack.enter_context(closing(self._run_peers(directory, folders, self._for_peers(ports))))
            record_rounds(directory, lines, dict, observers)
        first = representative(
            [read_run(folder) for folder in folders.values() if (folder / ROUNDS).exists()]
        )
        if not (first.path / MODEL).exists():
            raise HedgerowError("no honest peer finished; --resume goes on from their checkpoints")
        if description := read_description(first.path):
            write_description(directory.path, description, self._scenario.model)
            description.show()
        directory.save_model(read_tensors(first.path / MODEL))
        details = {
            key: first.summary[key] for key in ("classes", "confusion", "split") if key in first.summary
        }
        return directory.summarise("finished", **details)

    def present(self) -> list[int]:
        return list(map(node_index, self._present))

    def _run_peers(
        self, directory: RunDirectory, folders: dict[str, Path], scenario: Scenario
    ) -> Generator[Line, None, None]:
        """The peers start with the first line, so that the summary tells of a stop during their start too."""
        for folder in folders.values():
            if folder.exists():  # cut its record back to its checkpoint now, and not while it is being read
                with RunDirectory.open(folder, scenario, resume=True):
                    pass
        with Processes(len(self._names)) as processes:
            KitSet.provision(scenario, processes.folder, self._secret)
            processes.start(self._names, self._scenario, directory.path, {})
            yield from (line for line in self._lines(folders, processes) if line["round"] > directory.round)

    def _for_peers(self, ports: list[int]) -> Scenario:
        """On `ports` of loopback, with time for all to start on cores that they share."""
        network = self._scenario.network
        local = {
            "peers": {name: f"127.0.0.1:{port}" for name, port in zip(self._names, ports, strict=True)},
            "listen": None,
            "gather": network.gather + len(self._names),
        }
        return self._scenario.model_copy(
            update={
                "network": network.model_copy(update=local),
                "federation": self._scenario.graph.pinned,
            }
        )

    def _lines(self, folders: dict[str, Path], processes: Processes) -> Iterator[Line]:
        """Each round, once every live peer has completed it. One that stays silent is left behind."""
        network, records = self._scenario.network, {name: _Record(folder) for name, folder in folders.items()}
        silent: set[str] = set()
        for number in range(1, self._scenario.rounds + 1):
            majority_at = None
            while True:
                self._present = [name for name in self._names if not processes.has_ended(name)]
                views = {name: view for name, record in records.items() if (view := record.line(number))}
                silent -= views.keys()
                if not (awaited := set(self._present) - views.keys() - silent):
                    break
                if majority_at is None and 2 * len(views) > len(self._present):
                    majority_at = time.monotonic()
                if majority_at and time.monotonic() > majority_at + 2 * network.deadline + network.gather:
                    silent |= awaited
                time.sleep(POLL_SECONDS * len(self._names))
            if not views:
                raise HedgerowError(f"no peer is left to run round {number}; --resume goes on from there")
            if number == self._scenario.rounds:
                while not all(map(processes.has_ended, views)):
                    time.sleep(POLL_SECONDS * len(self._names))
            own = {name: view for line in views.values() for name, view in line["peers"].items()}
            yield merged(number, own, self._scenario.scores)


class _Record:
    """Follows one peer's rounds as they are written."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._offset = folder, 0
        self._lines: deque[Line] = deque()

    def line(self, number: int) -> Line | None:
        """That round's line, if it is there yet. Earlier ones are forgotten."""
        if (self._folder / ROUNDS).exists() and (not self._lines or self._lines[-1]["round"] < number):
            lines, self._offset = read_rounds_from(self._folder, self._offset)
            self._lines.extend(lines)
        while self._lines and self._lines[0]["round"] < number:
            self._lines.popleft()
        return self._lines[0] if self._lines else None
