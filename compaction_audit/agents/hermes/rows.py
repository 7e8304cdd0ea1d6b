"""The rows of Hermes's `messages` and `sessions` tables, and which sessions make up one conversation."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from compaction_audit.agents.shared.values import YEAR_3000
from compaction_audit.core import limits
from compaction_audit.core.trace import ToolCall

COLUMNS = (
    "id", "session_id", "role", "content", "tool_calls", "tool_call_id", "tool_name", "timestamp",
    "active", "compacted", "observed", "api_content", "message_uid", "_compressed_summary",
)  # fmt: skip

_MULTIMODAL = "\0json:"
_IMAGE_NOTE = re.compile(r"^\[(?:screenshot|Attached image — [^\]\n]*|Image attached[^\]\n]*)\]$\n?", re.MULTILINE)


_CRON_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")
_RELATION_KEYS = {"_branched_from": "branch", "_delegate_from": "subagent", "_reset_from": "reset"}


@dataclass(frozen=True, slots=True)
class Row:
    """A row of the `messages` table without its text, from the database or from an export."""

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
            uid=optional_text(record.get("message_uid")),
        )


def content_text(content: object) -> str:
    """Return a row's text without images, since Hermes words its stand-ins for them differently in a copy."""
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
    """Parse a row's `tool_calls` column. `shorten` cuts the middle out of long arguments."""
    listed = _json(value)
    calls = []
    for call in listed if isinstance(listed, list) else ():
        if isinstance(call, dict):
            function = call["function"] if isinstance(call.get("function"), dict) else call
            arguments = as_object(function.get("arguments"))
            if shorten:
                arguments = {name: _shorten(given) for name, given in arguments.items()}
            calls.append(ToolCall(str(function.get("name") or ""), arguments, optional_text(call.get("id"))))
    return tuple(calls)


def optional_text(value: object) -> str | None:
    """Return any value as text, or None if it is null or empty."""
    return None if value is None else str(value) or None


def as_time(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 < value < YEAR_3000 else None


def as_object(value: object) -> dict[str, Any]:
    """Return a JSON object, parsing it if it is still text. Anything else gives an empty one."""
    parsed = _json(value)
    return parsed if isinstance(parsed, dict) else {}


@dataclass(frozen=True, slots=True)
class Session:
    """A row of the `sessions` table."""

    id: str
    source: str | None
    parent: str | None
    relation: str | None
    """`branch`, `subagent` or `reset`: why it does not continue its parent."""
    started: float
    ended: float | None
    rotated: bool
    """Whether it ended in a compaction that opened a new session."""
    size: int
    title: str | None
    model: str | None
    base_url: str | None
    profile: str | None

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Session:
        parent = optional_text(record.get("parent_session_id"))
        config = as_object(record.get("model_config"))
        # A continuation inherits its parent's markers, so only one that names the parent counts.
        relations = [name for key, name in _RELATION_KEYS.items() if config.get(key) and parent in (None, config[key])]
        size = record.get("message_count")
        return cls(
            id=str(record["id"]),
            source=optional_text(record.get("source")),
            parent=parent,
            relation=relations[0] if relations else None,
            started=as_time(record.get("started_at")) or 0.0,
            ended=as_time(record.get("ended_at")),
            rotated=record.get("end_reason") == "compression",
            size=size if isinstance(size, int) else 0,
            title=optional_text(record.get("title")),
            model=optional_text(record.get("model")),
            base_url=optional_text(record.get("billing_base_url")),
            profile=optional_text(record.get("profile_name")),
        )


@dataclass(frozen=True, slots=True)
class Chain:
    """One conversation: a session, and those that continued it after a rotation."""

    sessions: tuple[Session, ...]
    is_branch: bool
    """Whether it opens with a copy of another conversation's context."""

    @property
    def id(self) -> str:
        return self.sessions[0].id

    @property
    def source(self) -> str | None:
        first = self.sessions[0]
        return "subagent" if first.relation == "subagent" else first.source

    @property
    def title(self) -> str | None:
        return next((session.title for session in self.sessions if session.title), None)

    @property
    def model(self) -> str | None:
        return next((session.model for session in reversed(self.sessions) if session.model), None)

    @property
    def job_id(self) -> str | None:
        match = _CRON_ID.fullmatch(self.id)
        return match[1] if match else None

    def is_selected(self, session: str | None, source: str | None) -> bool:
        if source is not None and source.casefold() != (self.source or "").casefold():
            return False
        return session is None or any(member.id.startswith(session) for member in self.sessions)


def chains(sessions: Iterable[Session]) -> list[Chain]:
    """Group sessions into conversations, oldest first. Every session is in exactly one."""
    by_id = {session.id: session for session in sorted(sessions, key=lambda session: (session.started, session.id))}
    children: dict[str, list[Session]] = defaultdict(list)
    for session in by_id.values():
        if session.parent in by_id and _continues(session, by_id[session.parent]):
            children[session.parent].append(session)
    # Two processes can rotate the same session. The child that went on is the continuation, the other a branch.
    successors = {
        parent: max(found, key=lambda child: (child.rotated, child.size)) for parent, found in children.items()
    }
    continuing = {child.id for child in successors.values()}
    forks = {child.id for found in children.values() for child in found} - continuing

    result, placed = [], set()
    for first in sorted(by_id.values(), key=lambda session: session.id in continuing):
        members = []
        member: Session | None = first
        while member is not None and member.id not in placed:
            placed.add(member.id)
            members.append(member)
            member = successors.get(member.id)
        if members:
            result.append(Chain(tuple(members), first.id in forks or first.relation == "branch"))
    return result


def job_names(found: Iterable[Chain], jobs: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Return a distinct name for each job id: its current one, or for a deleted job that of its last run."""
    names: dict[str, str] = {}
    for chain in found:
        if job_id := chain.job_id:
            titled = (chain.title or "").rpartition(" · ")[0]
            names[job_id] = optional_text(jobs.get(job_id, {}).get("name")) or titled or names.get(job_id, job_id)
    ids: dict[str, list[str]] = defaultdict(list)
    for job_id, name in names.items():
        ids[name].append(job_id)
    return {job_id: name if len(ids[name]) == 1 else f"{name} ({job_id})" for job_id, name in names.items()}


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


def _continues(child: Session, parent: Session) -> bool:
    if not parent.rotated or child.relation is not None:
        return False
    if child.source in ("subagent", "tool") and child.source != parent.source:
        return False
    # Old subagents carry no marker, but they start while their parent still runs.
    return parent.ended is None or child.started >= parent.ended - 1
