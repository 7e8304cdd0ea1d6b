"""Making a trace from a home-made agent's own message lists, in the style of OpenAI, Anthropic or LangChain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from compaction_audit.agents.claude_code.wording import unframe_summary
from compaction_audit.agents.shared.builder import Builder, without_repair_blocks
from compaction_audit.agents.shared.values import (
    as_dict,
    as_dicts,
    as_name,
    as_text,
    chat_tool_call,
    joined_text,
    split_tags,
    tag_pattern,
    text_blocks,
)
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.trace import ContextText, Origin, Role, ToolCall, Trace, Where

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_LANGCHAIN_ROLES: dict[str, Role] = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_LANGCHAIN_FRAME = "Here is a summary of the conversation to date:"
_REMINDERS = tag_pattern("system-reminder")
_SHAPE = 'each message is like {"role": "user", "content": "..."}'

Step = tuple[Iterable[Any], Iterable[Any] | None]
"""The messages since the last compaction, and those that the model saw after the next. None where there is no next."""


def trace_from_messages(before: Iterable[Any], after: Iterable[Any]) -> Trace:
    """Return a trace with one compaction, from the messages that the model saw before and after it.

    Messages are dictionaries or SDK objects. What both lists hold was kept; what is new in `after` is the summary.
    A line's `at` is the 1-based place of its message in `before`.
    """
    return trace_from_steps([(before, "" if after is None else after)])


def trace_from_steps(steps: Iterable[Step]) -> Trace:
    """Return a trace with a compaction for each step that leaves something out."""
    try:
        return _compare(
            (_in_context(_pieces(added, "before")), None if after is None else _in_context(_pieces(after, "after")))
            for added, after in steps
        )
    except RecursionError:
        raise InputError(f"values in these messages are nested more than {limits.MAX_NESTING} deep") from None


@dataclass(frozen=True, slots=True)
class _Piece:
    """One author's part of a message. A piece without a role is a compaction block."""

    number: int
    role: Role | None
    origin: Origin
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    is_encrypted: bool = False

    @property
    def key(self) -> tuple[Any, ...]:
        calls = tuple((call.name, call.id) for call in self.calls)
        return self.role, self.origin, self.text.strip(), self.call_id, calls


def _compare(steps: Iterable[tuple[list[_Piece], list[_Piece] | None]]) -> Trace:
    builder, earlier, offset = Builder(), list[_Piece](), 0
    places: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
    for number, (added, after) in enumerate(steps, start=1):
        remaining = {piece.key for piece in after or added}
        for piece in added:
            builder.start(f"m{offset + piece.number}", offset + piece.number)
            places[piece.key].append(_add(builder, piece, stays=piece.key in remaining))
        if not (earlier := earlier + added):
            raise InputError("`before` holds no message", hint="pass the messages from before the compaction first")
        offset += added[-1].number if added else 0
        if after is None:
            continue
        free = {piece.key: places[piece.key][:] for piece in after}
        kept = {index: free[piece.key].pop() for index, piece in reversed(list(enumerate(after))) if free[piece.key]}
        if len(kept) < len(earlier) or any(piece.role is None and i not in kept for i, piece in enumerate(after)):
            has_new_prompt = earlier[0].role == "system" and earlier[0].key not in remaining
            summary = _summary(after, kept, has_new_prompt=has_new_prompt)
            others = (piece for index, piece in enumerate(after) if index not in kept and index not in summary)
            text = "\n\n".join(filter(None, (unframe_summary(after[index].text) for index in summary)))
            builder.start(f"c{number}", offset := offset + 1)
            builder.compact(
                None if any(piece.is_encrypted for piece in after) else text,
                [place for index, place in kept.items() if after[index].role != "system"],
                context=[ContextText(_where(piece), piece.text, offset, piece.origin) for piece in others],
            )
    return builder.build(path="<messages>", format="messages", session="messages")


def _summary(after: list[_Piece], kept: Container[int], *, has_new_prompt: bool) -> list[int]:
    """Return the indices in `after` that make up the summary: the compaction blocks, else the first new texts."""
    new = [index for index in range(len(after)) if index not in kept]
    if blocks := [index for index in new if after[index].role is None]:
        return blocks
    if has_new_prompt and new[:1] == [0] and after[0].role == "system":
        del new[0]
    texts = [index for index in new if after[index].origin not in ("reinjected", "tool")]
    return [index for rank, index in enumerate(texts) if index == texts[0] + rank]


def _where(piece: _Piece) -> Where:
    return "reinjected" if piece.origin == "reinjected" else "system" if piece.role == "system" else "tail"


def _add(builder: Builder, piece: _Piece, *, stays: bool) -> int:
    if piece.role == "tool":
        return builder.result(piece.text, piece.call_id, is_error=piece.is_error)
    if piece.role == "assistant":
        return builder.reply(piece.text, piece.calls)
    if piece.role == "system" and not stays:
        return builder.add("user", "instructions", piece.text)  # A trace's system messages never leave the context.
    return builder.add(piece.role or "user", piece.origin, piece.text)


def _in_context(pieces: Iterable[_Piece]) -> list[_Piece]:
    """Drop all but the system prompt before Anthropic's last compaction block, as its API does."""
    listed = list(pieces)
    start = max((i for i, piece in enumerate(listed) if piece.role is None and not piece.is_encrypted), default=0)
    return [piece for piece in listed[:start] if piece.role == "system"] + listed[start:]


def _pieces(messages: Any, name: str) -> Iterator[_Piece]:
    if isinstance(messages, Mapping) and "messages" in messages:  # A whole request, with Anthropic's `system` beside.
        system = [{"role": "system", "content": messages["system"]}] if messages.get("system") else []
        yield from (piece for message in system for piece in _split(_plain(message, name), 0, name))
        messages = messages["messages"]
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InputError(f"`{name}` is not a list of messages", hint=_SHAPE)
    for number, message in enumerate(messages, start=1):
        yield from _split(_plain(message, name), number, name)


def _plain(message: Any, name: str) -> Any:
    """Convert a message, which may be an SDK object, to plain dictionaries and lists."""
    try:
        return msgspec.to_builtins(message, enc_hook=_unwrap)
    except (TypeError, ValueError):
        raise InputError(f"`{name}` holds something that is not a message", hint=_SHAPE) from None


def _unwrap(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return vars(value) if hasattr(value, "__dict__") and not isinstance(value, str) else str(value)


def _split(message: Any, number: int, name: str) -> Iterator[_Piece]:
    kind = as_text(message.get("type")) if isinstance(message, dict) else ""
    role = _ROLES.get(as_text(message.get("role"))) if isinstance(message, dict) else None
    role = role or _LANGCHAIN_ROLES.get(kind)
    if role and as_dict(message.get("additional_kwargs")).get("lc_source") == "summarization":
        yield _Piece(number, role, "host", joined_text(message.get("content")).removeprefix(_LANGCHAIN_FRAME).strip())
    elif role == "tool":
        yield _Piece(
            number, role, "tool", joined_text(message.get("content")), (), as_name(message.get("tool_call_id"))
        )
    elif role:
        yield from _split_content(message, role, number)
    elif kind == "compaction":  # These three are items of OpenAI's Responses API.
        text = as_text(message.get("content"))
        yield _Piece(number, None, "host", text, is_encrypted=not text)
    elif kind.endswith("_call"):
        yield _Piece(number, "assistant", "agent", "", (chat_tool_call(message),))
    elif kind.endswith("_output"):
        yield _Piece(number, "tool", "tool", joined_text(message.get("output")), (), as_name(message.get("call_id")))
    elif kind not in ("reasoning", "remove"):  # LangChain's middleware opens its new list with a `remove`.
        raise InputError(f"message {number} of `{name}` has no known role", hint=_SHAPE)


def _split_content(message: dict[str, Any], role: Role, number: int) -> Iterator[_Piece]:
    content = message.get("content")
    calls = list(map(chat_tool_call, as_dicts(message.get("tool_calls"))))
    for block in as_dicts(content):
        kind, text = block.get("type"), joined_text(block.get("content"))
        if kind == "compaction" and block.get("content") is not None:  # Null content: nothing was compacted.
            yield _Piece(number, None, "host", text)
        elif kind == "tool_result":
            yield _Piece(
                number, "tool", "tool", text, (), as_name(block.get("tool_use_id")), bool(block.get("is_error"))
            )
        elif kind in ("tool_use", "server_tool_use"):
            calls.append(chat_tool_call(block))
    if role == "assistant":
        if calls or joined_text(content):
            yield _Piece(number, role, "agent", joined_text(content), tuple(calls))
        return
    for whole in text_blocks(content):
        text, repairs = without_repair_blocks(whole)
        for tag, piece in split_tags(text, _REMINDERS):
            is_host = tag or role == "system" or unframe_summary(piece) != piece
            yield _Piece(number, role, "host" if is_host else "user", piece)
        yield from (_Piece(number, role, "reinjected", block) for block in repairs)
