"""What pi and OpenClaw write themselves, in user messages and around summaries."""

from __future__ import annotations

import re
from collections.abc import Iterator

from compaction_audit.readers.builder import without_repair_blocks
from compaction_audit.readers.tags import split_tags, tag_pattern
from compaction_audit.trace import Origin

NO_HISTORY = "No prior history."
TRUNCATED = "[Compaction summary truncated"

_INTERNAL_OPEN, _INTERNAL_CLOSE = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
_REFRESH_MARK = "[Post-compaction context refresh]"
_HOST_OPENINGS = (
    _REFRESH_MARK,
    "[OpenClaw heartbeat poll]",
    "Read HEARTBEAT.md if it exists",
    "Continue the OpenClaw runtime event",
    "OpenClaw runtime event",
    "Pre-compaction memory flush",
    "[cron:",
    "[Inter-session message]",
    "[System Message]",
    "A new session was started via /new or /reset",
)
# What a channel puts before the typed text: fenced metadata, event lines, the time.
_PREAMBLE = re.compile(
    r"(?:\s*+(?:(?:Conversation info|[A-Z][\w ]{0,50} \(untrusted)[^\n]*+\n```json\n(?:(?!```)[^\n]*+\n)*+```"
    r"|System(?: \(untrusted\))?: \[[^\n]*+(?:\nSystem(?: \(untrusted\))?:[^\n]*+)*+"
    r"|\[(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) \d{4}-\d\d-\d\d [^\]\n]*+\]))*+"
)
_EXPANSIONS = tag_pattern("skill(?= name=)", "file(?= name=)")
_FILE_LISTS = tag_pattern("read-files", "modified-files")


def split_prompt(text: str) -> Iterator[tuple[Origin, str]]:
    """Tell the authors of a user message apart."""
    text, repairs = without_repair_blocks(text)
    yield from _split_authors(text)
    yield from (("reinjected", block) for block in repairs)


def _split_authors(text: str) -> Iterator[tuple[Origin, str]]:
    typed, *blocks = text.split(_INTERNAL_OPEN)
    for block in blocks:
        internal, _, after = block.partition(_INTERNAL_CLOSE)
        yield injected(internal.strip()), internal.strip()
        typed += after
    # A refresh whose further lines have no `System:` mark runs to the end of the message.
    if (preamble := _PREAMBLE.match(typed)) and preamble[0] and not preamble[0].endswith(_REFRESH_MARK):
        yield injected(preamble[0]), preamble[0]
        typed = typed[preamble.end() :].strip()
    if typed.lstrip().startswith(_HOST_OPENINGS) or f"{_REFRESH_MARK}\n" in typed:
        yield injected(typed), typed
        return
    for tag, piece in split_tags(typed.strip() if blocks else typed, _EXPANSIONS):
        yield "host" if tag else "user", piece


def injected(text: str) -> Origin:
    return "reinjected" if _REFRESH_MARK in text else "host"


def without_file_lists(summary: str) -> str:
    """A path in the lists of files read and changed says nothing of a rule about that file."""
    return "\n\n".join(piece for tag, piece in split_tags(summary, _FILE_LISTS) if not tag)
