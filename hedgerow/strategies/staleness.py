"""What is made of an update that is some rounds old: it is rebased, judged, and then discounted.

docs/slow-devices.md has the method.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from flwr.app import ArrayRecord

from hedgerow.layout import Array, Layout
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

    Each row shrinks by what the model has since covered in its direction, down to 0, since an update that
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
        removed[row] = _within(layout, covered, updates[row])
        updates[row] -= removed[row]
    median, refused = Median()(updates).update, {}
    for row, node in stale.items():
        if why := screen.replace(node, updates[row] + _within(layout, median - updates[row], removed[row])):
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


def _within(layout: Layout, vector: Array, bound: Array) -> Array:
    """Row by row of each array, what is nearest to `vector` on the line from 0 to `bound`.

    Rows are scaled whole. To clip each value would raise a matrix's rank, and a rule takes that for noise.
    """
    nearest = np.empty_like(bound)
    for span, shape in zip(layout.spans.values(), layout.trained_shapes, strict=True):
        rows = shape[0] if prod(shape) > 1 else 1
        given, ends = vector[span].reshape(rows, -1), bound[span].reshape(rows, -1)
        along, whole = (np.einsum("ij,ij->i", each, ends, dtype=float) for each in (given, ends))
        with np.errstate(invalid="ignore"):  # an update that overflows is refused afterwards
            shares = np.divide(along, whole, out=np.zeros(rows), where=whole > 0).clip(0, 1)
            nearest[span] = (ends * shares.astype(np.float32)[:, None]).ravel()
    return nearest
