"""Cliff, slope or flat, from independent runs at chosen levels, and which levels to try next.

Every curve on a grid is weighed by its likelihood. Unlike a p-value, that stays valid when each batch of levels is
chosen from the runs before it.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from compaction_audit.fidelity.model import CliffTest, Shape
from compaction_audit.fidelity.panel import Floats

LEVELS = np.arange(4, 96, 2) / 100
"""The fills that are tried."""

_SHAPES: tuple[Shape, ...] = ("flat", "cliff", "slope")
_BATCH, _EVEN_RUNS = 23, 46
_SURE = 0.9
_QUANTILES = (0.025, 0.5, 0.975)
_SMALLEST_CHANGE = 0.1
# As in `cliff.py`: a cliff falls within 4% of the window, and a slope over 13% or more.
_CLIFF_SCALES = (0.001, 0.01)
_SLOPE_SCALES = (0.03, 0.045, 0.07, 0.11, 0.2)
_NEAR, _SHARE_NEAR = 0.07, 0.65


class _Curves(NamedTuple):
    """One row a curve."""

    shape: NDArray[np.intp]
    centre: Floats
    """Where it changes most. NaN for a straight line."""
    prior: Floats
    chance: NDArray[np.float32]
    """Of obeying, at each level."""
    logs: NDArray[np.float32]
    """The logarithms of that chance, and then of the opposite."""


class Evidence:
    """The runs so far, counted by level."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, len(LEVELS)), dtype=np.float32)

    def add(self, level: float, obeyed: bool) -> None:
        self._counts[int(not obeyed), abs(LEVELS - level).argmin()] += 1

    def next_levels(self, count: int, random: np.random.Generator) -> list[float]:
        """Return levels in random order: spread evenly, and as far as a change is suspected, most of them near it."""
        curves, weights = _curves(), self._weights()
        drawn = random.choice(len(weights), count, p=weights)
        near = curves.centre[drawn] + random.uniform(-_NEAR, _NEAR, count)
        is_near = ~np.isnan(near) & (random.random(count) < _SHARE_NEAR)
        levels = np.where(is_near, LEVELS[abs(LEVELS - near[:, None]).argmin(axis=1)], spread_levels(count, random))
        return list(map(float, levels))

    def conclude(self) -> CliffTest:
        """Return the shape that has nine tenths of the weight, if one has."""
        if not len(tried := LEVELS[self._counts.any(axis=0)]):
            return CliffTest(reason="no run has an answer")
        curves, weights, seen = _curves(), self._weights(), (float(tried[0]), float(tried[-1]))
        shares = np.bincount(curves.shape, weights)
        p_flat, p_cliff, p_slope = (round(float(share), 4) for share in shares)
        test = CliffTest(reason="", fill_range=seen, p_flat=p_flat, p_cliff=p_cliff, p_slope=p_slope)
        if shares.max() < _SURE:
            changes = "adherence changes with fill, but a sudden and a gradual change both fit"
            test.reason = changes if p_flat < 1 - _SURE else "no change with fill is shown, and none is ruled out"
            return test
        weights = weights * (curves.shape == shares.argmax()) / shares.max()
        inside = (seen[0] <= LEVELS) & (seen[1] >= LEVELS)
        fitted = (weights.astype(np.float32) @ curves.chance)[inside].astype(float).round(4).tolist()
        test.shape, test.before, test.after, test.holds_for = _SHAPES[shares.argmax()], fitted[0], fitted[-1], seen
        test.curve = list(zip(LEVELS[inside].tolist(), fitted, strict=True))
        test.reason = {
            "flat": "one level fits better than a change of 10 points or more",
            "cliff": "one sudden drop fits better than any gradual fall",
            "slope": "a gradual change fits better than any sudden drop",
        }[test.shape]
        if test.shape == "cliff":
            order = curves.centre.argsort()
            low, point, high = curves.centre[order[np.searchsorted(weights[order].cumsum(), _QUANTILES)]].tolist()
            # A drop between two levels may lie anywhere between them.
            test.breakpoint, test.breakpoint_interval = round(point, 2), (round(low - 0.01, 2), round(high + 0.01, 2))
        return test

    def _weights(self) -> Floats:
        curves = _curves()
        scores = (curves.logs @ self._counts.ravel()).astype(float)
        weights: Floats = curves.prior * np.exp(scores - scores.max())
        weights /= weights.sum()
        return weights


def levels_for(done: int, evidence: Evidence | None) -> list[float]:
    """Return the next batch after `done` runs. It depends on nothing else, so that an experiment can go on later."""
    random = np.random.default_rng(done)
    return evidence.next_levels(_BATCH, random) if evidence and done >= _EVEN_RUNS else spread_levels(_BATCH, random)


def spread_levels(count: int, random: np.random.Generator) -> list[float]:
    """Return levels that cover the window evenly, in random order."""
    places = (np.arange(count) + random.random()) / count * len(LEVELS)
    return list(map(float, random.permutation(LEVELS[places.astype(int)])))


@cache
def _curves() -> _Curves:
    """Return the grid. Each shape has a third of the prior."""

    def chances(count: int) -> Floats:
        """Closer together near 0 and 1, where runs tell them apart sooner."""
        return np.sin((np.arange(count) + 0.5) / count * np.pi / 2) ** 2

    def logistic(centre: float, scale: float) -> Floats:
        rise = np.tanh((LEVELS - centre) / (2 * scale))
        scaled: Floats = (rise - rise[0]) / (rise[-1] - rise[0])
        return scaled

    pairs = np.array([(a, b) for a in chances(24) for b in chances(24) if abs(a - b) >= _SMALLEST_CHANGE])
    falls = pairs[pairs[:, 0] > pairs[:, 1]]
    centres = np.arange(9, 92, 2) / 100
    # Each family is a shape, its share of that shape's prior, its ends, and its courses between them.
    families = [
        (0, 1.0, chances(200)[:, None].repeat(2, axis=1), [(np.nan, LEVELS)]),
        (1, 1.0, falls, [(at, logistic(at, scale)) for scale in _CLIFF_SCALES for at in centres]),
        (2, 0.5, pairs, [(at, logistic(at, scale)) for scale in _SLOPE_SCALES for at in centres[::2]]),
        (2, 0.5, pairs, [(np.nan, np.linspace(0, 1, len(LEVELS)))]),
    ]
    parts = []
    for shape, share, ends, courses in families:
        # A fall is likelier than a rise, and a large change likelier than one that is all but flat.
        change = ends[:, 0] - ends[:, 1]
        prior = np.maximum(change, -change / 4) if shape else np.ones(len(ends))
        for centre, course in courses:
            about = np.broadcast_arrays(shape, centre, prior * share / prior.sum() / len(courses))
            parts.append(np.column_stack([*about, ends[:, :1] - change[:, None] * course]))
    grid = np.vstack(parts)
    chance = grid[:, 3:].astype(np.float32)
    logs = np.log(np.hstack([chance, 1 - chance]))
    return _Curves(grid[:, 0].astype(np.intp), grid[:, 1].copy(), grid[:, 2].copy(), chance, logs)
