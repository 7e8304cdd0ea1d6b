"""Reading Hermes conversations, one at a time, from a home's databases or from `hermes sessions export`."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from compaction_audit.agents.hermes.authors import split_tool_result
from compaction_audit.agents.hermes.blocks import cut_rows
from compaction_audit.agents.hermes.home import DEFAULT_PROFILE, Profile, ProfileFiles, databases, holds_conversations
from compaction_audit.agents.hermes.replay import replay
from compaction_audit.agents.hermes.rows import COLUMNS, Chain, Session, chains, content_text, job_names, optional_text
from compaction_audit.agents.hermes.side_files import AgentLog, with_receipts
from compaction_audit.agents.shared.database import Database, columns, database_error
from compaction_audit.core.errors import AuditError, InputError, NoScoreError, NotALogError
from compaction_audit.core.files import StrPath
from compaction_audit.core.trace import ContextText, Problem, Trace

FORMAT = "hermes"
_MISSING_HISTORY = (
    "the messages that this summary replaced are gone (a /retry or a deleted session removes them),"
    " so what it lost cannot be told"
)


UNREADABLE = "it cannot be read"

_SESSION_COLUMNS = (
    "id", "source", "parent_session_id", "model", "model_config", "started_at", "ended_at", "end_reason",
    "message_count", "title", "billing_base_url", "profile_name",
)  # fmt: skip


def read_hermes(
    path: StrPath, *, session: str | None = None, profile: str | None = None, source: str | None = None
) -> Iterator[Trace]:
    """Yield every conversation, compacted or not, by profile and oldest first.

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


def is_export(first_record: object) -> bool:
    """Whether a record is a line of `hermes sessions export`: one session, with its live rows only."""
    if not isinstance(first_record, Mapping) or not isinstance(first_record.get("messages"), list):
        return False
    return all(key in first_record for key in ("id", "source", "started_at"))


def read_export(path: StrPath, records: Iterable[tuple[int, Any]]) -> Iterator[Trace]:
    """Yield the conversations that the export holds in full, then raise `NoScoreError` if it cuts any short."""
    lacking = []
    for line, trace, is_whole in _exported_conversations(str(path), records):
        if is_whole:
            yield trace
        else:
            lacking.append(line)
    if lacking:
        which = "this conversation" if len(lacking) == 1 else f"this conversation and {len(lacking) - 1} more"
        raise NoScoreError(
            f"the export lacks the compacted history of {which}, so nothing shows what was lost",
            path=path,
            line=min(lacking),
            hint="audit the state.db in the Hermes home instead: it keeps the compacted messages",
        )


class Tables:
    """The queries on a database, fitted to the columns that its build of Hermes has."""

    has_archive = True

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._sessions = columns(connection, "sessions")
        self._messages = ", ".join(sorted(columns(connection, "messages").intersection(COLUMNS)))
        self._has_prompt_table = {"hash", "prompt"} <= columns(connection, "system_prompts")

    def on(self, connection: sqlite3.Connection) -> Tables:
        """Use this connection from here on, since `Database.read` may have reopened the file."""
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
        return content_text(prompt) or None

    def _value(self, query: str, key: object) -> object:
        found = self._connection.execute(query, (key,)).fetchall()
        return found[0][0] if found else None


class _RowSource(Protocol):
    """Where a conversation's rows come from: a database or an export."""

    has_archive: bool
    """Whether it holds the rows that a compaction in place archived."""

    def rows(self, session: str) -> Iterable[Mapping[str, Any]]:
        """Return a session's rows in the order of their ids."""

    def content(self, row_id: int) -> object: ...

    def system_prompt(self, session: str) -> str | None: ...


class _Export:
    """Exported sessions, held in memory as a source of rows."""

    has_archive = False

    def __init__(self) -> None:
        self._sessions: list[Session] = []
        self._lines: dict[str, int] = {}
        self._prompts: dict[str, str | None] = {}
        self._rows: dict[str, list[dict[str, Any]]] = {}
        self._contents: dict[int, object] = {}

    def add(self, line: int, session: Session, record: Mapping[str, Any]) -> None:
        rows = [{**row, "session_id": session.id} for row in record["messages"] if isinstance(row, Mapping)]
        if not all(type(row.get("id")) is int for row in rows):
            rows = [{**row, "id": number} for number, row in enumerate(rows, len(self._contents) + 1)]
        self._sessions.append(session)
        self._lines[session.id] = line
        self._prompts[session.id] = optional_text(record.get("system_prompt"))
        self._rows[session.id] = sorted(rows, key=lambda row: row["id"])
        self._contents.update((row["id"], row.get("content")) for row in rows)

    def read(self, path: str) -> Iterator[tuple[int, Trace, bool]]:
        found = chains(self._sessions)
        names = job_names(found, {})
        for chain in found:
            profile = chain.sessions[0].profile or DEFAULT_PROFILE
            trace = _read_conversation(_empty_trace(path, chain, profile, names.get(chain.job_id or "")), chain, self)
            yield self._lines[chain.id], trace, not trace.problems

    def rows(self, session: str) -> Iterable[Mapping[str, Any]]:
        return self._rows[session]

    def content(self, row_id: int) -> object:
        return self._contents[row_id]

    def system_prompt(self, session: str) -> str | None:
        return self._prompts[session]


def _read_profile(given: str, profile: Profile, path: Path, session: str | None, source: str | None) -> Iterator[Trace]:
    files, log = ProfileFiles(profile.folder), AgentLog(profile.folder)
    with Database(path) as database:
        try:
            if not database.read(holds_conversations):
                raise InputError("this database holds no Hermes conversations", path=path, hint="restore a backup")
            tables = database.read(Tables)
            found = database.read(lambda connection: chains(tables.on(connection).sessions()))
        except sqlite3.Error as error:
            raise database_error(path, error) from None
        names = job_names(found, files.jobs)
        for chain in found:
            if not chain.is_selected(session, source):
                continue
            trace = _empty_trace(given, chain, profile.name, names.get(chain.job_id or ""))
            job_prompt = optional_text(files.jobs.get(chain.job_id or "", {}).get("prompt"))
            try:
                trace = database.read(partial(_read_chain, tables, trace, chain, job_prompt))
            except sqlite3.Error as error:
                reason = database_error(path, error).message
                trace = replace(trace, problems=(Problem(f"{UNREADABLE}: {reason}", blocks_pass=True),))
            usage = log.usage(member.id for member in chain.sessions)
            messages, compactions = usage.fill(list(trace.messages), list(trace.compactions))
            window = usage.window or files.window(chain.model, chain.sessions[-1].base_url)
            trace = replace(trace, messages=tuple(messages), compactions=tuple(compactions), window=window)
            yield with_receipts(trace, profile.folder)


def _read_chain(tables: Tables, trace: Trace, chain: Chain, job: str | None, connection: sqlite3.Connection) -> Trace:
    return _read_conversation(trace, chain, tables.on(connection), job)


def _exported_conversations(path: str, records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Trace, bool]]:
    """Yield each conversation of an export as (line, trace, whether its history is whole)."""
    waiting = _Export()
    for line, record in records:
        if not is_export(record):
            problem = Problem("this line is no exported session", line, blocks_pass=True)
            yield line, Trace(path, FORMAT, f"line {line}", (), (), in_store=True, problems=(problem,)), True
            continue
        session = Session.of(record)
        # Newest come first, so a session that may be part of a chain has to wait for the rest.
        export = waiting if session.rotated or session.parent else _Export()
        export.add(line, session, record)
        if export is not waiting:
            yield from export.read(path)
    yield from waiting.read(path)


def _empty_trace(path: str, chain: Chain, profile: str | None, job: str | None) -> Trace:
    return Trace(
        path=path,
        format=FORMAT,
        session=chain.id,
        messages=(),
        compactions=(),
        title=chain.title,
        profile=profile,
        source=chain.source,
        job=job,
        model=chain.model,
        aliases=tuple(session.id for session in chain.sessions[1:]),
        in_store=True,
    )


def _read_conversation(trace: Trace, chain: Chain, source: _RowSource, job_prompt: str | None = None) -> Trace:
    """Return the empty `trace` filled with the messages and compactions of a chain of sessions."""
    records = (record for session in chain.sessions for record in source.rows(session.id))
    pieces = cut_rows(records, job_prompt=job_prompt, delegated=chain.source == "subagent")
    history = replay(
        pieces,
        lambda row_id: split_tool_result(content_text(source.content(row_id)), None)[0],
        is_branch=chain.is_branch,
    )
    compactions = history.compactions
    if compactions:
        session_of = {piece.row.id: piece.row.session for piece in pieces}
        prompts = {session.id: source.system_prompt(session.id) for session in chain.sessions}
        any_prompt = next(filter(None, reversed(prompts.values())), None)
        for position, compaction in enumerate(compactions):
            own = prompts[session_of[compaction.at]]
            if prompt := own or any_prompt:
                # Hermes overwrites the stored prompt, so it proves nothing about earlier compactions.
                stored = ContextText("system", prompt, certain=bool(own) and compaction.index == len(compactions))
                compactions[position] = replace(compaction, context=(*compaction.context, stored))
    gaps = history.gaps if source.has_archive else history.gaps + history.tailless
    problems = [Problem(_MISSING_HISTORY, at, blocks_pass=True) for at in gaps]
    if chain.sessions[-1].rotated:
        problems.append(Problem("it ended in a compaction, but the session that continues it is not there"))
    return replace(trace, messages=tuple(history.messages), compactions=tuple(compactions), problems=tuple(problems))
