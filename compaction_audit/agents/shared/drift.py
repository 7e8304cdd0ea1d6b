"""Noticing that an agent's format has moved on since its reader was tried."""

from __future__ import annotations

import re
from collections.abc import Sequence

from compaction_audit.core.trace import Problem

NEWEST_TRIED = {
    "claude-code": "2.1.358",
    "codex": "0.177.3",
    "copilot": "1.0.102",
    "gemini": "0.72.0",
    "hermes": "0.19.0",
    "openclaw": "2026.9.6",
    "opencode": "1.19.5",
    "pi": "1.10.0",
}
"""By a trace's format, the newest version of the agent that its reader was checked against."""

_VERSION = re.compile(r"\d{1,9}(?:\.\d{1,9})+")
_PLAIN_NAME = re.compile(r"[\w$./:-]{1,60}", re.ASCII)
_MOST_NAMED = 3


def drift_notice(agent: str, version: str | None, unknown: Sequence[tuple[int, object]]) -> list[Problem]:
    """Return one notice for the (line, type) of unknown records next to compactions, or none for a tried version.

    A log that does not say its version may be of any.
    """
    tried, found = NEWEST_TRIED.get(agent), version_numbers(version)
    if not unknown or not tried or (found and found <= version_numbers(tried)):
        return []
    # A type is named only if it looks like one: a notice never quotes a log's prose.
    names = list(dict.fromkeys(kind for _, kind in unknown if isinstance(kind, str) and _PLAIN_NAME.fullmatch(kind)))
    listed = ", ".join(names[:_MOST_NAMED] + ["..."] * (len(names) > _MOST_NAMED)) or "unnamed"
    age = f"version {'.'.join(map(str, found))} is" if found else "this log's version may be"
    message = (
        f"{age} newer than any that was tried ({tried}), and records of an unknown type ({listed}) lie next to a "
        "compaction; they were not read, so a verdict may be wrong: upgrade compaction-audit"
    )
    return [Problem(message, unknown[0][0])]


def version_numbers(version: str | None) -> tuple[int, ...]:
    """Return a version's numbers, to compare it by. Empty if it has none."""
    found = _VERSION.search(version or "")
    return tuple(map(int, found[0].split("."))) if found else ()
