"""What a rule decided, in terms of the clients and not of the rows that pre-aggregators made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hedgerow.rules.updates import Id, Outcome, Updates

UNUSABLE = "holds NaN, infinity or values too large to square"


@dataclass(frozen=True)
class Verdict:
    """The aggregate, and each client's part in it."""

    update: Any
    """Shape (d,), of the same kind as the updates."""
    weights: dict[Any, float]
    """Each update's coefficient in the aggregate. Coordinate-wise rules give equal shares."""
    rejected: list[Any]
    """The ids that were left out, in the order given."""
    reasons: dict[Any, str]
    """Why, for each of them."""

    @classmethod
    def of(cls, update: Any, outcome: Outcome, seen: Updates, ids: Sequence[Id]) -> Self:
        """The verdict on `ids`, from the `outcome` for the rows `seen`. Any that those lack were unusable."""
        usable, shares = seen.source.ids, seen.attribute(outcome.weights).tolist()
        weights = dict(zip(usable, shares, strict=True))
        reasons = {usable[row]: _reason(outcome, seen, row) for row, share in enumerate(shares) if not share}
        if len(usable) < len(ids):
            weights = {client: weights.get(client, 0.0) for client in ids}
            reasons = {client: reasons.get(client, UNUSABLE) for client in ids if not weights[client]}
        return cls(update, weights, list(reasons), reasons)


def _reason(outcome: Outcome, updates: Updates, given_row: int) -> str:
    row = given_row
    if updates.mix is not None:
        shares = updates.mix[:, given_row]
        if not shares.any():
            return "clipped to nothing"
        row = given_row if updates.n == updates.mix.shape[1] and shares[given_row] else int(shares.argmax())
    return outcome.why if isinstance(outcome.why, str) else outcome.why(row)
