"""The settings that all the peers of a federation must share, and how two peers compare theirs."""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property
from typing import Self

from hedgerow.common.text import printable
from hedgerow.peers.protocol import MessagePart
from hedgerow.record.resuming import fixed
from hedgerow.scenario import Scenario

LOCAL_DATA = {"test", "own", "group", "label", "decimal", "pixels"}
"""The keys of [data] that describe one machine's files."""

SHARED_SOURCE = {"partition", "q", "alpha", "holdout"}
"""The keys of [data] that mean nothing to a peer with data of its own."""

LONGEST = 60


class SharedSettings(MessagePart):
    """A peer's settings by dotted key, less those that a machine or a resumed run may change."""

    keys: list[str]
    values: list[str]
    """Each as JSON, shortened if it is long. An empty one matches anything."""

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Self:
        data = scenario.data
        settings = {key: _brief(json.dumps(value)) for key, value in fixed(scenario.table()).items()}
        own = LOCAL_DATA | (SHARED_SOURCE if data.own else set()) | (set() if data.named else {"name"})
        settings |= {f"data.{key}": "" for key in sorted(own)}
        settings.setdefault("data.features", "")  # found in the data
        if scenario.model.weights:
            settings["model.weights"] = "set"
        return cls(keys=list(settings), values=list(settings.values()))

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.model_dump_json().encode()).digest()[:16]

    def differences(self, other: "SharedSettings") -> Iterator[str]:
        """Each key that differs, in words. `other` came from the network, and may hold anything."""
        here, there = (dict(zip(job.keys, job.values, strict=False)) for job in (self, other))
        for key in here | there:
            ours, theirs = here.get(key, "not set"), there.get(key, "not set")
            if ours and theirs and ours != theirs:
                yield f"{printable(key, LONGEST)} is {printable(theirs, LONGEST)} there and {ours} here"


def _brief(text: str) -> str:
    if len(text) <= LONGEST:
        return text
    return f"{text[: LONGEST - 20]}... ({hashlib.sha256(text.encode()).hexdigest()[:12]})"
