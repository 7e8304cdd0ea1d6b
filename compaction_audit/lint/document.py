"""A settings file as a tree of entries that know where they stand in its text."""

from __future__ import annotations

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
    """An earlier entry with the same key, which no longer counts."""


@dataclass(frozen=True)
class Document:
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
        """The deepest entry on the way to `key`, and the part of the way that is missing."""
        entry = self.root
        while key and key[0] in entry.children:
            entry, key = entry.children[key[0]], key[1:]
        return entry, key

    def children(self, key: Key) -> dict[str, Entry]:
        entry = self.get(key)
        return entry.children if entry else {}

    def walk(self, key: Key = ()) -> Iterator[tuple[Key, Entry]]:
        for name, entry in self.children(key).items():
            yield (*key, name), entry
            yield from self.walk((*key, name))

    def source(self, entry: Entry) -> str:
        return self.text[entry.value_start : entry.end]


def root_entry(value: Any, start: int, end: int, *, braced: bool = False) -> Entry:
    return Entry("", value, 1, start, start, start, end, braced=braced)


def dotted(key: Key) -> str:
    return ".".join(key)
