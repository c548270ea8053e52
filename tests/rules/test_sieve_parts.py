"""Each part of Sieve has a test that fails without it."""

from functools import partial

import pytest

from hedgerow import rules
from hedgerow.rules.sieve import claims, reference_set, round, running_norm, spread, steps, structure, support
from tests.rules import test_sieve as many
from tests.rules import test_sieve_sites as few
from tests.rules import test_sieve_structure as real

STEPS = {
    steps.reject_unrelated_models: many.test_a_peer_is_not_taken_to_an_unrelated_model_even_by_a_majority,
    steps.find_base_rates: partial(
        real.test_sites_where_a_rare_outcome_is_common_stay_in_the_main_model, False
    ),
    steps.weigh_plain_size: many.test_one_huge_coordinate_is_rejected,
    steps.set_apart_by_structure: partial(
        real.test_a_pull_towards_zero_weights_is_found_at_an_honest_distance, False
    ),
    steps.weigh_scaled_size: many.test_harm_cannot_hide_in_coordinates_of_small_variance,
    steps.weigh_moving_averages: (
        many.test_a_moving_average_that_no_noise_explains_is_set_apart_though_it_makes_no_cluster
    ),
    steps.leave_out_clusters: partial(many.test_one_call_finds_clusters_of_ordinary_length, 1),
    steps.weigh_curvature: few.test_a_reversed_update_is_found_among_sites_that_share_nothing,
    steps.weigh_progress: few.test_a_node_that_stops_opposing_is_taken_back,
    steps.set_apart_discounted: (
        few.test_a_site_that_keeps_losing_most_of_its_weight_is_first_reported_and_then_set_apart
    ),
    steps.share_among_near_duplicates: many.test_near_duplicates_in_the_middle_share_one_vote,
    steps.weigh_support: few.test_a_boosted_update_with_a_claim_to_match_does_not_make_training_diverge,
    steps.limit_sample: many.test_a_sample_of_attackers_alone_takes_a_bounded_step,
}
SETTINGS = [
    (reference_set, "SHARE", 1, partial(many.test_a_push_whose_size_varies_does_not_pass_for_noise, 40)),
    (round, "COMPARED", 0, many.test_a_sample_is_compared_with_the_nodes_last_heard),
    (spread, "RADIUS", (1.5, 1.5), many.test_nodes_that_differ_in_how_noisy_they_are_keep_their_weight),
    (steps, "CONVERGED", 0, few.test_in_a_converged_run_an_update_that_is_far_but_tiny_is_no_attack),
    (claims, "RANGE", (1, 1), few.test_a_large_site_is_heard_for_its_size),
    (claims, "BELIEVED", 1e9, few.test_a_claim_that_no_work_bears_out_buys_little_and_is_reported),
    (claims, "MISALIGNED", 1e9, many.test_a_claim_to_more_data_does_not_let_a_long_push_pass_for_noise),
    (claims, "SHARE", (1, 1), few.test_no_claim_gives_one_site_of_five_all_the_weight),
    (claims, "TRIALS", 10**9, few.test_an_update_that_grows_long_later_earns_no_claim),
    (claims, "SHORT", (-2, -1), few.test_a_large_site_that_sends_next_to_nothing_does_not_stall_the_rest),
    (claims, "PROBATION", 0, few.test_a_site_that_pulls_against_the_rest_at_the_start_loses_its_claim),
    (support, "OVERSHOT", 0, few.test_steps_that_keep_turning_back_lose_their_support),
    (support, "GROWN", 1e9, few.test_steps_that_leave_the_small_sites_behind_lose_their_support),
    (structure, "LEAN", 1e9, real.test_a_push_down_on_every_weight_is_found_among_five_sites),
    (running_norm, "OUTVOTED", 1, many.test_a_sample_that_is_all_one_cluster_hardly_moves_the_model),
    (steps, "FEW", 0, few.test_among_a_few_sites_the_scale_of_a_coordinate_is_not_held_against_one),
    (round, "NEAR_ON_AVERAGE", 0, many.test_copies_share_one_vote_though_each_was_rounded_apart),
    (structure, "DECAY", 0, partial(real.test_a_large_sites_weight_decay_is_not_taken_for_noise, False)),
    (structure, "FITS", 1, partial(real.test_a_large_sites_weight_decay_is_not_taken_for_noise, False)),
    (structure, "RANK_ONE", 2, real.test_a_site_that_holds_only_a_rare_class_is_never_rejected),
]
NEEDED = steps.update_moving_averages, steps.weigh_claims
"""Later steps cannot run without these."""


@pytest.mark.parametrize("step", [step for step in steps.STEPS if step not in NEEDED])
def test_a_step_is_missed(step, monkeypatch):
    monkeypatch.setattr(rules.Sieve, "steps", tuple(each for each in steps.STEPS if each is not step))
    with pytest.raises(AssertionError):
        STEPS[step]()


@pytest.mark.parametrize(("module", "name", "off", "test"), SETTINGS, ids=[each[1] for each in SETTINGS])
def test_a_setting_is_missed(module, name, off, test, monkeypatch):
    monkeypatch.setattr(module, name, off)
    with pytest.raises(AssertionError):
        test()
