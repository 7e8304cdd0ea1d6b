"""Fit a classifier with scikit-learn, and write it as the plain arrays that `scoring.offline.fitted` reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from compaction_audit.scoring.offline.fitted import Array, Features

SEED = 0


def fit_linear(table: Array, labels: Array, weights: Array, strength: float) -> tuple[Array, float]:
    model = LogisticRegression(C=strength, max_iter=300).fit(table, labels, sample_weight=weights)
    return model.coef_[0], float(model.intercept_[0])


def fit_classifier(
    name: str,
    rows: Sequence[Features],
    labels: Sequence[bool],
    weights: Sequence[float],
    *,
    strength: float = 0.03,
    trees: int = 0,
    directions: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """The mean of a linear model and, with `trees`, a boosted one. `directions` make the trees monotonic."""
    features = sorted(rows[0])
    table = np.array([[row[feature] for feature in features] for row in rows], np.float32)
    targets, sample_weights = np.array(labels), np.array(weights)
    # The floor on the spread keeps a rare flag from being blown up.
    centre, spread = table.mean(axis=0), np.maximum(table.std(axis=0), 0.25)
    slopes, intercept = fit_linear((table - centre) / spread, targets, sample_weights, strength)
    slopes, intercept = slopes / spread, intercept - slopes / spread @ centre
    parts = {"features": np.array(features)}
    if trees:
        boosted = HistGradientBoostingClassifier(
            max_iter=trees,
            learning_rate=0.05,
            max_depth=4,
            min_samples_leaf=25,
            l2_regularization=5,
            max_features=0.25,
            max_bins=32,
            early_stopping=False,
            monotonic_cst=[(directions or {}).get(feature, 0) for feature in features],
            random_state=SEED,
        ).fit(table, targets, sample_weight=sample_weights)
        parts |= _flatten(boosted)
        slopes, intercept = slopes / 2, (intercept + boosted._baseline_prediction.item()) / 2
    parts |= {"slopes": slopes.astype(np.float32), "intercept": np.float32(intercept)}
    return {f"{name}.{part}": np.asarray(value) for part, value in parts.items()}


def _flatten(boosted: HistGradientBoostingClassifier) -> dict[str, Array]:
    trees = [predictors[0].nodes for predictors in boosted._predictors]
    roots = np.cumsum([0, *map(len, trees)])[:-1]
    nodes = np.concatenate(trees)
    offsets = np.repeat(roots, [len(tree) for tree in trees])
    children = np.stack([nodes["left"] + offsets, nodes["right"] + offsets], axis=1)
    return {
        "roots": roots.astype(np.int32),
        "children": np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children).astype(np.int32),
        "split": nodes["feature_idx"].astype(np.int32),
        "threshold": nodes["num_threshold"].astype(np.float32),
        "leaf": (nodes["value"] / 2).astype(np.float32),
        "depth": np.array(nodes["depth"].max()),
    }
