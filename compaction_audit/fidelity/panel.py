"""Least squares of obeyed on fill, with a level of its own for each line in each run, and errors clustered by run.

A model is a set of columns with one value for each narrow cell of fill, so its cost hardly grows with the data.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

_CELLS = 200
_MOST_CLUSTERS = 200
_LEVELS_AT_ONCE = 4096
_FLIPS = 999
_TINY = 1e-9


class Fit(NamedTuple):
    """A fitted model."""

    columns: Floats
    weights: Floats
    explained: float
    """The sum of squares that the model removes."""

    @property
    def values(self) -> Floats:
        return self.columns @ self.weights


def centred_gram(level: Ints, cell: Ints) -> Floats:
    """Return X'X, where X has a column of ones and zeros for each cell, less its mean in each level."""
    gram = np.diag(np.bincount(cell).astype(float))
    weights = np.bincount(level)[level] ** -0.5
    # A block at a time, since a table of every level by every cell can take gigabytes.
    block, row = np.divmod(level, _LEVELS_AT_ONCE)
    for number in range(block.max() + 1):
        inside = block == number
        spread = np.zeros((row[inside].max() + 1, len(gram)))
        np.add.at(spread, (row[inside], cell[inside]), weights[inside])
        gram -= spread.T @ spread
    return gram


class Panel:
    """Occasions grouped into narrow cells of fill, ready to have models fitted to them."""

    def __init__(self, run: Ints, level: Ints, fill: Floats, obeyed: Floats) -> None:
        """`run` and `level` number the runs, and the sets of occasions that share a level, from 0 without gaps."""
        self._cell = np.unique(np.floor(fill * _CELLS + _TINY), return_inverse=True)[1]
        self.counts = np.bincount(self._cell).astype(float)
        self.fill = np.bincount(self._cell, fill) / self.counts
        ordered, ends = np.sort(fill), np.cumsum(self.counts).astype(int)
        self.lowest, self.highest = ordered[ends - self.counts.astype(int)], ordered[ends - 1]
        self.mean = float(obeyed.mean())
        self._level, self._level_sizes = level, np.bincount(level)
        self._obeyed = self._centred(obeyed)
        self._freedom = max(len(fill) - len(self._level_sizes), 1)
        # Groups of runs are as independent as runs, and bound the work.
        self._clusters = min(int(run.max()) + 1, _MOST_CLUSTERS)
        self._slot = run % self._clusters * len(self.fill) + self._cell
        self._gram = centred_gram(level, self._cell)
        self._moments = np.bincount(self._cell, self._obeyed)
        flips = np.random.default_rng(0).integers(2, size=(_FLIPS, self._clusters), dtype=np.int8)
        self._flips = (2 * flips - 1).astype(np.float32)

    def fit(self, *columns: Floats) -> Fit:
        """Return the least-squares fit of these columns. With none, that is the flat model."""
        matrix = np.column_stack(columns) if columns else np.empty((len(self.fill), 0))
        weights = self._solve(matrix, matrix.T @ self._moments)
        return Fit(matrix, weights, float(weights @ matrix.T @ self._moments))

    def gains(self, base: Fit, candidates: Floats) -> Floats:
        """Return the sum of squares that each candidate column would explain on top of `base`."""
        rest, sizes = self._residualise(base, candidates)
        gains: Floats = (self._moments @ rest) ** 2 / sizes
        return gains

    def effects(self, base: Fit, candidates: Floats) -> tuple[Floats, Floats]:
        """Return each candidate's weight on top of `base`, and its standard error: infinite where it has no data."""
        rest, sizes = self._residualise(base, candidates)
        scores = self._scores(base, rest)
        variance = np.maximum((scores**2).sum(axis=0) / sizes, self.noise(base)) / sizes
        return scores.sum(axis=0) / sizes, np.where(np.isinf(sizes), np.inf, np.sqrt(variance))

    def p_value(self, base: Fit, candidates: Floats, *, only_falls: bool = False) -> float:
        """Return how often the best of all the candidates would add this much to `base` by chance.

        Whole runs have their signs flipped, which allows for the search and for any dependence inside a run.
        """
        rest, sizes = self._residualise(base, candidates)
        seen = np.isfinite(sizes)
        if not seen.any():
            return 1.0
        scores = self._scores(base, rest[:, seen])
        spread = np.sqrt((scores**2).sum(axis=0)) + _TINY
        # Where breaches are rare, a stretch without any has small scores of one sign, and would look certain.
        observed = scores.sum(axis=0) / np.maximum(spread, np.sqrt(self.noise(base) * sizes[seen]))
        drawn = self._flips @ (scores / spread).astype(np.float32)
        best, by_chance = (-observed, -drawn) if only_falls else (abs(observed), abs(drawn))
        return float(1 + (by_chance.max(axis=1) >= best.max() - 1e-5).sum()) / (_FLIPS + 1)

    def noise(self, fit: Fit) -> float:
        """Return the variance that `fit` leaves."""
        return max(float(self._obeyed @ self._obeyed - fit.explained) / self._freedom, _TINY)

    def clustering(self, fit: Fit, column: Floats) -> float:
        """Return the design effect: how much the clustering by run multiplies the variance of a column's weight."""
        rest, sizes = self._residualise(self.fit(self.fill), column[:, None])
        return max(float((self._scores(fit, rest) ** 2).sum() / sizes[0]) / self.noise(fit), 1.0)

    def distance(self, values: Floats, base: Fit, candidates: Floats) -> float:
        """Return the sum of squares between `values` and the closest model of `base` with one candidate."""
        target, size = self._residualise(base, values[:, None])
        rest, sizes = self._residualise(base, candidates)
        return 0.0 if np.isinf(size[0]) else float(size[0] - ((target.T @ self._gram @ rest) ** 2 / sizes).max())

    def typical(self, fit: Fit) -> Floats:
        """Return the adherence in each cell for a run of average level."""
        return np.clip(self.mean + fit.values - np.average(fit.values, weights=self.counts), 0, 1)

    def _centred(self, values: Floats) -> Floats:
        centred: Floats = values - (np.bincount(self._level, values) / self._level_sizes)[self._level]
        return centred

    def _solve(self, columns: Floats, moments: Floats) -> Floats:
        gram = columns.T @ self._gram @ columns
        return np.asarray(np.linalg.solve(gram + _TINY * np.eye(len(gram)), moments), dtype=float)

    def _residualise(self, base: Fit, candidates: Floats) -> tuple[Floats, Floats]:
        """Return the part of each candidate that `base` cannot mimic, and its sum of squares (infinite for none)."""
        rest = candidates - base.columns @ self._solve(base.columns, base.columns.T @ self._gram @ candidates)
        sizes = ((self._gram @ rest) * rest).sum(axis=0)
        return rest, np.where(sizes > 1e-6, sizes, np.inf)

    def _scores(self, base: Fit, columns: Floats) -> Floats:
        """Return each cluster's sum of residuals times each column."""
        residuals = self._obeyed - self._centred(base.values[self._cell])
        sums = np.bincount(self._slot, residuals, minlength=self._clusters * len(self.fill))
        # Where a level spans several runs, a run's residuals do not add up to zero, and a column's mean would count.
        scores: Floats = sums.reshape(self._clusters, -1) @ (columns - np.average(columns, 0, self.counts))
        return scores
