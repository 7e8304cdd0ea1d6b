"""Opening a SQLite database without changing a byte of it or of its folder, also while its agent writes to it."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, unreadable

SQLITE_HEADER = b"SQLite format 3\0"

_BUSY_SECONDS = 10
_ATTEMPTS = 4

T = TypeVar("T")


@contextmanager
def open_database(path: StrPath) -> Iterator[sqlite3.Connection]:
    """Open a read-only connection whose rows are `sqlite3.Row`. SQLite's errors come out as `InputError`."""
    with Database(path) as database:
        try:
            yield database.connection
        except sqlite3.Error as error:
            raise database_error(path, error) from None


class Database:
    """A database that is read in short transactions, so that a long audit never holds up the agent's checkpoints."""

    def __init__(self, path: StrPath) -> None:
        self._given = path
        self._path = Path(path).resolve()
        self._resources = ExitStack()
        self._unlocked_at: tuple[int, ...] | None = None

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run `query` on one consistent state of the database."""
        for _ in range(_ATTEMPTS):
            if self._has_changed():
                self._open()
            try:
                self.connection.execute("BEGIN")
                found = query(self.connection)
                if not self._has_changed():
                    return found
            except sqlite3.Error:
                if not self._has_changed():
                    raise
            finally:
                self.connection.rollback()
        raise InputError("the database kept changing while it was read", path=self._given, hint="run it again")

    def _open(self) -> None:
        self._resources.close()
        self._unlocked_at = None
        try:
            self.connection = self._connect()
        except OSError as error:
            self._resources.close()
            raise unreadable(self._given, error) from None
        except sqlite3.Error as error:
            self._resources.close()
            raise database_error(self._given, error) from None

    def _connect(self) -> sqlite3.Connection:
        stamp = self._stamp()
        with self._path.open("rb") as file:
            uses_wal = file.read(20)[18:] == b"\2\2"
        has_index = self._beside("-wal").exists() and self._beside("-shm").exists()
        if uses_wal and not has_index:
            if stamp[-1] > 0:
                return self._connect_to_copy()
            # Nobody has it open. A plain read-only connection would leave a -wal and a -shm file behind.
            self._unlocked_at = stamp
            return self._connect_to(self._path, "immutable=1")
        try:
            return self._connect_to(self._path, "mode=ro")
        except sqlite3.OperationalError as error:
            if not _code(error).startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
                raise
            return self._connect_to_copy()

    def _connect_to_copy(self) -> sqlite3.Connection:
        """Connect to a temporary copy, because replaying the journal that a crash left needs a place to write."""
        copy = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="compaction-audit-")), "copy.db")
        for suffix in ("", "-wal", "-journal"):
            if self._beside(suffix).exists():
                shutil.copyfile(self._beside(suffix), f"{copy}{suffix}")
        return self._connect_to(copy, "mode=rw")

    def _connect_to(self, path: Path, options: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?{options}", uri=True, timeout=_BUSY_SECONDS, check_same_thread=False
        )
        self._resources.enter_context(closing(connection))
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode("utf-8", "replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        try:
            connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        except UnicodeDecodeError:  # SQLite's complaint quotes the damaged schema.
            self._resources.close()
            raise _damaged(self._given) from None
        return connection

    def _has_changed(self) -> bool:
        """Whether a writer came since the file was opened without locks."""
        try:
            return self._unlocked_at is not None and self._unlocked_at != self._stamp()
        except OSError:
            return True

    def _stamp(self) -> tuple[int, ...]:
        status = self._path.stat()
        try:
            wal_size = self._beside("-wal").stat().st_size
        except FileNotFoundError:
            wal_size = 0
        return status.st_ino, status.st_mtime_ns, status.st_size, wal_size

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self._path}{suffix}")


def is_sqlite(path: StrPath) -> bool:
    """Whether this is an ordinary file that starts as a SQLite database does."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
    except (OSError, ValueError):
        return False


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    """Return the names of a table's columns, or an empty set if there is no such table."""
    return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def database_error(path: StrPath, error: sqlite3.Error) -> InputError:
    """Turn SQLite's error into one that names the cause and the fix."""
    code = _code(error)
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return InputError("the database is locked", path=path, hint="run it again when the agent has finished writing")
    if code == "SQLITE_NOTADB":
        return InputError("this is not a SQLite database, or its start is damaged", path=path, hint="restore a backup")
    if code.startswith("SQLITE_CORRUPT"):
        return _damaged(path)
    return InputError(f"SQLite cannot read this ({code})", path=path, hint="check that it is an agent's database")


def _damaged(path: StrPath) -> InputError:
    return InputError("the database is damaged", path=path, hint="restore a backup")


def _code(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", None) or "SQLITE_ERROR"
