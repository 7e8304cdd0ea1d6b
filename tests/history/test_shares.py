"""Seeded simulations. Conversations differ in size and in their own rate, as real ones do."""

import numpy as np
import pytest

from compaction_audit.history.comparison import decide
from compaction_audit.history.shares import share_of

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
