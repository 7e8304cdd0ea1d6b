"""A row of the `messages` table, from the database or from an export."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compaction_audit import limits
from compaction_audit.trace import ToolCall

COLUMNS = (
    "id", "session_id", "role", "content", "tool_calls", "tool_call_id", "tool_name", "timestamp",
    "active", "compacted", "observed", "api_content", "message_uid", "_compressed_summary",
)  # fmt: skip

_MULTIMODAL = "\0json:"
_IMAGE_NOTE = re.compile(r"^\[(?:screenshot|Attached image — [^\]\n]*|Image attached[^\]\n]*)\]$\n?", re.MULTILINE)
_YEAR_3000 = 32_503_680_000


@dataclass(frozen=True, slots=True)
class Row:
    """All of a row but its text."""

    id: int
    session: str
    role: str
    time: float | None
    active: bool
    archived: bool
    uid: str | None
    """In later builds, shared by a message and its copies."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Row:
        return cls(
            id=record["id"],
            session=str(record["session_id"]),
            role=str(record.get("role")),
            time=as_time(record.get("timestamp")),
            active=record.get("active") not in (0, "0"),
            archived=record.get("compacted") in (1, "1"),
            uid=as_text(record.get("message_uid")),
        )


def content_text(content: object) -> str:
    """The text of a row. Images leave nothing, since Hermes words its stand-ins for them differently in a copy."""
    if isinstance(content, bytes):
        content = content.decode("utf-8", "replace")
    if isinstance(content, str) and content.startswith(_MULTIMODAL):
        encoded = content.removeprefix(_MULTIMODAL)
        content = _json(encoded) or encoded
    if isinstance(content, dict):
        content = content.get("text_summary") or content.get("content") or [content]
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "\n".join(part for part in parts if isinstance(part, str))
    text = "" if content is None else str(content)
    return _IMAGE_NOTE.sub("", text) if "[screenshot]" in text or "mage " in text else text


def tool_calls(value: object, *, shorten: bool = True) -> tuple[ToolCall, ...]:
    listed = _json(value)
    calls = []
    for call in listed if isinstance(listed, list) else ():
        if isinstance(call, dict):
            function = call["function"] if isinstance(call.get("function"), dict) else call
            arguments = as_object(function.get("arguments"))
            if shorten:
                arguments = {name: _shorten(given) for name, given in arguments.items()}
            calls.append(ToolCall(str(function.get("name") or ""), arguments, as_text(call.get("id"))))
    return tuple(calls)


def as_text(value: object) -> str | None:
    return None if value is None else str(value) or None


def as_time(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 < value < _YEAR_3000 else None


def as_object(value: object) -> dict[str, Any]:
    """A JSON object that may still be text. Anything else is an empty one."""
    parsed = _json(value)
    return parsed if isinstance(parsed, dict) else {}


def _json(value: object) -> object:
    if not isinstance(value, str | bytes):
        return value
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError):
        return None


def _shorten(value: object) -> object:
    if not isinstance(value, str) or len(value) <= limits.MAX_ARGUMENT_CHARS:
        return value
    half = limits.MAX_ARGUMENT_CHARS // 2 - 2
    return f"{value[:half]} … {value[-half:]}"
