"""Reading OpenCode's database. Its rows are put back into the shape of an export."""

from __future__ import annotations

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from compaction_audit.agents.opencode.reader import Session
from compaction_audit.agents.registry import Selection
from compaction_audit.agents.shared.database import columns
from compaction_audit.agents.shared.records import OBJECTS
from compaction_audit.agents.shared.stores import Rows, has_schema, is_database_of, read_conversations, unknown_schema
from compaction_audit.agents.shared.values import as_dict, as_text, as_time, json_value
from compaction_audit.core.files import StrPath
from compaction_audit.core.trace import Problem, Trace

_SESSIONS = {"session": {"id", "time_created"}}
_FIRST_LAYOUT = {
    **_SESSIONS,
    "message": {"id", "session_id", "time_created", "data"},
    "part": {"id", "message_id", "data"},
}
_SECOND_LAYOUT = {**_SESSIONS, "session_message": {"id", "session_id", "type", "time_created", "data"}}

_HARMLESS_PART = re.compile(rb'\A\{"type": ?"(?:reasoning|step-start|step-finish|patch|snapshot)"')

_Message = tuple[int, dict[str, Any]]
"""A row's id, and the message in it."""


def is_store(path: StrPath) -> bool:
    """Whether this is OpenCode's database."""
    return is_database_of(path, "opencode.db", _FIRST_LAYOUT, _SECOND_LAYOUT)


def read_store(path: StrPath, selection: Selection) -> Iterator[Trace]:
    """Yield the selected sessions, oldest first."""
    return read_conversations(path, partial(_list_sessions, str(path), selection), _read_session)


def _list_sessions(
    path: str, selection: Selection, connection: sqlite3.Connection
) -> list[tuple[Trace, dict[str, Any]]]:
    if not has_schema(connection, _FIRST_LAYOUT) and not has_schema(connection, _SECOND_LAYOUT):
        raise unknown_schema(path, "OpenCode")
    wanted = columns(connection, "session") & {"id", "parent_id", "title", "version", "revert", "permission"}
    listed = []
    for row in connection.execute(f"SELECT {', '.join(wanted)} FROM session ORDER BY time_created, id"):
        info = dict(row)
        info |= {name: json_value(as_text(info.get(name))) for name in ("revert", "permission")}
        info["parentID"] = info.get("parent_id")
        session = Session(Rows(path), info)
        blank = session.builder.build(in_store=True, **session.about)
        if selection.includes(blank):
            listed.append((blank, info))
    return listed


def _read_session(blank: Trace, info: dict[str, Any], connection: sqlite3.Connection) -> list[Trace]:
    problems: list[Problem] = []
    messages = _first_layout(connection, blank, problems) if has_schema(connection, _FIRST_LAYOUT) else []
    if has_schema(connection, _SECOND_LAYOUT):
        messages += _continuation(messages, _second_layout(connection, blank, problems))
    notes = Rows(blank.path)
    session = Session(notes, info)
    for row, message in messages:
        if not session.take(message, row):
            break
    trace = session.builder.build(problems=[*problems, *notes.take_problems()], **session.about)
    return [replace(trace, in_store=True)]


def _first_layout(connection: sqlite3.Connection, blank: Trace, problems: list[Problem]) -> list[_Message]:
    """Return the messages of the tables `message` and `part`. Their ids are columns, and absent from the JSON."""
    query = "SELECT rowid, id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
    messages = _decoded(connection.execute(query, (blank.session,)).fetchall(), blank.path, problems)
    query = (
        "SELECT message.rowid, part.id, CAST(part.data AS BLOB) FROM message JOIN part ON part.message_id = message.id"
        " WHERE message.session_id = ? ORDER BY part.id"
    )
    parts = defaultdict(list)
    for row, part in _decoded(connection.execute(query, (blank.session,)).fetchall(), blank.path, problems):
        parts[row].append(part)
    return [(row, {"info": info, "parts": parts[row]}) for row, info in messages]


def _second_layout(connection: sqlite3.Connection, blank: Trace, problems: list[Problem]) -> list[_Message]:
    order = "seq" if "seq" in columns(connection, "session_message") else "time_created, id"
    query = f"SELECT rowid, id, CAST(data AS BLOB), type FROM session_message WHERE session_id = ? ORDER BY {order}"
    rows = connection.execute(query, (blank.session,)).fetchall()
    types = {row[0]: row["type"] for row in rows}
    return [(row, message | {"type": types[row]}) for row, message in _decoded(rows, blank.path, problems)]


def _continuation(first: list[_Message], second: list[_Message]) -> list[_Message]:
    """Return the messages in the second layout that do not repeat the first: those from a later prompt on."""
    if not first:
        return second
    end = max(_created(message["info"]) for _, message in first)
    later = (place for place, (_, one) in enumerate(second) if one["type"] == "user" and _created(one) > end)
    return second[next(later, len(second)) :]


def _created(info: dict[str, Any]) -> float:
    return as_time(as_dict(info.get("time")).get("created")) or 0


def _decoded(rows: list[sqlite3.Row], path: str, problems: list[Problem]) -> list[_Message]:
    """Decode rows of (place, id, JSON), and add the damaged ones to `problems`."""
    records = Rows(path, ((row[0], row[2]) for row in rows))
    found = [
        (records.at, record | {"id": rows[records.count - 1][1]}) for record in records.decode(OBJECTS, _HARMLESS_PART)
    ]
    problems += records.take_problems()
    return found
