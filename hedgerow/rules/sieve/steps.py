"""Sieve's tests, as a chain of pure steps: each takes the round so far, and applies one more."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce

import numpy as np

from hedgerow.rules.algebra import clip_factors, median
from hedgerow.rules.kernels import Floats, Indices, Mask, host
from hedgerow.rules.sieve import (
    base_rate,
    claims,
    curvature,
    progress,
    reference_set,
    running_norm,
    sketches,
    structure,
    support,
)
from hedgerow.rules.sieve.clusters import clusters
from hedgerow.rules.sieve.memory import CAPACITY, Memory, averaged
from hedgerow.rules.sieve.progress import Progress
from hedgerow.rules.sieve.round import SieveRound
from hedgerow.rules.sieve.spread import Spread

Step = Callable[[SieveRound], SieveRound]

NEGLIGIBLE = 0.25
"""The typical distance from the centre is taken to be at least this share of the typical length."""
CONVERGED = 0.2
"""A run has converged once the typical length is below this share of its peak."""
TINY = 0.01
"""In such a run, no update is clipped to less than this share of the peak."""
IMPLAUSIBLE = 10.0
"""No training gives an update this many times as long as that peak."""
LOST, LOSS_SPAN = 0.45, 4
"""A node that loses this share of its weight, now and on average over so many rounds, is set apart."""
FEW = 8
"""A coordinate's scale is uncertain among n nodes, so that view discounts from 1 + this / n radii."""
COPIED = 0.75
"""A member of a cluster that has less of a vote than this is a near-duplicate, and so is rejected."""


def reject_unrelated_models(round: SieveRound) -> SieveRound:
    """For a peer, reject the models that are unrelated to its own, even if they are a majority."""
    updates, own, model = round.updates, round.own, round.context.model
    if own is None or model is None:
        return round
    distances = np.sqrt(updates.squared_distances()[own])
    limit = 2 * (updates.norm_of(updates.vector(model, "model")) + 10 * round.norms[own])
    return round.rejecting(
        np.flatnonzero(distances > limit),
        lambda row: f"{distances[row]:.3g} from the peer's own model, too far to be related to it",
    )


def find_base_rates(round: SieveRound) -> SieveRound:
    """Mark the updates that a site's base rate explains, so that the later tests allow for it."""
    _, shape = structure.last_matrix(round.context.shapes or ())
    if round.own is not None or not shape or min(shape) > base_rate.OUTPUTS:
        return round
    longest = base_rate.LONGEST * max(median(round.norms[round.voters()]), float(round.memory.peak_norm))
    return replace(round, on_line=base_rate.on_line(round.products, round.voters()) & (round.norms < longest))


def weigh_plain_size(round: SieveRound) -> SieveRound:
    """Take weight from updates far from the centre, and leave out the farthest."""
    return _weigh_size(round, round.gram, round.norms, "")


def set_apart_by_structure(round: SieveRound) -> SieveRound:
    """Set apart the nodes whose updates are not built as training builds them, even if they lie close."""
    context, tails, leans = round.context, round.nodes.tails, round.nodes.leans
    random = context.generator("structure")
    is_due = not tails.any() or random.random() < structure.EXAMINED / round.updates.n
    if is_due and (block := structure.block(context.shapes or (), random)) is not None:
        rates, voters = np.where(tails > 0, 1 / structure.SPAN, 1), round.voters()
        blocks = structure.blocks(round.updates, block)
        tails = tails + rates * (_tails(round, block, blocks, voters) - tails)
        leans = leans + rates * (structure.leans(blocks, voters) - leans)
    round = replace(round, nodes=replace(round.nodes, tails=tails, leans=leans)).setting_each_apart(
        tails > structure.LIMIT,
        -tails,
        lambda row: f"its updates hold {tails[row]:.3g} times as much structureless noise as the others'",
    )
    return round.setting_each_apart(
        (np.abs(leans) > 1) & ~round.on_line,
        -np.abs(leans),
        lambda _: "its updates move far more weights one way than the others'",
    )


def weigh_scaled_size(round: SieveRound) -> SieveRound:
    """As `weigh_plain_size`, with each coordinate on its own scale."""
    scales = 1 / round.work / (round.norms[round.kept].max() or 1)  # so that single precision holds them
    sketch = sketches.scaled(round.updates, int(round.memory.secret), scales, round.factors)
    gram, view = sketches.gram(sketch), ", with each coordinate on its own scale"
    return _weigh_size(
        replace(round, sketch=sketch), gram, np.sqrt(gram.diagonal()), view, 1 + FEW / round.known
    )


def update_moving_averages(round: SieveRound) -> SieveRound:
    """Take each update that still has weight, clipped and less the centre, into its node's moving average."""
    nodes, kept = round.nodes, round.factors > 0
    rows = sketches.of_unit_length(round.folded / round.work[:, None], round.factors)
    if len(round.sketch):
        rows += round.sketch
    shares = (round.factors * round.voters()).astype("f")
    centre = shares @ rows / shares.sum()
    residuals = (rows - centre) * round.clipping.astype("f")[:, None] - nodes.averages
    residuals[~kept] = 0
    counts = nodes.counts + kept
    nodes = replace(nodes, counts=counts, averages=averaged(nodes.averages, residuals, counts))
    round = replace(round, nodes=nodes, residuals=residuals)
    return replace(round, whitened=sketches.gram(round.memory.whitened(round.compared().averages)))


def weigh_moving_averages(round: SieveRound) -> SieveRound:
    """Take weight from a moving average that no noise explains."""
    if not round.memory.residual_count:
        return round
    settled = round.compared().settled
    spread = Spread.of(round.whitened * settled * settled[:, None], round.comparable())
    reason = "its recent updates differ from the others' by more than noise explains"
    return round.discounting(round.kept, spread.factors[round.kept], lambda _: reason)


def leave_out_clusters(round: SieveRound) -> SieveRound:
    """Set apart the minorities whose moving averages deviate together, bar a peer's own.

    Sites with their own data send no near-duplicates, so those are rejected. That comes first, or copies of
    one honest update would make a cluster of the nodes that are like it. A sample may hold nobody else.
    """
    spread, left = Spread.of(round.whitened, round.comparable()), round
    found = _clusters(left, spread)
    if copies := {row: why for rows, why in found.items() for row in rows if round.votes[row] < COPIED}:
        left = left.rejecting(copies, lambda row: f"{copies[row]}, with near-duplicates")
        found = _clusters(left, spread)
    for rows, why in found.items():
        if 2 * round.on_line[list(rows)].sum() <= len(rows):
            left = left.setting_apart(rows, dict.fromkeys(rows, why).__getitem__)
    return left if len(left.kept) else replace(round, is_outvoted=True)


def share_among_near_duplicates(round: SieveRound) -> SieveRound:
    """Give k identical updates the weight of one, and less if they lie beyond the typical distance."""
    rows, distances = round.kept, Spread.of(round.gram, round.voters()).distances
    shares = round.votes * np.where(round.votes < COPIED, clip_factors(distances, 1) ** 2, 1)
    return round.discounting(
        rows, (round.factors * shares)[rows], lambda _: "its update is nearly a copy of another's"
    )


def weigh_curvature(round: SieveRound) -> SieveRound:
    """Take weight from a node that asks for more of each step once it is taken, and then reject it."""
    if round.own is not None:
        return round
    memory, paired = round.memory, round.nodes.last == round.memory.rounds
    nodes = curvature.after(round.nodes, round.folded, memory.step, paired, round.voters())
    factors, reason = curvature.factors(nodes), "its updates climb its loss, as reversed gradients do"
    round = replace(round, nodes=nodes)
    if not factors[round.kept].any():  # A sample may hold nobody else.
        return replace(round, is_outvoted=True)
    round = round.rejecting(np.flatnonzero(factors == 0), lambda _: reason)
    return round.discounting(round.kept, (round.factors * factors)[round.kept], lambda _: reason)


def weigh_progress(round: SieveRound) -> SieveRound:
    """Take weight from a node whose loss the steps do not lower, and reject one that opposes them.

    A site that holds mostly a rare label opposes them too. If that explains its update, it is only set apart.
    """
    if round.known <= 2:
        return round
    made = _progress(round, round.factors * round.votes / (round.factors @ round.votes))
    measured, estimated = made.measured, made.estimated

    def reason(row: int) -> str:
        return f"training has lowered its loss only {max(measured[row], 0):.0%} as far as the median node's"

    least = progress.LEAST_FOR_PEERS
    if round.own is None:
        round = round.discounting(round.kept, (round.factors * made.factors)[round.kept], reason)
        least = progress.LEAST
    barred = made.nodes.penalties > 0
    round = round.setting_each_apart(
        barred | (estimated < least), np.where(barred, -np.inf, estimated), reason
    )
    opposed = ~barred & (measured < progress.OPPOSED) & (estimated < progress.FULL) & (round.factors == 0)
    if opposed.any():
        context = round.context
        opposed &= ~structure.of_rank_one(round.updates, context.shapes or (), context.generator("rank"))
    penalties = np.where(opposed, progress.PENALTY, round.nodes.penalties)
    return replace(round, nodes=replace(round.nodes, penalties=penalties)).rejecting(
        np.flatnonzero(opposed | (barred & (round.factors == 0))),
        lambda _: "its updates have pointed against the aggregate, while most others' follow it",
    )


def set_apart_discounted(round: SieveRound) -> SieveRound:
    """Set apart a node that keeps losing much of its weight: a model of its own serves it better."""
    losses = round.nodes.losses + ((1 - round.factors) * ~round.on_line - round.nodes.losses) / LOSS_SPAN
    round = replace(round, nodes=replace(round.nodes, losses=losses))
    lasting = np.minimum(losses, 1 - round.factors) > LOST
    return round.setting_each_apart(lasting, round.factors, lambda row: round.discounts[row][1])


def weigh_support(round: SieveRound) -> SieveRound:
    """Ask whether this round's updates bear out the last step, or undo it."""
    before, (mean, length) = round.memory, round.smaller_half()
    growth = length / (float(before.least_norm) or np.inf)
    claimed = (round.claims * round.factors) @ round.folded
    lost = support.lost_by_overshooting(before.step, claimed, float(before.peak_norm))
    lost += support.lost_by_favouring(before.step, before.smaller_half + mean, growth)
    return replace(round, support=support.following(round.support, lost))


def weigh_claims(round: SieveRound) -> SieveRound:
    """Weigh each update by its stated weight, or by as much of its claim as it has earned and is allowed."""
    rows, due = round.kept, round.stated()
    if round.known <= 2:  # Neither can outvote the other, so both are believed.
        return replace(round, weights=round.factors * due / (round.factors @ due))
    kept, nodes = round.factors > 0, round.nodes
    aligned = claims.aligned(round.products, kept)
    shown = claims.shown(nodes.shown, round.work, nodes.counts, aligned)
    round = replace(round, nodes=replace(nodes, shown=shown))
    believed = claims.believable(shown, Progress(nodes).measured)
    believed = np.minimum(believed, np.maximum(round.claims, round.work)).clip(1)
    helpful = np.minimum(aligned, claims.substantial(round.norms * round.work, kept))
    believed = claims.withdrawn(believed, helpful)
    granted = due * (round.factors > 0)
    if not round.context.weights:
        earned = np.where(round.trusted, due, np.minimum(due, believed))[rows]
        allowed = claims.capped(earned, round.trusted[rows], round.support)
        usual = median(allowed)  # A node that any test doubts falls towards that.
        granted[rows] = np.minimum(allowed, usual * (allowed / usual) ** round.factors[rows])
    longest = claims.longest(believed, round.support)
    if round.context.weights:
        longest = np.maximum(longest, due / median(due))
    clipping = np.where(round.trusted, 1, np.minimum(1, longest / round.work))
    reason = "its updates do not bear out its claimed examples, or it claims too large a share of them all"
    round = round.noting(clipping * granted / due, lambda _: reason)
    return replace(round, weights=clipping * round.factors * granted / (round.factors @ granted))


def limit_sample(round: SieveRound) -> SieveRound:
    """Shorten the step if a sample's updates are much longer than the running norm, or all suspect."""
    if round.is_outvoted:
        return replace(round, weights=running_norm.OUTVOTED * round.weights)
    if not round.sampled or round.own is not None:  # A peer that has fallen behind needs long steps.
        return round
    share = running_norm.step_share(_length(round), float(round.memory.running_norm))
    return replace(round, weights=share * round.weights)


STEPS: tuple[Step, ...] = (
    reject_unrelated_models,
    find_base_rates,
    weigh_plain_size,
    set_apart_by_structure,
    weigh_scaled_size,
    update_moving_averages,
    weigh_moving_averages,
    leave_out_clusters,
    weigh_curvature,
    weigh_progress,
    set_apart_discounted,
    share_among_near_duplicates,
    weigh_support,
    weigh_claims,
    limit_sample,
)


def judge(round: SieveRound, steps: Iterable[Step]) -> SieveRound:
    """The round after each of `steps`."""
    return reduce(lambda round, step: step(round), steps, round)


def remembered(round: SieveRound) -> Memory:
    """The memory that follows a judged round."""
    memory, factors = round.memory, round.factors
    nodes = _progress(round, round.weights * round.work).nodes
    suspicions = reference_set.suspicions(nodes.suspicions, round.residuals)
    last = np.full(len(suspicions), memory.rounds + 1)
    step = round.weights @ round.folded
    nodes = replace(nodes, kept=factors > 0, last=last, suspicions=suspicions)
    nodes = curvature.before_step(nodes, round.folded, step)
    eligible = (2 * factors > median(factors)) & (nodes.counts > 1)
    eligible &= ~claims.misaligned(round.work, round.products, (factors > 0) & (round.work <= 1))
    reference = reference_set.members(suspicions, eligible)
    mean, length = round.smaller_half()
    usual = running_norm.followed(_length(round), float(memory.running_norm))
    return replace(
        memory.with_noise(round.residuals[reference]),
        nodes=nodes + memory.nodes[round.absent[:CAPACITY]],
        rounds=np.array(memory.rounds + 1),
        running_norm=np.array(usual),
        peak_norm=np.array(max(memory.peak_norm, usual)),
        support=np.array(round.support),
        step=step,
        smaller_half=mean,
        least_norm=np.array(support.least(length, float(memory.least_norm))),
    )


def _weigh_size(round: SieveRound, gram: Floats, norms: Floats, view: str, slack: float = 1.0) -> SieveRound:
    """Discount, set apart or reject each update by its distance from the centre in the view `gram`.

    In a converged run the few nodes with something left to learn lie far out, and are only clipped. So is
    a site with another base rate.
    """
    voters = round.voters()
    # A lone voter has no spread, so the length of its update stands in.
    unit = 1.0 if voters.sum() == 1 else NEGLIGIBLE if round.own is None else 0.0
    spread = Spread.of(gram, voters, unit * median(norms[voters]))
    usual, peak = median(round.norms[voters]), float(round.memory.peak_norm)
    small = _too_small_to_matter(round)

    def reason(row: int) -> str:
        times = f"{spread.distances[row]:.3g} times" if spread.distances[row] < 1e9 else "vastly"
        return f"{times} farther from the centre than the typical update{view}"

    far = spread.far & ~small
    round = round.rejecting(np.flatnonzero(far & (round.norms > IMPLAUSIBLE * max(usual, peak))), reason)
    for row in np.flatnonzero(far & ~round.on_line).tolist():
        round = round.setting_apart([row], reason)
    within = clip_factors(spread.distances, slack * spread.radius)
    factors = np.where(small, np.maximum(within, clip_factors(round.norms, TINY * peak)), within**2)
    factors = np.where(round.on_line, np.maximum(factors, within), factors)
    round = round.discounting(round.kept, factors[round.kept], reason)
    return replace(round, clipping=np.minimum(round.clipping, spread.factors))


def _tails(round: SieveRound, block: Indices, blocks: Floats, voters: Mask) -> Floats:
    """The tails of the `blocks`' spectra. If any is too strong, a server allows for weight decay."""
    tails, model = structure.tails(blocks, voters), round.context.model
    if tails.max() <= structure.LIMIT or model is None or round.own is not None:
        return tails
    weights = host(round.updates.vector(model, "model"))[block].astype(float)
    believed = claims.believable(np.maximum(round.nodes.shown, round.work), np.ones(len(tails)))
    trained = structure.without_decay(blocks, weights, np.minimum(round.claims, believed), voters)
    return np.minimum(tails, structure.tails(trained, voters))


def _clusters(round: SieveRound, spread: Spread) -> dict[tuple[int, ...], str]:
    """The rows of each cluster's members that are present, with the reason for leaving them out."""
    return {
        tuple(row for row in members.tolist() if row < round.updates.n): (
            f"one of {len(members)} nodes that deviate together in their recent updates, "
            f"{min(strength, 1e6):.3g} times as strongly as any pattern among the rest"
        )
        for members, strength in clusters(spread, np.flatnonzero(round.comparable()), round.room())
        if round.own not in members
    }


def _progress(round: SieveRound, weights: Floats) -> Progress:
    before = Progress(round.nodes).forgiving(progress.FORGIVEN * _too_small_to_matter(round))
    gram, voters, unjudged = round.products, round.voters(), np.zeros(round.updates.n, bool)
    if round.on_line.any():  # Learning the common base rate raises the loss of a site that has another.
        gram, unjudged = base_rate.off_line(gram, voters), ~round.on_line | (round.claims < base_rate.SMALL)
    return before.after(gram, weights, voters, unjudged)


def _too_small_to_matter(round: SieveRound) -> Mask:
    """If the run has converged, the updates that are shorter than those of its start."""
    peak = float(round.memory.peak_norm)
    return (round.norms < peak) & (median(round.norms[round.voters()]) < CONVERGED * peak)


def _length(round: SieveRound) -> float:
    """The mean length of the divided updates, weighted by their factors."""
    return float(round.factors @ round.norms / round.factors.sum())
