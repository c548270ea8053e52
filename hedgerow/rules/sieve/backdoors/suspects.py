"""What is remembered of the nodes whose updates have looked like a backdoor. Others take no room."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from hedgerow.common.states import State
from hedgerow.layout import Array
from hedgerow.rules.kernels import Floats

THRESHOLD = 4.0
"""A score above this adds to the evidence, and one below takes from it."""
LIMIT = 0.5
"""A node with this much evidence is kept out."""
GAIN = 3.0
"""The most evidence that one update adds."""
MOST = 6.0
LOSS = 0.25, 0.1
"""The most that one update takes away, from a node that is in and from one that is kept out."""
WATCH = 3.0
"""A score above this opens an account of what the node puts into the layer."""
WATCHED_FOR = 30
"""The account is closed after this many of its updates without such a score."""
CAPACITY = 2048
"""How many suspects are remembered."""
ACCOUNTS = 32, 2**23
"""The most accounts that are kept, and the most values in all of them."""


def evidence_after(before: Floats, scores: Floats) -> Floats:
    """A cumulative sum of log(score / threshold), which is quick to rise and slow to fall."""
    change = np.log(np.maximum(scores, 1e-9) / THRESHOLD)
    return np.clip(before + np.clip(change, -np.where(before < LIMIT, *LOSS), GAIN), 0, MOST)


@dataclass(frozen=True)
class Suspect:
    """One node's record."""

    evidence: float = 0.0
    watched: int = 0
    """For how many more of its updates its account stays open."""
    account: Array | None = None
    """What it has put into the layer since it came under watch, as (outputs, inputs)."""


@dataclass(frozen=True)
class Suspects:
    """The records, by a hash of the node's id."""

    records: Mapping[int, Suspect] = field(default_factory=dict)
    layer: int = -1
    """Where the layer of the accounts starts."""

    def __getitem__(self, name: int) -> Suspect:
        return self.records.get(name, _CLEAR)

    def after(self, changed: Mapping[int, Suspect], layer: int) -> "Suspects":
        """With the `changed` records. If room is short, it goes to those with the most evidence."""
        older = {
            name: each if layer == self.layer else Suspect(each.evidence)
            for name, each in self.records.items()
        }
        ranked = sorted(
            (older | dict(changed)).items(), key=lambda item: (-item[1].evidence, -item[1].watched)
        )
        records, (accounts, values) = {}, ACCOUNTS
        for name, each in ranked[:CAPACITY]:
            if each.account is not None and accounts and each.account.size <= values:
                records[name], accounts, values = each, accounts - 1, values - each.account.size
            elif each.evidence:
                records[name] = Suspect(each.evidence)
        return Suspects(records, layer)

    def state(self) -> State:
        records = self.records
        accounts = {
            f"account/{name}": each.account.copy()
            for name, each in records.items()
            if each.account is not None
        }
        return accounts | {
            "names": np.array(list(records), np.int64),
            "evidence": np.array([each.evidence for each in records.values()], float),
            "watched": np.array([each.watched for each in records.values()], np.int64),
            "layer": np.array(self.layer),
        }

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> Self:
        """From `state()`, or with no suspects from an empty one."""
        if not state:
            return cls()
        records = {}
        for name, evidence, watched in zip(
            *(state[key].tolist() for key in ("names", "evidence", "watched")), strict=True
        ):
            account = state.get(f"account/{name}")
            records[name] = Suspect(evidence, watched, None if account is None else account.copy())
        return cls(records, int(state["layer"]))


_CLEAR = Suspect()
