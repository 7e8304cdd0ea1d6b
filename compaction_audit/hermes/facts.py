"""Reading a memory store: Hermes's files, or any Markdown, text or JSON list of facts."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.files import STDIN, StrPath, read_text, unreadable
from compaction_audit.hermes.archive import ZIP_ERRORS, Backup
from compaction_audit.hermes.selection import must_exist, select_profiles
from compaction_audit.language.sentences import BULLET, sentence_spans
from compaction_audit.readers.hermes.home import DEFAULT_PROFILE

FILES = {"memory": "MEMORY.md", "user": "USER.md"}
"""By the `target` of the memory tool."""
SEPARATOR = "\n§\n"

_SUFFIXES = (".md", ".markdown", ".txt", ".json", ".jsonl")
_TEXT_KEYS = ("text", "content", "memory", "fact", "value")
_HIDDEN = re.compile(r"\A---[ \t]*\n(?:[\w-]+:.*\n|[ \t].*\n)+---[ \t]*$|<!--(?s:.*?)-->", re.MULTILINE)
_NO_FACT = re.compile(r"\s*(?:#{1,6}\s|```|~~~|[\W_]*$)")
_WRAPPED_WIDTH = 60


@dataclass(frozen=True, slots=True)
class Entry:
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
    facts: list[Fact] = []
    for offset, row in _rows(entry.text, skip_headings=False):
        for start, end in sentence_spans(row, 0, len(row)):
            if re.search(r"\w", text := row[start:end].strip()):
                facts.append(Fact(text, entry, entry.line and entry.line + offset, leads=not facts))
    return facts


def read_store(path: StrPath, profile: str | None = None) -> list[Entry]:
    """The entries of a file, a folder of such files, a Hermes home or a backup zip."""
    if str(path) == STDIN:
        return parse_entries(read_text(path), "standard input", path)
    path = must_exist(path)
    if path.suffix.lower() == ".zip":
        return _read_backup(path, profile or DEFAULT_PROFILE)
    if not path.is_dir():
        if path.suffix.lower() == ".db":
            raise InputError("a database is no list of facts", path=path, hint="name it alone to follow its history")
        return parse_entries(read_text(path), path.name, path)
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
    return [entry for file in files if file.is_file() for entry in parse_entries(read_text(file), file.name, file)]


def read_hermes_files(folder: Path) -> list[Entry]:
    names = [name for name in FILES.values() if (folder / name).exists()]
    return [entry for name in names for entry in split_entries(read_text(folder / name), name)]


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
    return [entry for name, text in texts.items() for entry in split_entries(text.replace("\r\n", "\n"), name)]


def parse_entries(text: str, name: str, path: StrPath) -> list[Entry]:
    if re.search(r"^§[ \t]*$", text, re.MULTILINE):
        return split_entries(text, name)
    if name.lower().endswith((".json", ".jsonl")) or re.match(r'\s*(?:\[\s*["{\]]|\{\s*")', text):
        return _json_entries(text, name, path)
    text = _HIDDEN.sub(lambda match: "\n" * match[0].count("\n"), text)
    return [Entry(row, name, offset + 1) for offset, row in _rows(text, skip_headings=True)]


def split_entries(text: str, name: str) -> list[Entry]:
    """Hermes's own format: entries between lines that hold a section sign."""
    entries, line = [], 1
    for chunk in re.split(r"(?m)^§[ \t]*$", text):
        if chunk.strip():
            entries.append(Entry(chunk.strip(), name, line + chunk[: -len(chunk.lstrip())].count("\n")))
        line += chunk.count("\n")
    return entries


def _rows(text: str, *, skip_headings: bool) -> list[tuple[int, str]]:
    """Each list item or line with its 0-based line number. A wrapped one is joined up again."""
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
