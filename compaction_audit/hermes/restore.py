"""Restoring one database into a scratch folder, and checking all of it there."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from compaction_audit.errors import AuditError, NoScoreError
from compaction_audit.readers.hermes import read_hermes
from compaction_audit.readers.hermes.database import SQLITE_HEADER, columns, holds_conversations
from compaction_audit.readers.hermes.home import DATABASE
from compaction_audit.readers.hermes.store import UNREADABLE

_HEADER_BYTES = 100
_TEXT_COLUMNS = {"messages": ("content", "tool_calls", "api_content"), "sessions": ("system_prompt",)}
_ZEROS = 256


@dataclass(frozen=True)
class Stored:
    """A file in a snapshot."""

    open: Callable[[], IO[bytes]]
    size: int


@dataclass
class Restored:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    conversations: int = 0
    messages: int = 0
    newest: float | None = None
    """The time of the last message."""


def restore(files: Mapping[str, Stored]) -> Restored:
    """`files` holds the database under "", and any journal under its suffix. No stored name is used as a path."""
    restored = Restored()
    with files[""].open() as file:
        header = file.read(_HEADER_BYTES)
    if fault := _header_fault(header, files[""].size, has_journal=any(files[name].size for name in files if name)):
        restored.problems.append(f"{DATABASE} {fault}")
        return restored
    with tempfile.TemporaryDirectory(prefix="compaction-audit-") as scratch:
        if shutil.disk_usage(scratch).free < 1.1 * sum(stored.size for stored in files.values()):
            hint = "set TMPDIR to a folder with more room"
            raise NoScoreError("the scratch folder has no room for the database", path=Path(scratch).parent, hint=hint)
        database = Path(scratch, DATABASE)
        for suffix, stored in files.items():
            with stored.open() as source, Path(f"{database}{suffix}").open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
        try:
            with closing(sqlite3.connect(database)) as connection:
                connection.text_factory = lambda data: data.decode("utf-8", "replace")
                connection.execute("PRAGMA trusted_schema = OFF")
                restored.problems += _structure_faults(connection, restored.notes)
            if not restored.problems:
                _read_back(database, restored)
        except (sqlite3.Error, AuditError):
            restored.problems.append(f"{DATABASE} is damaged: SQLite cannot read all of it")
    return restored


def _header_fault(header: bytes, size: int, *, has_journal: bool) -> str | None:
    if not header:
        return "is empty"
    if not header.strip(b"\0"):
        return "starts with zeros where its header should be"
    if not header.startswith(SQLITE_HEADER):
        return "is not a SQLite database"
    if len(header) < _HEADER_BYTES:
        return "is cut off inside its header"
    page_size = int.from_bytes(header[16:18])
    expected = (65_536 if page_size == 1 else page_size) * int.from_bytes(header[28:32])
    # The page count holds only while the two change counters agree.
    if size < expected and header[24:28] == header[92:96] and not has_journal:
        return f"is cut off: it has {size:,} of its {expected:,} bytes"
    return None


def _structure_faults(connection: sqlite3.Connection, notes: list[str]) -> Iterator[str]:
    if not holds_conversations(connection):
        yield f"{DATABASE} has none of Hermes's tables"
        return
    try:
        findings = connection.execute("PRAGMA integrity_check(20)").fetchall()
    except sqlite3.OperationalError as error:
        if "no such" not in str(error):
            raise
        notes.append("The search index was not checked: it needs an extension that this SQLite lacks.")
        findings = [row for table in _TEXT_COLUMNS for row in connection.execute(f"PRAGMA integrity_check({table})")]
    if faults := [line for (text,) in findings for line in text.splitlines() if text != "ok" and "***" not in line]:
        yield f"{DATABASE} fails SQLite's integrity check: {faults[0]}" + (", and more" if faults[1:] else "")
        return
    orphans = Counter((row[0], row[2]) for row in connection.execute("PRAGMA foreign_key_check"))
    for (table, parent), number in orphans.items():
        rows = f"1 row of {table} refers" if number == 1 else f"{number:,} rows of {table} refer"
        yield f"{DATABASE} fails the foreign-key check: {rows} to a missing row of {parent}"
    # SQLite has no checksums, so zeros inside a long text pass its checks.
    for table, names in _TEXT_COLUMNS.items():
        tests = [f"instr(CAST({name} AS BLOB), zeroblob({_ZEROS}))" for name in columns(connection, table) & {*names}]
        (number,) = connection.execute(f"SELECT count(*) FROM {table} WHERE {' OR '.join(tests) or 0}").fetchone()
        if number:
            yield f"{DATABASE} has zeroed text in {number:,} of its {table}"


def _read_back(database: Path, restored: Restored) -> None:
    for trace in read_hermes(database):
        if any(problem.message.startswith(UNREADABLE) for problem in trace.problems):
            restored.problems.append(f"the conversation {trace.session} cannot be read back")
        restored.conversations += 1
        restored.messages += len({message.at for message in trace.messages})
        times = [message.time for message in trace.messages if message.time]
        restored.newest = max([*times, restored.newest or 0]) or None
