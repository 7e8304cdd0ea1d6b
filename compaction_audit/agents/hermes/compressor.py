"""Which messages Hermes 0.19.0 keeps at a compaction, and which it shows its summariser."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from compaction_audit.agents.hermes.lint.schema import TAIL_MESSAGES
from compaction_audit.core.trace import Message, Role

_ROW_TOKENS = 10
_CALL_CHARACTERS = 96
# What the fixed words around a summary take, and the note that stands in for a pruned result.
_FRAME_CHARACTERS = 1700
_NOTE_CHARACTERS = 60
_SHORT_RESULT = 200
_SHORT_ARGUMENTS, _CUT_ARGUMENTS = 500, 250
_LONGEST_SHOWN, _SHOWN_START, _SHOWN_END = 6000, 4000, 1500


@dataclass(frozen=True)
class Row:
    """One message as a chat API takes it. A log may hold it as several records."""

    role: Role
    messages: tuple[Message, ...] = ()
    size: int = 0
    """Characters of its text."""
    calls: tuple[int, ...] = ()
    """Characters of each call's arguments."""
    summary: str = ""
    """The summary that it holds, if any."""

    @classmethod
    def of(cls, messages: Sequence[Message]) -> Row:
        size = sum(len(one.text) if one.size is None else one.size for one in messages)
        calls = (len(json.dumps(dict(call.arguments), default=str)) for one in messages for call in one.tool_calls)
        return cls(messages[0].role, tuple(messages), size, tuple(calls))

    @property
    def tokens(self) -> int:
        return self.size // 4 + _ROW_TOKENS + sum((size + _CALL_CHARACTERS) // 4 for size in self.calls)


class Split(NamedTuple):
    """A context divided for one compaction. The summariser sees `earlier` and `shown`, and no row before them."""

    head: list[Row]
    earlier: str
    """The last summary that goes."""
    shown: list[Row]
    tail: list[Row]

    def around(self, summary: str) -> list[Row]:
        """Return the context afterwards. Where roles would not alternate, the summary joins the tail's first row."""
        size, last = len(summary) + _FRAME_CHARACTERS, self.head[-1].role if self.head else "user"
        has_user = any(row.role == "user" for row in (*self.head, *self.tail))
        if self.tail and has_user and {last, self.tail[0].role} == {"user", "assistant"}:
            return [*self.head, replace(self.tail[0], size=self.tail[0].size + size, summary=summary), *self.tail[1:]]
        is_reply = has_user and (last == "user" or (bool(self.tail) and self.tail[0].role == "user"))
        return [*self.head, Row("assistant" if is_reply else "user", size=size, summary=summary), *self.tail]


@dataclass(frozen=True)
class Compressor:
    """The settings of one config.yaml on one window."""

    trigger: int | None
    """In tokens. None where only `/compress` compacts."""
    tail_tokens: int
    protect_first_n: int
    protect_last_n: int

    def split(self, rows: Sequence[Row]) -> Split | None:
        """Divide a context without its system prompt, or return None where Hermes finds nothing to compact."""
        # The opening is protected only until there is a summary.
        head = 0 if any(row.summary for row in rows) else self.protect_first_n
        if len(rows) <= head + 4:
            return None
        rows = self._pruned(rows)
        head = _after_results(rows, head)
        cut = self._tail_start(rows, head)
        if cut <= head or head >= len(rows):
            return None
        last = max((place for place in range(cut) if rows[place].summary), default=None)
        if last is None:
            return Split(rows[:head], "", rows[head:cut], rows[cut:])
        return Split(rows[:head], rows[last].summary, rows[last + 1 : cut], rows[cut:])

    @staticmethod
    def shown(text: str) -> str:
        """Return as much of a message as the summariser gets."""
        return text if len(text) <= _LONGEST_SHOWN else f"{text[:_SHOWN_START]}\n[...]\n{text[-_SHOWN_END:]}"

    def _pruned(self, rows: Sequence[Row]) -> list[Row]:
        """Shrink old and repeated results, which lets more messages into the tail."""
        boundary = len(rows) - max(_fitting(rows, self.tail_tokens) + 1, self.protect_last_n)
        digests = [row.messages[0].digest if row.role == "tool" else None for row in rows]
        newest = {digest: place for place, digest in enumerate(digests)}
        pruned = []
        for place, (row, digest) in enumerate(zip(rows, digests, strict=True)):
            is_repeated = digest is not None and newest[digest] != place
            if row.role == "tool" and row.size > _SHORT_RESULT and (place < boundary or is_repeated):
                row = replace(row, size=_NOTE_CHARACTERS)
            elif place < boundary:
                row = replace(row, calls=tuple(_CUT_ARGUMENTS if n > _SHORT_ARGUMENTS else n for n in row.calls))
            pruned.append(row)
        return pruned

    def _tail_start(self, rows: Sequence[Row], head: int) -> int:
        end, room = len(rows), len(rows) - head - 1
        wanted = max(TAIL_MESSAGES[0], min(self.protect_last_n, TAIL_MESSAGES[1]))
        fewest = min(wanted, max(TAIL_MESSAGES[0], room - 2), room) if room > 1 else 0
        length = _fitting(rows[head:], int(self.tail_tokens * 1.5))
        if length == end - head:
            length = _fitting(rows[head:], self.tail_tokens) + 1
        cut = end - max(length, fewest)
        cut = _before_call(rows, cut if cut > head else max(end - fewest, head + 1))
        asked = [place for place in range(head, end) if rows[place].role == "user" and not rows[place].summary]
        if asked and asked[-1] < cut:
            # A request that opens the middle goes together with its first reply.
            is_answered = head + 1 < end and rows[head + 1].role == "assistant"
            cut = asked[-1] if asked[-1] > head else _after_results(rows, head + 2) if is_answered else head + 1
        replies = [place for place in range(head, end) if rows[place].role == "assistant"]
        if replies and (last := max(replies, key=lambda place: (rows[place].size > 0, place))) < cut:
            cut = _before_call(rows, last)
        return _after_results(rows, max(cut, head + 1))


def _fitting(rows: Sequence[Row], tokens: int) -> int:
    """Return how many of the last rows fit in `tokens`."""
    return sum(total <= tokens for total in accumulate(row.tokens for row in reversed(rows)))


def _after_results(rows: Sequence[Row], place: int) -> int:
    return next((one for one in range(place, len(rows)) if rows[one].role != "tool"), len(rows))


def _before_call(rows: Sequence[Row], place: int) -> int:
    """Move a cut back over the call that it follows, with that call's results."""
    before = next((one for one in reversed(range(min(place, len(rows)))) if rows[one].role != "tool"), None)
    return before if before is not None and place < len(rows) and rows[before].calls else place
