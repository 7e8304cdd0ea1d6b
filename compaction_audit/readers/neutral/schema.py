"""The records of the neutral log. A key with its default value may be left out."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec

from compaction_audit.trace import Channel, Defect, Origin, Role, Status, Where

VERSION = 1
FORMAT = "neutral"
DEFAULT_ORIGINS: dict[Role, Origin] = {"system": "host", "user": "user", "assistant": "agent", "tool": "tool"}

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
Id = str | int


class ProblemEntry(msgspec.Struct, omit_defaults=True):
    message: str
    blocks_pass: bool = False


class SessionRecord(msgspec.Struct, tag="session", omit_defaults=True):
    version: int | None = None
    id: Id | None = None
    format: str = FORMAT
    title: str | None = None
    profile: str | None = None
    source: str | None = None
    job: str | None = None
    model: str | None = None
    window: Count | None = None
    agent_version: str | None = None
    aliases: tuple[str, ...] = ()
    in_store: bool = False
    unlogged_instructions: str | None = None
    problems: tuple[ProblemEntry, ...] = ()


class MessageRecord(msgspec.Struct, tag="message", omit_defaults=True, kw_only=True):
    id: Id | None = None
    role: Role
    origin: Origin | None = None
    channel: Channel = "prompt"
    content: str | list[Any] | None = None
    answers: str | None = None
    time: float | str | None = None
    prompt_tokens: Count | None = None
    cached_tokens: Count | None = None
    tool_calls: tuple[dict[str, Any], ...] = ()
    tool_call_id: Id | None = None
    size: Count | None = None
    digest: str | None = None
    is_error: bool = False


class ContextEntry(msgspec.Struct, omit_defaults=True):
    text: str
    where: Where = "attachment"
    origin: Origin = "host"
    certain: bool = True


class CompactionRecord(msgspec.Struct, tag="compaction", omit_defaults=True):
    id: Id | None = None
    summary: str | None = None
    kept: tuple[Id, ...] = ()
    status: Status | None = None
    defect: Defect | None = None
    context: tuple[str | ContextEntry, ...] = ()
    time: float | str | None = None
    trigger: str | None = None
    tokens_before: Count | None = None
