"""Reading a SQLite database of many conversations, one conversation at a time."""

from __future__ import annotations

import io
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from compaction_audit.agents.shared.database import Database, columns, database_error, is_sqlite, open_database
from compaction_audit.agents.shared.records import Records, decode_leniently
from compaction_audit.core import limits
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import StrPath
from compaction_audit.core.trace import Problem, Trace

T = TypeVar("T")

Schema = dict[str, set[str]]
"""The columns that a reader needs, by table."""


class Rows(Records):
    """JSON records that lie in rows of a database. `rows` gives each place with its bytes."""

    def __init__(self, path: str, rows: Iterable[tuple[int, bytes | None]] = ()) -> None:
        super().__init__(io.BytesIO(), path)
        self._rows = rows

    def decode(self, decoder: msgspec.json.Decoder[T], harmless: re.Pattern[bytes] | None = None) -> Iterator[T]:
        """Yield each sound row's record. A row is written whole, so a damaged last one is not "still being written"."""
        for at, data in self._rows:
            self.at, self.data, self.count = at, data or b"", self.count + 1
            try:
                record: T | None = decoder.decode(self.data)
            except (ValueError, msgspec.DecodeError):
                record = decode_leniently(decoder, self.data)
            if record is None:
                self._note_damage(at, self.data, harmless)
            else:
                yield record

    def note(self, message: str, *, at: int | None = None, blocks_pass: bool = False) -> None:
        super().note(message.replace("this line", "this row"), at=at, blocks_pass=blocks_pass)


def is_database_of(path: StrPath, usual_name: str, *schemas: Schema) -> bool:
    """Whether a file has one of these schemas. The usual name is enough, so that damage is reported as such."""
    try:
        if Path(path).match(usual_name) and Path(path).is_file() and Path(path).stat().st_size:
            return True
        if not is_sqlite(path):
            return False
        with open_database(path) as connection:
            return any(has_schema(connection, schema) for schema in schemas)
    except (OSError, ValueError, AuditError):
        return False


def has_schema(connection: sqlite3.Connection, schema: Schema) -> bool:
    """Whether every table has these columns, at least."""
    return all(needed <= columns(connection, table) for table, needed in schema.items())


def unknown_schema(path: StrPath, agent: str) -> InputError:
    """Return the error for a database that lacks the tables which its reader needs."""
    return InputError(
        f"this database does not have the tables of any known version of {agent}",
        path=path,
        hint=f"if {agent} wrote it, upgrade compaction-audit",
    )


def read_conversations(
    path: StrPath,
    list_them: Callable[[sqlite3.Connection], list[tuple[Trace, T]]],
    read_one: Callable[[Trace, T, sqlite3.Connection], list[Trace]],
) -> Iterator[Trace]:
    """Yield the conversations of a database, each read in a transaction of its own.

    `list_them` gives, for each, a trace without messages and what else `read_one` needs. One that cannot be read
    comes as that trace, with the reason, and does not stop the others.
    """
    with Database(path) as database:
        try:
            listed = database.read(list_them)
        except sqlite3.Error as error:
            raise database_error(path, error) from None
        for blank, detail in listed:
            try:
                traces = database.read(partial(read_one, blank, detail))
            except sqlite3.Error as error:
                reason = database_error(path, error).message
            except InputError as error:
                reason = error.message
            except RecursionError:
                reason = f"values are nested more than {limits.MAX_NESTING} deep"
            else:
                yield from traces
                continue
            problem = Problem(f"session {blank.session} cannot be read: {reason}", blocks_pass=True)
            yield replace(blank, problems=(problem,))
