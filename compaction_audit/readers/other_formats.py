"""What to say about a file that no reader takes."""

from __future__ import annotations

import re

from compaction_audit.errors import NotALogError
from compaction_audit.readers.records import Records

_CONVERT = "write it as a neutral log (docs/formats.md)"
_KNOWN = "Hermes, Claude Code, Codex, pi, OpenClaw, OpenCode exports and the neutral log (docs/formats.md) are read"

# What it is, the fix, and the patterns that its start must all match.
_OTHERS: tuple[tuple[str, str, tuple[bytes, ...]], ...] = (
    (
        "OpenClaw's database",
        "write the entries of `transcript_events` to a file, one a line, and audit that",
        (rb"\ASQLite format 3", rb"transcript_events"),
    ),
    (
        "OpenCode's database",
        "run `opencode export SESSION > session.json` and audit that",
        (rb"\ASQLite format 3", rb"CREATE TABLE [`\"]?part\b", rb"time_created"),
    ),
    ("a SQLite database of another program", "only the state.db of Hermes is read", (rb"\ASQLite format 3",)),
    ("an Inspect AI log", _CONVERT, (rb"\APK\x03\x04", rb"_journal/|samples/\w+_epoch")),
    ("a zip archive", "unpack it and audit the folder", (rb"\APK\x03\x04",)),
    ("a tar archive", "unpack it and audit the folder", (rb"(?s)\A.{257}ustar",)),
    ("a GitHub Copilot CLI log", _CONVERT, (rb'"type":\s*"session\.(?:start|compaction_complete)"',)),
    ("an ATIF trajectory", _CONVERT, (rb'"schema_version":\s*"ATIF',)),
    ("a Gemini CLI log", _CONVERT, (rb'"projectHash"\s*:|\{"\$set"\s*:',)),
    ("an Inspect AI log", _CONVERT, (rb'"eval":\s*\{', rb'"(?:task_id|run_id|eval_id)"\s*:')),
    (
        "part of an OpenHands conversation",
        _CONVERT,
        (rb'"kind":\s*"(?:\w+Event|Condensation)"|"forgotten_event_ids"|"persistence_dir"',),
    ),
    (
        "a list of chat messages",
        f"pass the lists from before and after to compaction_audit.audit_messages, or {_CONVERT}",
        (rb"\A\s*[\[{]", rb'"role":\s*"(?:user|assistant)"', rb'"content"\s*:'),
    ),
)


def refuse(records: Records) -> NotALogError:
    if not records.head.strip():
        return NotALogError("this file is empty", path=records.path, hint="check that the agent has written to it")
    for name, hint, patterns in _OTHERS:
        if all(re.search(pattern, records.head) for pattern in patterns):
            return NotALogError(f"this looks like {name}, which cannot be read directly", path=records.path, hint=hint)
    return NotALogError("this is not a log in a known format", path=records.path, hint=_KNOWN)
