"""Reading a memory store, and its earlier versions.

A store is Hermes's files, or any Markdown, text or JSON list of facts. Hermes keeps no earlier versions, but the
prompts and tool calls in its database show them.
"""

from __future__ import annotations

import json
import re
import sqlite3
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from compaction_audit.agents.hermes.authors import split_summaries, split_tool_result, user_parts
from compaction_audit.agents.hermes.home import DEFAULT_PROFILE
from compaction_audit.agents.hermes.reader import Tables
from compaction_audit.agents.hermes.rows import as_object, as_time, content_text, tool_calls
from compaction_audit.agents.shared.database import columns, open_database
from compaction_audit.checkup.profiles import ZIP_ERRORS, Backup, must_exist, select_profiles
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import STDIN, StrPath, read_text, unreadable
from compaction_audit.language.sentences import BULLET, sentence_spans

FILES = {"memory": "MEMORY.md", "user": "USER.md"}
"""By the `target` of the memory tool."""
_SEPARATOR = "\n§\n"

_SUFFIXES = (".md", ".markdown", ".txt", ".json", ".jsonl")
_TEXT_KEYS = ("text", "content", "memory", "fact", "value")
_HIDDEN = re.compile(r"\A---[ \t]*\n(?:[\w-]+:.*\n|[ \t].*\n)+---[ \t]*$|<!--(?s:.*?)-->", re.MULTILINE)
_NO_FACT = re.compile(r"\s*(?:#{1,6}\s|```|~~~|[\W_]*$)")
_WRAPPED_WIDTH = 60

_BLOCK = re.compile(r"^═+\n(MEMORY \(your personal notes\)|USER PROFILE \(who the user is\))(.*)\n═+\n", re.MULTILINE)
_LENGTH = re.compile(r"([\d,]{1,11})/[\d,]+ chars")
_AFTER_BLOCK = re.compile(r"\n\n(?:═+\n|Conversation started: )")
_BUILT = re.compile(r"^Conversation started: \w+, (\w+ \d+, \d{4})", re.MULTILINE)
_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Entry:
    """One item of a store, with its place."""

    text: str
    file: str
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Fact:
    """One sentence of an entry. A rewrite often keeps one and loses the next, so each is followed by itself."""

    text: str
    entry: Entry
    line: int | None
    leads: bool
    """It is the first of its entry."""


def facts_of(entry: Entry) -> list[Fact]:
    """Split an entry into its sentences."""
    facts: list[Fact] = []
    for offset, row in _rows(entry.text, skip_headings=False):
        for start, end in sentence_spans(row, 0, len(row)):
            if re.search(r"\w", text := row[start:end].strip()):
                facts.append(Fact(text, entry, entry.line and entry.line + offset, leads=not facts))
    return facts


def read_store(path: StrPath, profile: str | None = None) -> list[Entry]:
    """Return the entries of a file, a folder of such files, a Hermes home or a backup zip."""
    if str(path) == STDIN:
        return _parse_entries(read_text(path), "standard input", path)
    path = must_exist(path)
    if path.suffix.lower() == ".zip":
        return _read_backup(path, profile or DEFAULT_PROFILE)
    if not path.is_dir():
        if path.suffix.lower() == ".db":
            raise InputError("a database is no list of facts", path=path, hint="name it alone to follow its history")
        return _parse_entries(read_text(path), path.name, path)
    if any((path / name).exists() for name in ("memories", "state.db", "config.yaml")):
        folder = select_profiles(path, profile)[0].folder / "memories"
        if not folder.is_dir():
            hint = "a quick snapshot has none: name it alone to follow the versions in its database"
            raise InputError("there is no memories folder here", path=path, hint=hint)
        return read_hermes_files(folder)
    try:
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and file.name[0] != ".")
    except OSError as error:
        raise unreadable(path, error) from None
    if not files and path.name != "memories":
        raise InputError("this folder holds no Markdown, text or JSON file", path=path, hint="name the memory folder")
    return [entry for file in files if file.is_file() for entry in _parse_entries(read_text(file), file.name, file)]


def read_hermes_files(folder: Path) -> list[Entry]:
    names = [name for name in FILES.values() if (folder / name).exists()]
    return [entry for name in names for entry in _split_entries(read_text(folder / name), name)]


def _parse_entries(text: str, name: str, path: StrPath) -> list[Entry]:
    if re.search(r"^§[ \t]*$", text, re.MULTILINE):
        return _split_entries(text, name)
    if name.lower().endswith((".json", ".jsonl")) or re.match(r'\s*(?:\[\s*["{\]]|\{\s*")', text):
        return _json_entries(text, name, path)
    text = _HIDDEN.sub(lambda match: "\n" * match[0].count("\n"), text)
    return [Entry(row, name, offset + 1) for offset, row in _rows(text, skip_headings=True)]


def _split_entries(text: str, name: str) -> list[Entry]:
    """Parse Hermes's own format: entries between lines that hold a section sign."""
    entries, line = [], 1
    for chunk in re.split(r"(?m)^§[ \t]*$", text):
        if chunk.strip():
            entries.append(Entry(chunk.strip(), name, line + chunk[: -len(chunk.lstrip())].count("\n")))
        line += chunk.count("\n")
    return entries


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
    """Return the versions of the memory that a database shows: oldest first, each unlike the one before."""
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


def _read_backup(path: Path, profile: str) -> list[Entry]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = Backup(archive).members
            found = {name: members.get((profile, f"memories/{name}")) for name in FILES.values()}
            texts = {}
            for name, member in found.items():
                if member:
                    with archive.open(member) as file:
                        texts[name] = file.read(limits.MAX_TEXT_BYTES).decode("utf-8-sig", "replace")
    except ZIP_ERRORS:
        raise InputError("this zip cannot be read", path=path, hint="`audit-compaction snapshot` says why") from None
    if not texts:
        raise InputError(f"this zip holds no memory files of the profile {profile}", path=path)
    return [entry for name, text in texts.items() for entry in _split_entries(text.replace("\r\n", "\n"), name)]


def _rows(text: str, *, skip_headings: bool) -> list[tuple[int, str]]:
    """Return each list item or line with its 0-based line number. A wrapped one is joined up again."""
    rows: list[tuple[int, str]] = []
    before = ""
    for number, line in enumerate(text.split("\n")):
        if not line.strip() or (skip_headings and _NO_FACT.match(line)):
            line = ""
        elif bullet := BULLET.match(line):
            rows.append((number, line[bullet.end() :].strip()))
        elif before and (line[0].isspace() or (len(before) > _WRAPPED_WIDTH and line[0].islower())):
            rows[-1] = (rows[-1][0], f"{rows[-1][1]} {line.strip()}")
        else:
            rows.append((number, line.strip()))
        before = line
    return rows


def _json_entries(text: str, name: str, path: StrPath) -> list[Entry]:
    try:
        is_lines = name.lower().endswith(".jsonl") or not text.strip()
        document = [json.loads(line) for line in text.split("\n") if line.strip()] if is_lines else json.loads(text)
        texts = [found.strip() for found in _json_texts(document) if found.strip()]
    except (ValueError, RecursionError) as error:
        line = None if is_lines else getattr(error, "lineno", None)
        raise InputError("this is not valid JSON", path=path, line=line, hint='write ["a fact", "another"]') from None
    entries, position, line = [], 0, 1
    for found in texts:
        place = max(text.find(json.dumps(found, ensure_ascii=escape)[1:-1], position) for escape in (True, False))
        if place >= 0:
            line, position = line + text.count("\n", position, place), place
        entries.append(Entry(found, name, line if place >= 0 else None))
    return entries


def _json_texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _json_texts(item)
    elif isinstance(value, dict):
        named = next((value[key] for key in _TEXT_KEYS if isinstance(value.get(key), str)), None)
        if named is not None:
            yield named
            return
        # Beside a list of facts, plain values are about the store: its version, its owner.
        has_list = any(isinstance(item, list) for item in value.values())
        for key, item in value.items():
            if isinstance(item, list | dict):
                yield from _json_texts(item)
            elif item is not None and not has_list:
                yield f"{key}: {item}"


def _apply(entries: list[str], operation: Mapping[str, Any]) -> None:
    """Apply one operation of the memory tool to a file's entries."""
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
    """Yield the memory that each stored prompt shows. A missing block, as in a cron run, tells nothing of its file."""
    tables = Tables(connection)
    rebuilt = _last_compactions(connection)
    for session in tables.sessions():
        prompt = tables.system_prompt(session.id) or ""
        if seen := dict(_blocks(prompt)):
            yield _Step(_build_time(prompt, max(session.started, rebuilt.get(session.id, 0))), session.id, seen)


def _last_compactions(connection: sqlite3.Connection) -> dict[str, float]:
    """Return the time of each session's last compaction, which rebuilt its prompt from the memory of that moment."""
    if "compacted" not in columns(connection, "messages"):
        return {}
    query = "SELECT session_id, max(timestamp) FROM messages WHERE compacted = 1 GROUP BY session_id"
    return {session: as_time(time) or 0 for session, time in connection.execute(query)}


def _build_time(prompt: str, estimate: float) -> float:
    """Return when a prompt was built: `estimate`, unless its date line is later, as after a change of model."""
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
        texts = [text.strip() for text in prompt[header.end() : end].split(_SEPARATOR)]
        name = FILES["memory" if header[1].startswith("MEMORY") else "user"]
        yield name, [text for text in texts if text and not text.startswith("[BLOCKED:")]


def _turns(connection: sqlite3.Connection) -> Iterator[_Step]:
    """Yield the memory calls of each turn as one change, since agents often remove two entries and add their merger."""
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
            if name is None or not result or (identity := _call_key(call_id, arguments, result)) in done:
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


def _call_key(call_id: str | None, arguments: Mapping[str, Any], result: Mapping[str, Any]) -> str:
    """Return a key that is the same for the copies that compactions and branches make, with long arguments cut."""
    starts = [str(value)[:100] for operation in _operations(arguments) for value in operation.values()]
    return repr((call_id, starts, result.get("success")))


def _request(connection: sqlite3.Connection, row_id: int | None) -> str | None:
    text = split_summaries(content_text(Tables(connection).content(row_id)))[1] if row_id else ""
    return " ".join(part.text for part in user_parts(text) if part.origin == "user") or None
