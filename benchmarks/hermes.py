"""Write made-up conversations as a Hermes `state.db`, compacted in place."""

from __future__ import annotations

import json
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

from benchmarks.conversation import Shape, windows
from benchmarks.prose import Prose

_SCHEMA = """
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, source TEXT NOT NULL, model TEXT, model_config TEXT, system_prompt TEXT,
    parent_session_id TEXT, started_at REAL NOT NULL, ended_at REAL, end_reason TEXT, title TEXT
);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL, role TEXT NOT NULL, content TEXT,
    tool_call_id TEXT, tool_calls TEXT, tool_name TEXT, timestamp REAL NOT NULL,
    active INTEGER NOT NULL DEFAULT 1, compacted INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX idx_messages_session ON messages(session_id, timestamp);
"""
_FRAME = "[CONTEXT COMPACTION — REFERENCE ONLY] Older turns follow.\n{}\n\n--- END OF CONTEXT SUMMARY — go on ---"
_COMPACTED = Shape(compactions=1, messages=8, rules=4, calls=16, output=1000, summary=5000)
_SHORT = Shape(compactions=0, messages=1, rules=0, calls=4, output=1000)
_TAIL = 3


def write_store(path: Path, conversations: int, seed: int = 0) -> Path:
    """Every fourth conversation is compacted, starting with the first; the others are short."""
    prose, clock = Prose(seed), count(1_767_600_000, 5)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_SCHEMA)
        for number in range(conversations):
            session = f"chat_{number:06}"
            database.execute(
                "INSERT INTO sessions (id, source, model, system_prompt, started_at) VALUES (?, 'cli', 'mock', ?, ?)",
                (session, "You are Hermes Agent.", next(clock)),
            )
            _converse(database, session, _SHORT if number % 4 else _COMPACTED, prose, clock)
    return path


def _converse(database: sqlite3.Connection, session: str, shape: Shape, prose: Prose, clock: count[int]) -> None:
    rows: list[tuple[object, ...]] = []

    def add(role: str, content: str, call_id: str | None = None, calls: str | None = None) -> None:
        rows.append((session, role, content, call_id, calls, "terminal" if call_id else None, next(clock)))

    for window in windows(shape, prose):
        for message in window.messages:
            add("user", message)
            for _ in range(shape.calls // shape.messages):
                name = f"call_{next(clock)}"
                function = {"name": "terminal", "arguments": json.dumps({"command": f"cat {prose.path()}"})}
                add("assistant", "", calls=json.dumps([{"id": name, "type": "function", "function": function}]))
                add("tool", json.dumps({"output": prose.code(shape.output), "exit_code": 0}), name)
            add("assistant", " ".join(prose.sentences(300)))
        database.executemany(
            "INSERT INTO messages (session_id, role, content, tool_call_id, tool_calls, tool_name, timestamp)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            rows,
        )
        if window.summary:
            database.execute("UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ?", (session,))
            tail = rows[-_TAIL:]
            rows.clear()
            add("user", _FRAME.format(window.summary))
            rows += tail
