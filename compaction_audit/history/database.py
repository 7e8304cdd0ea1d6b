"""A history's file and its tables. It is private, kept up to date, and never a file of another program."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from compaction_audit.agents.shared.database import open_database
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import STDIN, StrPath, unreadable

if TYPE_CHECKING:
    from sqlite_utils import Database


APPLICATION_ID = b"CAud"
"""In the file's header, where SQLite keeps room for the program that a database belongs to."""

BUSY_SECONDS = 60.0

_HINTS = {
    "SQLITE_BUSY": ("the history is locked", "close the program that holds it, and run this again"),
    "SQLITE_FULL": ("the disk is full", "free some space and run this again; what was stored is whole"),
    "SQLITE_READONLY": ("cannot write the history", "check that the file and its folder are writable"),
    "SQLITE_CANTOPEN": ("cannot open the history", "check that the file and its folder are writable"),
    "SQLITE_IOERR": ("cannot read or write the history", "check the disk; what was stored is whole"),
}
_DAMAGED = ("the history is damaged, or its tables were changed", "restore a backup, or start a new file")
_TOKENS = {"requests": int, "prompt_tokens": int, "cached_tokens": int, "peak_tokens": int}


@contextmanager
def open_history(path: StrPath, *, create: bool = False) -> Iterator[Database]:
    """Yield the history's database, migrated. SQLite's errors inside the block come out as `InputError`."""
    import sqlite_utils

    file = Path(path).expanduser().absolute()
    _prepare(file, path, create)
    try:
        uri = f"{file.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
            db = sqlite_utils.Database(connection, execute_plugins=False)
            _migrate(db, path)
            yield db
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        message, hint = next((told for name, told in _HINTS.items() if code.startswith(name)), _DAMAGED)
        raise InputError(message, path=path, hint=hint) from None


@contextmanager
def transaction(db: Database, *, write: bool = False) -> Iterator[None]:
    """Run the block in one transaction. A writer locks first: two that began by reading could not both go on."""
    db.conn.execute("begin immediate" if write else "begin")
    try:
        yield
        db.conn.execute("commit")
    finally:
        db.conn.rollback()


def stamp(moment: datetime | float | None) -> str | None:
    """Return a time as the tables hold it: in UTC, so that text order is time order."""
    if moment is None:
        return None
    try:
        exact = moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    except (OverflowError, OSError, ValueError):
        return None
    return exact.isoformat(timespec="microseconds")


def _prepare(file: Path, given: StrPath, create: bool) -> None:
    if str(given) in ("", STDIN):
        raise InputError("a history has to be a file", hint="name one: --db history.db")
    try:
        if create and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
        if not file.exists():
            raise InputError("there is no history here", path=given, hint="start one: audit-compaction PATH --db FILE")
        if not file.is_file():
            raise InputError("this is no file", path=given, hint="name a file, such as history.db")
        if _is_ours(file):
            return
        if not _is_empty(file) and not _is_ours(file):  # Another run may have just made the tables.
            raise InputError("this file is no history of compaction-audit", path=given, hint="name another file")
        if not create:
            raise InputError("this history is empty", path=given, hint="fill it: audit-compaction PATH --db FILE")
        file.chmod(0o600)
    except OSError as error:
        if create:
            hint = "check that the file and its folder are writable"
            raise InputError(f"cannot write this: {error.strerror}", path=given, hint=hint) from None
        raise unreadable(given, error) from None


def _is_ours(file: Path) -> bool:
    """Whether the file is a history, by its bytes: connecting to another program's database can change it."""
    with file.open("rb") as opened:
        return opened.read(72)[68:] == APPLICATION_ID


def _is_empty(file: Path) -> bool:
    if not file.stat().st_size:
        return True
    try:
        with open_database(file) as connection:
            return file.stat().st_size > 1 and not connection.execute("select 1 from sqlite_master").fetchone()
    except AuditError:
        return False


def _migrate(db: Database, path: StrPath) -> None:
    if _version(db, path) == len(MIGRATIONS):
        return
    with transaction(db, write=True):
        for migration in MIGRATIONS[_version(db, path) :]:
            migration(db)
        db.execute(f"pragma application_id = {int.from_bytes(APPLICATION_ID)}")
        db.execute(f"pragma user_version = {len(MIGRATIONS)}")


def _version(db: Database, path: StrPath) -> int:
    version: int = db.execute("pragma user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise InputError(
            f"this history has schema version {version}, and this compaction-audit reads up to {len(MIGRATIONS)}",
            path=path,
            hint="upgrade compaction-audit",
        )
    return version


def m001_audits(db: Database) -> None:
    db.table("signatures").create(
        {"id": int, "signature": str, "only_probes": int, "scorer": str, "last_used": str}, pk="id"
    )
    db.table("signatures").create_index(["signature", "only_probes"], unique=True)
    db.table("settings").create({"id": int, "agent": str, "trigger_tokens": int, "settings": str}, pk="id")
    db.table("settings").create_index(["settings"], unique=True)
    db.table("audits").create(
        {"id": int, "session": str, "format": str, "path": str, "floor": str, "signature_id": int}
        | {"title": str, "profile": str, "source": str, "job": str, "model": str, "agent_version": str}
        | {"started": str, "ended": str, "messages": int, "compactions": int, "window_tokens": int, **_TOKENS}
        | {"settings_id": int, "settings_file": str, "stored": str, "tool_version": str, "probes_hash": str}
        | {"digest": str, "seen_digest": str, "details": str},
        pk="id",
        foreign_keys=[("signature_id", "signatures", "id"), ("settings_id", "settings", "id")],
    )
    db.table("audits").create_index(["path", "session"])
    db.table("audits").create_index(["digest"])
    of_audit = ("audit_id", "audits", "id")
    db.table("compactions").create(
        {"audit_id": int, "compaction": int, "at": int, "time": str, "status": str, "defect": str, "trigger": str}
        | {"carried": int, "survived": int, "kept": int, "lost": int, "unknown": int, "alarms": int}
        | {"tokens_before": int, "tokens_after": int, **_TOKENS}
        | {"settings_id": int, "stored": str, "seen": int, "digest": str, "details": str},
        pk=("audit_id", "compaction"),
        foreign_keys=[of_audit, ("settings_id", "settings", "id")],
    )
    db.table("lines").create(
        {"id": int, "audit_id": int, "line": str, "text": str, "kind": str, "origin": str, "at": int}
        | {"pinned": int, "meaning": str, "binding": float, "retired_at": int, "details": str},
        pk="id",
        foreign_keys=[of_audit],
    )
    db.table("lines").create_index(["audit_id"])
    db.table("verdicts").create(
        {"line_id": int, "compaction": int, "verdict": str, "alarm": int, "carried": int, "place": str}
        | {"evidence": str, "reason": str, "confidence": float, "at_risk": int, "accepted": str, "details": str},
        pk=("line_id", "compaction"),
        foreign_keys=[("line_id", "lines", "id")],
    )
    db.table("invented").create(
        {"id": int, "audit_id": int, "compaction": int, "text": str, "alarm": int, "reason": str, "details": str},
        pk="id",
        foreign_keys=[of_audit],
    )
    db.table("invented").create_index(["audit_id"])
    db.table("_marks").create({"mark": str, "is_last": int, "audit_id": int}, pk=("mark", "is_last", "audit_id"))
    db.table("_marks").create_index(["audit_id"])
    db.table("_logs").create(
        {"path": str, "signature_id": int, "stamp": str, "digests": str, "placed": str}, pk=("path", "signature_id")
    )
    # Unlike a cascading key, a trigger also works for a user's own `delete`, with foreign keys left off.
    db.execute("""
        create trigger delete_audit after delete on audits begin
            delete from verdicts where line_id in (select id from lines where audit_id = old.id);
            delete from lines where audit_id = old.id;
            delete from invented where audit_id = old.id;
            delete from compactions where audit_id = old.id;
            delete from _marks where audit_id = old.id;
        end""")


MIGRATIONS: list[Callable[[Database], None]] = [m001_audits]
"""The tables, as numbered steps. A schema version is the number applied. A released step never changes: add one."""
