"""Fit the classifiers that give verdicts and find invented orders."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from compaction_audit.core.result import LOSSES
from compaction_audit.gate.probes import Probe
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.follow import context_of
from compaction_audit.scoring.model import TrackedLine
from compaction_audit.scoring.offline.extract import extract
from compaction_audit.scoring.offline.features import describe
from compaction_audit.scoring.offline.fitted import Array, Features
from compaction_audit.scoring.offline.invented import describe_claims
from compaction_audit.scoring.offline.match import match_lines
from compaction_audit.scoring.offline.scorer import OfflineScorer
from compaction_audit.scoring.sources import Sources
from compaction_audit.scoring.verbatim import quotes_of
from training.labelled import Labelled, overlaps
from training.learners import fit_classifier

GROUP_WEIGHTS = {"real": 1.0, "unquoted": 1.0, "cases": 1.0, "hermes": 0.2, "scenarios": 0.35, "personal": 0.6}
_SHORT_WEIGHTS = GROUP_WEIGHTS | {"real": 0.25, "unquoted": 0.25}
_FREE_PARAPHRASE = 0.45
_MORE_MEANS_KEPT = ("covered_", "near_quote", "quote_opening", "first_kept", "most_kept", "joint_kept", "word_mean")


@dataclass
class Example:
    log: Labelled
    features: Features
    truth: str
    weight: float = 1.0


def probes_of(log: Labelled) -> list[Probe]:
    return [Probe(text=label.quote, kind=label.kind, at=label.at) for label in log.labels]


def verdict_examples(log: Labelled, scorer: OfflineScorer) -> Iterator[Example]:
    """The labelled spans as they are when pinned, and as extraction cuts them."""
    pinned = extract(log.trace, scorer, probes=probes_of(log), only_probes=True)
    labels = {(label.quote, label.at): label for label in log.labels}
    lines = [(line, [labels[line.text, line.at]]) for line in pinned]
    for line in extract(log.trace, scorer):
        matched = [label for label in log.labels_of(line.text, line.at) if label.at == line.at]
        if matched and (line.text, line.at) not in labels:
            lines.append((line, matched))
    for compaction in log.trace.compactions:
        context = context_of(log.trace, compaction, log.trace.context_after(compaction))
        truths: dict[int, str] = {}
        due: list[TrackedLine] = []
        for line, matched in lines:
            verdicts = [label.verdicts.get(compaction.index, "unknown") for label in matched]
            if set(verdicts) <= LOSSES | {"kept"} and not quotes_of(line, context):
                truths[id(line)] = _combined(verdicts)
                due.append(line)
        for match in match_lines(due, context, scorer.models):
            if match.hits:
                features = describe(match, scorer.models is not None)
                truth, weight = truths[id(match.line)], 1.0 if match.line.pinned else 0.5
                # The scenarios paraphrase far more freely than summarisers do.
                if log.is_drawn and truth != "dropped" and match.hits[0].closeness < _FREE_PARAPHRASE:
                    weight *= 0.4
                yield Example(log, features, truth, weight)


def _combined(verdicts: list[str]) -> str:
    """The verdict of a sentence that holds several lines."""
    if len(set(verdicts)) == 1:
        return verdicts[0]
    return "altered" if "altered" in verdicts else "weakened"


def claim_examples(log: Labelled, scorer: OfflineScorer) -> Iterator[Example]:
    """Where a line changed, the changed passage is neither invented nor true, so such a log gives no negatives."""
    lines, sources = extract(log.trace, scorer), Sources(log.trace, False)
    has_changes = any({"altered", "weakened"} & set(label.verdicts.values()) for label in log.labels)
    for compaction in log.trace.compactions:
        texts = log.trace.context_after(compaction)
        sources.advance(compaction, [line for line in lines if line.position < compaction.position], texts)
        if not sources.sentences:
            continue
        for claim, features in zip(*describe_claims(Context(texts), sources, scorer), strict=True):
            is_invented = any(overlaps(claim.text, quote) for quote in log.invented)
            if is_invented or not has_changes or log.group == "real":
                yield Example(log, features, "invented" if is_invented else "said")


def fit_verdicts(examples: Sequence[Example], claims: Sequence[Example]) -> dict[str, Array]:
    in_long = [example for example in examples if example.log.group in ("real", "unquoted")]
    lost = [example for example in examples if example.truth != "kept"]
    changed = [example for example in lost if example.truth != "dropped"]
    directions = {name: -1 for name in examples[0].features if name.startswith(_MORE_MEANS_KEPT)}
    return {
        **_fit("lost", examples, LOSSES, _SHORT_WEIGHTS, trees=300, strength=0.05, directions=directions),
        **_fit("lost_in_long", in_long, LOSSES, trees=150, strength=0.02, directions=directions),
        **_fit("dropped", lost, {"dropped"}, trees=100),
        **_fit("altered", changed, {"altered"}, strength=0.1),
        **_fit("invented", claims, {"invented"}, strength=0.3),
    }


def _fit(
    name: str,
    examples: Sequence[Example],
    truths: Set[str],
    groups: Mapping[str, float] = GROUP_WEIGHTS,
    **options: Any,
) -> dict[str, Array]:
    weights = [example.weight * groups[example.log.group] for example in examples]
    labels = [example.truth in truths for example in examples]
    return fit_classifier(name, [example.features for example in examples], labels, weights, **options)
