"""Judge lines against one context. First whether a line is still there, then how it changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from compaction_audit.lines.model import Tracked
from compaction_audit.models.fitted import Classifier, Features
from compaction_audit.models.scorer import Scorer
from compaction_audit.result import VerdictName
from compaction_audit.survival.changes import explain
from compaction_audit.survival.context import Context
from compaction_audit.survival.features import describe
from compaction_audit.survival.match import Match, match_lines
from compaction_audit.survival.verbatim import find_verbatim, voided_by

_LASTING_COVERAGE = 0.4
_LASTING_SIMILARITY = 0.55


@dataclass(slots=True)
class Finding:
    verdict: VerdictName
    lost: float
    """The probability that the line is lost."""
    index: int | None = None
    """The closest passage."""
    reason: str | None = None
    at_risk: bool = False
    features: Features | None = None


def judge_lines(lines: Sequence[Tracked], context: Context, scorer: Scorer) -> list[Finding]:
    findings = {id(line): finding for line in lines if (finding := _judge_verbatim(line, context))}
    matches = match_lines([line for line in lines if id(line) not in findings], context, scorer.models)
    for match in matches:
        if not match.hits:
            findings[id(match.line)] = _unmatched(match, scorer)
    matches = [match for match in matches if match.hits]
    rows = [describe(match, scorer.models is not None) for match in matches]
    odds = (Classifier(scorer.weights, name).probability(rows).tolist() for name in ("lost", "dropped", "altered"))
    for match, row, lost, dropped, altered in zip(matches, rows, *odds, strict=True):
        findings[id(match.line)] = finding = _decide(match, lost, dropped, altered, scorer)
        finding.features = row
    _mark_risks([(line, findings[id(line)]) for line in lines], context, scorer)
    return [_hold_to_strings(line, findings[id(line)], context) for line in lines]


def _judge_verbatim(line: Tracked, context: Context) -> Finding | None:
    if (index := find_verbatim(line, context)) is not None:
        if not context.is_summary(index) or (voided := voided_by(line, context)) is None:
            return Finding("kept", 0.0, index)
    elif (voided := voided_by(line, context)) is None:
        return None
    return Finding("altered", 0.95, voided, "quoted, but said to apply no longer")


def _unmatched(match: Match, scorer: Scorer) -> Finding:
    is_foreign = match.line.sense.lexicon.name not in (match.context.language, "any")
    if scorer.models is None and is_foreign and match.context.language != "any":
        return Finding("unknown", 0.5, reason="the summary is in another language; use the default scorer")
    # With nothing to match, only an empty context makes it certain.
    return Finding("dropped", 0.95 if len(match.line.sense.terms) >= 2 or not match.context.passages else 0.6)


def _decide(match: Match, lost: float, dropped: float, altered: float, scorer: Scorer) -> Finding:
    index = match.hits[0].index
    if lost < scorer.threshold("lost"):
        return Finding("kept", lost, index)
    if dropped >= 0.5:
        return Finding("dropped", lost, index)
    implied, reason = explain(match.line, match.passage, match.around()) or (None, None)
    verdict: VerdictName = "altered" if altered >= 0.5 else "weakened"
    return Finding(verdict, lost, index, reason if implied in (None, verdict) else None)


def _mark_risks(judged: list[tuple[Tracked, Finding]], context: Context, scorer: Scorer) -> None:
    """A line is at risk when it was found in a passing place, and no lasting passage comes close to it."""
    doubtful = []
    for line, finding in judged:
        if finding.verdict == "kept" and finding.index is not None and context.is_passing(finding.index):
            lasting = [hit for hit in context.rank(line.sense, 8) if not context.is_passing(hit[0])]
            finding.at_risk = not lasting or lasting[0][1] < _LASTING_COVERAGE
            if finding.at_risk:
                doubtful.append((line, finding, [index for index, _ in lasting[:2]]))
    if scorer.models is None or not doubtful:
        return
    rules = [
        index
        for index, passage in enumerate(context.passages)
        if not context.is_passing(index)
        and (passage.section in ("rules", "decisions", "goal") or len(context.passages) <= 60)
    ][:60]
    for line, finding, close in doubtful:
        if texts := [context.passages[index].text for index in (*close, *rules)]:
            own, *others = scorer.models.embed([line.sense.text, *texts])
            finding.at_risk = max(float(own @ other) for other in others) < _LASTING_SIMILARITY


def _hold_to_strings(line: Tracked, finding: Finding, context: Context) -> Finding:
    """A probe's `must_contain` has to stand exactly, at the passage that carries the line."""
    if finding.verdict != "kept" or finding.index is None or not line.must_contain:
        return finding
    nearby = " ".join(context.passages[index].text for index in context.neighbours(finding.index))
    for wanted in line.must_contain:
        if not re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", nearby):
            return Finding("altered", 1.0, finding.index, f'"{wanted}" is missing')
    return finding
