"""Reading the conversations in a home's databases, one at a time."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from compaction_audit.errors import AuditError, InputError, NotALogError
from compaction_audit.files import StrPath
from compaction_audit.readers.hermes import rows
from compaction_audit.readers.hermes.agent_log import AgentLog
from compaction_audit.readers.hermes.conversation import empty_trace, read_conversation
from compaction_audit.readers.hermes.database import Database, columns, database_error, holds_conversations
from compaction_audit.readers.hermes.home import Profile, Surroundings, databases
from compaction_audit.readers.hermes.receipts import with_receipts
from compaction_audit.readers.hermes.sessions import Chain, Session, chains, job_names
from compaction_audit.trace import Problem, Trace

UNREADABLE = "it cannot be read"

_SESSION_COLUMNS = (
    "id", "source", "parent_session_id", "model", "model_config", "started_at", "ended_at", "end_reason",
    "message_count", "title", "billing_base_url", "profile_name",
)  # fmt: skip


def read_hermes(
    path: StrPath, *, session: str | None = None, profile: str | None = None, source: str | None = None
) -> Iterator[Trace]:
    """Every conversation, compacted or not, by profile and oldest first.

    A profile whose database cannot be read does not stop the others: its error is raised after them.
    """
    found = databases(path)
    if not found:
        raise NotALogError("there is no state.db here", path=path, hint="name a Hermes home, such as ~/.hermes")
    failure: AuditError | None = None
    for member, database in found:
        if profile is None or profile.casefold() == member.name.casefold():
            try:
                yield from _read_profile(str(path), member, database, session, source)
            except AuditError as error:
                failure = failure or error
    if failure:
        raise failure


def _read_profile(given: str, profile: Profile, path: Path, session: str | None, source: str | None) -> Iterator[Trace]:
    surroundings, log = Surroundings(profile.folder), AgentLog(profile.folder)
    with Database(path) as database:
        try:
            if not database.read(holds_conversations):
                raise InputError("this database holds no Hermes conversations", path=path, hint="restore a backup")
            tables = database.read(Tables)
            found = database.read(lambda connection: chains(tables.on(connection).sessions()))
        except sqlite3.Error as error:
            raise database_error(path, error) from None
        names = job_names(found, surroundings.jobs)
        for chain in found:
            if not chain.is_selected(session, source):
                continue
            trace = empty_trace(given, chain, profile.name, names.get(chain.job_id or ""))
            job_prompt = rows.as_text(surroundings.jobs.get(chain.job_id or "", {}).get("prompt"))
            try:
                trace = database.read(partial(_read_chain, tables, trace, chain, job_prompt))
            except sqlite3.Error as error:
                reason = database_error(path, error).message
                trace = replace(trace, problems=(Problem(f"{UNREADABLE}: {reason}", blocks_pass=True),))
            usage = log.usage(member.id for member in chain.sessions)
            messages, compactions = usage.fill(list(trace.messages), list(trace.compactions))
            window = usage.window or surroundings.window(chain.model, chain.sessions[-1].base_url)
            trace = replace(trace, messages=tuple(messages), compactions=tuple(compactions), window=window)
            yield with_receipts(trace, profile.folder)


def _read_chain(tables: Tables, trace: Trace, chain: Chain, job: str | None, connection: sqlite3.Connection) -> Trace:
    return read_conversation(trace, chain, tables.on(connection), job)


class Tables:
    """The queries, fitted to the columns that this build of Hermes has."""

    has_archive = True

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._sessions = columns(connection, "sessions")
        self._messages = ", ".join(sorted(columns(connection, "messages").intersection(rows.COLUMNS)))
        self._has_prompt_table = {"hash", "prompt"} <= columns(connection, "system_prompts")

    def on(self, connection: sqlite3.Connection) -> Tables:
        self._connection = connection
        return self

    def sessions(self) -> list[Session]:
        names = ", ".join(name for name in _SESSION_COLUMNS if name in self._sessions)
        return [Session.of(dict(record)) for record in self._connection.execute(f"SELECT {names} FROM sessions")]

    def rows(self, session: str) -> Iterator[Mapping[str, Any]]:
        # The index is by time. Going through the ids spares SQLite a sort of the whole rows.
        query = f"SELECT {self._messages} FROM messages WHERE id IN (SELECT id FROM messages WHERE session_id = ?)"
        return map(dict, self._connection.execute(f"{query} ORDER BY id", (session,)))

    def content(self, row_id: int) -> object:
        return self._value("SELECT content FROM messages WHERE id = ?", row_id)

    def system_prompt(self, session: str) -> str | None:
        prompt = None
        if self._has_prompt_table and "system_prompt_hash" in self._sessions:
            join = "sessions JOIN system_prompts ON hash = system_prompt_hash"
            prompt = self._value(f"SELECT prompt FROM {join} WHERE sessions.id = ?", session)
        if not prompt and "system_prompt" in self._sessions:
            prompt = self._value("SELECT system_prompt FROM sessions WHERE id = ?", session)
        return rows.content_text(prompt) or None

    def _value(self, query: str, key: object) -> object:
        found = self._connection.execute(query, (key,)).fetchall()
        return found[0][0] if found else None
