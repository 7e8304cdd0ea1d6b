"""The offline scorer behind the `Scorer` protocol, and the signature that names its weights and models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compaction_audit.core.result import LOSSES, Invented
from compaction_audit.core.trace import Trace
from compaction_audit.gate.probes import Probe
from compaction_audit.language.lexicon import FILES
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import Judgement, TrackedLine
from compaction_audit.scoring.offline import tuning
from compaction_audit.scoring.offline.certainty import is_sure
from compaction_audit.scoring.offline.engines.pretrained import EMBEDDER, ENTAILMENT, EXCHANGE_ADAPTER, RELATION_ADAPTER
from compaction_audit.scoring.offline.engines.semantic import shared_models
from compaction_audit.scoring.offline.extract import extract
from compaction_audit.scoring.offline.fitted import WEIGHTS, Fitted, digest_of, load_weights
from compaction_audit.scoring.offline.invented import find_invented, find_revived
from compaction_audit.scoring.offline.verdicts import judge_lines
from compaction_audit.scoring.scorer import Search
from compaction_audit.scoring.sources import Sources

SCORING_VERSION = 2
"""Raise it when a change of the code can change a verdict. Changed weights and word lists show by themselves."""

NAMES = ("semantic", "lexical")
THRESHOLDS = (
    "line",
    "lost",
    "lost_in_long",
    "sure",
    "sure_in_long",
    "revoked",
    "invented",
    "invented_widening",
    "invented_sure",
)


@dataclass(frozen=True)
class OfflineScorer(Fitted):
    """Small fitted classifiers over word features and, for `semantic`, two pretrained models."""

    signature: str = ""

    def extract(self, trace: Trace, pins: Sequence[Probe], *, search: Search) -> list[TrackedLine]:
        threshold = tuning.WIDE_SEARCH * self.threshold("line") if search == "wide" else None
        return extract(trace, self, probes=pins, only_probes=search == "none", threshold=threshold)

    def judge(self, lines: Sequence[TrackedLine], context: Context) -> list[Judgement]:
        judgements = judge_lines(lines, context, self)
        for line, judgement in zip(lines, judgements, strict=True):
            if judgement.verdict in LOSSES:
                judgement.sure = is_sure(line, judgement, context, self)
        return judgements

    def invented(self, context: Context, said: Sources) -> list[Invented]:
        return [*find_revived(context, said, self), *find_invented(context, said, self)]


def make_scorer(name: str) -> OfflineScorer:
    """Return `semantic` or `lexical` with its shipped weights."""
    weights, files = load_weights(name), [WEIGHTS / f"{name}.npz", *FILES]
    parts = [f"scoring:{SCORING_VERSION}", f"scorer:{name}"]
    if name == "semantic":
        files += [RELATION_ADAPTER, EXCHANGE_ADAPTER]
        parts.append(f"engine:{shared_models().engine_name}")
        parts += [f"embedder:{EMBEDDER.revision[:8]}", f"entailment:{ENTAILMENT.revision[:8]}"]
    thresholds = ",".join(f"{float(weights[f'threshold.{threshold}']):.2f}" for threshold in THRESHOLDS)
    parts += [f"weights:{digest_of(files)}", f"thresholds:{thresholds}"]
    return OfflineScorer(name, weights, shared_models() if name == "semantic" else None, "|".join(parts))
