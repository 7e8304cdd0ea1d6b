"""A share of lines with its 95% interval. One conversation's lines fall together, so conversations are the sample."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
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
    from scipy.special import stdtrit

    value = survived / carried
    variance = sum((good - value * total) ** 2 for good, total in runs) / carried**2 * count / (count - 1)
    # With no spread to go by, each conversation counts as one observation.
    size = min(value * (1 - value) / variance, carried) if 0 < value < 1 and variance > 1e-18 else count
    square = float(stdtrit(count - 1, _UPPER_QUANTILE)) ** 2 / size
    middle, half = value + square / 2, sqrt(square * value * (1 - value) + square**2 / 4)
    low, high = (middle - half) / (1 + square), (middle + half) / (1 + square)
    return Share(survived, carried, count, value, max(min(low, value), 0.0), min(max(high, value), 1.0))


def difference(first: Share, second: Share) -> Difference | None:
    """The second less the first, with Newcombe's interval."""
    if first.value is None or first.low is None or first.high is None:
        return None
    if second.value is None or second.low is None or second.high is None:
        return None
    value = second.value - first.value
    below = hypot(second.value - second.low, first.high - first.value)
    above = hypot(second.high - second.value, first.value - first.low)
    return Difference(value, value - below, value + above)
