"""How much each update of one round looks like the learning of a trigger.

A dense layer's update is a sum of (error × input) terms. A trigger adds one term, the same for every stamped
sample, along an input direction in which other nodes' data barely varies. Once the inputs are whitened, that
is a singular value far above both the other nodes' largest and the node's own others.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.algebra import cosines, median
from hedgerow.rules.kernels import Floats, Indices, Mask
from hedgerow.rules.sieve.backdoors.batches import in_batches
from hedgerow.rules.sieve.backdoors.covariance import (
    Covariance,
    in_own_span,
    leading_directions,
    weak_variance,
)

RIDGE = 2e-5
"""The variance of a direction that the reference nodes never use, as a share of their total."""
WEAK = 0.5
"""It is at least this share of a weak direction's, or a table's rare category would pass for a trigger."""
COARSE_RIDGES = 0.015, 3e-4
"""The same in the two looks that choose the reference, when attackers may still be among the nodes."""
REFERENCE = 0.6
"""The share of the candidates that become the reference."""
NOVEL = 2.5
"""An update of less novelty is looked at no further."""
WEAKEST = 1 / 3
"""An update's fourth component counts as at least this share of the median one. A tiny site has none."""
CONTRAST = 0.65
"""A pattern counts in full if this share of it lies outside the reference's leading directions."""
SHARED = 0.7
"""Novelty grows as the share of a component that no other node's explains falls below this."""
CROWDED = 1.5
"""Sharing counts for less in an update whose fourth component is above this many times the median one."""
ONE_INPUT = 0.65
"""A pattern is taken for a site's own category if one input and the constant ones make up this share."""
ALIKE = 0.5
"""Two components are the same if one explains this share of the other."""
LIKE_BIAS = 0.995
"""A pattern or input is the same in all a site's samples if its update has this cosine with the bias's."""
EXCUSED = 2.0
"""The most novelty that a pattern with such an honest cause has."""
SKEW = 2.0
"""Past this label skew, which is about that of Dirichlet 0.5, a lack of contrast counts for ever more."""
LARGEST_FACTOR = 4.0
"""The most that sharing a pattern multiplies a score by, and the most that an update's length does."""


def reference_rows(sketches: Array, candidates: Indices) -> Indices:
    """The `candidates` whose inputs are the most ordinary.

    Attackers who share a trigger would vouch for one another. So each is first compared with a covariance
    that lacks the most unusual third of every candidate's directions.
    """
    sketches = in_own_span(sketches[candidates])
    energies, vectors = np.linalg.eigh(Covariance.of(sketches, COARSE_RIDGES[0]).whitened_grams(sketches))
    rank = int(median((energies > 1e-5 * energies[:, -1:]).sum(1)))  # A narrow table leaves rows to spare.
    normalise(ordinary := vectors[:, :, : -max(rank // 3, 1)].swapaxes(1, 2) @ sketches)
    energies = np.linalg.eigvalsh(Covariance.of(ordinary, COARSE_RIDGES[1]).whitened_grams(sketches))
    # An update of few directions has little energy of any kind, and would pass for the most ordinary.
    novelty = energies[:, -1] / np.sqrt(energies[:, -4].clip(1e-12, max(median(energies[:, -4]), 1e-12)))
    return candidates[novelty.argsort(kind="stable")[: max(round(REFERENCE * len(candidates)), 2)]]


def trigger_scores(
    sketches: Array,
    biases: Array,
    lengths: Floats,
    reference: Indices,
    voters: Mask,
    hold_new_class: Callable[[Indices, Indices], Mask],
) -> Floats:
    """About 1 for an ordinary update, and 10 to 1,000 for most that learn a trigger.

    An update's novelty is the energy of its strongest whitened component, measured against the median of
    the `voters` and against its own fourth. That component's inputs are the update's pattern. Mislabelled
    samples make an update long, so its length multiplies the novelty. A short one loses up to half. The
    product is lowered where the voters' energies vary.

    Args:
        sketches: Of norm 1, with at least four rows each.
        biases: The same sums of the layer's bias.
        lengths: Each update's length over what is usual for it.
        hold_new_class: Which of some rows have a class that some others all lack.
    """
    ridge = max(RIDGE, WEAK * weak_variance(sketches[reference]))
    for is_last in False, True:
        covariance = Covariance.of(sketches[reference], ridge)
        grams = in_batches(covariance.whitened_grams, sketches)
        energies = _energies(grams, reference)
        first, fourth = (each / median(each[voters]) for each in energies[:, [-1, -4]].T)
        novelty = first / np.sqrt(np.maximum(fourth, WEAKEST))
        # One attacker in the reference would hide all the others.
        ordinary = reference[novelty[reference] <= NOVEL]
        if is_last or not 2 < len(ordinary) < len(reference):
            break
        reference = ordinary
    if len(novel := np.flatnonzero(novelty > NOVEL)):
        outputs, some = np.linalg.eigh(grams[novel])[1][:, :, -1], np.flatnonzero(voters)[:64]
        normalise(patterns := (outputs[:, None] @ sketches[novel])[:, 0])
        filters = covariance.unseen(patterns)
        strictness = 2 * max(_label_skew(np.linalg.eigh(grams[some])[1], energies[some]) / SKEW, 1)
        found = novelty[novel] * _contrast(patterns, sketches[reference]) ** strictness
        # Sites that see another kind of data share patterns too, but have many.
        shared = _shared(outputs, patterns, filters)
        sharing = SHARED / np.maximum(1 - shared.max(1), 1e-9)
        found *= _factor(sharing, found) ** np.minimum(CROWDED / fourth[novel], 1)
        innocent = _innocent(sketches[novel], biases[novel], patterns, filters, shared)
        most = np.where(innocent | hold_new_class(novel, reference), EXCUSED, np.inf)
        novelty[novel] = np.minimum(found, most) * _factor(lengths[novel], found)
        novelty[novel] *= np.sqrt(lengths[novel].clip(1 / LARGEST_FACTOR, 1))
    return novelty / np.exp(median(np.abs(np.log(first[voters]))))


def normalise(arrays: Array) -> Floats:
    """Divide each of the `arrays` by its norm, in place, and return the norms. One of zeros stays so."""
    flat = arrays.reshape(len(arrays), -1)
    norms = np.sqrt(np.vecdot(flat, flat))
    np.divide(arrays.T, np.where(norms > 0, norms, 1), out=arrays.T)
    return norms.astype(float)


def _energies(grams: Array, reference: Indices) -> Floats:
    """The energies of each sketch's whitened components, in rising order."""
    energies = np.maximum(np.linalg.eigvalsh(grams).astype(float), 1e-12)
    # The Sherman-Morrison formula takes a reference node's own rows back out of the covariance.
    energies[reference] *= (1 - 1 / len(reference)) / np.maximum(1 - energies[reference], 1e-3)
    return energies


def _factor(wanted: Floats, novelty: Floats) -> Floats:
    """Further evidence counts for no more than the `novelty` itself, so it cannot accuse an ordinary node."""
    return np.clip(np.minimum(wanted, novelty), 1, LARGEST_FACTOR)


def _contrast(patterns: Array, reference: Array) -> Floats:
    """1 for a pattern that is new apart from the average input, and less for one that is like a sample.

    A trigger is stamped on samples of all kinds, which add up to that average or cancel. A rare class, or a
    view that is dimmed or turned, is new as well, but is mostly made of the ways in which all data varies.
    """
    common = (patterns @ leading_directions(reference)).astype(float) ** 2
    return np.clip((1 - common.sum(1)) / np.maximum(1 - common[:, -1], 1e-4) / CONTRAST, 0, 1)


def _shared(outputs: Array, patterns: Array, filters: Array) -> Floats:
    """The share of each component that each other one explains, in its outputs and its whitened inputs."""
    explained = (cosines((patterns @ filters.T).astype(float)) * (outputs @ outputs.T)) ** 2
    np.fill_diagonal(explained, 0)
    return explained


def _innocent(sketches: Array, biases: Array, patterns: Array, filters: Array, shared: Floats) -> Mask:
    """Which new `patterns` have a common, honest cause."""
    parts = patterns * filters
    # A category that a site lacks is a constant input, which Adam moves as far as any other.
    constant = _like_bias(sketches, biases) > LIKE_BIAS
    own_category = (parts * constant).sum(1) + (parts * ~constant).max(1) > ONE_INPUT * parts.sum(1)
    # One column of a trigger can stand out by chance. A category would do so wherever the pattern is found.
    own_category &= ~((shared > ALIKE) @ ~own_category)
    # What every sample has, such as a sensor's offset, is learnt just as the bias is.
    in_every_sample = _like_bias(sketches @ filters[:, :, None], biases)[:, 0] > LIKE_BIAS
    return own_category | in_every_sample


def _like_bias(sketches: Array, biases: Array) -> Floats:
    """The absolute cosine of each column of each sketch with its bias."""
    columns, biases = sketches.astype(float), biases.astype(float)[:, :, None]
    lengths = np.linalg.norm(columns, axis=1) * np.linalg.norm(biases, axis=1)
    return np.abs((columns * biases).sum(1)) / np.maximum(lengths, 1e-300)


def _label_skew(vectors: Array, energies: Floats) -> float:
    """1 where nodes all move the same outputs, and about 6 where each has two classes of ten.

    It is the inverse of the median cosine between their whitened Gram matrices, given as eigenpairs.
    Those are cut to 12 rows, since larger ones differ more by chance.
    """
    grams = ((vectors[:, :12] * energies[:, None]) @ vectors[:, :12].swapaxes(1, 2)).reshape(len(vectors), -1)
    return 1 / max(median(cosines(grams @ grams.T)[np.triu_indices(len(grams), 1)]), 1e-3)
