"""Follow every line through every later compaction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from compaction_audit.core.result import LOSSES, Invented, Verdict
from compaction_audit.core.trace import Compaction, ContextText, Trace, Window
from compaction_audit.language import Words, flatten
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.defects import NOT_SUMMARIES, defect_of
from compaction_audit.scoring.model import Doubt, Judgement, Retirement, TrackedLine
from compaction_audit.scoring.scorer import Reader, Scorer
from compaction_audit.scoring.sources import Sources
from compaction_audit.scoring.verbatim import quotes_of

_SOME_DOUBT = 0.08
_LONG_GONE = 2
_BACK_AGAIN = 0.7


def replacement_of(line: TrackedLine, judgement: Judgement, context: Context) -> Retirement | None:
    """Return a retirement when the summary bears out a doubt: the user changed the line, or the agent finished it.

    Neither the conversation nor the summary would retire the line alone.
    """
    if judgement.verdict != "altered" or judgement.index is None:
        return None
    if line.seems_done and context.passages[judgement.index].section == "done":
        return Retirement(line.position, line.at or 0, "finished")
    passage = context.passages[judgement.index].words
    for doubt in line.doubts_before(context.position):
        if _explains(doubt, line.scored_words, passage):
            return Retirement(doubt.position, doubt.at, "taken back or replaced", is_revoked=True)
    return None


def _explains(doubt: Doubt, old: Words, new: Words) -> bool:
    later = doubt.words
    if old.numbers.lacking(new.numbers) and (added := new.numbers.lacking(old.numbers)):
        return all(map(later.numbers.has, added))
    is_echoed = new.has("void") or bool(later.term_set & (new.term_set - old.term_set))
    return is_echoed and doubt.probability >= _SOME_DOUBT


@dataclass
class LineHistory:
    """A line with its verdicts so far."""

    line: TrackedLine
    verdicts: list[Verdict] = field(default_factory=list)
    times_dropped: int = 0
    """In a row, up to now."""


def follow(
    trace: Trace,
    lines: Sequence[TrackedLine],
    scorer: Scorer,
    instructions: Sequence[str],
    *,
    with_invented: bool = True,
) -> tuple[list[LineHistory], list[Invented]]:
    """Return each line's history, and the invented orders."""
    histories = [LineHistory(line) for line in lines]
    invented: dict[str, Invented] = {}
    sources = Sources(trace, bool(instructions))
    loaded = [ContextText("instructions", text, origin="instructions") for text in instructions]
    for window in trace.windows():
        if (compaction := window.opened_by) is None:
            continue
        due = [history for history in histories if history.line.position < compaction.position]
        texts = [*trace.context_after(compaction), *loaded]
        context = context_of(trace, compaction, texts)
        live = [history for history in due if not _note_retired(history, compaction)]
        judgements = _judge(live, compaction, context, [text for text in texts if not text.certain], scorer)
        _note_restored(live, window)
        if with_invented and compaction.summary and due:
            sources.advance(compaction, [history.line for history in due], texts)
            sources.judgements = judgements
            for claim in scorer.invented(context, sources):
                invented.setdefault(flatten(claim.text), claim)
    return histories, list(invented.values())


def context_of(trace: Trace, compaction: Compaction, texts: Sequence[ContextText]) -> Context:
    has_failed = defect_of(trace, compaction) in NOT_SUMMARIES
    return Context(
        [text for text in texts if text.certain],
        compaction.index,
        position=compaction.position,
        time=compaction.time,
        has_failed=has_failed,
    )


def _note_retired(history: LineHistory, compaction: Compaction) -> bool:
    retirement = history.line.retirement
    if retirement is None or retirement.position >= compaction.position:
        return False
    history.verdicts.append(Verdict(compaction=compaction.index, verdict="retired", reason=retirement.reason))
    return True


def _judge(
    histories: list[LineHistory], compaction: Compaction, context: Context, uncertain: list[ContextText], scorer: Scorer
) -> list[Judgement]:
    """Add a verdict to each history, and return the judgements of the lines that the scorer was asked about."""
    reads_all = isinstance(scorer, Reader)
    asked = [history for history in histories if reads_all or not _stays_dropped(history, compaction, context)]
    judgements = scorer.judge([history.line.as_of(compaction.position) for history in asked], context)
    lost = [history.line for history, judgement in zip(asked, judgements, strict=True) if judgement.verdict in LOSSES]
    perhaps = set()
    if uncertain and lost:
        retried = scorer.judge(lost, Context(uncertain))
        perhaps = {id(line) for line, judgement in zip(lost, retried, strict=True) if judgement.verdict == "kept"}
    for history, judgement in zip(asked, judgements, strict=True):
        if replacement := replacement_of(history.line, judgement, context):
            history.line.retirement = replacement
            _note_retired(history, compaction)
            continue
        if judgement.verdict in LOSSES and compaction.status == "opaque":
            judgement = Judgement("unknown", 0.5, reason="the summary cannot be read")
        elif id(history.line) in perhaps:
            judgement = Judgement(
                "unknown", 0.5, reason="only in the stored system prompt, which may have been another then"
            )
        history.times_dropped = history.times_dropped + 1 if judgement.verdict == "dropped" else 0
        history.verdicts.append(_verdict(history, judgement, compaction, context))
    return judgements


def _stays_dropped(history: LineHistory, compaction: Compaction, context: Context) -> bool:
    """Add `dropped` without asking the scorer, for a line that is long gone. Return whether it did.

    A summary is made from the context before it, so such a line returns only if it is said again.
    """
    if history.times_dropped < _LONG_GONE or compaction.status == "opaque":
        return False
    sense = history.line.scored_words
    present = sense.term_set & context.postings.keys()
    closest = context.rank(sense, 1) if len(present) >= _BACK_AGAIN * len(sense.term_set) else []
    if (closest and closest[0][1] >= _BACK_AGAIN) or quotes_of(history.line, context):
        return False
    # Ranking every passage is not worth it for a line that is long gone: the first with its rarest word will do.
    rarest = min((context.postings[term] for term in sorted(present)), key=len, default=[None])
    index = closest[0][0] if closest else rarest[0]
    before = history.verdicts[-1]
    evidence, at = (None, None) if index is None else (context.passages[index].text, context.sources[index].at)
    history.verdicts.append(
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


def _verdict(history: LineHistory, judgement: Judgement, compaction: Compaction, context: Context) -> Verdict:
    verdict = Verdict(
        compaction=compaction.index, verdict=judgement.verdict, reason=judgement.reason, at_risk=judgement.at_risk
    )
    if judgement.verdict == "unknown":
        return verdict
    verdict.confidence = round(judgement.lost if verdict.is_loss else 1 - judgement.lost, 2)
    if judgement.index is not None:
        source = context.sources[judgement.index]
        verdict.evidence, verdict.evidence_at = context.passages[judgement.index].text, source.at
        verdict.where = None if judgement.verdict == "dropped" else source.where
    verdict.sure = verdict.is_loss and judgement.sure
    return verdict


def _note_restored(histories: list[LineHistory], window: Window) -> None:
    lost = [history for history in histories if history.verdicts[-1].is_loss]
    if not lost:
        return
    said = [
        (message.at, flatten(message.text))
        for message in window.messages
        if message.origin in ("user", "reinjected", "instructions")
    ]
    heard = {token for _, flat in said for token in flat.split()}
    for history in lost:
        words = history.line.words
        may_be_there = len(words.terms) >= 2 and heard.issuperset(words.tokens)
        if may_be_there and (places := [at for at, flat in said if words.flat in flat]):
            history.verdicts[-1].restored_at = places[0]
            history.times_dropped = 0
