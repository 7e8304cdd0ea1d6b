"""A share of lines with its 95% interval. One conversation's lines fall together, so conversations are the sample."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import hypot, sqrt

FEWEST_CONVERSATIONS = 5
"""For an interval. With fewer, their spread says too little about the next one."""

_UPPER_QUANTILE = 0.975


@dataclass(frozen=True)
class Share:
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
    value: float
    low: float
    high: float


def share_of(conversations: Iterable[tuple[int, int]]) -> Share:
    """From (survived, carried) a conversation: Wilson's interval, on the sample size that their spread implies."""
    runs = [run for run in conversations if run[1]]
    survived, carried, count = sum(run[0] for run in runs), sum(run[1] for run in runs), len(runs)
    if count < FEWEST_CONVERSATIONS:
        return Share(survived, carried, count, survived / carried if carried else None)
    value = survived / carried
    spread = sum((good - value * total) ** 2 for good, total in runs) * count / (count - 1)
    effect = max(spread / (carried * value * (1 - value)), 1.0) if 0 < value < 1 and spread > 1e-9 else None
    share = Share(survived, carried, count, value, design_effect=effect)
    low, high = _wilson(share)
    return replace(share, low=low, high=high)


def difference(first: Share, second: Share) -> Difference | None:
    """The second less the first, with Newcombe's interval.

    A group that happened to lose little shows too little of how losses cluster, so each takes the larger design effect.
    """
    if first.value is None or second.value is None or first.low is None or second.low is None:
        return None
    first_low, first_high = _wilson(first, second.design_effect)
    second_low, second_high = _wilson(second, first.design_effect)
    value = second.value - first.value
    below = hypot(second.value - second_low, first_high - first.value)
    above = hypot(second_high - second.value, first.value - first_low)
    return Difference(value, value - below, value + above)


def _wilson(share: Share, other_effect: float | None = None) -> tuple[float, float]:
    from scipy.special import stdtrit

    value, a_conversation = share.survived / share.carried, share.carried / share.conversations
    # With no spread to go by, each conversation counts as one observation.
    effect = max(share.design_effect or a_conversation, min(other_effect or 1, a_conversation))
    square = float(stdtrit(share.conversations - 1, _UPPER_QUANTILE)) ** 2 * effect / share.carried
    middle, half = value + square / 2, sqrt(square * value * (1 - value) + square**2 / 4)
    return max(min((middle - half) / (1 + square), value), 0.0), min(max((middle + half) / (1 + square), value), 1.0)
