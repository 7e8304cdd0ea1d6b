"""Token counts from `logs/agent.log*`: the database has none that say how full the context was."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from compaction_audit.trace import Compaction, Message

_LINE = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),(\d{3}) \w+ \[([^\]\s]+)\] [\w.]+: (.*)")
_CALL = re.compile(r"API call #\d+: .*? in=(\d{1,10}) (?:.* cache=(\d{1,10})/)?")
_WINDOW = re.compile(r"Pre(?:-API|flight) compression: .*(?:context=|ctx )(\d[\d,]{0,12})")
_STARTED = re.compile(r"context compression started: .* tokens=~(\d[\d,]{0,12})")

_ZONE_STEP = 900
"""The log is in local time and names no zone. Every zone is a whole number of quarters from UTC."""
_WRITE_SECONDS = 60
"""How long after a call its reply may be stored."""
_SUMMARY_SECONDS = 600


class _Count(NamedTuple):
    clock: float
    """Local time, read as if it were UTC."""
    tokens: int
    cached: int | None = None


@dataclass
class Usage:
    """What the log says about one conversation."""

    calls: list[_Count] = field(default_factory=list)
    compactions: list[_Count] = field(default_factory=list)
    window: int | None = None

    def fill(self, messages: list[Message], compactions: list[Compaction]) -> tuple[list[Message], list[Compaction]]:
        """Add the counts that belong to one message or compaction beyond doubt."""
        replies = list(_replies(messages)) if self.calls else []
        if not replies:
            return messages, compactions
        gaps = (self.calls[0].clock - replies[0][2], self.calls[-1].clock - replies[-1][2])
        offsets = {round(gap / _ZONE_STEP) * _ZONE_STEP for gap in gaps}
        offsets = {offset for offset in offsets if abs(offset) <= 14 * 3600}
        tied = {offset: _tie(replies, self.calls, offset) for offset in sorted(offsets)}
        # Two offsets are both right only across a change to or from summer time.
        ranked = sorted(tied, key=lambda offset: -len(tied[offset]))
        ranked = [offset for offset in ranked if abs(offset - ranked[0]) in (0, 3600)]
        counts = {position: call for offset in reversed(ranked) for position, call in tied[offset].items()}
        if 2 * len(counts) < min(len(replies), len(self.calls)):
            return messages, compactions
        messages = list(messages)
        for position, call in counts.items():
            messages[position] = replace(messages[position], prompt_tokens=call.tokens, cached_tokens=call.cached)
        return messages, [self._with_size(compaction, ranked) for compaction in compactions]

    def _with_size(self, compaction: Compaction, offsets: list[int]) -> Compaction:
        if compaction.time is not None and compaction.trigger != "micro":
            for offset in offsets:
                clock = compaction.time + offset
                latest = bisect_right(self.compactions, clock, key=lambda count: count.clock) - 1
                if latest >= 0 and clock - self.compactions[latest].clock < _SUMMARY_SECONDS:
                    return replace(compaction, tokens_before=self.compactions[latest].tokens)
        return compaction


def _replies(messages: list[Message]) -> Iterator[tuple[int, float, float]]:
    """Each reply's position, and the times between which its request ended."""
    for position in range(1, len(messages)):
        before, reply = messages[position - 1], messages[position]
        if reply.role == "assistant" and reply.time is not None and before.time is not None:
            yield position, max(before.time, reply.time - _WRITE_SECONDS), reply.time


def _tie(replies: Sequence[tuple[int, float, float]], calls: list[_Count], offset: int) -> dict[int, _Count]:
    tied = {}
    for position, earliest, latest in replies:
        first = bisect_left(calls, earliest + offset, key=lambda call: call.clock)
        end = bisect_right(calls, latest + offset, key=lambda call: call.clock)
        if end - first == 1:
            tied[position] = calls[first]
    return tied


class AgentLog:
    """A profile's logs, read once and only when asked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "logs"

    def usage(self, sessions: Iterable[str]) -> Usage:
        total = Usage()
        for found in filter(None, map(self._by_session.get, sessions)):
            total.calls += found.calls
            total.compactions += found.compactions
            total.window = found.window or total.window
        for counts in (total.calls, total.compactions):
            counts.sort(key=lambda count: count.clock)
        return total

    @cached_property
    def _by_session(self) -> dict[str, Usage]:
        usages: dict[str, Usage] = defaultdict(Usage)
        for clock, session, text in self._entries():
            if call := _CALL.match(text):
                usages[session].calls.append(_Count(clock, int(call[1]), int(call[2]) if call[2] else None))
            elif started := _STARTED.match(text):
                usages[session].compactions.append(_Count(clock, int(started[1].replace(",", ""))))
            elif window := _WINDOW.match(text):
                usages[session].window = int(window[1].replace(",", ""))
        return usages

    def _entries(self) -> Iterator[tuple[float, str, str]]:
        for line in self._lines():
            if ("API call #" in line or "compression" in line) and (entry := _LINE.match(line)):
                try:
                    clock = datetime.fromisoformat(entry[1]).replace(tzinfo=UTC).timestamp()
                except ValueError:
                    continue
                yield clock + int(entry[2]) / 1000, entry[3], entry[4]

    def _lines(self) -> Iterator[str]:
        """Oldest first: agent.log.2, agent.log.1, agent.log."""
        for path in sorted(self._folder.glob("agent.log*"), key=lambda path: (len(path.name), path.name), reverse=True):
            try:
                if path.is_file():
                    with path.open(encoding="utf-8", errors="replace") as lines:
                        yield from lines
            except OSError:
                continue  # The log only adds counts, so an unreadable one costs no verdict.
