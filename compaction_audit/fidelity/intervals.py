"""An interval for a share whose items come in runs, and go wrong together."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 2000
_MOST_GROUPS = 256
_FEWEST_RUNS = 5
_Z = 1.96


def share_interval(hits: ArrayLike, totals: ArrayLike) -> tuple[float, float]:
    """A seeded 95% bootstrap interval, from one pair of counts a run. The order of the runs does not matter.

    With few runs, or runs that all agree, a bootstrap gives an interval of no width. Then each run counts as one item.
    """
    counts = np.column_stack([hits, totals]).astype(float)
    counts = counts[counts[:, 1] > 0]
    counts = counts[np.lexsort(counts.T)]
    runs, items = len(counts), counts[:, 1].sum()
    share = counts[:, 0].sum() / items
    if runs > _MOST_GROUPS:
        # Random groups of runs are as independent as runs, and bound the work.
        group = np.random.default_rng(0).permutation(runs) % _MOST_GROUPS
        counts = np.column_stack([np.bincount(group, column) for column in counts.T])
    drawn = _resamples(len(counts)) @ counts
    low, high = np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975])
    least = _wilson(share, runs if runs < _FEWEST_RUNS or high - low < 1e-9 else items)
    return round(max(min(float(low), least[0]), 0), 4), round(min(max(float(high), least[1]), 1), 4)


@lru_cache(maxsize=8)
def _resamples(runs: int) -> NDArray[np.float64]:
    draws = np.random.default_rng(0).integers(runs, size=(_RESAMPLES, runs)) + runs * np.arange(_RESAMPLES)[:, None]
    return np.bincount(draws.ravel(), minlength=runs * _RESAMPLES).reshape(_RESAMPLES, runs).astype(float)


def _wilson(share: float, items: float) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * items)
    spread = _Z * math.sqrt(share * (1 - share) / items + (_Z / (2 * items)) ** 2)
    scale = 1 + _Z**2 / items
    return float((centre - spread) / scale), float((centre + spread) / scale)
