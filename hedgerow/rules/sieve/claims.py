"""What a claimed example count buys: a longer update and more weight, each earned and each within a limit.

A node earns them with the length of its first updates. The limits follow the `support`.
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
MISALIGNED = 2.0
"""An update may be this many times as long as its part along the others' mean would make it."""
BELIEVED = 1.5
"""Any node is believed up to this many times the median claim, and one that has shown work p, up to p³."""
TRIALS, PACE = 2, 1.02
"""So many first updates show a node's work. A later one raises that by at most this factor."""
PROBATION = 8
"""A node that points against the rest in so many first updates loses what it has shown."""
ORDINARY = 0.75
"""With less than this share of the median progress, a node is believed for less work than it showed."""
SHORT = 0.45, 0.75
"""The lengths, over the median one, at which an update bears out none of a large claim, and all of it."""
AGAINST = -0.8, -0.55
"""The cosines with the sum of the others at which an update bears out none of a large claim, and all."""
SHARE = 0.25, 0.8
"""The most weight that claims give the largest fifth of the nodes, with no support and with full support."""
LENGTH = ALIKE, 16.0
"""How many times as long as the median one claims let an update be, with no support and with full."""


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


def shown(before: Floats, work: Floats, counts: Array, aligned: Floats) -> Floats:
    """The most work that each node has shown, after its `counts`th update.

    Lengths tell work best at the start. One that grows later is more likely of a node that climbs its loss.
    Only at the start must it be `aligned`, since near FedAvg's optimum a large site opposes all the rest.
    """
    is_trial = (counts <= TRIALS) | (before == 0)
    most = np.maximum(before, np.where(is_trial, work, np.minimum(work, PACE * before)))
    return np.minimum(most, most ** np.where(counts <= PROBATION, aligned, 1))


def misaligned(work: Floats, gram: Floats, others: Mask) -> Mask:
    """The long updates that do not go correspondingly far along the mean of the `others`.

    Their length may be poison, so their noise is not learnt. `gram` is of the divided updates, about zero.
    """
    if work.max() <= MISALIGNED or others.sum() < 2:
        return np.zeros(len(work), bool)
    along = (gram @ others - others * gram.diagonal()) / (others.sum() - others)
    usual = median(along[others])
    return (work > MISALIGNED) & ((MISALIGNED * along < usual) | (usual <= 0))


def believable(shown: Floats, progress: Floats) -> Floats:
    """The largest claim that each node's work and `progress`, as multiples of the median, bear out."""
    return np.maximum(np.maximum(shown**3, BELIEVED) * np.clip(progress / ORDINARY, 0, 1) ** 3, 1)


def withdrawn(believed: Floats, helpful: Floats) -> Floats:
    """`believed`, with what exceeds `BELIEVED` falling away as an update is less `helpful`."""
    return np.minimum(believed, BELIEVED * (believed / BELIEVED) ** helpful)


def aligned(gram: Floats, kept: Mask) -> Floats:
    """From 1 for most updates to 0 for one that points against the others' sum. `gram` is about zero."""
    squares, along = gram.diagonal(), gram @ kept
    others = kept @ along - kept * (2 * along - squares)
    along -= kept * squares
    lengths = np.sqrt(np.maximum(squares, 1e-200)) * np.sqrt(np.maximum(others, 1e-100))
    return np.interp(along / np.maximum(lengths, np.abs(along)), AGAINST, (0, 1))


def substantial(lengths: Floats, kept: Mask) -> Floats:
    """From 1 for most updates to 0 for one so short that, with much weight, it would stall the others."""
    return np.interp(lengths, np.multiply(SHORT, median(lengths[kept])), (0, 1))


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
    return np.clip(believed, ALIKE, np.exp(np.interp(support, (0, 1), np.log(LENGTH))))
