"""Reading the database of one OpenClaw agent. Its rows are the entries of pi sessions."""

from __future__ import annotations

import io
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from compaction_audit.agents.openclaw import DATABASE
from compaction_audit.agents.pi.reader import read
from compaction_audit.agents.registry import Selection
from compaction_audit.agents.shared.database import columns
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.stores import Rows, has_schema, is_database_of, read_conversations, unknown_schema
from compaction_audit.agents.shared.values import as_count, as_dict, as_name, as_text
from compaction_audit.core.errors import InputError, NotALogError
from compaction_audit.core.files import StrPath, open_bytes
from compaction_audit.core.trace import Trace

_EVENTS = {"transcript_events": {"session_id", "seq", "event_json"}}
_COLD = {"session_transcript_cold_archives": {"session_id", "archive_name", "archive_blob"}}
_MOST_PACKED_BYTES = 4 * 1024 * 1024
"""OpenClaw packs no larger entry."""

_Row = dict[str, Any]


def is_store(path: StrPath) -> bool:
    """Whether this is the database of an OpenClaw agent."""
    return is_database_of(path, DATABASE, _EVENTS)


def read_store(path: StrPath, selection: Selection) -> Iterator[Trace]:
    """Yield the selected sessions, oldest first. Each reset in one starts another trace."""
    whole = selection._replace(session=selection.session and selection.session.partition("#")[0])
    traces = read_conversations(path, partial(_list_sessions, str(path), whole), _read_session)
    return filter(selection.includes, traces)


def _list_sessions(path: str, selection: Selection, connection: sqlite3.Connection) -> list[tuple[Trace, _Row]]:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name LIKE '%transcript%'").fetchall():
        hint = "older versions of OpenClaw keep them as files: audit the agent's folder `sessions`"
        raise NotALogError("this database holds no sessions", path=path, hint=hint)
    if not has_schema(connection, _EVENTS):
        raise unknown_schema(path, "OpenClaw")
    tables = [*_EVENTS, *(_COLD if has_schema(connection, _COLD) else ())]
    names = [name for table in tables for (name,) in connection.execute(f"SELECT DISTINCT session_id FROM {table}")]
    windows = {row.get("session_id"): row for row in _rows_of(connection, "session_windows")}
    version = next(filter(None, (as_name(row.get("app_version")) for row in _rows_of(connection, "schema_meta"))), None)
    listed = []
    for name in sorted(dict.fromkeys(names), key=lambda name: as_count(windows.get(name, {}).get("created_at")) or 0):
        window = windows.get(name, {})
        blank = Trace(path, "openclaw", str(name), (), (), agent_version=version, in_store=True, **_about(window))
        if selection.includes(blank):
            listed.append((blank, window))
    return listed


def _rows_of(connection: sqlite3.Connection, table: str) -> list[_Row]:
    return list(map(dict, connection.execute(f"SELECT * FROM {table}"))) if columns(connection, table) else []


def _about(window: _Row) -> dict[str, Any]:
    """Return what a session's key tells: `agent:ID:main`, `agent:ID:cron:JOB`, `agent:ID:subagent:ID` and so on."""
    key = as_text(window.get("session_key"))
    kind, name, *_ = [*key.split(":")[2 if key.startswith("agent:") else 0 :], "", ""]
    return {
        "title": as_name(window.get("display_name")) or key or None,
        "source": kind if kind in ("cron", "hook", "subagent") else as_name(window.get("channel")) or "cli",
        "job": name if kind == "cron" else None,
    }


def _read_session(blank: Trace, window: _Row, connection: sqlite3.Connection) -> list[Trace]:
    packed = "event_zstd" if "event_zstd" in columns(connection, "transcript_events") else "NULL"
    query = f"SELECT seq, event_json, {packed} FROM transcript_events WHERE session_id = ? ORDER BY seq"
    live = connection.execute(query, (blank.session,))
    entries = dict(_cold_entries(connection, blank))
    entries |= {as_count(seq) or 0: as_text(text).encode() or _unpacked(blob) for seq, text, blob in live}
    rows = Rows(blank.path, entries.items())
    if window.get("reason") == "compaction":
        message = "a context engine compacted the session before this one into it, and that compaction is not judged"
        rows.note(message, blocks_pass=True)
    about = {"format": blank.format, "session": blank.session, "agent_version": blank.agent_version, **_about(window)}
    return [replace(trace, in_store=True) for trace in read(rows, **about)]


def _unpacked(blob: object) -> bytes:
    """Return a packed entry, or nothing if it is damaged."""
    import zstandard

    try:
        reader = zstandard.ZstdDecompressor().stream_reader(blob if isinstance(blob, bytes) else b"")
        return reader.read(_MOST_PACKED_BYTES)
    except zstandard.ZstdError:
        return b""


def _cold_entries(connection: sqlite3.Connection, blank: Trace) -> Iterator[tuple[int, bytes]]:
    """Yield the rows that were moved to cold storage: a packed file, or in a backup the same bytes in the database."""
    query = "SELECT archive_name, archive_blob FROM session_transcript_cold_archives WHERE session_id = ?"
    for name, blob in connection.execute(query, (blank.session,)).fetchall() if has_schema(connection, _COLD) else ():
        file = Path(blank.path).absolute().parent.parent / "sessions" / "cold" / Path(as_text(name)).name
        if not isinstance(blob, bytes) and not file.is_file():
            raise InputError("its archive is missing from sessions/cold")
        with io.BytesIO(blob) if isinstance(blob, bytes) else open_bytes(file) as packed:
            archive = Records(packed, blank.path)
            for row in (as_dict(one.get("row")) for one in archive.decode(OBJECTS) if one.get("kind") == "event"):
                yield as_count(row.get("seq")) or 0, as_text(row.get("event_json")).encode()
        if archive.take_problems():
            raise InputError("its archive in cold storage is damaged")
