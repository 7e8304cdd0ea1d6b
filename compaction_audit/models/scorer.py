"""A scorer: the fitted weights, the pretrained models if any, and the signature that names them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from compaction_audit.errors import InputError
from compaction_audit.language.lexicon import FILES
from compaction_audit.models.fitted import WEIGHTS, Weights, digest_of, load_weights
from compaction_audit.models.hub import EMBEDDER, ENTAILMENT
from compaction_audit.models.semantic import ADAPTER, Models, shared_models

SCORING_VERSION = 1
"""Raise it when a change of the code can change a verdict. Changed weights and word lists show by themselves."""

NAMES = ("semantic", "lexical")
THRESHOLDS = ("line", "lost", "lost_in_long", "sure", "revoked", "invented", "invented_sure")


@dataclass(frozen=True)
class Scorer:
    name: str
    weights: Weights
    models: Models | None
    signature: str = ""

    def threshold(self, name: str) -> float:
        return float(self.weights[f"threshold.{name}"])


@cache
def load_scorer(name: str = "semantic") -> Scorer:
    if name not in NAMES:
        raise InputError(f"there is no scorer {name!r}", hint=f"choose {' or '.join(NAMES)}")
    weights, files = load_weights(name), [WEIGHTS / f"{name}.npz", *FILES]
    parts = [f"scoring:{SCORING_VERSION}", f"scorer:{name}"]
    if name == "semantic":
        files.append(ADAPTER)
        parts += [f"embedder:{EMBEDDER.revision[:8]}", f"entailment:{ENTAILMENT.revision[:8]}"]
    thresholds = ",".join(f"{float(weights[f'threshold.{threshold}']):.2f}" for threshold in THRESHOLDS)
    parts += [f"weights:{digest_of(files)}", f"thresholds:{thresholds}"]
    return Scorer(name, weights, shared_models() if name == "semantic" else None, "|".join(parts))
