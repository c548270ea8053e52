"""A standing federation as its operator's page shows it, and the commands that the page can give."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.names import node_name
from hedgerow.console.commands import output_of
from hedgerow.console.jobs import FollowedJob, JobFollower
from hedgerow.console.library import MissingError, slug
from hedgerow.console.overview import StatusItem, overview
from hedgerow.federation import KitSet
from hedgerow.federation.kit import AUTHORITY
from hedgerow.federation.operator import Operator
from hedgerow.network.diagnosis import UnreachableError
from hedgerow.scenario.files import Table

PATIENCE = 3.0
"""The seconds after which a server that has not answered is shown as silent."""
INVITATION_HOURS = 24


class StandingFederation:
    """The server of the operator's kit in `folder`. It may be down, and may come back."""

    def __init__(self, folder: Path) -> None:
        self.operator = Operator.load(folder.resolve())
        self._kits = self.operator.kit.folder.parent
        self._lock, self._asker = Lock(), ThreadPoolExecutor(1)
        self._asked: Future[dict[str, Any]] | None = None
        self._status: StatusItem = {"nodes": [], "jobs": [], "waiting": None, "now": 0, "standing": True}
        self._heard = time.time()
        self._follower = lru_cache(8)(lambda job, _submitted: JobFollower(self.operator, job))

    def view(self) -> dict[str, Any]:
        """The server's status or, with why it is `lost`, the last one that it gave."""
        with self._lock:
            # A frozen server keeps a request waiting, and is not sent another meanwhile.
            if self._asked is None or self._asked.done():
                self._asked = self._asker.submit(self.operator.status)
            asked = self._asked
        lost = None
        try:
            self._status, self._heard = asked.result(PATIENCE), time.time()
        except (HedgerowError, TimeoutError) as error:
            lost = {"since": self._heard, "why": str(error) or "it may be frozen, or the link may be slow"}
        return overview(self._status) | {"server": self.operator.kit.scenario.network.server, "lost": lost}

    def size(self) -> tuple[int | None, UnreachableError | None]:
        """How many nodes a job is for, and no error. With the error of a server that is away, it is as
        many as the kits here were made for, or None without them."""
        try:
            return self.operator.size(), None
        except UnreachableError as error:
            with suppress(SettingError):
                return self._kit_set().next_node(), error
            return None, error

    def job(self, job: int) -> FollowedJob:
        """The job with that id, as far as it has got."""
        view = self.view()
        if view["lost"]:
            raise HedgerowError(f"The server does not answer: {view['lost']['why']}")
        entry = _listed(view["jobs"], job)
        follower, is_running = self._follower(job, entry["submitted"]), entry["status"] == "running"
        waiting, presence = (view["waiting"], follower.presence()) if is_running else (None, None)
        return FollowedJob({**entry, "waiting": waiting}, follower.read(), presence)

    def submit(self, table: Table) -> None:
        """Queue the scenario or sweep in `table`. A child does it, since it may read data and run code."""
        output_of("submit", table, "--kit", self.operator.kit.folder)

    def fetch(self, job: int, runs: Path) -> str:
        """The name of an ended job's results under `runs`, to which they are copied the first time."""
        entry = _listed(self.operator.status()["jobs"], job)
        submitted = time.strftime("%Y%m%d-%H%M%S", time.gmtime(entry["submitted"]))
        name = "-".join(filter(None, (f"job-{job}", slug(entry["title"]), submitted)))
        if not any((runs / name).glob("[!.]*")):
            runs.mkdir(parents=True, exist_ok=True)
            self.operator.fetch(job, runs / name)
        return name

    def next_name(self) -> str:
        """The name that the next device to be invited gets."""
        return node_name(self._kit_set().next_node())

    def invite(self, name: str) -> dict[str, Any]:
        """The command with which a device joins as `name`, which must still be the next."""
        with self._lock:
            if name != self.next_name():
                raise SettingError(f"{name} is not the next node any more; ask again")
            token = self._kit_set().invite(hours=INVITATION_HOURS)
        return {"command": f"hedgerow join {token} --out kit", "hours": INVITATION_HOURS}

    def revoke(self, name: str) -> None:
        """Tell the server, and take `name` off the roster among the kits too, if they are here."""
        self.operator.revoke(name)
        with self._lock, suppress(SettingError):
            self._kit_set().revoke(name)

    def _kit_set(self) -> KitSet:
        if not (self._kits / AUTHORITY).is_dir():
            raise SettingError(f"inviting needs {self._kits / AUTHORITY}, beside the operator's kit")
        return KitSet.load(self._kits)


def _listed(jobs: Sequence[StatusItem], job: int) -> StatusItem:
    if not (entry := next((each for each in jobs if each["id"] == job), None)):
        raise MissingError(f"the server lists no job {job}")
    return entry
