"""The one model of a conversation that every reader produces."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any, Literal

REPAIR_OPEN = "<compaction-audit-repair>"
REPAIR_CLOSE = "</compaction-audit-repair>"

Role = Literal["system", "user", "assistant", "tool"]

Origin = Literal["user", "instructions", "host", "reinjected", "agent", "plan", "tool"]
"""Who wrote a message. Only `user` is the human; `plan` is the agent's text that the human approved."""

Channel = Literal["prompt", "queued", "picked", "answer", "refusal", "command"]
"""How the human's words arrived: `picked` is an option that the agent offered, `answer` a typed reply to its form."""

Where = Literal[
    "summary", "older_summary", "head", "tail", "system", "instructions", "reinjected", "restated", "attachment"
]

Status = Literal["ok", "failed", "opaque"]

Defect = Literal["empty", "cut_off", "error_text", "fallback", "tool_call", "reply"]
"""What is wrong with a summary: `tool_call` is one in its place, and `reply` only answers the last question."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One author's text. A record that mixes authors becomes several messages with the same `at`."""

    id: str
    """Unique in the trace, and the same when the log has grown."""
    at: int
    """The 1-based line of the file, or the row id."""
    role: Role
    origin: Origin
    text: str = ""
    """A tool result has its text only where it stays in context after a compaction."""
    channel: Channel = "prompt"
    answers: str | None = None
    """The question that this answers, where the log ties them: its text, then a line `- label: detail` an option."""
    time: float | None = None
    """Seconds since the epoch."""
    prompt_tokens: int | None = None
    """The whole prompt of the request that gave this reply. Set on one message a request."""
    cached_tokens: int | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    size: int | None = None
    """Characters of a tool result."""
    digest: str | None = None
    """`content_digest` of a tool result."""
    is_error: bool = False
    """A tool result that reports a failure or a refusal."""


@dataclass(frozen=True, slots=True)
class ContextText:
    """A text that the model saw after a compaction."""

    where: Where
    text: str
    at: int | None = None
    origin: Origin = "host"
    certain: bool = True
    """False when the log cannot show that it was there then. A line found only in such a text is `unknown`."""


@dataclass(frozen=True, slots=True)
class Compaction:
    index: int
    """Its number in the conversation, from 1."""
    at: int
    position: int
    """How many of the trace's messages come before it."""
    summary: str | None
    """The summary without the host's fixed framing. None when it cannot be read, and then `status` is `opaque`."""
    status: Status = "ok"
    defect: Defect | None = None
    """A defect that the format itself records. Defects that show in the text are found later."""
    kept: tuple[str, ...] = ()
    """Ids of the earlier messages that stay verbatim."""
    context: tuple[ContextText, ...] = ()
    """Further texts present afterwards: older summaries, cut messages, attachments, a stored system prompt."""
    time: float | None = None
    trigger: str | None = None
    """`auto`, `manual` or `micro`, where known."""
    tokens_before: int | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """Something a reader skipped or could not tell."""

    message: str
    at: int | None = None
    blocks_pass: bool = False
    """It may have hidden a user message or a compaction, so the floor cannot pass."""


@dataclass(frozen=True, slots=True)
class Window:
    """The messages between two compactions."""

    index: int
    """How many compactions came before it."""
    opened_by: Compaction | None
    closed_by: Compaction | None
    messages: tuple[Message, ...]


@dataclass(frozen=True)
class Trace:
    """One conversation. Each message is here once, however often the log repeats it."""

    path: str
    format: str
    session: str
    messages: tuple[Message, ...]
    compactions: tuple[Compaction, ...]
    title: str | None = None
    folder: str | None = None
    """The agent's working folder."""
    profile: str | None = None
    source: str | None = None
    """`cli`, `cron`, `subagent` and so on."""
    job: str | None = None
    """The scheduled job that this is a run of."""
    model: str | None = None
    window: int | None = None
    """The model's context size in tokens."""
    agent_version: str | None = None
    aliases: tuple[str, ...] = ()
    """The other session ids of a chain that continues one conversation."""
    in_store: bool = False
    """It is one of many conversations in the same file."""
    in_log_folder: bool = False
    """It was found by searching an agent's own log folder, among conversations that have nothing to do with it."""
    unlogged_instructions: str | None = None
    """The file that this agent reloads without logging it, such as CLAUDE.md."""
    problems: tuple[Problem, ...] = field(default=())

    @property
    def project(self) -> str | None:
        """The name of the working folder, on whichever system the log was written."""
        return PureWindowsPath(self.folder or "").name or None

    def windows(self) -> Iterator[Window]:
        """Yield the stretches of messages that the compactions divide the conversation into."""
        edges = [None, *self.compactions, None]
        for index in range(len(self.compactions) + 1):
            opened, closed = edges[index], edges[index + 1]
            start, end = opened.position if opened else 0, closed.position if closed else len(self.messages)
            yield Window(index, opened, closed, self.messages[start:end])

    def context_after(self, compaction: Compaction) -> list[ContextText]:
        """Return every text that the first request after `compaction` held."""
        texts = [ContextText("summary", compaction.summary or "", compaction.at, "agent")]
        kept = sorted(self._positions[name] for name in set(compaction.kept) if name in self._positions)
        head = self._head_length(kept, compaction)
        for rank, position in enumerate(kept):
            texts.append(_as_context(self.messages[position], "head" if rank < head else "tail"))
        texts.extend(compaction.context)
        for position in self._system_positions:
            if position < compaction.position:
                texts.append(_as_context(self.messages[position], "system"))
        texts.extend(_as_context(message, "restated") for message in self._before_first_reply(compaction))
        return [text for text in texts if text.text.strip()]

    def _head_length(self, kept: list[int], compaction: Compaction) -> int:
        """How many of the kept messages are the conversation's opening ones."""
        opening = (position for position in range(compaction.position) if self.messages[position].role != "system")
        length = 0
        for position, expected in zip(kept, opening, strict=False):
            if position != expected:
                break
            length += 1
        return length

    def _before_first_reply(self, compaction: Compaction) -> Iterator[Message]:
        is_last = compaction.index >= len(self.compactions)
        end = len(self.messages) if is_last else self.compactions[compaction.index].position
        for position in range(compaction.position, end):
            message = self.messages[position]
            if message.role in ("assistant", "tool"):
                return
            yield message

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {message.id: position for position, message in enumerate(self.messages)}

    @cached_property
    def _system_positions(self) -> list[int]:
        return [position for position, message in enumerate(self.messages) if message.role == "system"]


def _as_context(message: Message, where: Where) -> ContextText:
    if message.origin == "instructions":
        where = "instructions"
    elif message.origin == "reinjected":
        where = "reinjected"
    elif message.role == "system":
        where = "system"
    elif where == "restated" and message.origin != "user":
        where = "attachment"
    return ContextText(where, message.text, message.at, message.origin)


def content_digest(text: str) -> str:
    """Return a short hash of a tool result, by which repeated results are recognised."""
    return hashlib.sha1(text.encode("utf-8", "replace"), usedforsecurity=False).hexdigest()[:16]


def split_repair_blocks(text: str) -> tuple[str, list[str]]:
    """Separate a text from the repair blocks that were pasted or injected into it."""
    rest, blocks = [], []
    while REPAIR_OPEN in text:
        before, _, after = text.partition(REPAIR_OPEN)
        block, _, text = after.partition(REPAIR_CLOSE)
        rest.append(before)
        blocks.append(block.strip())
    return "".join([*rest, text]), blocks
