"""The records of the neutral log, and writing a trace as one. A key with its default value may be left out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from compaction_audit.core.trace import (
    Channel,
    Compaction,
    Defect,
    Message,
    Origin,
    Role,
    Status,
    ToolCall,
    Trace,
    Where,
)

VERSION = 1
FORMAT = "neutral"
DEFAULT_ORIGINS: dict[Role, Origin] = {"system": "host", "user": "user", "assistant": "agent", "tool": "tool"}

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
_Id = str | int


# JSON allows these raw, but they would steer a terminal, split a line, or fail to encode.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _ProblemEntry(msgspec.Struct, omit_defaults=True):
    message: str
    blocks_pass: bool = False


class SessionRecord(msgspec.Struct, tag="session", omit_defaults=True):
    version: int | None = None
    converted: bool = False
    """It is a copy, which `convert` may write over."""
    id: _Id | None = None
    format: str = FORMAT
    title: str | None = None
    folder: str | None = None
    profile: str | None = None
    source: str | None = None
    job: str | None = None
    model: str | None = None
    window: _Count | None = None
    agent_version: str | None = None
    aliases: tuple[str, ...] = ()
    in_store: bool = False
    unlogged_instructions: str | None = None
    problems: tuple[_ProblemEntry, ...] = ()


class MessageRecord(msgspec.Struct, tag="message", omit_defaults=True, kw_only=True):
    id: _Id | None = None
    role: Role
    origin: Origin | None = None
    channel: Channel = "prompt"
    content: str | list[Any] | None = None
    answers: str | None = None
    time: float | str | None = None
    prompt_tokens: _Count | None = None
    cached_tokens: _Count | None = None
    tool_calls: tuple[dict[str, Any], ...] = ()
    tool_call_id: _Id | None = None
    size: _Count | None = None
    digest: str | None = None
    is_error: bool = False


class ContextEntry(msgspec.Struct, omit_defaults=True):
    text: str
    where: Where = "attachment"
    origin: Origin = "host"
    certain: bool = True


class CompactionRecord(msgspec.Struct, tag="compaction", omit_defaults=True):
    id: _Id | None = None
    summary: str | None = None
    kept: tuple[_Id, ...] = ()
    status: Status | None = None
    defect: Defect | None = None
    context: tuple[str | ContextEntry, ...] = ()
    time: float | str | None = None
    trigger: str | None = None
    tokens_before: _Count | None = None


def neutral_lines(trace: Trace) -> Iterator[str]:
    """Yield the lines of a neutral log that reads back as this trace, each with its line end."""
    yield _line(_session(trace))
    taken = {message.id for message in trace.messages}
    for window in trace.windows():
        yield from (_line(_message(message)) for message in window.messages)
        if window.closed_by:
            yield _line(_compaction(window.closed_by, taken))


def _line(record: msgspec.Struct) -> str:
    text = json.dumps(msgspec.to_builtins(record), ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def _session(trace: Trace) -> SessionRecord:
    problems = tuple(
        _ProblemEntry(
            problem.message if problem.at is None else f"at {problem.at} of the original log: {problem.message}",
            problem.blocks_pass,
        )
        for problem in trace.problems
    )
    return SessionRecord(
        version=VERSION,
        converted=True,
        id=trace.session,
        format=trace.format,
        title=trace.title,
        folder=trace.folder,
        profile=trace.profile,
        source=trace.source,
        job=trace.job,
        model=trace.model,
        window=trace.window,
        agent_version=trace.agent_version,
        aliases=trace.aliases,
        in_store=trace.in_store,
        unlogged_instructions=trace.unlogged_instructions,
        problems=problems,
    )


def _message(message: Message) -> MessageRecord:
    return MessageRecord(
        id=message.id,
        role=message.role,
        origin=None if message.origin == DEFAULT_ORIGINS[message.role] else message.origin,
        channel=message.channel,
        content=None if message.role == "tool" and not message.text else message.text,
        answers=message.answers,
        time=message.time,
        prompt_tokens=message.prompt_tokens,
        cached_tokens=message.cached_tokens,
        tool_calls=tuple(map(_call, message.tool_calls)),
        tool_call_id=message.tool_call_id,
        size=message.size,
        digest=message.digest,
        is_error=message.is_error,
    )


def _call(call: ToolCall) -> dict[str, object]:
    return {"name": call.name, "arguments": dict(call.arguments), **({"id": call.id} if call.id else {})}


def _compaction(compaction: Compaction, taken: set[str]) -> CompactionRecord:
    name = f"c{compaction.index}"
    while name in taken:
        name += "'"
    return CompactionRecord(
        id=name,
        summary=compaction.summary,
        kept=compaction.kept,
        status=compaction.status,
        defect=compaction.defect,
        context=tuple(ContextEntry(text.text, text.where, text.origin, text.certain) for text in compaction.context),
        time=compaction.time,
        trigger=compaction.trigger,
        tokens_before=compaction.tokens_before,
    )
