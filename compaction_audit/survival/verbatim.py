"""The verdicts that need no model: the line stands there word for word."""

from __future__ import annotations

from compaction_audit.language import Words, analyse
from compaction_audit.lines.model import Tracked
from compaction_audit.survival.context import Context

_QUALIFIERS = ("negation", "hedge", "exception", "condition", "void", "former", "once")
_SHORTEST_QUOTE = 3
_BAREST = 3


def find_verbatim(line: Tracked, context: Context) -> int | None:
    """The passage that holds the line unchanged and unqualified; a lasting place before a passing one."""
    places = [index for index in context.holding(line.words) if _is_intact(line, context, index)]
    return min(places, key=context.is_passing, default=None)


def voided_by(line: Tracked, context: Context) -> int | None:
    """The passage of the summary that quotes the line only to say that it no longer holds."""
    for index in context.holding(line.words):
        if context.is_summary(index) and _is_voided(line, context, index):
            return index
    return None


def _is_intact(line: Tracked, context: Context, index: int) -> bool:
    source, passage = context.sources[index], context.passages[index]
    if line.answer and line.answer.meaning and len(line.words.terms) <= _BAREST:
        # "B" means nothing once the question is gone.
        return False
    is_short = len(line.words.tokens) < _SHORTEST_QUOTE
    if not context.is_summary(index):
        is_own_message = source.at is not None and source.at == line.at
        if is_own_message or passage.words.flat == line.words.flat:
            return True
        return not is_short and (source.origin not in ("agent", "tool") or not _is_qualified(line, context, index))
    if (is_short and passage.words.flat != line.words.flat) or _is_voided(line, context, index):
        return False
    if passage.section in ("quotes", "draft") or line.words.flat not in passage.words.flat:
        return True
    if line.kind == "task" and passage.section == "done":
        return False
    return not _is_qualified(line, context, index)


def _rest(line: Tracked, context: Context, index: int) -> Words:
    return analyse(context.passages[index].words.flat.replace(line.words.flat, " "))


def _is_qualified(line: Tracked, context: Context, index: int) -> bool:
    rest = _rest(line, context, index)
    return any(rest.has(cue) for cue in _QUALIFIERS)


def _is_voided(line: Tracked, context: Context, index: int) -> bool:
    if line.words.has("void") or line.words.has("revoke"):
        return False
    passage = context.passages[index]
    is_quoted_message = passage.section in ("quotes", "draft")
    _, found, after = passage.words.flat.partition(line.words.flat)
    remarks = [analyse(after)] if found and is_quoted_message else [_rest(line, context, index)]
    for other in context.neighbours(index):
        if other > index and context.passages[other].row == passage.row:
            remarks.append(context.passages[other].words)
    # A longer remark with "withdrawn" in it is about something else.
    return any(remark.has("void") and len(remark.term_set - line.words.term_set) <= 7 for remark in remarks)
