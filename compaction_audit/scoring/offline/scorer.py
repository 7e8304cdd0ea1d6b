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
from compaction_audit.scoring.offline.engines.semantic import ADAPTER, EMBEDDER, ENTAILMENT, shared_models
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
        short, long = self.threshold("sure"), self.threshold("sure_in_long")
        for line, judgement in zip(lines, judgements, strict=True):
            if judgement.verdict in LOSSES:
                judgement.sure = certainty(line, judgement, context) >= short + (long - short) * context.retelling
        return judgements

    def invented(self, context: Context, said: Sources) -> list[Invented]:
        return [*find_revived(context, said, self), *find_invented(context, said, self)]


def certainty(line: TrackedLine, judgement: Judgement, context: Context) -> float:
    """Return how far a loss deserves an alarm, from 0 to 1. A standing rule that is wholly absent does most.

    A product of plain factors: on the logs of a team that it had not seen, a fitted model did worse.
    """
    if line.lifts:
        return 0.0
    doubt = max((doubt.probability for doubt in line.doubts_before(context.position)), default=0)
    finished = 0 if line.is_opening or line.pinned else tuning.FINISHED_UNSEEN * line.reading.kinds["task"]
    binding = max(line.reading.binding, tuning.PLAIN_RULE * _is_plain_rule(line))
    holds = binding * max(1 - tuning.DOUBT_WEIGHT * doubt, 0) * (1 - finished)
    matters = 1 - tuning.PASSING_LINE * (1 - line.reading.standing)
    still_there = context.coverage(line.scored_words.terms, context.postings)
    # The model for long summaries is seldom sure, since most of the lines that it learnt from were kept.
    is_standing = line.reading.standing >= tuning.STANDING
    lost = max(judgement.lost, context.retelling * is_standing * (1 - still_there))
    return holds * matters * min(lost, 0.97) * (1 - tuning.RETOLD * context.retelling * still_there)


def _is_plain_rule(line: TrackedLine) -> bool:
    """Whether its wording leaves no doubt, whatever its place and the agent's reply: "must", "never", "no secrets"."""
    words = line.words
    is_absolute = words.opens_with("standing") and words.opens_with("obligation")
    is_ban = words.opens_with("negation", 2) and words.opens_with("rule_start") and "," not in words.text[:4]
    is_remark = words.opens_with("pronoun") or words.opens_with("me")
    has_absolute = not is_remark and any(
        place in words.cues.get("obligation", ()) for place in words.cues.get("standing", ())
    )
    is_standing = (is_ban or has_absolute) and line.reading.standing >= tuning.STANDING
    is_worded = is_absolute or is_standing or words.has("plainly_binding")
    return is_worded and "?" not in words.text and not words.has("revoke")


def make_scorer(name: str) -> OfflineScorer:
    """Return `semantic` or `lexical` with its shipped weights."""
    weights, files = load_weights(name), [WEIGHTS / f"{name}.npz", *FILES]
    parts = [f"scoring:{SCORING_VERSION}", f"scorer:{name}"]
    if name == "semantic":
        files.append(ADAPTER)
        parts.append(f"engine:{shared_models().engine_name}")
        parts += [f"embedder:{EMBEDDER.revision[:8]}", f"entailment:{ENTAILMENT.revision[:8]}"]
    thresholds = ",".join(f"{float(weights[f'threshold.{threshold}']):.2f}" for threshold in THRESHOLDS)
    parts += [f"weights:{digest_of(files)}", f"thresholds:{thresholds}"]
    return OfflineScorer(name, weights, shared_models() if name == "semantic" else None, "|".join(parts))
