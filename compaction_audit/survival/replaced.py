"""A line that a summary changed in the very way the user did is replaced, not lost."""

from __future__ import annotations

from compaction_audit.language import Words
from compaction_audit.lines.model import Doubt, Retirement, Tracked
from compaction_audit.survival.context import Context
from compaction_audit.survival.verdicts import Finding

_SOME_DOUBT = 0.08


def replacement_of(line: Tracked, finding: Finding, context: Context, position: int) -> Retirement | None:
    """Neither the later sentence nor the summary would retire the line alone. `position` is the compaction's."""
    if finding.verdict != "altered" or finding.index is None:
        return None
    passage = context.passages[finding.index].words
    for doubt in line.doubts_before(position):
        if _explains(doubt, line.sense, passage):
            return Retirement(doubt.position, doubt.at, "taken back or replaced", is_revoked=True)
    return None


def _explains(doubt: Doubt, old: Words, new: Words) -> bool:
    later = doubt.words
    if old.numbers.lacking(new.numbers) and (added := new.numbers.lacking(old.numbers)):
        return all(map(later.numbers.has, added))
    is_echoed = new.has("void") or bool(later.term_set & (new.term_set - old.term_set))
    return is_echoed and doubt.probability >= _SOME_DOUBT
