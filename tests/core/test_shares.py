"""Seeded simulations. Conversations differ in size and in their own rate, as real ones do."""

import numpy as np
import pytest
from scipy.special import stdtrit

from compaction_audit.core.shares import share_interval, share_of, student_quantile
from compaction_audit.history.trend import decide

TRIALS = 4000


def group(random, conversations, rate):
    sizes = 1 + random.geometric(0.12, conversations)
    rates = random.beta(3 * rate, 3 * (1 - rate), conversations)
    return share_of(zip(random.binomial(sizes, rates).tolist(), sizes.tolist(), strict=True))


@pytest.mark.parametrize("rate", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("sizes", [(5, 5), (5, 50), (20, 20), (100, 100)])
def test_equal_groups_are_seldom_told_apart(sizes, rate):
    random = np.random.default_rng(0)
    answers = [decide(*(group(random, size, rate) for size in sizes))[0] for _ in range(TRIALS)]
    assert 1 - answers.count("no-difference-shown") / TRIALS <= 0.05


def test_a_real_difference_is_found_and_lies_in_its_interval():
    random = np.random.default_rng(0)
    found = [decide(group(random, 50, 0.9), group(random, 50, 0.7)) for _ in range(TRIALS)]
    assert sum(answer == "lower" for answer, _ in found) / TRIALS >= 0.8
    assert sum(gap.low <= -0.2 <= gap.high for _, gap in found) / TRIALS >= 0.95


def test_lines_that_fall_together_count_as_one():
    few, many = (share_of([(size, size)] * 8 + [(0, size)] * 2) for size in (1, 100))
    assert (many.low, many.high) == pytest.approx((few.low, few.high))


def test_an_interval_widens_when_losses_cluster():
    spread_out, clustered = (
        share_interval([8] * 10 + [7, 9] * 5, [10] * 20),
        share_interval([10] * 16 + [0] * 4, [10] * 20),
    )
    assert clustered[0] < 0.65 < spread_out[0] < 0.8 < spread_out[1] < 0.9 < clustered[1]


def test_one_run_gives_no_narrow_interval():
    low, high = share_interval([50], [50])
    assert (low < 0.5, high) == (True, 1)


def test_fidelity_and_history_give_the_same_interval():
    """By hand: the design effect is 14.8 * 5/4 / (50 * 0.78 * 0.22) = 2.156, and t is 2.776 at 4 degrees of freedom."""
    kept = [9, 8, 10, 5, 7]
    share = share_of((number, 10) for number in kept)
    assert share.design_effect == pytest.approx(2.156, abs=0.001)
    assert share_interval(kept, [10] * 5) == (round(share.low, 4), round(share.high, 4))
    assert (share.low, share.high) == pytest.approx((0.49, 0.93), abs=0.005)


def test_under_five_runs_each_run_counts_as_one_observation():
    assert share_interval([9, 8, 7, 6, 0], [10, 10, 10, 10, 0]) == pytest.approx((0.3006, 0.9544), abs=0.0001)


@pytest.mark.parametrize("conversations", [5, 20])
def test_the_interval_holds_the_true_share_nine_times_in_ten(conversations):
    """Skewed rates in conversations of uneven size keep it a little under its nominal 95%."""
    random = np.random.default_rng(0)
    shares = [group(random, conversations, 0.8) for _ in range(TRIALS)]
    assert sum(share.low <= 0.8 <= share.high for share in shares) / TRIALS >= 0.9


@pytest.mark.parametrize("freedom", [4, 5, 9, 30, 1000, 10_000_000])
def test_the_quantile_is_that_of_scipy(freedom):
    assert student_quantile(freedom) == pytest.approx(stdtrit(freedom, 0.975), abs=1e-5)
