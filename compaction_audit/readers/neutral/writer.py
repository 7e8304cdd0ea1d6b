"""Trace -> neutral log."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

import msgspec

from compaction_audit.readers.neutral.schema import (
    DEFAULT_ORIGINS,
    VERSION,
    CompactionRecord,
    ContextEntry,
    MessageRecord,
    ProblemEntry,
    SessionRecord,
)
from compaction_audit.trace import Compaction, Message, ToolCall, Trace

# JSON allows these raw, but they would steer a terminal, split a line, or fail to encode.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def neutral_lines(trace: Trace) -> Iterator[str]:
    """The lines of a neutral log that reads back as this trace, each with its line end."""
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
        ProblemEntry(
            problem.message if problem.at is None else f"at {problem.at} of the original log: {problem.message}",
            problem.blocks_pass,
        )
        for problem in trace.problems
    )
    return SessionRecord(
        version=VERSION,
        id=trace.session,
        format=trace.format,
        title=trace.title,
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
