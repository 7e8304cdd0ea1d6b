"""Finding logs, and handing each to the reader of its format."""

from __future__ import annotations

import gc
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.files import STDIN, StrPath, open_bytes
from compaction_audit.readers import claude_code, codex, hermes, neutral, opencode, pi
from compaction_audit.readers.other_formats import refuse
from compaction_audit.readers.records import OBJECTS, Records
from compaction_audit.readers.values import TooDeep
from compaction_audit.trace import Trace

Reader = Callable[[Records], Iterator[Trace]]

_FORMATS = (claude_code, codex, pi, opencode, neutral)
_FOLDERS_WITHOUT_LOGS = frozenset({".git", ".hg", ".svn", ".venv", "__pycache__", "node_modules"})
_LOOKS_LIKE_A_LOG = re.compile(
    rb'"(?:role|parentUuid|sessionId|payload|parentId)"\s*:|"ses_|"type"\s*:\s*"(?:session|message|compaction)"'
)


def read_traces(
    path: StrPath, *, session: str | None = None, profile: str | None = None, source: str | None = None
) -> Iterator[Trace]:
    """The conversations in one log, standard input (`-`), or a Hermes home, profile or `state.db`.

    `session` is an id or the start of one. A conversation that does not match the filters is left out.
    """
    if str(path) != STDIN and hermes.is_hermes(path):
        yield from hermes.read_hermes(path, session=session, profile=profile, source=source)
        return
    for trace in _read_file(str(path)):
        is_wanted = session is None or any(name.startswith(session) for name in (trace.session, *trace.aliases))
        if is_wanted and _is_named(trace.profile, profile) and _is_named(trace.source, source):
            yield trace


def find_logs(path: StrPath) -> Iterator[Path]:
    """Every file under a folder that may be a log, in name order. A Hermes home comes as one item."""
    waiting = [Path(path)]
    while waiting:
        place = waiting.pop()
        if not os.path.isdir(place) or hermes.is_hermes(place):  # noqa: PTH112 - Path.is_dir can raise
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


def _is_named(value: str | None, wanted: str | None) -> bool:
    return wanted is None or (value or "").casefold() == wanted.casefold()


def _read_file(path: str) -> Iterator[Trace]:
    with open_bytes(path) as file:
        records = Records(file, path)
        try:
            traces = _recognise(records)(records)
            while trace := _next_without_collecting(traces):
                yield trace
        except RecursionError as error:
            line = (error.line if isinstance(error, TooDeep) else None) or records.at
            message = f"values are nested more than {limits.MAX_NESTING} deep"
            raise InputError(message, path=path, line=line, hint="remove this record from a copy of the log") from None


def _next_without_collecting(traces: Iterator[Trace]) -> Trace | None:
    """A reader makes many objects that all stay. Searching them for cycles would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return next(traces, None)
    finally:
        if was_enabled:
            gc.enable()


def _recognise(records: Records) -> Reader:
    if records.head.startswith((b"SQLite format 3\0", b"PK\x03\x04")):
        raise refuse(records)
    fallback: Reader | None = None
    try:
        for record in records.sample():
            if hermes.is_export(record):
                return _read_hermes_export
            for module in _FORMATS:
                if module.recognises(record):
                    reader: Reader = module.read
                    return reader
            if record.get("type") == "session":  # Both of these open so, and the next record tells them apart.
                fallback = fallback or (pi.read if "cwd" in record else neutral.read)
    except InputError:
        if _LOOKS_LIKE_A_LOG.search(records.head):
            raise
    if fallback:
        return fallback
    if records.ends_early:
        hint = "copy or pack it again"
        raise InputError("this packed file is cut off or damaged", path=records.path, hint=hint)
    raise refuse(records)


def _read_hermes_export(records: Records) -> Iterator[Trace]:
    # A line is a whole session, so any damaged line may belong to any conversation: read all before giving one out.
    numbered = [(records.at, record) for record in records.decode(OBJECTS)]
    problems = records.take_problems()
    for trace in hermes.read_export(records.path, numbered):
        yield replace(trace, problems=trace.problems + problems)
