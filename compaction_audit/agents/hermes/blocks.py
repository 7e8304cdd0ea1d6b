"""Cutting Hermes's rows into pieces, and finding among them the blocks that compactions insert.

A block is the context written again, as head, summary and tail, with nothing to mark its ends. It is found by lining
pieces up against the live context. Both are lists of `Piece`, and a match is a pair of indices into them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from compaction_audit.agents.hermes.authors import Part, added_parts, split_summaries, split_tool_result, user_parts
from compaction_audit.agents.hermes.rows import Row, content_text, optional_text, tool_calls
from compaction_audit.core.trace import Role, ToolCall, content_digest

_FAILURE = re.compile(r'"success": false|"error": "[^"]|"exit_code": -?[1-9]|\AError executing tool')
_ARGUMENT_CHARS_COMPARED = 100
"""Hermes cuts long arguments in a copy, to twice this."""


_TAIL_STARTS = 32
"""How many places are tried for the start of a tail. More than one only where a conversation repeats itself."""
_MOST_MISSES = 3
"""How many pieces in a row may differ from the context before a run counts as over."""
_LOOSE_REACH = 8
_MOST_OPENERS = 8


@dataclass(slots=True)
class Piece:
    """One author's text in a row, with a key that its copies share."""

    row: Row
    role: Role
    part: Part
    """The text of a tool result is left out, and read again where it stays in context."""
    key: str
    is_summary: bool = False
    is_loose: bool = False
    """Whether Hermes may add it to a copy of its row, or leave it out."""
    uid: str | None = None
    """The row's `message_uid`, if other rows have it too."""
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
        """Whether this is a copy of `other`."""
        if self.uid and other.uid:
            return self.uid == other.uid
        if self.key != other.key:
            return False
        return not (self.arguments and other.arguments) or self.arguments == other.arguments


def cut_rows(records: Iterable[Mapping[str, Any]], *, job_prompt: str | None, delegated: bool) -> list[Piece]:
    """Return the pieces of one conversation. In a `delegated` one, the parent agent wrote the user rows."""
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
    """Cuts rows into pieces, and remembers them so that copies share one string and are cut in the same way."""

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
                yield from _loose_pieces(row, added_parts(content, content_text(record["api_content"])))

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
        call_id = optional_text(record.get("tool_call_id"))
        result, said = split_tool_result(
            content, optional_text(record.get("tool_name")) or self._tool_names.get(call_id)
        )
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
        yield from _loose_pieces(row, said)

    def _user_row(self, text: str) -> list[tuple[Part, str]]:
        """Return a user row's parts with their keys.

        Hermes joins neighbouring user rows with a blank line, so earlier rows are looked for at the start.
        """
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
        """Return the length of the longest earlier user row that `text` starts with, or 0."""
        ends = [gap.start() for gap in re.finditer(r"(?<=\S)\s*\n\n", text)]
        for end in (len(text), *reversed(ends)):
            if end in self._user_row_lengths and text[:end] in self._user_rows:
                return end
        return 0

    def _shared(self, text: str) -> str:
        return self._texts.setdefault(text, text)


def _loose_pieces(row: Row, parts: list[Part]) -> Iterator[Piece]:
    return (Piece(row, "user", part, _key(f"added {part.origin}", part.text), is_loose=True) for part in parts)


def _key(kind: str, text: str) -> str:
    return f"{kind} {content_digest(' '.join(text.split()))}"


@dataclass(slots=True)
class _Run:
    """Pieces that repeat the live context, in its order."""

    end: int
    """The piece after the last one that matched."""
    reached: int
    """The place in the context after the last one that matched in order."""
    matches: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Block:
    """The pieces from `start` to `end` that one compaction wrote, and which live pieces they repeat."""

    start: int
    end: int
    summary: int | None
    """None when Hermes only pruned, or when another engine compacted."""
    matches: dict[int, int]
    has_tail: bool = True


class LiveContext:
    """The pieces that are in context at one point of the replay, and how later pieces line up with them."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        self.live: list[Piece] = []
        self._openers: list[int] = []
        self._request: list[int] = []
        self._last_firm = -1

    def append(self, piece: Piece) -> None:
        place = len(self.live)
        self.live.append(piece)
        if piece.is_prompt:
            self._request = [at for at in range(max(place - 2, 0), place + 1) if self.live[at].row is piece.row]
        if self._may_open(piece):
            self._openers.append(place)
        if not piece.is_loose and not piece.is_undone:
            self._last_firm = place

    def _may_open(self, piece: Piece) -> bool:
        """Whether a head can start with this piece: it comes first, or is the first prompt not undone."""
        earlier = [self.live[place] for place in self._openers]
        if len(earlier) == _MOST_OPENERS or (earlier and _is_firm(earlier[-1])):
            return False
        return piece.is_prompt or all(other.is_loose for other in earlier)

    def head_at(self, start: int) -> _Run | None:
        """Return the run from `start` that repeats the context's opening. It is empty if a summary stands there."""
        piece = self._pieces[start]
        opens = any(piece.repeats(self.live[place]) for place in (*self._openers, *self._request))
        return self._follow(start, 0, {}, in_tail=False) if opens or piece.is_summary else None

    def block_after(self, start: int, head: _Run) -> Block | None:
        """Return the block that opens with this head, or None if it is no block."""
        summary = self._past_loose(head.end)
        if summary < len(self._pieces) and self._pieces[summary].is_summary:
            if any(self._is_edge(index) for index in range(start + 1, summary + 1)):
                return None
            return self._with_tail(start, summary, head)
        repeated = self._pieces[start : head.end]
        if head.reached > self._last_firm and len(repeated) > 2 and any(piece.role == "tool" for piece in repeated):
            return Block(start, head.end, None, head.matches)
        return None

    def block_around(self, start: int, summary: int) -> Block:
        """Return the block whose summary has the same text as one that is already live."""
        head = self._follow(start, 0, {}, in_tail=False)
        matches = {index: place for index, place in head.matches.items() if index < summary}
        return self._with_tail(start, summary, _Run(summary, head.matches[summary], matches))

    def forced_block(self, start: int) -> Block:
        """Return the block at a place where the rows' flags prove that one starts."""
        pieces, session = self._pieces, self._pieces[start].row.session
        head = _Run(start, 0)
        for index in range(start, len(pieces)):
            piece = pieces[index]
            if piece.row.session != session:
                break
            if piece.is_summary and not any(piece.repeats(other) for other in self.live):
                return self._with_tail(start, index, head)
            place = next((at for at in range(head.reached, len(self.live)) if piece.repeats(self.live[at])), None)
            if place is not None:
                head.matches[index] = place
                head.end, head.reached = index + 1, place + 1
            elif index - head.end > 2 * _MOST_MISSES:
                break
        repeated = (index for index in range(start, head.end) if pieces[index].is_summary)
        return Block(start, head.end, next(repeated, None), head.matches)

    def _with_tail(self, start: int, summary: int, head: _Run) -> Block:
        starts = self._tail_starts(summary, head)
        runs = (self._follow(summary + 1, place, head.matches, in_tail=True) for place in starts)
        none = _Run(summary + 1, 0, head.matches)
        tail = max(runs, key=lambda run: (run.reached > self._last_firm, len(run.matches)), default=none)
        return Block(start, tail.end, summary, tail.matches, has_tail=tail.end > summary + 1)

    def _tail_starts(self, summary: int, head: _Run) -> Iterator[int]:
        """Yield where the tail may begin, latest first. Its first pieces may be out of order, or changed."""
        following = (self._pieces[index] for index in range(summary + 1, len(self._pieces)))
        for first in islice((piece for piece in following if not piece.is_loose), _MOST_MISSES):
            places = (at for at in range(len(self.live) - 1, head.reached - 1, -1) if first.repeats(self.live[at]))
            for place in islice(places, _TAIL_STARTS):
                while place > head.reached and self.live[place - 1].is_loose:
                    place -= 1
                yield place

    def _follow(self, index: int, place: int, earlier: dict[int, int], *, in_tail: bool) -> _Run:
        """Match the pieces from `index` against the context from `place`, for as long as they repeat it."""
        run = _Run(index, place, dict(earlier))
        used = set(earlier.values())
        start, misses = index, 0
        while index < len(self._pieces) and misses < _MOST_MISSES:
            piece = self._pieces[index]
            if index > start and self._is_edge(index):
                break
            found = self._seek(piece, run.reached, misses)
            if found is not None:
                run.reached, misses = found + 1, 0
            else:
                # With no request left in head or tail, Hermes puts the last one back wherever the roles allow.
                found = next((at for at in self._request if at not in used and piece.repeats(self.live[at])), None)
            if found is not None:
                run.matches[index], run.end = found, index + 1
                used.add(found)
            elif not piece.is_loose:
                if piece.is_summary or not in_tail or run.reached > self._last_firm:
                    break
                misses += 1
            index += 1
        return run

    def _seek(self, piece: Piece, start: int, misses: int) -> int | None:
        """Return the next place of `piece` in the context. It passes no prompt, unless a copy has changed."""
        end = min(start + _LOOSE_REACH, len(self.live)) if piece.is_loose else len(self.live)
        for place in range(start, end):
            other = self.live[place]
            if piece.repeats(other):
                return place
            if piece.is_loose and _is_firm(other):
                break
            if other.is_prompt and not other.is_undone:
                if not misses:
                    break
                misses -= 1
        return None

    def _is_edge(self, index: int) -> bool:
        """Whether no block can run on into this piece: a new session starts, or the live rows do."""
        before, row = self._pieces[index - 1].row, self._pieces[index].row
        return before.session != row.session or (row.active and not before.active)

    def _past_loose(self, index: int) -> int:
        while index < len(self._pieces) and self._pieces[index].is_loose:
            index += 1
        return index


def _is_firm(piece: Piece) -> bool:
    """Whether a piece is an ordinary message: not loose, not a summary and not undone."""
    return not (piece.is_loose or piece.is_summary or piece.is_undone)
