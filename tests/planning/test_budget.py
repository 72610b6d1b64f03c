"""Sharing bytes among tensors, held against trying every choice."""

from functools import reduce

import numpy as np

from gguf_tools.planning.budget import Offer, share_out

BITS = 3.5, 4.25, 5.5, 6.5


def totals(offers, picks):
    return np.sum([own[at] for own, at in zip(offers, picks, strict=True)], axis=0)


def test_it_is_near_the_best_of_all_choices_that_use_the_budget():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(40):
        scales = zip(rng.choice([16, 48, 64, 128], 8), rng.lognormal(0, 1, 8), strict=True)
        offers = [[Offer(int(size * bits), harm * 4.0**-bits) for bits in BITS] for size, harm in scales]
        sizes, harms = (reduce(np.add.outer, each) for each in np.moveaxis(offers, -1, 0))
        budget = int(rng.uniform(sizes.min(), 0.9 * sizes.max()))
        size, harm = totals(offers, share_out(offers, budget))
        assert 0.98 * budget <= size <= budget
        ratios.append(harm / harms[(0.98 * budget <= sizes) & (sizes <= budget)].min())
    assert np.mean(ratios) < 1.03


def test_a_large_step_that_does_not_fit_at_last_is_taken_first():
    small = [[Offer(0, 2), Offer(1, 0)]] * 3
    assert share_out([[Offer(0, 100), Offer(100, 0)], *small], 101) == [1, 1, 0, 0]


def test_small_tensors_give_way_where_the_budget_would_go_unused():
    offers = [*[[Offer(0, 1), Offer(40, 0)]] * 3, *[[Offer(0, 1), Offer(2, 0)]] * 5]
    assert totals(offers, share_out(offers, 124))[0] == 124


def test_a_larger_offer_that_harms_more_is_passed_over():
    assert share_out([[Offer(1, 5), Offer(2, 1), Offer(3, 2), Offer(9, 0)]], 4) == [1]
