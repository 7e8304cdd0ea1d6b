"""Find logs, and hand each to the agent that wrote it."""

from __future__ import annotations

import gc
import os
import re
from collections.abc import Iterator
from pathlib import Path

from compaction_audit.agents.registry import Agent, Selection, all_agents, joined
from compaction_audit.agents.shared.records import Records
from compaction_audit.agents.shared.values import TooDeep
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError, NotALogError
from compaction_audit.core.files import STDIN, StrPath, open_bytes
from compaction_audit.core.trace import Trace

_FOLDERS_WITHOUT_LOGS = frozenset({".git", ".hg", ".svn", ".venv", "__pycache__", "node_modules"})
_LOOKS_LIKE_A_LOG = re.compile(
    rb'"(?:role|parentUuid|sessionId|payload|parentId)"\s*:|"ses_|"type"\s*:\s*"(?:session|message|compaction)"'
)

_CONVERT = "write it as a neutral log (docs/formats.md)"

# Formats that no agent reads: what it is, the fix, and the patterns that its start must all match.
_OTHERS: tuple[tuple[str, str, tuple[bytes, ...]], ...] = (
    ("a SQLite database of another program", "only {stores} read", (rb"\ASQLite format 3",)),
    ("an Inspect AI log", _CONVERT, (rb"\APK\x03\x04", rb"_journal/|samples/\w+_epoch")),
    ("a zip archive", "unpack it and audit the folder", (rb"\APK\x03\x04",)),
    ("a tar archive", "unpack it and audit the folder", (rb"(?s)\A.{257}ustar",)),
    ("an ATIF trajectory", _CONVERT, (rb'"schema_version":\s*"ATIF',)),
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


def read_traces(
    path: StrPath, *, session: str | None = None, profile: str | None = None, source: str | None = None
) -> Iterator[Trace]:
    """Yield the conversations in one log, standard input (`-`), or a store such as a Hermes home or `state.db`.

    `session` is an id or the start of one. A conversation that does not match the filters is left out.
    """
    selection = Selection(session, profile, source)
    if agent := _owner_of_store(path):
        yield from agent.read_store(path, selection)
    else:
        yield from filter(selection.includes, _read_file(str(path)))


def is_store(path: StrPath) -> bool:
    """Whether this is an agent's database or home folder, which counts as one log of many conversations."""
    return _owner_of_store(path) is not None


def find_logs(path: StrPath) -> Iterator[Path]:
    """Yield every file under a folder that may be a log, in name order. A store such as a home comes as one item."""
    waiting = [Path(path)]
    while waiting:
        place = waiting.pop()
        if not os.path.isdir(place) or is_store(place):  # noqa: PTH112 - Path.is_dir can raise
            yield place
            continue
        try:
            with os.scandir(place) as entries:
                waiting += sorted((Path(entry.path) for entry in entries if _may_hold_logs(entry)), reverse=True)
        except OSError:
            yield place  # Reading it gives the error, so that it is not passed over in silence.


def _may_hold_logs(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.is_dir(follow_symlinks=False):
            return entry.name not in _FOLDERS_WITHOUT_LOGS
        return entry.is_file()
    except OSError:
        return False


def _owner_of_store(path: StrPath) -> Agent | None:
    return None if str(path) == STDIN else next((agent for agent in all_agents() if agent.is_store(path)), None)


def _read_file(path: str) -> Iterator[Trace]:
    with open_bytes(path) as file:
        records = Records(file, path)
        try:
            traces = _writer_of(records).read(records)
            while trace := _next_without_collecting(traces):
                yield trace
        except RecursionError as error:
            line = (error.line if isinstance(error, TooDeep) else None) or records.at
            message = f"values are nested more than {limits.MAX_NESTING} deep"
            raise InputError(message, path=path, line=line, hint="remove this record from a copy of the log") from None


def _next_without_collecting(traces: Iterator[Trace]) -> Trace | None:
    """Return the next trace with the garbage collector off: all its objects stay, and it would take a fifth longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return next(traces, None)
    finally:
        if was_enabled:
            gc.enable()


def _writer_of(records: Records) -> Agent:
    """Return the agent that recognises the first records, or raise an error that says what the file is."""
    if records.head.startswith((b"SQLite format 3\0", b"PK\x03\x04")):
        raise _refusal(records)
    agents = all_agents()
    fallback: Agent | None = None
    try:
        for record in records.sample():
            if writer := next((agent for agent in agents if agent.recognises(record)), None):
                return writer
            fallback = fallback or next((agent for agent in agents if agent.recognises_header(record)), None)
    except InputError:
        if _LOOKS_LIKE_A_LOG.search(records.head):
            raise
    if fallback:
        return fallback
    if records.ends_early:
        raise InputError("this packed file is cut off or damaged", path=records.path, hint="copy or pack it again")
    raise _refusal(records)


def _refusal(records: Records) -> NotALogError:
    if not records.head.strip():
        return NotALogError("this file is empty", path=records.path, hint="check that the agent has written to it")
    agents = all_agents()
    stores = [agent.store_title for agent in agents if agent.store_title]
    for name, fix, patterns in _OTHERS:
        if all(re.search(pattern, records.head) for pattern in patterns):
            hint = fix.format(stores=f"{joined(stores, 'and')} {'are' if stores[1:] else 'is'}")
            return NotALogError(f"this looks like {name}, which cannot be read directly", path=records.path, hint=hint)
    known = joined((agent.logs_title or agent.title for agent in agents), "and")
    return NotALogError("this is not a log in a known format", path=records.path, hint=f"{known} are read")
