"""The keys that we read. The decoder passes over the rest, which is most of a log.

Only the shapes that hold a message's text are enforced: any other value may change type without harm.
"""

from __future__ import annotations

from typing import Any

import msgspec

_ABSENT = msgspec.Raw()


class Block(msgspec.Struct, gc=False):
    type: Any = None
    text: str | None = None
    id: Any = None
    name: Any = None
    input: Any = None
    tool_use_id: Any = None
    content: Any = None
    is_error: Any = None


class Usage(msgspec.Struct, gc=False):
    input_tokens: Any = None
    cache_creation_input_tokens: Any = None
    cache_read_input_tokens: Any = None


class Body(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None
    content: str | list[Block] | None = None
    usage: Usage | None = None


class Record(msgspec.Struct, rename="camel", gc=False):
    type: Any = None
    subtype: Any = None
    uuid: Any = None
    parent_uuid: Any = None
    timestamp: Any = None
    session_id: Any = None
    agent_id: Any = None
    version: Any = None
    is_sidechain: Any = None
    is_meta: Any = None
    is_compact_summary: Any = None
    message: Body | str | None = None
    origin: Any = None
    plan_content: Any = None
    attachment: Any = None
    compact_metadata: Any = None
    operation: Any = None
    content: Any = None
    summary: Any = None
    ai_title: Any = None
    custom_title: Any = None
    todos: msgspec.Raw = _ABSENT
    tool_use_result: msgspec.Raw = _ABSENT


DECODER = msgspec.json.Decoder(Record)


def texts_of(content: str | list[Block]) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block.text for block in content if block.text and block.type == "text"]
