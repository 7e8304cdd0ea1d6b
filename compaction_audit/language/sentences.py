"""Cut running text into sentences, keeping their offsets."""

from __future__ import annotations

import re
from collections.abc import Iterator

from compaction_audit.language.lexicon import ANY_LANGUAGE

Span = tuple[int, int]

BULLET = re.compile(r"[ \t]*(?:[-*•+–]|\(?\d{1,2}[.)]|\(?[a-zA-Z]\))[ \t]+(?:\[[ xX]\][ \t]+)?")
_END = re.compile(r"[.!?]+[\"'”’)*]*[ \t\n]+")
_ENCLOSED = re.compile(r"`[^`\n]{1,200}`|\"[^\"\n]{1,200}\"|“[^”\n]{1,200}”|\([^()\n]{1,200}\)")
_ABBREVIATIONS = frozenset(phrase[0] for phrase in ANY_LANGUAGE.cues["abbreviation"])


def enclosed_offsets(text: str, start: int, end: int) -> set[int]:
    """Return the offsets inside quotes, backticks or brackets."""
    return {at for match in _ENCLOSED.finditer(text, start, end) for at in range(match.start() + 1, match.end())}


def sentence_spans(text: str, start: int, end: int) -> Iterator[Span]:
    enclosed = None
    for match in _END.finditer(text, start, end):
        enclosed = enclosed_offsets(text, start, end) if enclosed is None else enclosed
        stop = match.start() + len(match.group().rstrip())
        last_word = text[max(start, match.start() - 8) : match.start()].rpartition(" ")[2].lstrip("(").lower()
        is_option = match.start() - start <= 1 and text[match.end() : match.end() + 1].islower()  # "A. is fine"
        goes_on = text[stop - 1] in '"”)' and text[match.end() : match.end() + 1].islower()
        if is_option or goes_on or last_word in _ABBREVIATIONS or stop in enclosed:
            continue
        yield start, stop
        start = match.end()
    if text[start:end].strip():
        yield start, end


def limit_length(text: str, span: Span, limit: int) -> Iterator[Span]:
    """Cut an overlong sentence at its strongest late break."""
    start, end = span
    while end - start > limit:
        breaks = (text.rfind(mark, start + limit // 3, start + limit) for mark in ("; ", " - ", ", ", " "))
        cut = next((index + 1 for index in breaks if index > 0), start + limit)
        yield start, cut
        start = cut
    yield start, end
