"""The agent's own decisions, and the plans of its that the user approved."""

from __future__ import annotations

import re
from collections.abc import Iterator

from compaction_audit.language import analyse
from compaction_audit.language.lexicon import ANY_LANGUAGE
from compaction_audit.lines.classify import Reading
from compaction_audit.lines.model import Tracked
from compaction_audit.lines.segment import segment
from compaction_audit.result import Kind
from compaction_audit.trace import Message, Trace

_MOST_OF_A_PLAN = 4
# A quick look first, since the agent writes far more than the user.
_DECIDING = re.compile("|".join(sorted({" ".join(phrase[1:]) for phrase in ANY_LANGUAGE.cues["own_decision"]})))


def agent_lines(trace: Trace) -> Iterator[Tracked]:
    for position, message in enumerate(trace.messages):
        if message.origin == "plan":
            found = list(_plan_lines(message))[:_MOST_OF_A_PLAN]
        elif message.origin == "agent" and _DECIDING.search(message.text):
            found = list(_decisions(message))
        else:
            continue
        for text, kind in found:
            reading = Reading.of_kind(kind, line=0.5, core=0.0)
            yield Tracked(text, kind, "agent", message.at, position, reading)


def _decisions(message: Message) -> Iterator[tuple[str, Kind]]:
    for piece in segment(message.text)[0]:
        words = analyse(piece.text)
        if words.has("own_decision") and len(words.terms) >= 3 and "?" not in piece.text:
            yield piece.text, "decision"


def _plan_lines(message: Message) -> Iterator[tuple[str, Kind]]:
    """A plan's title and its bans. Its steps are the agent's to reorder and finish."""
    pieces = segment(message.text)[0]
    title = next((piece for piece in pieces if piece.is_heading), None)
    if title and len(analyse(title.text).terms) >= 3:
        yield title.text, "task"
    for piece in pieces:
        words = analyse(piece.text)
        if words.opens_with("negation") and words.has("obligation") and len(words.terms) >= 2 and piece is not title:
            yield piece.text, "constraint"
