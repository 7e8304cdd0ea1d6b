"""Recognising a summary, and taking Hermes's framing off it."""

from __future__ import annotations

import re

_PREFIX = re.compile(r"\s*(?:\[CONTEXT COMPACTION(?: [—–-]+ REFERENCE ONLY)?\][^\n]*|\[CONTEXT SUMMARY\]:)")
_END = re.compile(r"^--- END OF CONTEXT SUMMARY [^\n]*?---", re.MULTILINE)
_MERGED_START = re.compile(r"\s*\[PRIOR CONTEXT [—–-][^\]\n]*\]")
_MERGED_END = re.compile(r"^\[END OF PRIOR CONTEXT [—–-][^\]\n]*\]", re.MULTILINE)
_HEADING = re.compile(r"^## (.+?)\s*$", re.MULTILINE)
_FALLBACK = re.compile(r"^(?:Recovered from a deterministic fallback|## Last Dropped Turns)", re.MULTILINE)


def split_summaries(text: str, *, flagged: bool = False) -> tuple[list[str], str]:
    """The summaries in a row, newest first, and the row's own text. `flagged` is the later builds' column."""
    summaries: list[str] = []
    trailing: list[str] = []
    # A row that took in one summary can take in the next as well.
    while start := _MERGED_START.match(text):
        ends = [end for end in _MERGED_END.finditer(text) if _PREFIX.match(text, end.end())]
        if not ends:
            break
        summary, rest = _unframe(text[ends[-1].end() :])
        summaries.append(summary)
        trailing.insert(0, rest)
        text = text[start.end() : ends[-1].start()].strip()
    if _PREFIX.match(text) or (flagged and not summaries):
        summary, text = _unframe(text)
        summaries.append(summary)
    if not summaries:
        return [], text
    return summaries, "\n\n".join(part for part in (text, *trailing) if part)


def _unframe(text: str) -> tuple[str, str]:
    prefix = _PREFIX.match(text)
    body = text[prefix.end() :] if prefix else text
    end = _END.search(body)
    return (body[: end.start()].strip(), body[end.end() :].strip()) if end else (body.strip(), "")


def is_fallback(summary: str) -> bool:
    """Whether Hermes wrote it without a model. A summary that only mentions an earlier fallback is none."""
    return bool(_FALLBACK.search(summary)) and "User asked (deterministic, from compacted turns)" not in summary


def is_rolling(summary: str) -> bool:
    """Whether it has the shape of micro-compaction's summary: free text under one heading."""
    return _HEADING.findall(summary) == ["Historical Task Snapshot"] and "User asked" not in summary
