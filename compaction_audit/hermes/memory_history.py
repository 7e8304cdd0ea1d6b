"""The earlier versions of a profile's memory. Hermes keeps none, but its database shows them."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from compaction_audit.hermes.facts import FILES, SEPARATOR, Entry
from compaction_audit.readers.hermes import open_database
from compaction_audit.readers.hermes.authors import split_tool_result, user_parts
from compaction_audit.readers.hermes.database import columns
from compaction_audit.readers.hermes.rows import as_object, as_time, content_text, tool_calls
from compaction_audit.readers.hermes.store import Tables
from compaction_audit.readers.hermes.summaries import split_summaries

_BLOCK = re.compile(r"^═+\n(MEMORY \(your personal notes\)|USER PROFILE \(who the user is\))(.*)\n═+\n", re.MULTILINE)
_LENGTH = re.compile(r"([\d,]{1,11})/[\d,]+ chars")
_AFTER_BLOCK = re.compile(r"\n\n(?:═+\n|Conversation started: )")
_BUILT = re.compile(r"^Conversation started: \w+, (\w+ \d+, \d{4})", re.MULTILINE)
_DAY = 86_400


@dataclass(frozen=True)
class Version:
    """The whole store at one time, and how it came to be so."""

    entries: tuple[Entry, ...]
    time: float | None
    cause: str
    """`call`, `prompt` (changed outside any stored conversation), `files` (today's), or `given`."""
    session: str | None = None
    row: int | None = None
    request: str | None = None
    """What the user had said last, before a call."""
    was_full: bool = False
    """Hermes had just refused a write for lack of room."""


@dataclass
class _Step:
    """What a stored prompt shows, or what the memory calls of one turn did."""

    time: float
    session: str
    seen: dict[str, list[str]] = field(default_factory=dict)
    operations: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list)
    row: int | None = None
    request: str | None = None
    was_full: bool = False


def stored_versions(database: Path) -> list[Version]:
    """Oldest first, each unlike the one before."""
    with open_database(database) as connection:
        connection.execute("BEGIN")
        steps = sorted([*_prompts(connection), *_turns(connection)], key=lambda step: step.time)
    store: dict[str, list[str]] = {name: [] for name in FILES.values()}
    known: set[tuple[str, ...]] = set()
    versions: list[Version] = []

    def record(step: _Step, cause: str) -> None:
        known.update((name, *texts) for name, texts in store.items())
        entries = tuple(Entry(text, name) for name, texts in store.items() for text in texts)
        if entries != (versions[-1].entries if versions else ()):
            by_call = (step.row, step.request, step.was_full) if cause == "call" else (None, None, False)
            versions.append(Version(entries, step.time, cause, step.session, *by_call))

    for step in steps:
        # A long conversation holds on to its prompt, so a version seen before is taken to be stale.
        store |= {name: texts for name, texts in step.seen.items() if (name, *texts) not in known}
        record(step, "prompt")
        for name, operation in step.operations:
            _apply(store[name], operation)
        record(step, "call")
    return versions


def _apply(entries: list[str], operation: Mapping[str, Any]) -> None:
    action = operation.get("action")
    content, old = (str(operation.get(key) or "").strip() for key in ("content", "old_text"))
    place = next((index for index, entry in enumerate(entries) if old and old in entry), None)
    if action == "remove" and place is not None:
        del entries[place]
    elif action == "replace" and place is not None and content:
        entries[place] = content
    elif action in ("add", "replace") and content and content not in entries:
        entries.append(content)


def _prompts(connection: sqlite3.Connection) -> Iterator[_Step]:
    """A prompt without a block, as in a cron run or a subagent, shows nothing about that file."""
    tables = Tables(connection)
    rebuilt = _last_compactions(connection)
    for session in tables.sessions():
        prompt = tables.system_prompt(session.id) or ""
        if seen := dict(_blocks(prompt)):
            yield _Step(_build_time(prompt, max(session.started, rebuilt.get(session.id, 0))), session.id, seen)


def _last_compactions(connection: sqlite3.Connection) -> dict[str, float]:
    """A compaction rebuilds the prompt from the memory of that moment."""
    if "compacted" not in columns(connection, "messages"):
        return {}
    query = "SELECT session_id, max(timestamp) FROM messages WHERE compacted = 1 GROUP BY session_id"
    return {session: as_time(time) or 0 for session, time in connection.execute(query)}


def _build_time(prompt: str, estimate: float) -> float:
    """Other events rebuild it too, such as a change of model. Then only its own date line tells when."""
    try:
        day = datetime.strptime(_BUILT.findall(prompt)[-1], "%B %d, %Y").replace(tzinfo=UTC).timestamp()
    except (IndexError, ValueError):
        return estimate
    return day + _DAY / 2 if day - estimate > _DAY else estimate


def _blocks(prompt: str) -> Iterator[tuple[str, list[str]]]:
    for header in _BLOCK.finditer(prompt):
        length = _LENGTH.search(header[2])
        end = header.end() + int(length[1].replace(",", "") or 0) if length else None
        if end is None or end > len(prompt) or prompt[end : end + 2] not in ("", "\n\n"):
            after = _AFTER_BLOCK.search(prompt, header.end())
            end = after.start() if after else len(prompt)
        texts = [text.strip() for text in prompt[header.end() : end].split(SEPARATOR)]
        name = FILES["memory" if header[1].startswith("MEMORY") else "user"]
        yield name, [text for text in texts if text and not text.startswith("[BLOCKED:")]


def _turns(connection: sqlite3.Connection) -> Iterator[_Step]:
    """The calls of one turn are one change: an agent often removes two entries and then adds their merger."""
    query = """
        SELECT id, session_id, role, content, tool_calls, tool_call_id, timestamp FROM messages
        WHERE role = 'user' OR instr(tool_calls, '"memory"')
           OR role = 'tool' AND coalesce(tool_name, 'memory') = 'memory'
        ORDER BY id
    """
    requests: dict[str, int] = {}
    turns: dict[str, _Step] = {}
    waiting: dict[tuple[str, str | None], Mapping[str, Any]] = {}
    done: set[str] = set()
    for row_id, session, role, content, calls, call_id, time in connection.execute(query):
        if role == "user":
            if session in turns:
                yield turns.pop(session)
            requests[session] = row_id
        elif role == "assistant":
            made = tool_calls(calls, shorten=False)
            waiting |= {(session, call.id): call.arguments for call in made if call.name == "memory"}
        elif (arguments := waiting.pop((session, call_id), None)) is not None:
            result = as_object(split_tool_result(content_text(content), None)[0])
            name = FILES.get(str(arguments.get("target") or "memory"))
            if name is None or not result or (identity := _identity(call_id, arguments, result)) in done:
                continue
            done.add(identity)
            if session not in turns:
                request = _request(connection, requests.get(session))
                turns[session] = _Step(as_time(time) or 0, session, request=request)
            _note_call(turns[session], name, arguments, result, row_id)
    yield from turns.values()


def _note_call(turn: _Step, name: str, arguments: Mapping[str, Any], result: Mapping[str, Any], row: int) -> None:
    if result.get("success") is True and not result.get("staged"):
        turn.operations += [(name, operation) for operation in _operations(arguments)]
        turn.row = turn.row or row
    elif isinstance(current := result.get("current_entries"), list):
        turn.was_full = turn.was_full or "limit" in str(result.get("error"))
        if all(other != name for other, _ in turn.operations):
            turn.seen[name] = [str(entry).strip() for entry in current]


def _operations(arguments: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    listed = arguments.get("operations")
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) and listed else [arguments]


def _identity(call_id: str | None, arguments: Mapping[str, Any], result: Mapping[str, Any]) -> str:
    """The same for the copies of a call that compactions and branches make, in which long arguments are cut."""
    starts = [str(value)[:100] for operation in _operations(arguments) for value in operation.values()]
    return repr((call_id, starts, result.get("success")))


def _request(connection: sqlite3.Connection, row_id: int | None) -> str | None:
    text = split_summaries(content_text(Tables(connection).content(row_id)))[1] if row_id else ""
    return " ".join(part.text for part in user_parts(text) if part.origin == "user") or None
