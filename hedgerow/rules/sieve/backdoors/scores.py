"""How much each update of one round looks like the learning of a trigger.

A dense layer's update is a sum of (error × input) terms. A trigger adds one term, the same for every stamped
sample, along an input direction in which other nodes' data barely varies. Once the inputs are whitened, that
is a singular value far above both the other nodes' largest and the node's own others.
"""

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import cosines, median
from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.sieve.backdoors.covariance import Covariance, uncommon

RIDGE = 2e-5
"""The variance of a direction that the reference nodes never use, as a share of their total."""
COARSE_RIDGES = 0.015, 3e-4
"""The same in the two looks that choose the reference, when attackers may still be among the nodes."""
REFERENCE = 0.6
"""The share of the candidates that become the reference."""
NOVEL = 2.5
"""An update of less novelty is looked at no further."""
WEAKEST = 1 / 3
"""An update's fourth component counts as at least this share of the median one. A tiny site has none."""
CONTRAST = 0.7
"""A pattern counts in full if this share of it lies outside the reference's leading directions."""
SHARED = 0.36
"""Novelty grows as the share of a pattern that no other node's explains falls below this."""
ONE_INPUT = 0.65
"""A pattern is taken for a site's own category if one input makes up this share of it."""
LIKE_BIAS = 0.995
"""It is taken for an offset in all of a site's samples if its update has this cosine with the bias's."""
EXCUSED = 2.0
"""The most novelty that a pattern with such an honest cause has."""
SKEW = 3.0
"""Past this label skew, which is about that of Dirichlet 0.1, scores are lowered."""
LARGEST_FACTOR = 4.0
"""The most that sharing a pattern multiplies a score by, and the most that an update's length does."""


def reference_rows(sketches: Array, candidates: Indices) -> Indices:
    """The `candidates` whose inputs are the most ordinary.

    Attackers who share a trigger would vouch for one another. So each is first compared with a covariance
    that lacks the most unusual third of every candidate's directions.
    """
    sketches = sketches[candidates]
    energies, vectors = np.linalg.eigh(Covariance.of(sketches, COARSE_RIDGES[0]).whitened_grams(sketches))
    rank = int(median((energies > 1e-5 * energies[:, -1:]).sum(1)))  # A narrow table leaves rows to spare.
    ordinary, _ = normalised(vectors[:, :, : -max(rank // 3, 1)].swapaxes(1, 2) @ sketches)
    largest = np.linalg.eigvalsh(Covariance.of(ordinary, COARSE_RIDGES[1]).whitened_grams(sketches))[:, -1]
    return candidates[largest.argsort(kind="stable")[: max(round(REFERENCE * len(candidates)), 2)]]


def trigger_scores(
    sketches: Array, biases: Array, lengths: Floats, reference: Indices, voters: Mask
) -> Floats:
    """About 1 for an ordinary update, and 10 to 1,000 for most that learn a trigger.

    An update's novelty is the energy of its strongest whitened component, measured against the median of
    the `voters` and against its own fourth. That component's inputs are the update's pattern. Mislabelled
    samples make an update long, so its length multiplies the novelty. The product is lowered where the
    voters' energies vary, and where labels are so skewed that a class may be new.

    Args:
        sketches: Of norm 1, with at least four rows each.
        biases: The same sums of the layer's bias.
        lengths: Each update's length over what is usual for it.
    """
    for is_last in False, True:
        covariance = Covariance.of(sketches[reference], RIDGE)
        energies, vectors = _components(sketches, covariance, reference)
        first, fourth = (each / median(each[voters]) for each in energies[:, [-1, -4]].T)
        novelty = first / np.sqrt(np.maximum(fourth, WEAKEST))
        # One attacker in the reference would hide all the others.
        ordinary = reference[novelty[reference] <= NOVEL]
        if is_last or not 2 < len(ordinary) < len(reference):
            break
        reference = ordinary
    if len(novel := np.flatnonzero(novelty > NOVEL)):
        patterns = normalised(vectors[novel, None, :, -1] @ sketches[novel])[0][:, 0]
        filters = covariance.unseen(patterns)
        found = novelty[novel] * _contrast(patterns, sketches[reference])
        found *= _factor(_sharing(patterns, filters), found)
        most = np.where(_innocent(sketches[novel], biases[novel], patterns, filters), EXCUSED, np.inf)
        novelty[novel] = np.minimum(found, most) * _factor(lengths[novel], found)
    spread, some = np.exp(median(np.abs(np.log(first[voters])))), np.flatnonzero(voters)[:64]
    return novelty / spread / max(_label_skew(vectors[some], energies[some]) / SKEW, 1) ** 4


def normalised(sketches: Array) -> tuple[Array, Floats]:
    """Each sketch over its norm, and the norms. One of zeros stays so."""
    norms = np.sqrt(np.einsum("ijk,ijk->i", sketches, sketches))
    return sketches / np.where(norms > 0, norms, 1)[:, None, None], norms.astype(float)


def _components(sketches: Array, covariance: Covariance, reference: Indices) -> tuple[Floats, Array]:
    """The energies of each sketch's whitened components in rising order, and their outputs."""
    energies, vectors = np.linalg.eigh(covariance.whitened_grams(sketches))
    energies = np.maximum(energies.astype(float), 1e-12)
    # The Sherman-Morrison formula takes a reference node's own rows back out of the covariance.
    energies[reference] *= (1 - 1 / len(reference)) / np.maximum(1 - energies[reference], 1e-3)
    return energies, vectors


def _factor(wanted: Floats, novelty: Floats) -> Floats:
    """Further evidence counts for no more than the `novelty` itself, so it cannot accuse an ordinary node."""
    return np.clip(np.minimum(wanted, novelty), 1, LARGEST_FACTOR)


def _contrast(patterns: Array, reference: Array) -> Floats:
    """1 for a pattern that is a difference between samples, and near 0 for one that is like a whole sample.

    A trigger is learnt from samples that differ in nothing else, so what they share with all data cancels.
    A rare class, or a view that is dimmed or turned, is new as well, but is mostly made of ordinary inputs.
    """
    return np.minimum((uncommon(patterns, reference) ** 2).sum(1) / CONTRAST, 1) ** 2


def _sharing(patterns: Array, filters: Array) -> Floats:
    """How closely another of the `patterns` matches each, once they are whitened. Chance does not."""
    explained = cosines((patterns @ filters.T).astype(float)) ** 2
    np.fill_diagonal(explained, 0)
    return SHARED / np.maximum(1 - explained.max(1), 1e-9)


def _innocent(sketches: Array, biases: Array, patterns: Array, filters: Array) -> Mask:
    """Which new `patterns` have a common, honest cause."""
    parts = patterns * filters
    own_category = parts.max(1) > ONE_INPUT * parts.sum(1)
    # What every sample has, such as a sensor's offset, is learnt just as the bias is.
    learnt = (sketches @ filters[:, :, None])[:, :, 0].astype(float)
    lengths = np.linalg.norm(learnt, axis=1) * np.linalg.norm(biases, axis=1)
    in_every_sample = np.abs((learnt * biases).sum(1)) > LIKE_BIAS * lengths
    return own_category | in_every_sample


def _label_skew(vectors: Array, energies: Floats) -> float:
    """1 where nodes all move the same outputs, and about 6 where each has two classes of ten.

    It is the inverse of the median cosine between their whitened Gram matrices, given as eigenpairs.
    Those are cut to 12 rows, since larger ones differ more by chance.
    """
    grams = ((vectors[:, :12] * energies[:, None]) @ vectors[:, :12].swapaxes(1, 2)).reshape(len(vectors), -1)
    return 1 / max(median(cosines(grams @ grams.T)[np.triu_indices(len(grams), 1)]), 1e-3)
