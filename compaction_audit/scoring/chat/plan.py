"""The questions about one conversation. What does not fit in one is spread over several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compaction_audit.core.asking.chat import safe_to_send
from compaction_audit.core.trace import Compaction, ContextText
from compaction_audit.scoring.chat.questions import Asked, LinesQuestion, Part, VerdictsQuestion
from compaction_audit.scoring.chat.transcript import AGENT, Entry, date_of, fitted, in_brief, in_parts, pieces_of

# In characters. Together they keep a question under about 40,000 tokens.
LATEST_ROOM, EARLIER_ROOM = 100_000, 40_000
CONTEXT_ROOM, CONVERSATION_ROOM = 80_000, 60_000
MOST_LINES = 100

_TITLES = {
    "summary": "Summary",
    "older_summary": "Older summary",
    "system": "System prompt",
    "instructions": "Instruction file",
    "reinjected": "Reminder from a hook",
    "attachment": "Attachment",
}
_WRITERS = {"user": "the user", "agent": "the agent", "plan": "the agent"}


def lines_questions(entries: Sequence[Entry], start: int, end: int) -> Iterator[LinesQuestion]:
    """Yield the questions on the messages between two positions."""
    before = [entry for entry in entries if entry.position < start]
    own = [entry for entry in entries if start <= entry.position < end]
    if not any(entry.may_hold_lines for entry in own):
        return
    for part in in_parts(own, LATEST_ROOM):
        # The agent's last words stay whole: the first of the latest messages may answer them.
        earlier, is_cut = fitted([*in_brief(before[:-1]), *before[-1:]], EARLIER_ROOM)
        yield LinesQuestion(earlier, part, is_cut)
        before += part


def verdicts_questions(
    lines: Sequence[Asked],
    entries: Sequence[Entry],
    start: int,
    compaction: Compaction,
    texts: Sequence[ContextText],
    *,
    only_pins: bool,
) -> Iterator[tuple[int, VerdictsQuestion]]:
    """Yield the questions on a compaction whose window opened at `start`, each with the index of its first line."""
    before = [entry for entry in entries if entry.position < compaction.position]
    earlier = [entry for entry in before if entry.position < start]
    parts = list(_context_parts(texts))
    for first in range(0, max(len(lines), 1), MOST_LINES):
        batch = lines[first : first + MOST_LINES]
        shown = _around(batch, before) if only_pins else [*in_brief(earlier), *before[len(earlier) :]]
        conversation, is_cut = fitted(shown, CONVERSATION_ROOM)
        question = VerdictsQuestion(batch, [], conversation, date_of(compaction.time), False, is_cut or only_pins)
        for context in parts:
            with_invented = not (only_pins or first) and any(part.is_summary for part in context)
            if batch or with_invented:
                yield first, replace(question, context=context, with_invented=with_invented, is_split=len(parts) > 1)


def _around(lines: Sequence[Asked], entries: Sequence[Entry]) -> list[Entry]:
    """Return the messages in which the lines were said, each after the agent's words that it replies to."""
    said = {line.position for line in lines}
    return [
        entry
        for entry, following in zip(entries, [*entries[1:], None], strict=False)
        if (entry.may_hold_lines and entry.position in said)
        or (entry.author == AGENT and following and following.position in said)
    ]


def _context_parts(texts: Sequence[ContextText]) -> Iterator[list[Part]]:
    parts: list[Part] = []
    size = 0
    for source, text in enumerate(texts):
        if text.origin == "tool":
            continue
        title = _TITLES.get(text.where) or f"Message from {_WRITERS.get(text.origin, 'the host program')}"
        # Masked before it is cut, or half a secret would get through.
        for piece in pieces_of(safe_to_send(text.text), CONTEXT_ROOM):
            if parts and size + len(piece) > CONTEXT_ROOM:
                yield parts
                parts, size = [], 0
            parts.append(Part(source, title, piece, text.where == "summary"))
            size += len(piece)
    yield parts
