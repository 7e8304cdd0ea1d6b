"""Reading the neutral log, which home-made agents and `convert` write."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any, TypeVar, get_args

import msgspec

from compaction_audit.agents.claude_code.wording import unframe_summary
from compaction_audit.agents.neutral.writer import (
    DEFAULT_ORIGINS,
    VERSION,
    CompactionRecord,
    ContextEntry,
    MessageRecord,
    SessionRecord,
)
from compaction_audit.agents.shared.builder import Builder, without_repair_blocks
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import as_dicts, as_text, chat_tool_call, joined_text
from compaction_audit.core.errors import InputError
from compaction_audit.core.trace import Channel, ContextText, Origin, Problem, Role, Status, Trace, content_digest

T = TypeVar("T")

_HARMLESS = re.compile(rb'"role": ?"(?:assistant|tool)"')
_CHOICES = {
    "role": get_args(Role),
    "origin": get_args(Origin),
    "status": get_args(Status),
    "channel": get_args(Channel),
}
_ROLE_NAMES = {"developer": "system", "human": "user", "function": "tool"}


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record shows that the log is a neutral log."""
    record = _normalised(record)
    if record.get("type") == "message":
        return "role" in record
    return record.get("type") == "compaction" and ("summary" in record or "kept" in record or "status" in record)


def read(records: Records) -> Iterator[Trace]:
    """Yield one trace for each session in the log."""
    about, builder = SessionRecord(), Builder()
    has_header = is_store = False
    for record in map(_normalised, records.decode(OBJECTS, _HARMLESS)):
        kind = record.get("type", "message" if "role" in record else None)
        if kind == "message":
            if message := _validated(record, MessageRecord, records):
                _add_message(builder, message, record, records)
        elif kind == "compaction":
            if compaction := _validated(record, CompactionRecord, records):
                _add_compaction(builder, compaction, records)
        elif kind == "session":
            header = _header(record, records)
            if has_header and header.id is not None and header.id == about.id:
                continue  # The agent was restarted and wrote on.
            if has_header or builder.entries:
                yield _build(builder, about, records, is_store=True)
                builder, is_store = Builder(), True
            about, has_header = header, True
        else:
            may_matter = record.get("role") == "user" or "summary" in record or "kept" in record
            records.skip("its type is not session, message or compaction", blocks_pass=may_matter)
    yield _build(builder, about, records, is_store=is_store)


def _normalised(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with keys and fixed words in lower case, and without nulls."""
    normal = {key.strip().lower(): value for key, value in record.items() if value is not None}
    for key in ("type", *_CHOICES):
        if isinstance(word := normal.get(key), str):
            normal[key] = word.strip().lower()
    if as_text(normal.get("role")) in _ROLE_NAMES:
        normal["role"] = _ROLE_NAMES[normal["role"]]
    return normal


def _validated(record: dict[str, Any], shape: type[T], records: Records) -> T | None:
    """Return the record as `shape`, or note it as skipped and return None."""
    try:
        return msgspec.convert(record, shape, strict=False)
    except msgspec.ValidationError as error:
        records.skip(_describe_fault(error), blocks_pass=record.get("role") not in ("assistant", "tool"))
        return None


def _describe_fault(error: msgspec.ValidationError) -> str:
    """Say which key is wrong, and no more: the library's own message may quote the log."""
    place = re.search(r" - at `\$\.(\w+)[^`]*`$", str(error))
    if not place:
        return "it has no `role`"
    if choices := _CHOICES.get(place[1]):
        return f"`{place[1]}` is not one of {', '.join(choices)}"
    return f"`{place[1]}` has the wrong type"


def _header(record: dict[str, Any], records: Records) -> SessionRecord:
    version = re.match(r"\d{1,9}", str(record.get("version", VERSION)))
    if version and int(version[0]) > VERSION:
        message = f"this neutral log has version {version[0]}, and this release reads version {VERSION}"
        raise InputError(message, path=records.path, line=records.at, hint="upgrade compaction-audit")
    try:
        return msgspec.convert(record, SessionRecord, strict=False)
    except msgspec.ValidationError as error:
        hint = "see the neutral log in docs/formats.md"
        raise InputError(_describe_fault(error), path=records.path, line=records.at, hint=hint) from None


def _add_message(builder: Builder, message: MessageRecord, record: dict[str, Any], records: Records) -> None:
    if message.content is None and message.role == "user":
        records.skip("it has no `content`")
        return
    text, repairs = joined_text(message.content), list[str]()
    role, origin = message.role, message.origin or DEFAULT_ORIGINS[message.role]
    size, digest = message.size, message.digest
    if role in ("user", "system"):
        text, repairs = without_repair_blocks(text)
    elif role == "tool" and size is None and digest is None and message.content is not None:
        size, digest = len(text), content_digest(text)
    blocks = [block for block in as_dicts(message.content) if block.get("type") == "tool_use"]
    for block in as_dicts(message.content):  # An Anthropic response has the shape of our message.
        if block.get("type") == "compaction" and isinstance(summary := block.get("content"), str):
            _add_compaction(builder, CompactionRecord(summary=summary), records)
    builder.start(_name(message.id), records.at, record.get("timestamp") if message.time is None else message.time)
    if text or not repairs:
        place = builder.add(
            role,
            origin,
            "" if role == "tool" else text,
            channel=message.channel,
            answers=message.answers,
            prompt_tokens=message.prompt_tokens,
            cached_tokens=message.cached_tokens,
            tool_calls=tuple(map(chat_tool_call, (*message.tool_calls, *blocks))),
            tool_call_id=_name(message.tool_call_id),
            size=size,
            digest=digest,
            is_error=message.is_error,
        )
        if role == "tool" and text:
            builder.hold(place, text)
    for repair in repairs:
        builder.add(role, "reinjected", repair)


def _add_compaction(builder: Builder, compaction: CompactionRecord, records: Records) -> None:
    names = [str(name) for name in compaction.kept]
    if unknown := sum(name not in builder.starts for name in names):
        records.note(f"`kept` has ids that no earlier record has ({unknown} of {len(names)}); they were ignored")
    kept = [place for name in names for place in builder.places_of(name)]
    summary = compaction.summary
    if summary is None and compaction.status == "failed":
        summary = ""
    builder.start(_name(compaction.id), records.at, compaction.time)
    builder.compact(
        summary and unframe_summary(summary),
        kept,
        status=compaction.status or "ok",
        defect=compaction.defect,
        context=[text for entry in compaction.context for text in _context(entry, records.at)],
        trigger=compaction.trigger,
        tokens_before=compaction.tokens_before,
    )


def _context(entry: str | ContextEntry, at: int) -> Iterator[ContextText]:
    if isinstance(entry, ContextEntry):
        yield ContextText(entry.where, entry.text, at, entry.origin, entry.certain)
        return
    text, repairs = without_repair_blocks(entry)
    yield ContextText("attachment", text, at)
    yield from (ContextText("reinjected", block, at, "reinjected") for block in repairs)


def _name(value: str | int | None) -> str | None:
    return None if value is None else str(value)


def _build(builder: Builder, about: SessionRecord, records: Records, *, is_store: bool) -> Trace:
    session = _name(about.id)
    if session is None:
        session = PurePath(records.path).stem
        if is_store and (first := next(filter(None, builder.entries), None)):
            session += f":{first.at}"
    trace = builder.build(
        path=records.path,
        format=about.format,
        session=session,
        title=about.title,
        folder=about.folder,
        profile=about.profile,
        source=about.source,
        job=about.job,
        model=about.model,
        window=about.window or None,
        agent_version=about.agent_version,
        aliases=about.aliases,
        in_store=about.in_store or is_store,
        unlogged_instructions=about.unlogged_instructions,
        problems=records.take_problems(),
    )
    carried = tuple(Problem(problem.message, None, problem.blocks_pass) for problem in about.problems)
    return replace(trace, problems=carried + trace.problems)
