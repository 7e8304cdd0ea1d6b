"""Summaries that are no summaries: empty, cut off, or an error text."""

from __future__ import annotations

import re

from compaction_audit.survival.passages import passages_of
from compaction_audit.trace import Compaction, Defect

_LONGEST_ERROR = 500
_ERROR = re.compile(
    r"\A\W*(?:api )?error\b"
    r"|\b(?:could ?n[o']t|can ?not|can't|unable to|failed to) (?:\w+ ){0,3}?(?:summari[sz]|summary|compact)"
    r"|\bsummar\w+ (?:\w+ )?(?:failed|unavailable)|prompt is too long|context[_ ]length[_ ]exceeded|rate_limit_error"
    r"|\A.{0,60}\b(?:timed out|http [45]\d\d|rate limit(?:ed| exceeded)|overloaded)\b"
    r"|samenvat\w+ (?:\w+ )?(?:mislukt|niet beschikbaar)|\bkon (?:\w+ ){0,5}(?:niet|geen) samenvat",
    re.I,
)
_PLACEHOLDER = re.compile(
    r"\W*(?:none|n/?a|(?:none|nothing|niets|niks) \w+|nothing|no (?:summary|content|prior history)(?: \w+)?"
    r"|empty|tbd|unknown|geen|niets|n\.?v\.?t)?\W*",
    re.I,
)
_ENDS_PROPERLY = re.compile(r"""[.!?)\]>`"'”*|]\s*\Z""")


def defect_of(compaction: Compaction) -> Defect | None:
    summary = compaction.summary
    if compaction.defect or summary is None:
        return compaction.defect
    if len(summary) <= _LONGEST_ERROR and _ERROR.search(summary):
        return "error_text"
    if len(summary) <= 2000 and all(_PLACEHOLDER.fullmatch(passage.text) for passage in passages_of(summary)):
        return "empty"
    return "cut_off" if _is_cut_off(summary) else None


def _is_cut_off(summary: str) -> bool:
    """A list item needs no full stop, so a missing one counts only where the rows before it have theirs."""
    *earlier, last = [row.strip() for row in summary.splitlines() if row.strip()]
    if _ENDS_PROPERLY.search(last):
        return False
    if last.endswith((",", ":", "(", " -")) or last.count("(") > last.count(")") or last.count("**") % 2:
        return True
    tail = passages_of(summary)[-1].words if passages_of(summary) else None
    if tail is None or len(tail.tokens) < 3 or re.search(r"\S*[/.]\S+$", last):
        return False
    if last.rpartition(" ")[2].lower() in ("the", "a", "an", "and", "or", "of", "with", "de", "het", "een", "en"):
        return True
    sentences = [row for row in earlier[-8:] if len(row.split()) >= 6]
    return len(sentences) >= 2 and all(map(_ENDS_PROPERLY.search, sentences)) and not last.startswith(("-", "*", "#"))
