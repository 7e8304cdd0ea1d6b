"""The cliff test: is adherence by fill a cliff, a slope or flat? It names one only when the data reject the others."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from compaction_audit.fidelity.model import CliffTest, Span
from compaction_audit.fidelity.panel import Fit, Floats, Ints, Panel

FEWEST_RUNS = 10
FLAT_MARGIN = 0.10
"""Flat means that adherence above and below any fill differs by less than this."""

_ALPHA = 0.02
_SHORTEST_SPAN = 0.02
_SHARE_OF_RUNS_THAT_MOVE = 0.1
_EDGE = 0.02
_FLAT_EDGE = 0.15
# A logistic curve of scale s makes 80% of its fall in 4.4 s of the window: 4% for a cliff, 13% or more for a slope.
_CLIFF_SCALE = 0.01
_SLOPE_SCALES = (0.03, 0.045, 0.07, 0.11, 0.2)
_ONE_SIDED_95 = 1.645
# The 95% point of the likelihood ratio for a threshold (Hansen, 2000).
_BREAKPOINT_RATIO = 7.35
_BEND_RATIO = 15
# Standard errors between two models at which the tests tell them apart about four times in five.
_SEPARATION = 4.0
# A cliff takes more, since it is tested against the steepest slope that the same data can be fitted with.
_CLIFF_SEPARATION = 5.5
# The best of all steps seldom explains this many times the noise by chance.
_HINT_RATIO = 12


def cliff_test(run: Ints, line: Ints, fill: Floats, obeyed: Floats) -> CliffTest:
    """Return the shape of adherence by fill. The four arrays have one entry an occasion."""
    if not len(fill):
        return CliffTest(reason="there is no occasion to test")
    seen = _span(fill.min(), fill.max())
    run = np.unique(run, return_inverse=True)[1]
    line = np.unique(line, return_inverse=True)[1]
    level = np.unique(run * (line.max() + 1) + line, return_inverse=True)[1]
    runs, moving = int(run.max()) + 1, _runs_that_move(run, level, fill)
    is_within = moving >= _SHARE_OF_RUNS_THAT_MOVE * runs
    if seen[1] - seen[0] < _SHORTEST_SPAN and runs >= FEWEST_RUNS:
        return CliffTest(reason="all occasions are at one fill: it takes longer conversations", fill_range=seen)
    if (useful := moving if is_within else runs) < FEWEST_RUNS:
        needed = max(_runs_for_flat(obeyed, runs), FEWEST_RUNS * runs / useful)
        reason = "too few conversations to tell a change with fill from the course of each"
        return CliffTest(reason=reason, fill_range=seen, more_runs=_round_up(needed - runs))
    panel = Panel(run, level if is_within else line, fill, obeyed)
    found = _Comparison(panel, runs, useful).conclude()
    return CliffTest(fill_range=seen, basis="within runs" if is_within else "across runs", **found)


class _Comparison:
    """Fits the three shapes to one panel, and compares them."""

    def __init__(self, panel: Panel, runs: int, useful_runs: int) -> None:
        self._panel, self._runs, self._useful_runs = panel, runs, useful_runs
        fill = panel.fill
        # Step j rises between cells j and j + 1.
        self._below = np.cumsum(panel.counts)[:-1] / panel.counts.sum()
        self._edges = (panel.highest[:-1] + panel.lowest[1:]) / 2
        self._steps = (fill[:, None] > self._edges).astype(float)
        self._inner = np.flatnonzero((self._below >= _EDGE) & (self._below <= 1 - _EDGE))
        inner = self._edges[self._inner]
        self._cliffs = np.hstack([self._steps[:, self._inner], _logistic(fill, inner[::2], _CLIFF_SCALE)])
        self._cliff_edges = np.concatenate([self._inner, self._inner[::2]])
        grids = {scale: np.arange(fill[0], fill[-1], scale / 4) for scale in _SLOPE_SCALES}
        bends = np.maximum(fill[:, None] - np.arange(fill[0], fill[-1], 0.02), 0)
        self._slopes = np.hstack([bends, *(_logistic(fill, centres, scale) for scale, centres in grids.items())])
        self._flat, self._line = panel.fit(), panel.fit(fill)

    def conclude(self) -> dict[str, Any]:
        """Return the fields of the `CliffTest` that the data support."""
        if not len(self._inner):
            return {"reason": "nearly all occasions are at the same fill: it takes longer conversations"}
        panel = self._panel
        alternatives = np.hstack([self._steps[:, self._inner], self._slopes[:, ::3]])
        tests = {
            "p_flat": panel.p_value(self._flat, alternatives),
            "p_slope": panel.p_value(self._slope, self._steps[:, self._inner], only_falls=True),
            "p_cliff": panel.p_value(self._bare_cliff, self._slopes[:, ::3]),
        }
        not_flat, not_slope, not_cliff = (p <= _ALPHA for p in tests.values())
        if not_flat and not_slope and self._is_mostly_a_drop():
            return tests | self._as_cliff()
        is_gradual = self._slope.explained > self._bare_cliff.explained and not_cliff
        if not_flat and (is_gradual or self._rises_suddenly()):
            return tests | self._as_slope()
        if (span := self._flat_span()) is not None:
            reason = f"adherence above and below any such fill differs by less than {FLAT_MARGIN * 100:.0f} points"
            level = {"before": round(panel.mean, 4), "after": round(panel.mean, 4)}
            curve = [(end, round(panel.mean, 4)) for end in span]
            return tests | level | {"shape": "flat", "reason": reason, "holds_for": span, "curve": curve}
        return tests | (self._cliff_or_slope() if not_flat else self._change_or_none())

    @cached_property
    def _slope(self) -> Fit:
        """The fit of a straight line plus the best gradual curve."""
        best = self._panel.gains(self._line, self._slopes).argmax()
        return self._panel.fit(self._panel.fill, self._slopes[:, best])

    @cached_property
    def _best_cliff(self) -> int:
        return int(self._panel.gains(self._line, self._cliffs).argmax())

    @cached_property
    def _cliff(self) -> Fit:
        """The fit of a straight line plus the best drop."""
        return self._panel.fit(self._panel.fill, self._cliffs[:, self._best_cliff])

    @cached_property
    def _bare_cliff(self) -> Fit:
        """The fit of the best drop alone."""
        return self._panel.fit(self._cliffs[:, self._panel.gains(self._flat, self._cliffs).argmax()])

    def _is_mostly_a_drop(self) -> bool:
        gradient, jump = self._cliff.weights
        gradual = gradient * np.ptp(self._panel.fill)
        return bool(self._cliff.explained > self._slope.explained and jump < min(gradual, 0))

    def _rises_suddenly(self) -> bool:
        """Whether the best step clearly goes up. That is no cliff, and more runs would not make it one."""
        (weight,), (error,) = self._panel.effects(self._flat, self._bare_cliff.columns)
        return bool(weight > _SEPARATION * error)

    def _as_cliff(self) -> dict[str, Any]:
        panel = self._panel
        gains = panel.gains(self._line, self._steps[:, self._inner])
        edge, centre = self._inner[gains.argmax()], self._cliff_edges[self._best_cliff]
        step = self._steps[:, edge]
        levels = panel.typical(panel.fit(step))
        before, after = float(levels[0]), float(levels[-1])
        # The noisier side of the step sets how far the estimate can stray.
        noise = max(before * (1 - before), after * (1 - after), panel.noise(self._cliff))
        room = _BREAKPOINT_RATIO * noise * panel.clustering(self._cliff, step)
        near = [centre, *self._inner[gains >= gains.max() - room]]
        point, span = round(float(self._edges[centre]), 4), _span(panel.lowest[0], panel.highest[-1])
        before, after = round(before, 4), round(after, 4)
        return {
            "shape": "cliff",
            "reason": "one sudden drop fits better than any gradual fall",
            "breakpoint": point,
            # The drop may lie anywhere inside the cells on either side of a step.
            "breakpoint_interval": _span(panel.lowest[min(near)], panel.highest[max(near) + 1]),
            "before": before,
            "after": after,
            "holds_for": span,
            "curve": [(span[0], before), (point, before), (point, after), (span[1], after)],
        }

    def _as_slope(self) -> dict[str, Any]:
        panel = self._panel
        bends = self._slope.explained - self._line.explained > _BEND_RATIO * panel.noise(self._slope)
        levels = panel.typical(self._slope if bends else self._line).round(4).tolist()
        reason = "a gradual change fits better than any sudden drop"
        return {
            "shape": "slope",
            "reason": "adherence rises with fill" if levels[-1] > levels[0] else reason,
            "before": levels[0],
            "after": levels[-1],
            "holds_for": _span(panel.lowest[0], panel.highest[-1]),
            "curve": list(zip(panel.fill.round(4).tolist(), levels, strict=True)),
        }

    @cached_property
    def _splits(self) -> tuple[Floats, Floats]:
        return self._panel.effects(self._flat, self._steps)

    @cached_property
    def _middle(self) -> Ints:
        """The steps that leave a good part of the occasions on either side."""
        middle = np.flatnonzero((self._below >= _FLAT_EDGE) & (self._below <= 1 - _FLAT_EDGE))
        return middle if len(middle) else np.array([abs(self._below - 0.5).argmin()])

    def _flat_span(self) -> Span | None:
        """Return the fills over which adherence is shown to be flat, or None."""
        weights, errors = self._splits
        is_small = abs(weights) + _ONE_SIDED_95 * errors < FLAT_MARGIN
        # Runs without a single breach show no noise. By the rule of three, they still leave this much room.
        if not is_small[self._middle].all() or 3 / self._useful_runs > FLAT_MARGIN:
            return None
        doubtful = np.flatnonzero(~is_small | (self._below < _EDGE) | (self._below > 1 - _EDGE))
        first = max(doubtful[doubtful < self._middle[0]], default=-1) + 1
        last = min(doubtful[doubtful > self._middle[-1]], default=len(weights))
        return _span(self._panel.lowest[first], self._panel.highest[last])

    def _change_or_none(self) -> dict[str, Any]:
        """Return why a change can be neither shown nor ruled out, and how many more runs that takes."""
        error = self._splits[1][self._middle].max()
        if np.isinf(error):
            return {"reason": "no conversation has occasions at both low and high fills"}
        factor = max((_SEPARATION * error / FLAT_MARGIN) ** 2, 3 / FLAT_MARGIN / self._useful_runs)
        more = self._more_runs(factor)
        if self._bare_cliff.explained > _HINT_RATIO * self._panel.noise(self._bare_cliff):
            # If the change that shows is real, it is settled long before flat could be.
            more = min(more, self._cliff_or_slope().get("more_runs", more))
            return {"reason": "a change with fill shows, but may be chance", "more_runs": more}
        return {"reason": "no change with fill shows, and none can be ruled out", "more_runs": more}

    def _cliff_or_slope(self) -> dict[str, Any]:
        """Return why a change has no known shape, and how many more runs that takes.

        It takes the better of the two simple models for the truth, and sees how far the other kind stays from it.
        """
        panel = self._panel
        smooth = panel.fit(self._slopes[:, panel.gains(self._flat, self._slopes).argmax()])
        if self._bare_cliff.explained > smooth.explained:
            truth, distance = self._bare_cliff, panel.distance(self._bare_cliff.values, self._line, self._slopes)
        else:
            truth, distance = smooth, panel.distance(smooth.values, self._flat, self._cliffs)
        change = "rises" if truth.weights[0] > 0 else "falls"
        reason = f"adherence {change} with fill, but a sudden and a gradual change both fit"
        if distance < 1e-3 * truth.explained:
            return {"reason": f"{reason}: it takes occasions at the fills in between"}
        separation = _SEPARATION if truth is smooth else _CLIFF_SEPARATION
        return {"reason": reason, "more_runs": self._more_runs(separation**2 * panel.noise(truth) / distance)}

    def _more_runs(self, factor: float) -> int:
        return _round_up(self._runs * max(factor - 1, 0.5))


def _logistic(fill: Floats, centres: Floats, scale: float) -> Floats:
    curves: Floats = (1 + np.tanh((fill[:, None] - centres) / (2 * scale))) / 2
    return curves


def _runs_that_move(run: Ints, level: Ints, fill: Floats) -> int:
    """Return the number of runs in which one line was tried at different fills."""
    lowest, highest = np.full(level.max() + 1, np.inf), np.full(level.max() + 1, -np.inf)
    np.minimum.at(lowest, level, fill)
    np.maximum.at(highest, level, fill)
    return len(np.unique(run[(highest - lowest >= _SHORTEST_SPAN)[level]]))


def _runs_for_flat(obeyed: Floats, runs: int) -> float:
    """Estimate the runs needed to show flat, from only the size and share of breaches of a few runs."""
    share = (obeyed.sum() + 1) / (len(obeyed) + 2)
    occasions = share * (1 - share) / (_FLAT_EDGE * (1 - _FLAT_EDGE)) * (_SEPARATION / FLAT_MARGIN) ** 2
    return max(float(occasions) * runs / len(obeyed), 3 / FLAT_MARGIN)


def _round_up(runs: float) -> int:
    """Round up to one significant digit, since the estimate is no more exact than that."""
    unit: int = 10 ** max(math.floor(math.log10(max(runs, 1))), 1)
    return max(math.ceil(runs / unit), 1) * unit


def _span(low: float, high: float) -> Span:
    return round(float(low), 4), round(float(high), 4)
