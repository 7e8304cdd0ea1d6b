"""The output of `hermes sessions export`: a line a session, with its live rows only."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from compaction_audit.errors import NoScoreError
from compaction_audit.files import StrPath
from compaction_audit.readers.hermes.conversation import empty_trace, read_conversation
from compaction_audit.readers.hermes.home import DEFAULT_PROFILE
from compaction_audit.readers.hermes.rows import as_text
from compaction_audit.readers.hermes.sessions import Session, chains, job_names
from compaction_audit.trace import Problem, Trace


def is_export(first_record: object) -> bool:
    if not isinstance(first_record, Mapping) or not isinstance(first_record.get("messages"), list):
        return False
    return all(key in first_record for key in ("id", "source", "started_at"))


def read_export(path: StrPath, records: Iterable[tuple[int, Any]]) -> Iterator[Trace]:
    """The conversations that the export holds in full. If it cuts any short, `NoScoreError` follows them."""
    lacking = []
    for line, trace, is_whole in _conversations(str(path), records):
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


def _conversations(path: str, records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Trace, bool]]:
    waiting = _Export()
    for line, record in records:
        if not is_export(record):
            problem = Problem("this line is no exported session", line, blocks_pass=True)
            yield line, Trace(path, "hermes", f"line {line}", (), (), in_store=True, problems=(problem,)), True
            continue
        session = Session.of(record)
        # Newest come first, so a session that may be part of a chain has to wait for the rest.
        export = waiting if session.rotated or session.parent else _Export()
        export.add(line, session, record)
        if export is not waiting:
            yield from export.read(path)
    yield from waiting.read(path)


class _Export:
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
        self._prompts[session.id] = as_text(record.get("system_prompt"))
        self._rows[session.id] = sorted(rows, key=lambda row: row["id"])
        self._contents.update((row["id"], row.get("content")) for row in rows)

    def read(self, path: str) -> Iterator[tuple[int, Trace, bool]]:
        found = chains(self._sessions)
        names = job_names(found, {})
        for chain in found:
            profile = chain.sessions[0].profile or DEFAULT_PROFILE
            trace = read_conversation(empty_trace(path, chain, profile, names.get(chain.job_id or "")), chain, self)
            yield self._lines[chain.id], trace, not trace.problems

    def rows(self, session: str) -> Iterable[Mapping[str, Any]]:
        return self._rows[session]

    def content(self, row_id: int) -> object:
        return self._contents[row_id]

    def system_prompt(self, session: str) -> str | None:
        return self._prompts[session]
