"""What is made of an update that is some rounds old: it is rebased, judged, and then discounted.

docs/slow-devices.md has the method.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from flwr.app import ArrayRecord

from hedgerow.layout import Array
from hedgerow.network.arrays import view
from hedgerow.rules import Context, Median, Rule, Updates, Verdict
from hedgerow.strategies.screening import Rejection, Screen

MAX_AGE = 64
"""An update counts for at most so many rounds after the one whose model it was trained from."""


def discount(age: int) -> float:
    """The share of its weight that an update keeps at `age` rounds old.

    It falls slowly at first. A slow node's updates are always old, so whatever they lose its data loses.
    """
    return 1 - (age / (MAX_AGE + 1)) ** 2


def rebase(screen: Screen, trained_from: Mapping[int, ArrayRecord]) -> dict[int, Rejection]:
    """Bring up to date the updates in `screen` that were trained from earlier models. It returns any refused.

    Each value shrinks by what the model has since covered in its direction, down to 0, since an update that
    counts in many rounds would otherwise overshoot. It then regains as much of that as brings it nearer to
    the round's median, which shows what is left to do. So no other node can put anything into it. Gradients
    stay as they are.
    """
    nodes, updates = screen.updates()
    stale = {row: node for row, node in enumerate(nodes) if node in trained_from}
    if not stale or screen.exchange == "gradients":
        return {}
    layout, removed = screen.layout, {}
    now = layout.flatten(screen.sent)
    for row, node in stale.items():
        covered = layout.flatten([view(trained_from[node][name]) for name in screen.names]) - now
        for index, span in layout.spans.items():
            if not screen.is_optimised(index):  # an old change could take a variance below 0
                covered[span] = 0
        updates[row] += covered  # screening took it for a reply to the present model
        removed[row] = _done(updates[row], covered)
        updates[row] -= removed[row]
    median, refused = Median()(updates).update, {}
    for row, node in stale.items():
        if why := screen.replace(node, updates[row] + _within(median - updates[row], removed[row])):
            refused[node] = why
    return refused


def discounted(
    rule: Rule,
    verdict: Verdict,
    nodes: Sequence[int],
    updates: Array,
    context: Context,
    ages: Mapping[int, int],
) -> Verdict:
    """The `verdict` of `rule` on `updates`, once those that it accepted are discounted for their `ages`.

    In a weighted mean each hands part of its weight to the aggregate. Under any other rule it is moved that
    part of the way to the aggregate, and the rule is applied again.
    """
    weights = np.array([verdict.weights[node] for node in nodes])
    lost = np.array([1 - discount(ages.get(node, 0)) for node in nodes]) * (weights > 0)
    if not lost.any():
        return verdict
    rows = Updates.of(updates, nodes)
    aggregate = rows.vector(verdict.update)
    typical = np.median(distances := rows.distances_to(aggregate))
    if rows.norm_of(rows.combine(-weights, aggregate)) > 1e-3 * typical:
        moved = updates.copy()
        for row in np.flatnonzero(lost):
            moved[row] += np.float32(lost[row]) * (verdict.update - moved[row])
        update = rule.preview(moved, nodes, context).update
        if rule.state():  # It has taken this round in already, so only the change that moving makes is added.
            update = verdict.update + (update - rule.preview(updates, nodes, context).update)
        return replace(verdict, update=update)
    # Far updates may cancel in the mean, as in a bucket. These bounds keep them from acting once one is less.
    nearness = np.divide(typical, distances, out=np.ones(len(nodes)), where=distances > typical)
    handed = lost * np.minimum(weights, 1 / len(nodes)) * nearness
    gain = 1 + handed.sum()
    update, weights = rows.combine(-handed, aggregate, gain), gain * weights - handed
    return replace(verdict, update=update, weights=dict(zip(nodes, weights.tolist(), strict=True)))


def _done(update: Array, covered: Array) -> Array:
    """The part of `update` that the model has `covered`, value by value.

    Some values agree by chance, so in all it is no more than how far the model has moved along the update.
    """
    done = _within(covered, update)
    net, gross = (float(np.einsum("i,i", each, update, dtype=float)) for each in (covered, done))
    return done if net >= gross else done * (net / gross if net > 0 else 0)


def _within(values: Array, bounds: Array) -> Array:
    """Each of `values`, clipped to lie between 0 and its bound."""
    return np.clip(values, np.minimum(bounds, 0), np.maximum(bounds, 0))
