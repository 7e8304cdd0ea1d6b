"""Follow every line through every later compaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from compaction_audit.language import flatten
from compaction_audit.lines.model import Tracked
from compaction_audit.models.scorer import Scorer
from compaction_audit.result import LOSSES, Invented, Verdict
from compaction_audit.survival.certainty import certainty
from compaction_audit.survival.context import Context
from compaction_audit.survival.defects import defect_of
from compaction_audit.survival.invented import find_invented, find_revived
from compaction_audit.survival.replaced import replacement_of
from compaction_audit.survival.sources import Sources
from compaction_audit.survival.verbatim import find_verbatim
from compaction_audit.survival.verdicts import Finding, judge_lines
from compaction_audit.trace import Compaction, ContextText, Trace, Window

_LONG_GONE = 2
_BACK_AGAIN = 0.7
_MOST_REVOKED = 20


@dataclass
class Course:
    """One line on its way through the compactions."""

    line: Tracked
    verdicts: list[Verdict] = field(default_factory=list)
    times_dropped: int = 0
    """In a row, up to now."""


def follow(
    trace: Trace, lines: Sequence[Tracked], scorer: Scorer, instructions: Sequence[str], *, with_invented: bool = True
) -> tuple[list[Course], list[Invented]]:
    courses = [Course(line) for line in lines]
    invented: dict[str, Invented] = {}
    sources = Sources(trace, bool(instructions))
    loaded = [ContextText("instructions", text, origin="instructions") for text in instructions]
    for window in trace.windows():
        if (compaction := window.opened_by) is None:
            continue
        due = [course for course in courses if course.line.position < compaction.position]
        texts = [*trace.context_after(compaction), *loaded]
        context = context_of(compaction, texts)
        live = [course for course in due if not _note_retired(course, compaction)]
        findings = _judge(live, compaction, context, [text for text in texts if not text.certain], scorer)
        _note_restored(live, window)
        if with_invented and compaction.summary and due:
            sources.advance(compaction, [course.line for course in due], texts)
            for claim in _invented(due, findings, compaction, context, sources, scorer):
                invented.setdefault(flatten(claim.text), claim)
    return courses, list(invented.values())


def context_of(compaction: Compaction, texts: Sequence[ContextText]) -> Context:
    has_failed = defect_of(compaction) in ("fallback", "error_text")
    return Context([text for text in texts if text.certain], compaction.index, has_failed=has_failed)


def _note_retired(course: Course, compaction: Compaction) -> bool:
    retirement = course.line.retirement
    if retirement is None or retirement.position >= compaction.position:
        return False
    course.verdicts.append(Verdict(compaction=compaction.index, verdict="retired", reason=retirement.reason))
    return True


def _judge(
    courses: list[Course], compaction: Compaction, context: Context, uncertain: list[ContextText], scorer: Scorer
) -> list[Finding]:
    """Give each course its verdict, and return what the scorer found for those that it was asked about."""
    asked = []
    for course in courses:
        if not _stays_dropped(course, compaction, context):
            asked.append(course)
    findings = judge_lines([course.line for course in asked], context, scorer)
    lost = [course.line for course, finding in zip(asked, findings, strict=True) if finding.verdict in LOSSES]
    perhaps = set()
    if uncertain and lost:
        retried = judge_lines(lost, Context(uncertain), scorer)
        perhaps = {id(line) for line, finding in zip(lost, retried, strict=True) if finding.verdict == "kept"}
    for course, finding in zip(asked, findings, strict=True):
        if replacement := replacement_of(course.line, finding, context, compaction.position):
            course.line.retirement = replacement
            _note_retired(course, compaction)
            continue
        if finding.verdict in LOSSES and compaction.status == "opaque":
            finding = Finding("unknown", 0.5, reason="the summary cannot be read")
        elif id(course.line) in perhaps:
            finding = Finding(
                "unknown", 0.5, reason="only in the stored system prompt, which may have been another then"
            )
        course.times_dropped = course.times_dropped + 1 if finding.verdict == "dropped" else 0
        course.verdicts.append(_verdict(course, finding, compaction, context, scorer))
    return findings


def _stays_dropped(course: Course, compaction: Compaction, context: Context) -> bool:
    """A summary is made from the context before it, so what has long been gone returns only if it is said again."""
    if course.times_dropped < _LONG_GONE or compaction.status == "opaque":
        return False
    sense = course.line.sense
    present = sense.term_set & context.postings.keys()
    closest = context.rank(sense, 1) if len(present) >= _BACK_AGAIN * len(sense.term_set) else []
    if (closest and closest[0][1] >= _BACK_AGAIN) or find_verbatim(course.line, context) is not None:
        return False
    # Ranking every passage is not worth it for a line that is long gone: the first with its rarest word will do.
    rarest = min((context.postings[term] for term in sorted(present)), key=len, default=[None])
    index = closest[0][0] if closest else rarest[0]
    before = course.verdicts[-1]
    evidence, at = (None, None) if index is None else (context.passages[index].text, context.sources[index].at)
    course.verdicts.append(
        Verdict(
            compaction=compaction.index,
            verdict="dropped",
            evidence=evidence,
            evidence_at=at,
            confidence=before.confidence,
            sure=before.sure,
        )
    )
    return True


def _verdict(course: Course, finding: Finding, compaction: Compaction, context: Context, scorer: Scorer) -> Verdict:
    verdict = Verdict(
        compaction=compaction.index, verdict=finding.verdict, reason=finding.reason, at_risk=finding.at_risk
    )
    if finding.verdict == "unknown":
        return verdict
    verdict.confidence = round(finding.lost if verdict.is_loss else 1 - finding.lost, 2)
    if finding.index is not None:
        source = context.sources[finding.index]
        verdict.evidence, verdict.evidence_at = context.passages[finding.index].text, source.at
        verdict.where = None if finding.verdict == "dropped" else source.where
    if verdict.is_loss:
        verdict.sure = certainty(course.line, finding, context, compaction.position) >= scorer.threshold("sure")
    return verdict


def _note_restored(courses: list[Course], window: Window) -> None:
    lost = [course for course in courses if course.verdicts[-1].is_loss]
    if not lost:
        return
    said = [
        (message.at, flatten(message.text))
        for message in window.messages
        if message.origin in ("user", "reinjected", "instructions")
    ]
    heard = {token for _, flat in said for token in flat.split()}
    for course in lost:
        words = course.line.words
        may_be_there = len(words.terms) >= 2 and heard.issuperset(words.tokens)
        if may_be_there and (places := [at for at, flat in said if words.flat in flat]):
            course.verdicts[-1].restored_at = places[0]
            course.times_dropped = 0


def _invented(
    courses: list[Course],
    findings: list[Finding],
    compaction: Compaction,
    context: Context,
    sources: Sources,
    scorer: Scorer,
) -> Iterator[Invented]:
    carrying = {finding.index for finding in findings if finding.index is not None and finding.verdict != "dropped"}
    revoked = [
        course.line
        for course in courses
        if course.verdicts[-1].verdict == "retired" and course.line.retirement and course.line.retirement.is_revoked
    ]
    if revoked:
        keeping = {finding.index for finding in findings if finding.index is not None and finding.verdict == "kept"}
        yield from find_revived(compaction.index, revoked[-_MOST_REVOKED:], keeping, context, scorer)
    if sources.sentences:
        # A changed line is reported as that line's loss.
        explained = {context.passages[index].text for index in carrying}
        yield from (
            claim for claim in find_invented(compaction.index, context, sources, scorer) if claim.text not in explained
        )
