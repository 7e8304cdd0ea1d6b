"""TOML, with the place of each key. `tomllib` gives the values; the scan relies on its having accepted the text."""

from __future__ import annotations

import re
import tomllib
from bisect import bisect_left
from pathlib import Path
from typing import Any

from compaction_audit.errors import InputError
from compaction_audit.lint.document import Entry, root_entry

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*+"|'[^']*+\''''
_KEY_PART = re.compile(rf"[ \t]*(?P<name>{_STRING}|[\w-]+)[ \t]*(?P<dot>\.?)", re.DOTALL)
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|.", re.DOTALL)
_GAP = re.compile(r"(?:[\ufeff\s,=]|#[^\n]*)*+")


def parse_toml(text: str, path: Path) -> Entry:
    try:
        value = tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise InputError(
            "this is not valid TOML, so Codex cannot load it",
            path=path,
            line=int(line[1]) if line else None,
            hint="write `key = value` with text in straight quotes, true and false in lower case, and each key once",
        ) from None
    root = root_entry(value, 0, len(text))
    _Scanner(text).pairs(root, 0)
    return root


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newlines = [match.start() for match in re.finditer("\n", text)]

    def pairs(self, root: Entry, position: int) -> None:
        text, table = self._text, root
        while (position := self._skip(position)) < len(text) and text[position] != "}":
            if text[position] == "[":
                brackets = 2 if text.startswith("[[", position) else 1
                table, position = self._key(root, position + brackets)
                position += brackets
                continue
            entry, position = self._key(table, position)
            entry.value_start = self._skip(position)
            entry.end = position = self._value_end(entry.value_start)
            entry.braced = text[entry.value_start] == "{"
            if entry.braced:
                self.pairs(entry, entry.value_start + 1)

    def _skip(self, position: int) -> int:
        gap = _GAP.match(self._text, position)
        return gap.end() if gap else position

    def _key(self, entry: Entry, position: int) -> tuple[Entry, int]:
        while part := _KEY_PART.match(self._text, position):
            name = next(iter(tomllib.loads(f"{part['name']} = 0")))
            (start, end), position = part.span("name"), part.end()
            value: Any = entry.value.get(name) if isinstance(entry.value, dict) else None
            child = Entry(name, value, bisect_left(self._newlines, start) + 1, start, end, end, end)
            # What lies inside a list of tables has no single path, and gets no place in the tree.
            entry = child if value is None else entry.children.setdefault(name, child)
            if not part["dot"]:
                break
        return entry, position

    def _value_end(self, start: int) -> int:
        depth, end = 0, start
        for match in _TOKEN.finditer(self._text, start):
            token = match[0]
            if depth == 0 and token[0] in "\r\n#,}":
                break
            depth += (token in "[{") - (token in "]}")
            if not token.isspace():
                end = match.end()
        return end
