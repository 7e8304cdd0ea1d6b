"""Typed access to the JSON values in a log, and to the tagged text that hosts put in the user's messages.

Logs change shape between versions, so a value of another type counts as absent.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from compaction_audit.core import limits
from compaction_audit.core.trace import ToolCall

YEAR_3000 = 32_503_680_000
_CLIP_MARK = "\n[…]\n"
_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_NESTED = (dict, list)
_WHOLE_NUMBER = re.compile(r"([0-9]{1,14})(?:\.0)?")
_TEXT_BLOCKS = ("text", "input_text", "output_text")


_BLANK = re.compile(r"\s*+")


class TooDeep(RecursionError):
    """A value is nested past the limit. `read_traces` reports this and Python's own error as bad input."""

    def __init__(self, line: int | None = None) -> None:
        self.line = line


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_name(value: Any) -> str | None:
    """Return a string that is not empty, else None."""
    return value if value and isinstance(value, str) else None


def as_count(value: Any) -> int | None:
    """Return a count, or None. `9.0` and `"9"` count too, because tools that rewrite JSON leave them."""
    if type(value) is not int:
        if not isinstance(value, float | str) or not (digits := _WHOLE_NUMBER.fullmatch(str(value))):
            return None
        value = int(digits[1])
    return value if 0 <= value < 2**46 else None


def sum_of_counts(*values: Any) -> int | None:
    """Return the sum, or None if it is zero: no real request has an empty prompt."""
    total = 0
    for value in values:
        total += as_count(value) or 0
    return total or None


def as_time(value: Any) -> float | None:
    """Return seconds since the epoch, from ISO 8601 (UTC unless it says otherwise), seconds or milliseconds."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    elif type(value) in (int, float) and 0 <= value < YEAR_3000 * 1000:
        seconds = value / 1000 if value >= YEAR_3000 else float(value)
    else:
        return None
    return seconds if 0 <= seconds < YEAR_3000 else None


def resembles_user(role: Any) -> bool:
    """Whether an unknown role is a mangled `user`. Other unknown records are passed over; this must not be."""
    return isinstance(role, str) and unicodedata.normalize("NFKC", role).strip(" .\t").casefold() == "user"


def text_blocks(content: Any) -> list[str]:
    """Return the texts of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return [content]
    texts = []
    for block in as_list(content):
        if isinstance(block, str):
            texts.append(block)
        elif isinstance(block, dict) and block.get("type", "text") in _TEXT_BLOCKS:
            texts.append(as_text(block.get("text")))
    return texts


def joined_text(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(text_blocks(content))


def json_value(text: str) -> Any:
    """Return the value in a string that holds JSON, as tool arguments and hook output often do, else None."""
    try:
        return _LENIENT.decode(text)
    except ValueError:
        return None


def json_object(text: str) -> dict[str, Any] | None:
    value = json_value(text)
    return value if isinstance(value, dict) else None


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> ToolCall:
    """Build a call with long arguments clipped. Arguments that are no object, such as a patch, go under `input`."""
    if not isinstance(arguments, dict):
        parsed = json_object(arguments) if isinstance(arguments, str) else {} if arguments is None else None
        arguments = {"input": arguments} if parsed is None else parsed
    for value in arguments.values():
        if len(value) > limits.MAX_ARGUMENT_CHARS if type(value) is str else isinstance(value, _NESTED):
            arguments = _clipped(arguments, 1)
            break
    return ToolCall(as_text(name), arguments, as_name(call_id))


def chat_tool_call(call: Mapping[str, Any]) -> ToolCall:
    """Build a call from the shape of OpenAI, Anthropic, LangChain or the neutral log."""
    inner = as_dict(call.get("function")) or as_dict(call.get("custom")) or call
    arguments = inner.get("arguments", inner.get("input", inner.get("args")))
    return tool_call(inner.get("name"), arguments, call.get("call_id", call.get("id")))


def tag_pattern(*names: str) -> re.Pattern[str]:
    """Return a pattern for the opening tags with these names, each a regular expression."""
    return re.compile(rf"<({'|'.join(names)})(?:\s[^<>]*+)?>")


def split_tags(text: str, tags: re.Pattern[str]) -> Iterator[tuple[str | None, str]]:
    """Cut a text into (tag, block) and (None, the text between). A tag inside a sentence is only a mention."""
    done = position = 0
    unclosed = set()
    while match := tags.search(text, position):
        name, start, position = match[1], match.start(), match.end()
        if start > done and text[start - 1] != "\n" and not _is_blank(text, done, start):
            continue
        end = -1 if name in unclosed else text.find(f"</{name}>", position)
        if end >= 0:
            end += len(name) + 3
        elif not done and _is_blank(text, 0, start):
            end = len(text)
        else:
            unclosed.add(name)
            continue
        if before := text[done:start].strip():
            yield None, before
        yield name, text[start:end]
        done = position = end
    if rest := text[done:].strip():
        yield None, rest if done else text


def inside(text: str, name: str) -> str:
    """Return the text between the first pair of tags with this name."""
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


def _clipped(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        if len(value) <= limits.MAX_ARGUMENT_CHARS:
            return value
        half = (limits.MAX_ARGUMENT_CHARS - len(_CLIP_MARK)) // 2
        return value[:half] + _CLIP_MARK + value[-half:]
    if depth > limits.MAX_NESTING:
        raise TooDeep
    if isinstance(value, dict):
        return {key: _clipped(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item, depth + 1) for item in value]
    return value


def _is_blank(text: str, start: int, end: int) -> bool:
    return _BLANK.fullmatch(text, start, end) is not None
