"""Reading a pi or OpenClaw session: a tree of entries, of which the path to the last one is the conversation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from compaction_audit.agents.shared.builder import Builder, Draft, without_repair_blocks
from compaction_audit.agents.shared.records import OBJECTS, Records
from compaction_audit.agents.shared.values import (
    as_count,
    as_dict,
    as_dicts,
    as_name,
    as_text,
    joined_text,
    resembles_user,
    split_tags,
    sum_of_counts,
    tag_pattern,
    tool_call,
)
from compaction_audit.core.trace import ContextText, Message, Origin, Problem, Trace

_NO_HISTORY = "No prior history."
_TRUNCATED = "[Compaction summary truncated"

_INTERNAL_OPEN, _INTERNAL_CLOSE = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
_REFRESH_MARK = "[Post-compaction context refresh]"
_HOST_OPENINGS = (
    _REFRESH_MARK,
    "[OpenClaw heartbeat poll]",
    "Read HEARTBEAT.md if it exists",
    "Continue the OpenClaw runtime event",
    "OpenClaw runtime event",
    "Pre-compaction memory flush",
    "[cron:",
    "[Inter-session message]",
    "[System Message]",
    "A new session was started via /new or /reset",
)
# What a channel puts before the typed text: fenced metadata, event lines, the time.
_PREAMBLE = re.compile(
    r"(?:\s*+(?:(?:Conversation info|[A-Z][\w ]{0,50} \(untrusted)[^\n]*+\n```json\n(?:(?!```)[^\n]*+\n)*+```"
    r"|System(?: \(untrusted\))?: \[[^\n]*+(?:\nSystem(?: \(untrusted\))?:[^\n]*+)*+"
    r"|\[(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) \d{4}-\d\d-\d\d [^\]\n]*+\]))*+"
)
_EXPANSIONS = tag_pattern("skill(?= name=)", "file(?= name=)")
_FILE_LISTS = tag_pattern("read-files", "modified-files")

_HARMLESS = re.compile(rb'"role": ?"(?:assistant|toolResult|bashExecution)"')
_BOOKKEEPING = ("custom", "label", "model_change", "thinking_level_change", "usage", "leaf")
_NOT_HUMAN = ("inter_session", "internal_system")


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record shows that the log is pi's or OpenClaw's."""
    if record.get("type") == "message":
        return "role" in as_dict(record.get("message")) and "role" not in record
    return record.get("type") == "compaction" and ("firstKeptEntryId" in record or "firstKeptEntryIndex" in record)


def read(records: Records, **known: Any) -> Iterator[Trace]:
    """Yield the session's trace, and one more for each reset in it. `known` holds fields that a database gives."""
    session = _Session(records, known)
    for entry in records.decode(OBJECTS, _HARMLESS):
        session.take(entry)
    yield from session.finish()


class _Session:
    """Builds the traces of one session from its entries."""

    def __init__(self, records: Records, known: dict[str, Any]) -> None:
        self._records = records
        self._known = known
        self._builder = Builder()
        self._parents: dict[str, str | None] = {}
        self._last: str | None = None
        self._aside: str | None = None
        """In OpenClaw, the entry that the next will name as its parent though it is not on the active branch."""
        self._numbers: dict[str, int] = {}
        """Each entry's index, the header being 0. Version 1 has no ids and refers to these."""
        self._missing: dict[str, str] = {}
        """For an entry that is referred to but not in the file, its first child."""
        self._edits: dict[str, tuple[str, str]] = {}
        """By the editing entry: its target, and the text in the target's place."""
        self._resets: dict[str, list[int]] = {}
        self._about: dict[str, Any] = {"session": PurePath(records.path).stem, "unlogged_instructions": "AGENTS.md"}

    def take(self, entry: dict[str, Any]) -> None:
        kind, builder = entry.get("type"), self._builder
        if kind == "session":
            self._about["session"] = as_name(entry.get("id")) or self._about["session"]
            self._about["folder"] = as_name(entry.get("cwd"))
            return
        key = as_name(entry.get("id")) or f"entry-{self._records.count - 1}"
        if key in self._parents:
            return
        self._link(key, entry)
        builder.start(key, self._records.at, entry.get("timestamp"))
        if kind == "message":
            self._message(as_dict(entry.get("message")))
        elif kind == "compaction":
            self._compaction(key, entry)
        elif kind == "custom_message":
            builder.say(_extension_origin(entry), joined_text(entry.get("content")))
        elif kind == "branch_summary":
            builder.say("host", as_text(entry.get("summary")))
        elif kind == "context_edit":
            replacement = joined_text(as_dict(entry.get("replacement")).get("content"))
            self._edits[key] = (as_text(entry.get("targetId")), replacement)
        elif kind == "reset":
            self._resets[key] = self._places(self._tail(key, entry) or [])
        elif kind == "session_info":
            self._about["title"] = as_name(entry.get("name"))
        elif kind is None:
            self._records.skip("it has no type")
        elif kind not in _BOOKKEEPING:
            builder.pass_unknown(kind)

    def finish(self) -> Iterator[Trace]:
        """Yield one trace, and one more after each reset: what was cleared on purpose is not lost."""
        builder = self._builder
        parts: list[list[int]] = [[]]
        for key in reversed(list(self._ancestors(self._last))):
            if key in self._resets:
                system = (place for place in parts[-1] if _is_system(builder.entries[place]))
                parts.append(sorted({*system, *self._resets[key]}))
            parts[-1] += builder.places_of(key)
        problems = [*self._records.take_problems(), *self._abandoned({place for part in parts for place in part})]
        about = {"format": "pi", **self._about, **self._known}
        name = about.pop("session")
        for number, places in enumerate(parts, start=1):
            yield builder.build(
                path=self._records.path,
                session=name if number == 1 else f"{name}#{number}",
                places=places,
                in_store=len(parts) > 1,
                problems=problems,
                **about,
            )

    def _abandoned(self, live: set[int]) -> Iterator[Problem]:
        for place, entry in enumerate(self._builder.entries):
            if isinstance(entry, Draft) and place not in live:
                yield Problem("this compaction lies on an abandoned branch and is not judged", entry.at)

    def _link(self, key: str, entry: dict[str, Any]) -> None:
        """Find an entry's parent. OpenClaw's `leaf` goes back to its target, and a side entry joins no branch."""
        is_leaf = entry.get("type") == "leaf"
        is_aside = entry.get("appendMode") == "side" and not is_leaf
        link = "targetId" if is_leaf else "parentId"
        parent = as_name(entry[link]) if link in entry else self._last
        if parent is not None and parent not in self._parents:
            self._missing.setdefault(parent, key)
            parent = self._last  # Its line is damaged. Nearly every entry follows its parent.
        elif parent is not None and parent == self._aside and not (is_leaf or is_aside):
            parent = self._last
        self._parents[key], self._numbers[key] = parent, self._records.count - 1
        self._last, self._aside = (self._last, key) if is_aside else (key, as_name(entry.get("appendParentId")))

    def _ancestors(self, key: str | None) -> Iterator[str]:
        """Yield the entry and those before it, newest first."""
        while key is not None:
            yield key
            key = self._parents[key]

    def _tail(self, key: str, entry: dict[str, Any]) -> list[str] | None:
        """Return the entries that this one keeps, newest first, or None if the first of them is not in the log."""
        first, index = as_name(entry.get("firstKeptEntryId")), as_count(entry.get("firstKeptEntryIndex"))
        first = self._missing.get(first, first) if first else None
        if first == key or (first is None and index is None):
            return []
        tail: list[str] = []
        for earlier in self._ancestors(self._parents[key]):
            if first is None and index is not None and self._numbers[earlier] < index:
                return tail
            tail.append(earlier)
            if earlier == first:
                return tail
        return None if first else tail

    def _places(self, keys: list[str]) -> list[int]:
        """Return the places of these entries, without compactions: only the latest summary is in context."""
        places = (place for key in keys for place in self._builder.places_of(key))
        return [place for place in places if not isinstance(self._builder.entries[place], Draft)]

    def _message(self, message: dict[str, Any]) -> None:
        role, builder, text = message.get("role"), self._builder, joined_text(message.get("content"))
        if role is None or (role == "user" and not isinstance(message.get("content"), str | list)):
            self._records.skip("its message has no content")
        elif role == "user":
            provenance = as_dict(message.get("provenance")).get("kind")
            is_host = provenance in _NOT_HUMAN or message.get("synthetic") or message.get("attribution") == "agent"
            is_host = is_host or self._known.get("source") == "subagent"
            for origin, piece in _split_prompt(text):
                builder.say("host" if is_host and origin == "user" else origin, piece)
        elif role == "assistant":
            blocks = [block for block in as_dicts(message.get("content")) if block.get("type") == "toolCall"]
            calls = [tool_call(block.get("name"), block.get("arguments"), block.get("id")) for block in blocks]
            usage = as_dict(message.get("usage"))
            tokens = sum_of_counts(usage.get("input"), usage.get("cacheRead"), usage.get("cacheWrite"))
            if text or calls or tokens:
                builder.reply(text, calls, tokens, as_count(usage.get("cacheRead")))
                self._about["model"] = as_name(message.get("model")) or self._about.get("model")
        elif role == "toolResult":
            builder.result(text, as_name(message.get("toolCallId")), is_error=message.get("isError") is True)
        elif role == "bashExecution" and not message.get("excludeFromContext"):
            builder.say("host", f"!{as_text(message.get('command'))}")
        elif role in ("custom", "hookMessage"):
            builder.say(_extension_origin(message), text)
        elif role == "system":
            builder.say("host", _system_text(message), role="system")
            self._about["unlogged_instructions"] = None
        elif resembles_user(role):
            self._records.skip("its message has no valid role")
        elif role != "bashExecution":
            builder.pass_unknown(role)

    def _compaction(self, key: str, entry: dict[str, Any]) -> None:
        builder, at, summary = self._builder, self._records.at, entry.get("summary")
        summary = _without_file_lists(summary) if isinstance(summary, str) else None
        tail, context = self._tail(key, entry), []
        if tail is None:
            self._records.note("the first entry that this compaction kept is not in the log")
            tail, context = [], builder.human_words()
        edits = dict(self._edits[earlier] for earlier in reversed(tail) if earlier in self._edits)
        context += [ContextText("tail", edits[earlier], at) for earlier in tail if edits.get(earlier)]
        if system := _system_text(entry.get("systemMessage")):
            context.append(ContextText("system", system, at))
            self._about["unlogged_instructions"] = None
        if summary and _NO_HISTORY in summary and self._follows_a_compaction(key):
            self._records.note(f'this summary says "{_NO_HISTORY}" where the previous summary should be')
        builder.compact(
            summary,
            self._places([earlier for earlier in tail if earlier not in edits]),
            context=context,
            defect="cut_off" if summary and _TRUNCATED in summary else None,
            tokens_before=as_count(entry.get("tokensBefore")),
        )

    def _follows_a_compaction(self, key: str) -> bool:
        places = (place for earlier in self._ancestors(key) for place in self._builder.places_of(earlier))
        return any(isinstance(self._builder.entries[place], Draft) for place in places)


def _is_system(entry: Message | Draft | None) -> bool:
    return isinstance(entry, Message) and entry.role == "system"


def _system_text(message: Any) -> str:
    if not isinstance(message, dict):
        return as_text(message)
    sections = map(as_text, as_dict(message.get("sections")).values())
    return "\n\n".join(filter(None, [joined_text(message.get("content")), *sections]))


def _split_prompt(text: str) -> Iterator[tuple[Origin, str]]:
    """Split a user message by author, into (origin, text)."""
    text, repairs = without_repair_blocks(text)
    yield from _split_authors(text)
    yield from (("reinjected", block) for block in repairs)


def _split_authors(text: str) -> Iterator[tuple[Origin, str]]:
    typed, *blocks = text.split(_INTERNAL_OPEN)
    for block in blocks:
        internal, _, after = block.partition(_INTERNAL_CLOSE)
        yield _injected_origin(internal.strip()), internal.strip()
        typed += after
    # A refresh whose further lines have no `System:` mark runs to the end of the message.
    if (preamble := _PREAMBLE.match(typed)) and preamble[0] and not preamble[0].endswith(_REFRESH_MARK):
        yield _injected_origin(preamble[0]), preamble[0]
        typed = typed[preamble.end() :].strip()
    if typed.lstrip().startswith(_HOST_OPENINGS) or f"{_REFRESH_MARK}\n" in typed:
        yield _injected_origin(typed), typed
        return
    for tag, piece in split_tags(typed.strip() if blocks else typed, _EXPANSIONS):
        yield "host" if tag else "user", piece


def _extension_origin(message: dict[str, Any]) -> Origin:
    """Return who is behind a custom message: OpenClaw itself, or an extension that the user chose."""
    is_built_in = as_text(message.get("customType")).startswith("openclaw")
    return _injected_origin(joined_text(message.get("content"))) if is_built_in else "reinjected"


def _injected_origin(text: str) -> Origin:
    return "reinjected" if _REFRESH_MARK in text else "host"


def _without_file_lists(summary: str) -> str:
    """Remove the lists of files read and changed: a path there says nothing of a rule about that file."""
    return "\n\n".join(piece for tag, piece in split_tags(summary, _FILE_LISTS) if not tag)
