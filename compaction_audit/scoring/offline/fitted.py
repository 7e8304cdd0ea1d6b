"""Small fitted classifiers, stored as plain arrays. `training/fit.py` makes them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from math import log
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from compaction_audit.scoring.offline.engines.semantic import Models

WEIGHTS = Path(__file__).parent / "weights"

Array = NDArray[Any]
Features = dict[str, float]
Weights = Mapping[str, Array]


@dataclass(frozen=True)
class Classifier:
    """The sum of a linear model and, optionally, boosted trees, over named features."""

    weights: Weights
    name: str

    def probability(self, rows: Sequence[Features]) -> Array:
        return sigmoid(self.logit(rows))

    def logit(self, rows: Sequence[Features]) -> Array:
        return logits_of(self.weights, [self.name], rows)[self.name]

    def logit_of_table(self, table: Array) -> Array:
        """Return the logit of each row of a table whose columns are this classifier's features."""
        total: Array = table @ self._part("slopes") + self._part("intercept")
        return total + self._trees(table) if f"{self.name}.split" in self.weights else total

    def _trees(self, table: Array) -> Array:
        """Return the trees' sum for each row. A leaf is its own child, so all rows take the same number of steps."""
        split, threshold, children = self._part("split"), self._part("threshold"), self._part("children")
        nodes = np.tile(self._part("roots"), (len(table), 1))
        row_starts = np.arange(0, table.size, table.shape[1], dtype=np.int32)[:, None]
        for _ in range(int(self._part("depth"))):
            goes_right = table.take(split.take(nodes) + row_starts) > threshold.take(nodes)
            nodes = children.take(2 * nodes + goes_right)
        return self._part("leaf").take(nodes).sum(axis=1)  # type: ignore[no-any-return]

    def _part(self, part: str) -> Array:
        return self.weights[f"{self.name}.{part}"]


def logits_of(weights: Weights, names: Sequence[str], rows: Sequence[Features]) -> dict[str, Array]:
    """Return the logits of several classifiers. Those with the same features share a table, which is half the work."""
    if not rows:
        return {name: np.zeros(0, np.float32) for name in names}
    features = {name: tuple(weights[f"{name}.features"].tolist()) for name in names}
    tables = {columns: _table(rows, columns) for columns in set(features.values())}
    return {name: Classifier(weights, name).logit_of_table(tables[features[name]]) for name in names}


def _table(rows: Sequence[Features], columns: Sequence[str]) -> Array:
    values = chain.from_iterable(map(itemgetter(*columns), rows))
    return np.fromiter(values, np.float32, len(rows) * len(columns)).reshape(len(rows), len(columns))


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(logits, -30, 30)))  # type: ignore[no-any-return]


def log_odds(probability: float) -> float:
    probability = min(max(probability, 0.002), 0.998)
    return log(probability / (1 - probability))


@cache
def load_weights(scorer: str) -> Weights:
    with np.load(WEIGHTS / f"{scorer}.npz") as stored:
        return {name: stored[name] for name in stored.files}


def digest_of(files: Iterable[Path]) -> str:
    """Return a short hash of the files' contents."""
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


@dataclass(frozen=True)
class Fitted:
    """All that the offline scorer has learnt: its weights and thresholds, and the pretrained models if it uses any."""

    name: str
    weights: Weights
    models: Models | None

    def threshold(self, name: str) -> float:
        return float(self.weights[f"threshold.{name}"])
