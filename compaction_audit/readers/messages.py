"""A trace from a home-made agent's own message lists, in the OpenAI or the Anthropic style."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.readers.builder import Builder, without_repair_blocks
from compaction_audit.readers.claude_code.wording import unframe_summary
from compaction_audit.readers.tags import split_tags, tag_pattern
from compaction_audit.readers.values import as_dicts, as_name, as_text, chat_tool_call, joined_text, text_blocks
from compaction_audit.trace import ContextText, Origin, Role, ToolCall, Trace, Where

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_REMINDERS = tag_pattern("system-reminder")
_SHAPE = 'each message is like {"role": "user", "content": "..."}'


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


def trace_from_messages(before: Iterable[Any], after: Iterable[Any]) -> Trace:
    """A trace with one compaction, from the messages that the model saw before and after it.

    Messages are dictionaries or SDK objects. What both lists hold was kept; what is new in `after` is the summary.
    A line's `at` is the 1-based place of its message in `before`.
    """
    try:
        return _compare(_in_context(_pieces(before, "before")), _in_context(_pieces(after, "after")))
    except RecursionError:
        raise InputError(f"values in these messages are nested more than {limits.MAX_NESTING} deep") from None


def _compare(before: list[_Piece], after: list[_Piece]) -> Trace:
    if not before:
        raise InputError("`before` holds no message", hint="pass the messages from before the compaction first")
    builder, remaining = Builder(), {piece.key for piece in after}
    places: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
    for piece in before:
        builder.start(f"m{piece.number}", piece.number)
        places[piece.key].append(_add(builder, piece, stays=piece.key in remaining))
    kept = {index: places[piece.key].pop() for index, piece in reversed(list(enumerate(after))) if places[piece.key]}
    if len(kept) < len(before) or any(piece.role is None and i not in kept for i, piece in enumerate(after)):
        at = before[-1].number + 1
        has_new_prompt = before[0].role == "system" and before[0].key not in remaining
        summary = _summary(after, kept, has_new_prompt=has_new_prompt)
        others = (piece for index, piece in enumerate(after) if index not in kept and index not in summary)
        text = "\n\n".join(filter(None, (unframe_summary(after[index].text) for index in summary)))
        builder.start("c1", at)
        builder.compact(
            None if any(piece.is_encrypted for piece in after) else text,
            [place for index, place in kept.items() if after[index].role != "system"],
            context=[ContextText(_where(piece), piece.text, at, piece.origin) for piece in others],
        )
    return builder.build(path="<messages>", format="messages", session="messages")


def _summary(after: list[_Piece], kept: Container[int], *, has_new_prompt: bool) -> list[int]:
    """The compaction blocks, or else the first run of new text."""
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
    """The API drops all that comes before Anthropic's last compaction block, apart from the system prompt."""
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
    if role == "tool":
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
    elif kind != "reasoning":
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
