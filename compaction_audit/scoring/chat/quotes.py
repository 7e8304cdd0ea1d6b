"""Find what a model quotes in the text that it was shown."""

from __future__ import annotations

import re
from difflib import SequenceMatcher

from compaction_audit.core.masking import MASK

_WORD = re.compile(r"[^\W_]+")
_OPENING, _CLOSING = "\"'“‘`(/@#$€£~.-", "\"'”’`).!?%+/"
_SHORTEST_EVIDENCE = 10
_NEARLY_EXACT = 92
_SHORTEST_INEXACT = 25
_MOST = 0.7


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def find(quote: str, text: str) -> str | None:
    """Return the quote as it stands in the text, or None. Case, spacing and punctuation may differ, and no word."""
    words = _WORD.findall(quote := quote.strip())
    if not words:
        return quote if quote and quote == text.strip() else None  # A thumbs-up can be a decision.
    pattern = r"(?<![A-Za-z0-9])" + r"[\W_]+".join(map(re.escape, words)) + r"(?![A-Za-z0-9])"
    if not (match := re.search(pattern, text, re.IGNORECASE)):
        return None
    if quote in text:
        return quote
    start, end = match.span()
    while start and text[start - 1] in _OPENING and text[start - 1] in quote[:2]:
        start -= 1
    while end < len(text) and text[end] in _CLOSING and text[end] in quote[-2:]:
        end += 1
    return text[start:end]


def find_evidence(quote: str, text: str) -> str | None:
    """As `find`. A word or two stand in any text, so they count only as a whole sentence of it."""
    words = words_of(quote)
    if len("".join(words)) < _SHORTEST_EVIDENCE and words not in map(words_of, re.split(r"\n|[.!?:] |[\"“”]", text)):
        return None
    return find(quote, text)


def find_nearly(quote: str, text: str) -> str | None:
    """Return the words of the text that a quote stands for, when the model has mended a typo in it."""
    from rapidfuzz.fuzz import partial_ratio_alignment

    if not _SHORTEST_INEXACT <= len(quote) <= len(text) + 2:
        return None
    if not (match := partial_ratio_alignment(quote, text, score_cutoff=_NEARLY_EXACT)):
        return None
    start, end = match.dest_start, match.dest_end
    while start and text[start - 1].isalnum() and text[start].isalnum():
        start -= 1
    while end < len(text) and text[end].isalnum() and text[end - 1].isalnum():
        end += 1
    return text[start:end].strip()


def covers(quote: str, span: str) -> bool:
    """Whether most of a span's words stand in the quote, in one run."""
    words = words_of(span)
    shared = SequenceMatcher(None, words_of(quote), words, autojunk=False).find_longest_match().size
    return shared >= _MOST * len(words) if words else quote == span


def is_same_span(one: str, other: str) -> bool:
    return covers(one, other) or covers(other, one)


def unmasked(span: str, original: str) -> str:
    """Return a span of a masked message in the message's own words."""
    if MASK not in span:
        return span
    match = re.search(r"\S+".join(map(re.escape, span.split(MASK))), original)
    return match[0] if match else span
