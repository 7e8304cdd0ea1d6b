"""Opening a history: private, brought up to date, and never a file that belongs to another program."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from compaction_audit.errors import AuditError, InputError
from compaction_audit.files import STDIN, StrPath, unreadable
from compaction_audit.history.migrations import MIGRATIONS
from compaction_audit.readers.hermes import open_database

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


@contextmanager
def open_history(path: StrPath, *, create: bool = False) -> Iterator[Database]:
    """SQLite's errors inside the block come out as `InputError`."""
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
    """A writer takes the lock first. Two that each began by reading could not both go on."""
    db.conn.execute("begin immediate" if write else "begin")
    try:
        yield
        db.conn.execute("commit")
    finally:
        db.conn.rollback()


def stamp(moment: datetime | float | None) -> str | None:
    """A time as the tables hold it: in UTC, so that text order is time order."""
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
    """From the bytes, since connecting to another program's database can change it."""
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
