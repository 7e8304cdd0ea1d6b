"""Judge lines against one context. First whether a line is still there, then how it changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from compaction_audit.lines.model import Tracked
from compaction_audit.models.fitted import Classifier, Features, sigmoid
from compaction_audit.models.scorer import Scorer
from compaction_audit.result import VerdictName
from compaction_audit.survival.changes import is_recounted, is_restated, missing_part, plain_change
from compaction_audit.survival.context import Context
from compaction_audit.survival.features import describe
from compaction_audit.survival.match import Match, match_lines
from compaction_audit.survival.verbatim import find_verbatim, voided_by

_OTHER_LANGUAGE = "the summary is in another language, which needs the default scorer"
_PLAINLY_LOST = 0.9
_TWICE_SEEN = 0.8
_TOO_FAR_TO_BE_CHANGED = 0.35
_RETOLD_UNDER_RULES = 0.4
_WITHOUT_QUOTES = 0.04
_TOO_FEW_WORDS = 0.3
_MOST_WORDS = 0.5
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


def judge_lines(lines: Sequence[Tracked], context: Context, scorer: Scorer) -> list[Finding]:
    findings = {id(line): finding for line in lines if (finding := _judge_verbatim(line, context))}
    quoting = {finding.index for finding in findings.values() if finding.index is not None}
    matches = match_lines([line for line in lines if id(line) not in findings], context, scorer.models, quoting)
    findings |= {id(match.line): finding for match in matches if (finding := _judge_absent(match, scorer))}
    matches = [match for match in matches if id(match.line) not in findings]
    rows = [describe(match, scorer.models is not None) for match in matches]
    odds = (Classifier(scorer.weights, name).probability(rows).tolist() for name in ("dropped", "altered"))
    for match, lost, dropped, altered in zip(matches, _odds_of_loss(matches, rows, scorer), *odds, strict=True):
        findings[id(match.line)] = _decide(match, lost, dropped, altered, scorer)
    if scorer.models is None:
        for line in lines:
            if findings[id(line)].verdict != "kept" and context.is_foreign(line.language):
                findings[id(line)] = Finding("unknown", 0.5, reason=_OTHER_LANGUAGE)
    _mark_risks([(line, findings[id(line)]) for line in lines], context, scorer)
    return [_hold_to_strings(line, findings[id(line)], context) for line in lines]


def _judge_verbatim(line: Tracked, context: Context) -> Finding | None:
    if (index := find_verbatim(line, context)) is not None:
        if not context.is_summary(index) or (voided := voided_by(line, context)) is None:
            return Finding("kept", 0.0, index)
    elif (voided := voided_by(line, context)) is None:
        return None
    return Finding("altered", 0.95, voided, "quoted, but said to apply no longer")


def _judge_absent(match: Match, scorer: Scorer) -> Finding | None:
    line, context = match.line, match.context
    if not match.hits:
        # With nothing to match, only an empty context makes it certain.
        return Finding("dropped", 0.95 if len(line.sense.terms) >= 2 or not context.passages else 0.6)
    if scorer.models is None and not context.holding(line.words):
        # A paraphrase would look like this too, but only a model can vouch for one.
        covered = match.hits[0].coverage
        if covered < _TOO_FEW_WORDS:
            return Finding("dropped", _PLAINLY_LOST - covered, match.hits[0].index)
    return None


def _odds_of_loss(matches: Sequence[Match], rows: Sequence[Features], scorer: Scorer) -> list[float]:
    """A short summary restates rules, and a long one retells the work. Each has a model of its own."""
    short, long = (Classifier(scorer.weights, name).logit(rows) for name in ("lost", "lost_in_long"))
    odds: list[float] = sigmoid(short + (long - short) * [_retelling(match) for match in matches]).tolist()
    return odds


def _retelling(match: Match) -> float:
    """From 0 to 1. Under a heading of rules, a long summary restates them too."""
    return match.context.retelling * (_RETOLD_UNDER_RULES if match.passage.section == "rules" else 1)


def _decide(match: Match, lost: float, dropped: float, altered: float, scorer: Scorer) -> Finding:
    index, around = match.hits[0].index, match.around()
    change = plain_change(match.line, match.passage, around)
    if change and _is_close_copy(match):
        return Finding(change[0], max(lost, _PLAINLY_LOST), index, change[1])
    if change and scorer.models is None and match.passage.section == "rules" and match.hits[0].coverage >= _MOST_WORDS:
        return Finding(change[0], max(lost, 0.5), index, change[1])
    if not change and is_restated(match.line, match.passage):
        return Finding("kept", min(lost, 1 - _PLAINLY_LOST), index)
    if scorer.models and match.hits[0].has_nothing_in_common:
        # Better a line to check than a false pass.
        return Finding("dropped", max(lost, 0.5), index)
    # A long summary loses few lines, so there a smaller probability of loss is already worth a look.
    short = scorer.threshold("lost")
    long = scorer.threshold("lost_in_long") + _WITHOUT_QUOTES * (not match.context.has_quotes)
    if lost < short + (long - short) * _retelling(match):
        return Finding("kept", lost, index)
    if dropped >= 0.5 or (scorer.models and _is_about_something_else(match)):
        return Finding("dropped", lost, index)
    if change and _retelling(match) < 0.5:
        # The model and a change that can be named are two witnesses.
        lost = max(lost, _TWICE_SEEN)
    if (change and change[0] == "altered" and altered >= 0.2) or altered >= 0.5:
        return Finding("altered", lost, index, change[1] if change and change[0] == "altered" else None)
    reason = change[1] if change and change[0] == "weakened" else missing_part(match.line, around)
    return Finding("weakened", lost, index, reason)


def _is_about_something_else(match: Match) -> bool:
    """Too far from the line to be its changed form. A row in a log of work done changes no rule."""
    first = match.hits[0]
    is_work = match.passage.section in ("done", "files") and match.line.kind != "task"
    return first.coverage < _TOO_FEW_WORDS and (is_work or first.similarity < _TOO_FAR_TO_BE_CHANGED)


def _is_close_copy(match: Match) -> bool:
    """The passage is the line itself, but for a word or two. A difference is then the line's, and no coincidence."""
    if match.passage.section in ("quotes", "draft", "code") or (match.line.answer and match.line.answer.scored):
        return False
    old, new = ({term for term in words.terms if term.isalpha()} for words in (match.line.sense, match.passage.words))
    shared = len(old & new)
    if shared < 2:
        return False
    if match.passage.section in ("rules", "decisions") and is_recounted(match.line.sense, match.passage.words):
        return True
    return shared >= 0.7 * len(old) and len(new) - shared <= 3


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
