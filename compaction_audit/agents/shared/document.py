"""A settings file as a tree of entries with their places, and edits that keep its comments, order and line ends."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Key = tuple[str, ...]
Syntax = Literal["yaml", "json", "toml"]

DEPTH = 4
"""No setting lies deeper, so deeper values get no entries."""


@dataclass
class Entry:
    """A key and its value. The offsets count characters of the document's text."""

    name: str
    value: Any
    line: int
    start: int
    key_end: int
    value_start: int
    end: int
    children: dict[str, Entry] = field(default_factory=dict)
    braced: bool = False
    """A mapping written as `{...}`."""
    overrides: Entry | None = None
    """An earlier entry with the same key, which this one overrides."""


@dataclass(frozen=True)
class Document:
    """The text of a settings file and its parsed entries."""

    text: str
    syntax: Syntax
    root: Entry

    def get(self, key: Key) -> Entry | None:
        entry, rest = self.nearest(key)
        return None if rest else entry

    def value(self, *key: str) -> Any:
        entry = self.get(key)
        return entry.value if entry else None

    def nearest(self, key: Key) -> tuple[Entry, Key]:
        """Return the deepest entry on the way to `key`, and the part of the key that is missing."""
        entry = self.root
        while key and key[0] in entry.children:
            entry, key = entry.children[key[0]], key[1:]
        return entry, key

    def children(self, key: Key) -> dict[str, Entry]:
        entry = self.get(key)
        return entry.children if entry else {}

    def walk(self, key: Key = ()) -> Iterator[tuple[Key, Entry]]:
        """Yield every entry under `key` with its full key, parents first."""
        for name, entry in self.children(key).items():
            yield (*key, name), entry
            yield from self.walk((*key, name))

    def source(self, entry: Entry) -> str:
        """Return the entry's value as it is written in the file."""
        return self.text[entry.value_start : entry.end]


@dataclass(frozen=True)
class Set:
    """An edit that gives a key a value, adding the key if it is absent."""

    key: Key
    value: Any


@dataclass(frozen=True)
class Rename:
    """An edit that changes the last part of a key."""

    key: Key
    name: str


@dataclass(frozen=True)
class Remove:
    """An edit that comments a key out, or deletes it where it stands in braces."""

    key: Key
    overridden: bool = False
    """Remove the earlier duplicate of the key, and keep the one that counts."""


Edit = Set | Rename | Remove


def root_entry(value: Any, start: int, end: int, *, braced: bool = False) -> Entry:
    return Entry("", value, 1, start, start, start, end, braced=braced)


def dotted(key: Key) -> str:
    return ".".join(key)


def edited(document: Document, edit: Edit) -> str:
    """Return the text after the edit, or the unchanged text where the edit cannot be made."""
    entry, missing = document.nearest(edit.key)
    if isinstance(edit, Set):
        return _insert(document, entry, missing, edit.value) if missing else _replace(document, entry, edit.value)
    if missing:
        return document.text
    if isinstance(edit, Rename):
        return _splice(document.text, entry.start, entry.key_end, _key(document, edit.name))
    target = entry.overrides if edit.overridden else entry
    parent, _ = document.nearest(edit.key[:-1])
    if target is None:
        return document.text
    return _cut(document.text, target) if parent.braced else _comment_out(document.text, target)


def literal(value: Any) -> str:
    """Return a value in a spelling that YAML, JSON and TOML all read."""
    return json.dumps(value, ensure_ascii=False)


def _key(document: Document, name: str) -> str:
    return name if document.syntax != "json" and re.fullmatch(r"[A-Za-z_][\w-]*", name) else literal(name)


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1 or int(text.startswith("\ufeff"))


def _indent(text: str, position: int) -> str:
    return text[_line_start(text, position) : position]


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _replace(document: Document, entry: Entry, value: Any) -> str:
    text = document.text
    on_its_line = entry.value_start < entry.end and "\n" not in text[entry.key_end : entry.value_start]
    if on_its_line or document.syntax == "toml":
        return _splice(text, entry.value_start, entry.end, literal(value))
    return _splice(text, entry.key_end, entry.end, f": {literal(value)}")


def _cut(text: str, entry: Entry) -> str:
    """Delete an entry and its comma from a mapping in braces."""
    if comma := re.compile(r"\s*,\s*").match(text, entry.end):
        return _splice(text, entry.start, comma.end(), "")
    return text[: entry.start].rstrip().removesuffix(",") + text[entry.end :]


def _comment_out(text: str, entry: Entry) -> str:
    start = _line_start(text, entry.start)
    lines = re.sub(r"(?m)^([ \t]*)(?=[^#\s])", r"\1# ", text[start : entry.end])
    return _splice(text, start, entry.end, lines)


def _insert(document: Document, parent: Entry, missing: Key, value: Any) -> str:
    """Add the `missing` part of a key under `parent`."""
    text, newline = document.text, _newline(document.text)
    if document.syntax == "toml":
        if parent is not document.root or len(missing) > 1:
            return text
        start = _line_start(text, 0)
        return _splice(text, start, start, f"{_key(document, missing[0])} = {literal(value)}{newline}")
    if parent.braced:
        return _insert_in_braces(document, parent, missing, value)
    if parent is document.root:
        return _append(document, missing, value)
    if parent.children:
        indent = _indent(text, max(child.start for child in parent.children.values()))
    elif parent.value is None:
        indent = _indent(text, parent.start) + "  "
        text = _splice(text, parent.value_start, parent.end, "")
    else:
        return text
    if "\n" not in text[parent.key_end :]:
        text += newline
    below = text.index("\n", parent.key_end) + 1
    return _splice(text, below, below, _block(document, missing, value, indent))


def _append(document: Document, missing: Key, value: Any) -> str:
    """Add a new top-level key to a YAML file."""
    text = document.text
    last = max((child.start for child in document.root.children.values()), default=None)
    block = _block(document, missing, value, "" if last is None else _indent(text, last))
    is_closed = re.search(r"(?m)^\.\.\.", text)
    if last is not None and (is_closed or not text.endswith("\n")):
        # Appending would put the last line in the patch, and it may hold a key.
        start = _line_start(text, last)
        return _splice(text, start, start, block)
    return text + ("" if text.endswith("\n") or not text else _newline(text)) + block


def _block(document: Document, key: Key, value: Any, indent: str) -> str:
    """Return the nested YAML lines that set `key` to `value`."""
    lines = [f"{indent}{'  ' * depth}{_key(document, name)}:" for depth, name in enumerate(key)]
    lines[-1] += f" {literal(value)}"
    return "".join(line + _newline(document.text) for line in lines)


def _insert_in_braces(document: Document, parent: Entry, missing: Key, value: Any) -> str:
    for name in reversed(missing[1:]):
        value = {name: value}
    text, pair = document.text, f"{_key(document, missing[0])}: {literal(value)}"
    if not parent.children:
        return _splice(text, parent.end - 1, parent.end - 1, pair)
    first = min(child.start for child in parent.children.values())
    indent = _indent(text, first)
    return _splice(text, first, first, f"{pair}, " if indent.strip() else f"{pair},{_newline(text)}{indent}")
