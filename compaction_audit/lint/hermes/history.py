"""One pass over a profile's conversations, for the rules that count what has happened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from compaction_audit.errors import AuditError
from compaction_audit.readers.hermes import read_hermes
from compaction_audit.trace import Trace

_LONG_MESSAGE = 6000
_SEEN_START = 4000
_SEEN_END = 1500
_RECENT_ROWS = 200


class CutLine(NamedTuple):
    session: str
    at: int
    text: str


@dataclass
class History:
    compactions: int = 0
    compacted_twice: int = 0
    unread: int = 0
    unsearched: int = 0
    """Conversations with a long message, when the lexical scorer cannot be loaded."""
    fallbacks: list[tuple[str, int]] = field(default_factory=list)
    """Session and compaction."""
    cut_lines: list[CutLine] = field(default_factory=list)
    windows: dict[str, int] = field(default_factory=dict)
    """By model, from its latest conversation."""
    recent_rows: dict[tuple[str, int], list[int]] = field(default_factory=dict)
    """By session and compaction, the rows just before it, the newest last."""


def read_history(database: Path) -> History:
    history = History()
    for trace in read_hermes(database):
        full = [compaction for compaction in trace.compactions if compaction.trigger != "micro"]
        history.compactions += len(full)
        history.compacted_twice += len(full) > 1
        history.unread += any(problem.blocks_pass for problem in trace.problems)
        history.fallbacks += [(trace.session, each.index) for each in trace.compactions if each.defect == "fallback"]
        try:
            history.cut_lines += _cut_lines(trace)
        except (AuditError, OSError):
            history.unsearched += 1
        for compaction in full:
            recent = trace.messages[max(0, compaction.position - _RECENT_ROWS) : compaction.position]
            history.recent_rows[trace.session, compaction.index] = list(dict.fromkeys(each.at for each in recent))
        if trace.model and trace.window:
            history.windows[trace.model] = trace.window
    return history


def _cut_lines(trace: Trace) -> Iterator[CutLine]:
    long_rows = _long_summarised_rows(trace)
    if not long_rows:
        return
    from compaction_audit.assess import find_lines
    from compaction_audit.survival import load_scorer

    for line in find_lines(trace, load_scorer("lexical")):
        text = long_rows.get(line.at or 0, "")
        is_seen = line.text in text[:_SEEN_START] or line.text in text[-_SEEN_END:]
        if line.at and line.origin == "user" and line.text in text and not is_seen:
            yield CutLine(trace.session, line.at, line.text)


def _long_summarised_rows(trace: Trace) -> dict[int, str]:
    if not trace.compactions:
        return {}
    last = trace.compactions[-1]
    kept = set(last.kept)
    rows: dict[int, str] = defaultdict(str)
    for message in trace.messages[: last.position]:
        if message.role == "user" and message.id not in kept:
            rows[message.at] += message.text
    return {at: text for at, text in rows.items() if len(text) > _LONG_MESSAGE}
