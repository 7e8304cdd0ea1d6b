"""Cutting rows into pieces: one author's text each, with a key that its copies share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from compaction_audit.readers.hermes.authors import Part, added_parts, split_tool_result, user_parts
from compaction_audit.readers.hermes.rows import Row, as_text, content_text, tool_calls
from compaction_audit.readers.hermes.summaries import split_summaries
from compaction_audit.trace import Role, ToolCall, content_digest

_FAILURE = re.compile(r'"success": false|"error": "[^"]|"exit_code": -?[1-9]|\AError executing tool')
_ARGUMENT_CHARS_COMPARED = 100
"""Hermes cuts long arguments in a copy, to twice this."""


@dataclass(slots=True)
class Piece:
    row: Row
    role: Role
    part: Part
    """The text of a tool result is left out, and read again where it stays in context."""
    key: str
    is_summary: bool = False
    is_loose: bool = False
    """Hermes may add it to a copy of its row, or leave it out."""
    uid: str | None = None
    """Set where more rows have it."""
    is_undone: bool = False
    """Neither live nor archived: the user undid it, unless a later block turns out to carry it."""
    calls: tuple[ToolCall, ...] = ()
    arguments: str = ""
    """Tells calls apart where a provider gives each the same id."""
    call_id: str | None = None
    size: int | None = None
    digest: str | None = None
    is_error: bool = False

    @property
    def is_prompt(self) -> bool:
        return self.role == "user" and not self.is_loose and not self.is_summary

    def repeats(self, other: Piece) -> bool:
        if self.uid and other.uid:
            return self.uid == other.uid
        if self.key != other.key:
            return False
        return not (self.arguments and other.arguments) or self.arguments == other.arguments


def cut_rows(records: Iterable[Mapping[str, Any]], *, job_prompt: str | None, delegated: bool) -> list[Piece]:
    """The pieces of one conversation. In a `delegated` one, the user rows are written by the parent agent."""
    cutter = _Cutter(job_prompt, delegated)
    pieces: list[Piece] = []
    first_with_uid: dict[str | None, int] = {}
    last_with_uid: dict[str | None, int] = {}
    for record in records:
        row = Row.of(record)
        if row.role in ("user", "assistant", "tool"):
            found = list(cutter.cut(row, record))
            firm = [piece for piece in found if not piece.is_loose and not piece.is_summary]
            if len(firm) == 1:
                firm[0].uid = row.uid
            first_with_uid.setdefault(row.uid, row.id)
            last_with_uid[row.uid] = row.id
            pieces += found
    for piece in pieces:
        row = piece.row
        if first_with_uid[row.uid] == last_with_uid[row.uid]:
            piece.uid = None
        is_carried = row.uid is not None and last_with_uid[row.uid] != row.id
        piece.is_undone = not row.active and not row.archived and not is_carried
    return pieces


class _Cutter:
    """Remembers what it has cut, so that the copies of a text share one string and are cut in the same way."""

    def __init__(self, job_prompt: str | None, delegated: bool) -> None:
        self._job_prompt = job_prompt
        self._delegated = delegated
        self._user_rows: dict[str, list[tuple[Part, str]]] = {}
        self._user_row_lengths: set[int] = set()
        self._texts: dict[str, str] = {}
        self._calls: dict[str, tuple[ToolCall, ...]] = {}
        self._tool_names: dict[str | None, str] = {}

    def cut(self, row: Row, record: Mapping[str, Any]) -> Iterator[Piece]:
        content = content_text(record.get("content"))
        if row.role == "tool":
            yield from self._tool(row, record, content)
            return
        summaries, text = split_summaries(content, flagged=record.get("_compressed_summary") in (1, "1"))
        role: Role = "user" if row.role == "user" else "assistant"
        for summary in summaries:
            yield Piece(row, role, Part("agent", self._shared(summary)), _key("summary", summary), is_summary=True)
        if role == "assistant":
            yield from self._reply(row, record, self._shared(text.strip()))
        elif record.get("observed") in (1, "1"):
            yield Piece(row, role, Part("host", text), _key("user", text), is_loose=True)
        else:
            for part, key in self._user_row(text.strip()):
                yield Piece(row, role, part, key, is_loose=part.origin in ("host", "reinjected"))
            if record.get("api_content"):
                yield from _loose(row, added_parts(content, content_text(record["api_content"])))

    def _reply(self, row: Row, record: Mapping[str, Any], text: str) -> Iterator[Piece]:
        digest = content_digest(str(record.get("tool_calls")))
        if digest not in self._calls:
            self._calls[digest] = tool_calls(record.get("tool_calls"))
        if calls := self._calls[digest]:
            self._tool_names.update((call.id, call.name) for call in calls)
            arguments = "".join(
                value[:_ARGUMENT_CHARS_COMPARED] for value in calls[0].arguments.values() if isinstance(value, str)
            )
            yield Piece(row, "assistant", Part("agent", text), f"call {calls[0].id}", calls=calls, arguments=arguments)
        elif text:
            yield Piece(row, "assistant", Part("agent", text), _key("assistant", text))

    def _tool(self, row: Row, record: Mapping[str, Any], content: str) -> Iterator[Piece]:
        call_id = as_text(record.get("tool_call_id"))
        result, said = split_tool_result(content, as_text(record.get("tool_name")) or self._tool_names.get(call_id))
        yield Piece(
            row,
            "tool",
            Part("tool", ""),
            f"result {call_id}",
            call_id=call_id,
            size=len(result),
            digest=content_digest(result),
            is_error=bool(_FAILURE.search(result[:200]) or _FAILURE.search(result, max(len(result) - 200, 0))),
        )
        yield from _loose(row, said)

    def _user_row(self, text: str) -> list[tuple[Part, str]]:
        """Hermes joins neighbouring user rows with a blank line, so earlier rows are looked for at the start."""
        if text in self._user_rows:
            return self._user_rows[text]
        parts: list[tuple[Part, str]] = []
        rest = text
        while end := self._known_start(rest):
            parts += self._user_rows[rest[:end]]
            rest = rest[end:].lstrip()
        for part in user_parts(rest, self._job_prompt):
            by_parent = self._delegated and part.origin == "user"
            parts.append((part._replace(origin="agent") if by_parent else part, _key("user", part.text)))
        self._user_rows[text] = parts
        self._user_row_lengths.add(len(text))
        return parts

    def _known_start(self, text: str) -> int:
        ends = [gap.start() for gap in re.finditer(r"(?<=\S)\s*\n\n", text)]
        for end in (len(text), *reversed(ends)):
            if end in self._user_row_lengths and text[:end] in self._user_rows:
                return end
        return 0

    def _shared(self, text: str) -> str:
        return self._texts.setdefault(text, text)


def _loose(row: Row, parts: list[Part]) -> Iterator[Piece]:
    return (Piece(row, "user", part, _key(f"added {part.origin}", part.text), is_loose=True) for part in parts)


def _key(kind: str, text: str) -> str:
    return f"{kind} {content_digest(' '.join(text.split()))}"
