"""A share of lines with its 95% interval. One conversation's lines fall together, so conversations are the sample."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from math import exp, hypot, lgamma, pi, sqrt

FEWEST_CONVERSATIONS = 5
"""The fewest whose spread gives an interval. With fewer, it says too little about the next one."""

_UPPER_QUANTILE = 0.975
_NORMAL_QUANTILE = 1.96
_SLICES = 1000


@dataclass(frozen=True)
class Share:
    """How many of the lines carried into a compaction survived it."""

    survived: int
    carried: int
    conversations: int
    """Those in which a line was carried into a compaction."""
    value: float | None = None
    low: float | None = None
    """None with too few conversations."""
    high: float | None = None
    design_effect: float | None = None
    """How many lines tell as much as one independent line. None where the conversations show no spread."""


@dataclass(frozen=True)
class Difference:
    """The difference between two shares, with its 95% interval."""

    value: float
    low: float
    high: float


def share_of(conversations: Iterable[tuple[int, int]]) -> Share:
    """Return the share and its interval, from one pair of (survived, carried) a conversation."""
    runs = [run for run in conversations if run[1]]
    survived, carried, count = sum(run[0] for run in runs), sum(run[1] for run in runs), len(runs)
    if count < FEWEST_CONVERSATIONS:
        return Share(survived, carried, count, survived / carried if carried else None)
    value = survived / carried
    spread = sum((good - value * total) ** 2 for good, total in runs) * count / (count - 1)
    effect = max(spread / (carried * value * (1 - value)), 1.0) if 0 < value < 1 and spread > 1e-9 else None
    share = Share(survived, carried, count, value, design_effect=effect)
    low, high = _clustered_interval(share)
    return replace(share, low=low, high=high)


def share_interval(hits: Iterable[int], totals: Iterable[int]) -> tuple[float, float]:
    """Return the 95% interval of `share_of`, from one pair of counts a conversation. Not every total may be 0.

    With too few conversations for that, each counts as one observation.
    """
    share = share_of(zip(hits, totals, strict=True))
    low, high = share.low, share.high
    if low is None or high is None:
        low, high = _wilson(share.survived / share.carried, share.conversations, _NORMAL_QUANTILE)
    return round(low, 4), round(high, 4)


def difference(first: Share, second: Share) -> Difference | None:
    """Return the second less the first, with Newcombe's interval.

    A group that happened to lose little shows too little of how losses cluster, so each takes the larger design effect.
    """
    if first.value is None or second.value is None or first.low is None or second.low is None:
        return None
    first_low, first_high = _clustered_interval(first, second.design_effect)
    second_low, second_high = _clustered_interval(second, first.design_effect)
    value = second.value - first.value
    below = hypot(second.value - second_low, first_high - first.value)
    above = hypot(second_high - second.value, first.value - first_low)
    return Difference(value, value - below, value + above)


def _clustered_interval(share: Share, other_effect: float | None = None) -> tuple[float, float]:
    """Return Wilson's interval on the sample size that the spread between conversations implies."""
    value, per_conversation = share.survived / share.carried, share.carried / share.conversations
    # With no spread to go by, each conversation counts as one observation.
    effect = max(share.design_effect or per_conversation, min(other_effect or 1, per_conversation))
    return _wilson(value, share.carried / effect, student_quantile(share.conversations - 1))


@cache
def student_quantile(freedom: int) -> float:
    """Return the upper end of the middle 95% of Student's t, by Newton's method on the integral of its density."""
    peak = exp(lgamma((freedom + 1) / 2) - lgamma(freedom / 2)) / sqrt(freedom * pi)

    def density(value: float) -> float:
        return float(peak * (1 + value**2 / freedom) ** (-(freedom + 1) / 2))

    quantile, missing = _NORMAL_QUANTILE, 1.0
    while abs(missing) > 1e-9:
        width = quantile / _SLICES
        missing = _UPPER_QUANTILE - 0.5 - width * sum(density((step + 0.5) * width) for step in range(_SLICES))
        quantile += missing / density(quantile)
    return quantile


def _wilson(value: float, observations: float, quantile: float) -> tuple[float, float]:
    square = quantile**2 / observations
    middle, half = value + square / 2, sqrt(square * value * (1 - value) + square**2 / 4)
    return max(min((middle - half) / (1 + square), value), 0.0), min(max((middle + half) / (1 + square), value), 1.0)
