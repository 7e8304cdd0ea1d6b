"""What two files beside the database add to a trace: token counts and repair receipts.

The counts come from `logs/agent.log*`, since the database has none that say how full the context was. Hermes stores
none of the repair blocks that our plugin adds to requests, so the plugin keeps receipts.
"""

from __future__ import annotations

import json
import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import read_text
from compaction_audit.core.trace import (
    Compaction,
    ContextText,
    Message,
    Problem,
    Trace,
    content_digest,
    split_repair_blocks,
)

_LINE = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),(\d{3}) \w+ \[([^\]\s]+)\] [\w.]+: (.*)")
_CALL = re.compile(r"API call #\d+: .*? in=(\d{1,10}) (?:.* cache=(\d{1,10})/)?")
_WINDOW = re.compile(r"Pre(?:-API|flight) compression: .*(?:context=|ctx )(\d[\d,]{0,12})")
_STARTED = re.compile(r"context compression started: .* tokens=~(\d[\d,]{0,12})")

_ZONE_STEP = 900
"""The log is in local time and names no zone. Every zone is a whole number of quarters from UTC."""
_WRITE_SECONDS = 60
"""How long after a call its reply may be stored."""
_SUMMARY_SECONDS = 600


RECEIPT_VERSION = 1
RECEIPT_ID = "receipt."
"""The prefix of the id of a message that is known only from a receipt."""


class AgentLog:
    """A profile's `agent.log` files, read once and only when asked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "logs"

    def usage(self, sessions: Iterable[str]) -> Usage:
        """Return the counts of these sessions together, in order of time."""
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
                usages[session].calls.append(_TokenCount(clock, int(call[1]), int(call[2]) if call[2] else None))
            elif started := _STARTED.match(text):
                usages[session].compactions.append(_TokenCount(clock, int(started[1].replace(",", ""))))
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
        """Yield the lines of all files, oldest first: agent.log.2, agent.log.1, agent.log."""
        for path in sorted(self._folder.glob("agent.log*"), key=lambda path: (len(path.name), path.name), reverse=True):
            try:
                if path.is_file():
                    with path.open(encoding="utf-8", errors="replace") as lines:
                        yield from lines
            except OSError:
                continue  # The log only adds counts, so an unreadable one costs no verdict.


class _TokenCount(NamedTuple):
    clock: float
    """Local time, read as if it were UTC."""
    tokens: int
    cached: int | None = None


@dataclass
class Usage:
    """The token counts and the window that the log gives for one conversation."""

    calls: list[_TokenCount] = field(default_factory=list)
    compactions: list[_TokenCount] = field(default_factory=list)
    window: int | None = None

    def fill(self, messages: list[Message], compactions: list[Compaction]) -> tuple[list[Message], list[Compaction]]:
        """Add the counts that belong to one message or compaction beyond doubt."""
        replies = list(_replies(messages)) if self.calls else []
        if not replies:
            return messages, compactions
        gaps = (self.calls[0].clock - replies[0][2], self.calls[-1].clock - replies[-1][2])
        offsets = {round(gap / _ZONE_STEP) * _ZONE_STEP for gap in gaps}
        offsets = {offset for offset in offsets if abs(offset) <= 14 * 3600}
        matched = {offset: _match_calls(replies, self.calls, offset) for offset in sorted(offsets)}
        # Two offsets are both right only across a change to or from summer time.
        ranked = sorted(matched, key=lambda offset: -len(matched[offset]))
        ranked = [offset for offset in ranked if abs(offset - ranked[0]) in (0, 3600)]
        counts = {position: call for offset in reversed(ranked) for position, call in matched[offset].items()}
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


def receipts_file(profile: Path, session: str) -> Path:
    """Return the path of the file with a session's receipts."""
    name = session if re.fullmatch(r"[\w-]{1,100}", session, re.ASCII) else content_digest(session)
    return profile / "compaction-audit" / f"{name}.jsonl"


def receipt_for(trace: Trace, block: str) -> dict[str, Any]:
    """Return the receipt to record once the next request of this conversation has carried `block`."""
    compaction = trace.compactions[-1]
    return {
        "version": RECEIPT_VERSION,
        "compaction": compaction.at,
        "summary": _fingerprint(compaction),
        "after": max([compaction.at, *(message.at for message in trace.messages)]),
        "block": block,
    }


def with_receipts(trace: Trace, profile: Path) -> Trace:
    """Add each block where the model first saw it. After a reply it restores a line, and no longer saves it."""
    path = receipts_file(profile, trace.session)
    if not trace.compactions or not os.path.isfile(path):  # noqa: PTH113 - Path.is_file can raise
        return trace
    try:
        receipts = list(_receipts(read_text(path)))
    except AuditError as error:
        return _with_problem(trace, f"the repair plugin's receipts are not credited: {error.message}")
    if any(receipt["version"] > RECEIPT_VERSION for receipt in receipts):
        return _with_problem(trace, "the repair plugin's receipts are of a newer version: upgrade compaction-audit")
    # Row ids are used again after a restore from a backup, so the summary has to be the same too.
    firsts = {(receipt.get("compaction"), receipt.get("summary")): receipt for receipt in reversed(receipts)}
    messages: list[Message] = []
    compactions: list[Compaction] = []
    for window in trace.windows():
        own = list(window.messages)
        if compaction := window.opened_by:
            compactions.append(replace(compaction, position=len(messages)))
            if receipt := firsts.get((compaction.at, _fingerprint(compaction))):
                place = sum(message.at <= receipt["after"] for message in own)
                text = "\n".join(split_repair_blocks(receipt["block"])[1])
                own.insert(place, Message(f"{RECEIPT_ID}{compaction.at}", receipt["after"], "user", "reinjected", text))
                _credit_earlier_compactions(own[place], [*messages, *own[:place]], compactions)
        messages += own
    return replace(trace, messages=tuple(messages), compactions=tuple(compactions))


def _replies(messages: list[Message]) -> Iterator[tuple[int, float, float]]:
    """Yield each reply's position, and the times between which its request ended."""
    for position in range(1, len(messages)):
        before, reply = messages[position - 1], messages[position]
        if reply.role == "assistant" and reply.time is not None and before.time is not None:
            yield position, max(before.time, reply.time - _WRITE_SECONDS), reply.time


def _match_calls(
    replies: Sequence[tuple[int, float, float]], calls: list[_TokenCount], offset: int
) -> dict[int, _TokenCount]:
    """Return the logged call of each reply that exactly one call fits, by the reply's position."""
    matched = {}
    for position, earliest, latest in replies:
        first = bisect_left(calls, earliest + offset, key=lambda call: call.clock)
        end = bisect_right(calls, latest + offset, key=lambda call: call.clock)
        if end - first == 1:
            matched[position] = calls[first]
    return matched


def _credit_earlier_compactions(block: Message, before: list[Message], compactions: list[Compaction]) -> None:
    """Add the block to earlier compactions with no reply since: Hermes can compact several times before a request."""
    replied = next((index for index in reversed(range(len(before))) if before[index].role == "assistant"), -1)
    for index, compaction in enumerate(compactions[:-1]):
        if compaction.position > replied:
            text = ContextText("reinjected", block.text, block.at, "reinjected")
            compactions[index] = replace(compaction, context=(*compaction.context, text))


def _receipts(text: str) -> Iterator[dict[str, Any]]:
    for row in text.split("\n"):
        try:
            receipt = json.loads(row)
        except (ValueError, RecursionError):
            continue
        match receipt:
            case {"version": int(), "compaction": int(), "summary": str(), "after": int(), "block": str()}:
                yield receipt
            case {"version": int(version)} if version > RECEIPT_VERSION:
                yield receipt


def _fingerprint(compaction: Compaction) -> str:
    return content_digest(f"{compaction.time} {compaction.summary}")


def _with_problem(trace: Trace, message: str) -> Trace:
    return replace(trace, problems=(*trace.problems, Problem(message)))
