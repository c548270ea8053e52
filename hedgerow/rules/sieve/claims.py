"""What a claimed example count buys: a longer update and more weight, each earned and each within a limit.

A node earns them with the length of its first updates. The limits rise while the smaller nodes' updates
bear out the steps that were taken, and fall at once when they undo them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import median
from hedgerow.rules.kernels import Floats, Mask
from hedgerow.rules.updates import Id

RANGE = 1e-3, 1e3
"""The least and the most that a claim can be, as multiples of the median claim."""
ALIKE = 1.25
"""Claims within this factor of the median explain no difference in length."""
ASTRAY = 2.0
"""An update may be this many times as long as its part along the others' mean would make it."""
BELIEVED = 1.5
"""Any node is believed up to this many times the median claim, and one that has shown work p, up to p³."""
TRIALS, PACE = 2, 1.02
"""So many first updates show a node's work. A later one raises that by at most this factor."""
ORDINARY = 0.75
"""With less than this share of the median progress, a node is believed for less work than it showed."""
SHORT = 0.45, 0.75
"""The lengths, over the median one, at which an update bears out none of a large claim, and all of it."""
AGAINST = -0.8, -0.55
"""Its cosines with the sum of the others, likewise."""
SHARE = 0.25, 0.8
"""The most weight that claims give the largest fifth of the nodes, with no support and with full support."""
LENGTH = ALIKE, 16.0
"""The most that they let an update be longer than the median one, likewise."""
FIRST_SUPPORT = 0.7
UNDONE = -0.3
"""The cosine, between a step and the smaller nodes' updates, that takes all support away."""
GROWN = 1.6
"""That holds only while their updates are this many times as long as they have been. Noise is undone too."""
RECOVERY = 0.02
"""How much the support rises in a round in which they are not."""


def relative(counts: Mapping[Any, float], ids: Sequence[Id]) -> Floats:
    """Each node's claim over the median claim. One that is missing or not positive counts as the median."""
    claims = np.array([min(count, 1e18) if (count := counts.get(node, 0)) > 0 else 0 for node in ids], float)
    if not claims.any():
        return np.ones(len(ids))
    return np.where(claims > 0, np.clip(claims / max(median(claims[claims > 0]), 1e-100), *RANGE), 1)


def work(claims: Floats, norms: Floats) -> Floats:
    """How many times as long as the median each update is, as far as its claim explains that.

    False claims can move the median claim. So a long update is held against the least claim among the long
    ones, and a short one against the greatest among the short.
    """
    ratios = np.minimum(norms, RANGE[1] * usual) / usual if (usual := median(norms)) else np.ones(len(norms))
    low, high = claims[ratios >= 1].min(initial=RANGE[1]), claims[ratios <= 1].max(initial=RANGE[0])
    return np.clip(ratios, np.minimum(claims / high * ALIKE, 1), np.maximum(claims / low / ALIKE, 1))


def shown(before: Floats, work: Floats, counts: Array) -> Floats:
    """The most work that each node has shown, after its `counts`th update.

    Lengths tell work best at the start. One that grows later is more likely of a node that climbs its loss.
    """
    is_trial = (counts <= TRIALS) | (before == 0)
    return np.maximum(before, np.where(is_trial, work, np.minimum(work, PACE * before)))


def astray(work: Floats, gram: Floats, others: Mask) -> Mask:
    """The long updates that do not go correspondingly far along the mean of the `others`.

    Their length may be poison, so their noise is not learnt. `gram` is of the divided updates, about zero.
    """
    if work.max() <= ASTRAY or others.sum() < 2:
        return np.zeros(len(work), bool)
    along = (gram @ others - others * gram.diagonal()) / (others.sum() - others)
    usual = median(along[others])
    return (work > ASTRAY) & ((ASTRAY * along < usual) | (usual <= 0))


def believable(shown: Floats, progress: Floats) -> Floats:
    """The largest claim that each node's work and `progress`, as multiples of the median, bear out."""
    return np.maximum(np.maximum(shown**3, BELIEVED) * np.clip(progress / ORDINARY, 0, 1) ** 3, 1)


def withdrawn(believed: Floats, helpful: Floats) -> Floats:
    """`believed`, with what exceeds `BELIEVED` falling away as an update is less `helpful`."""
    return np.minimum(believed, BELIEVED * (believed / BELIEVED) ** helpful)


def helpful(gram: Floats, work: Floats, kept: Mask) -> Floats:
    """From 1 for most updates to 0 for one that, with much weight, would only stall or undo the others.

    `gram` is of the divided updates, about zero.
    """
    squares, along = gram.diagonal(), gram @ kept
    others = kept @ along - kept * (2 * along - squares)
    norms, along = np.sqrt(np.maximum(squares, 1e-200)), along - kept * squares
    cosines = along / np.maximum(norms * np.sqrt(np.maximum(others, 1e-100)), np.abs(along))
    lengths = norms * work / median((norms * work)[kept])
    return np.minimum(np.interp(lengths, SHORT, (0, 1)), np.interp(cosines, AGAINST, (0, 1)))


def capped(claims: Floats, exempt: Mask, support: float) -> Floats:
    """`claims`, cut off at the highest level that leaves the largest fifth no more than their share.

    This is the truncation of Portnoy et al., but the level is never below the median claim. The `exempt`
    claims are neither cut nor counted in that fifth.
    """
    share, fifth = float(np.interp(support, (0, 1), SHARE)), max(len(claims) // 5, 1)
    if not len(levels := np.sort(claims[~exempt])):
        return claims
    cut = np.minimum(levels, levels[:, None])
    excess = cut[:, -fifth:].sum(1) - share * (cut.sum(1) + claims[exempt].sum())
    if excess[-1] <= 0:
        return claims
    below = np.flatnonzero(excess <= 0)[-1:]  # The excess is linear from there to the next claim.
    level = np.interp(0, excess[below[0] :][:2], levels[below[0] :][:2]) if len(below) else 0
    return np.where(exempt, claims, np.minimum(claims, max(level, median(claims))))


def longest(believed: Floats, support: float) -> Floats:
    """How many times as long as the median each update may be at full weight."""
    return np.clip(believed, ALIKE, np.interp(support, (0, 1), LENGTH))


def supported(before: float, step: Array, updates: Array, growth: float) -> float:
    """The support one round later, from 0 to 1.

    `updates` is the sum of the smaller nodes' mean update before and after `step`. By the trapezoid rule, its
    product with the step is how far their loss fell. `growth` is their length over the `least`.
    """
    if growth <= GROWN:
        return min(before + RECOVERY, 1)
    with np.errstate(all="ignore"):
        cosine = float(step @ updates / np.linalg.norm(step) / np.linalg.norm(updates))
    return max(before - cosine / UNDONE, 0) if cosine < 0 else before


def least(length: float, before: float) -> float:
    """The least of the smaller nodes' lengths so far. It creeps up, as honest updates may grow slowly."""
    return min(length, 1.01 * before or length)
