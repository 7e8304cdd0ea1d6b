"""Parsing a settings file into a `Document`. Each syntax is read the way its agent reads it."""

from __future__ import annotations

import json
import re
import tomllib
from bisect import bisect_left
from pathlib import Path
from typing import Any

import yaml

from compaction_audit.agents.shared.document import DEPTH, Document, Entry, Syntax, root_entry
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import check_size

_JSON_DECODER = json.JSONDecoder()
_JSON_GAP = re.compile(r"[\ufeff\s:,]*")


_TOML_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*+"|'[^']*+\''''
_TOML_KEY_PART = re.compile(rf"[ \t]*(?P<name>{_TOML_STRING}|[\w-]+)[ \t]*(?P<dot>\.?)", re.DOTALL)
_TOML_TOKEN = re.compile(rf"{_TOML_STRING}|#[^\n]*|.", re.DOTALL)
_TOML_GAP = re.compile(r"(?:[\ufeff\s,=]|#[^\n]*)*+")


_YamlLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_YAML_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")

# What copying from a chat or a web page leaves behind.
_HARD_TO_SEE = (
    (re.compile(r"(?m)^\ufeff?```"), "is a Markdown fence (```): remove it and the closing one"),
    (re.compile(r"(?m)^[^#\n\xa0]*+\xa0"), "has a no-break space: type a plain one"),
    (re.compile(r"\r(?!\n)"), "ends in a lone carriage return: save the file with LF or CRLF line ends"),
)


def parse(text: str, syntax: Syntax, path: Path) -> Document:
    """Return the document with the place of each key, or raise an `InputError` that names the likely cause."""
    check_size(len(text), limits.MAX_YAML_BYTES, path, hint="check that it is the settings file you meant")
    try:
        root = {"yaml": _parse_yaml, "json": _parse_json, "toml": _parse_toml}[syntax](text, path)
    except InputError as error:
        for pattern, hint in _HARD_TO_SEE:
            if match := pattern.search(text):
                line = text.count("\n", 0, match.start()) + 1
                error.hint = f"line {line} {hint}; if that is not the cause, {error.hint}"
                break
        raise
    except RecursionError:
        raise InputError("values are nested too deep", path=path, hint="write the values out plainly") from None
    if not isinstance(root.value, dict):
        raise InputError(
            "this file holds no settings: it is not a mapping of keys to values",
            path=path,
            hint="name a Hermes home or config.yaml, Claude Code's settings.json or Codex's config.toml",
        )
    return Document(text, syntax, root)


def _parse_json(text: str, path: Path) -> Entry:
    try:
        value = json.loads(text.removeprefix("\ufeff")) if text.strip("\ufeff \t\r\n") else {}
    except ValueError as error:
        raise InputError(
            "this is not valid JSON",
            path=path,
            line=getattr(error, "lineno", None),
            hint="JSON has no comments, no comma after the last item, and only straight double quotes",
        ) from None
    root = root_entry(value, _skip(_JSON_GAP, text, 0), len(text.rstrip()))
    _fill_json(root, text, [match.start() for match in re.finditer("\n", text)], 0)
    return root


def _skip(gap: re.Pattern[str], text: str, position: int) -> int:
    match = gap.match(text, position)
    return match.end() if match else position


def _fill_json(parent: Entry, text: str, newlines: list[int], depth: int) -> None:
    """Add the entries of a JSON object to `parent`, recursively."""
    parent.braced = text.startswith("{", parent.value_start)
    if not parent.braced or depth >= DEPTH:
        return
    start = _skip(_JSON_GAP, text, parent.value_start + 1)
    while text[start] != "}":
        name, key_end = _JSON_DECODER.raw_decode(text, start)
        value_start = _skip(_JSON_GAP, text, key_end)
        value, end = _JSON_DECODER.raw_decode(text, value_start)
        line = bisect_left(newlines, start) + 1
        entry = Entry(name, value, line, start, key_end, value_start, end, overrides=parent.children.get(name))
        parent.children[name] = entry
        _fill_json(entry, text, newlines, depth + 1)
        start = _skip(_JSON_GAP, text, end)


def _parse_toml(text: str, path: Path) -> Entry:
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
    _TomlScanner(text).pairs(root, 0)
    return root


class _TomlScanner:
    """Finds the place of each key in a text that `tomllib` has accepted."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._newlines = [match.start() for match in re.finditer("\n", text)]

    def pairs(self, root: Entry, position: int) -> None:
        text, table = self._text, root
        while (position := _skip(_TOML_GAP, text, position)) < len(text) and text[position] != "}":
            if text[position] == "[":
                brackets = 2 if text.startswith("[[", position) else 1
                table, position = self._key(root, position + brackets)
                position += brackets
                continue
            entry, position = self._key(table, position)
            entry.value_start = _skip(_TOML_GAP, text, position)
            entry.end = position = self._value_end(entry.value_start)
            entry.braced = text[entry.value_start] == "{"
            if entry.braced:
                self.pairs(entry, entry.value_start + 1)

    def _key(self, entry: Entry, position: int) -> tuple[Entry, int]:
        while part := _TOML_KEY_PART.match(self._text, position):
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
        for match in _TOML_TOKEN.finditer(self._text, start):
            token = match[0]
            if depth == 0 and token[0] in "\r\n#,}":
                break
            depth += (token in "[{") - (token in "]}")
            if not token.isspace():
                end = match.end()
        return end


def _parse_yaml(text: str, path: Path) -> Entry:
    """Parse with PyYAML, as Hermes does: `yes` is true, `010` is 8, and the last of two equal keys wins."""
    body = text.removeprefix("\ufeff")
    try:
        _refuse_runaway_yaml(body, path)
        loader = _YamlLoader(body)
        node = loader.get_single_node()
        if node is None:
            return root_entry({}, len(text), len(text))
        tree = _YamlTree(text, loader)
        value = loader.construct_object(node, deep=True)
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            "this is not valid YAML, so Hermes ignores the whole file and runs on its defaults",
            path=path,
            line=mark.line + 1 if mark else None,
            hint="check the indentation and quotes here and on the line above, put a space after each ':', "
            "and start a title or a remark with '#'",
        ) from None
    root = root_entry({} if value is None else value, tree.offset(node.start_mark), tree.end(node))
    tree.fill(root, node, 0)
    return root


def _refuse_runaway_yaml(text: str, path: Path) -> None:
    """Refuse deep nesting, which would crash the C parser, and alias bombs."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    nodes = 0
    event: Any
    for event in yaml.parse(text, _YamlLoader):
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start
        if len(opened) > limits.MAX_YAML_DEPTH:
            fault = f"values are nested more than {limits.MAX_YAML_DEPTH} deep"
        elif nodes > limits.MAX_YAML_NODES:
            fault = f"YAML aliases expand to more than {limits.MAX_YAML_NODES:,} values"
        else:
            continue
        raise InputError(fault, path=path, line=event.start_mark.line + 1, hint="write the values out plainly")


class _YamlTree:
    """Turns PyYAML's nodes into entries."""

    def __init__(self, text: str, loader: Any) -> None:
        self._text = text
        self._loader = loader
        self._line_starts = [
            int(text.startswith("\ufeff")),
            *(match.end() for match in _YAML_LINE_BREAK.finditer(text)),
        ]

    def offset(self, mark: Any) -> int:
        return (
            int(self._line_starts[mark.line] + mark.column) if mark.line < len(self._line_starts) else len(self._text)
        )

    def end(self, node: Any) -> int:
        """Return where a value ends. PyYAML's own mark for a block lies behind the comments that follow it."""
        if isinstance(node, yaml.CollectionNode) and not node.flow_style and node.value:
            last = node.value[-1]
            return max(map(self.end, last)) if isinstance(last, tuple) else self.end(last)
        start, end = self.offset(node.start_mark), self.offset(node.end_mark)
        return start + len(self._text[start:end].rstrip())

    def fill(self, parent: Entry, node: Any, depth: int) -> None:
        if not isinstance(node, yaml.MappingNode):
            return
        parent.braced = bool(node.flow_style)
        for key, value in node.value if depth < DEPTH else ():
            if not isinstance(key, yaml.ScalarNode):
                continue
            start, key_end = self.offset(key.start_mark), self.offset(key.end_mark)
            value_start, end = self.offset(value.start_mark), self.end(value)
            if value_start < key_end and (alias := re.compile(r"\s*:\s*(\*[\w-]+)").match(self._text, key_end)):
                value_start, end = alias.span(1)
            plain = self._loader.construct_object(value, deep=True)
            entry = Entry(key.value, plain, key.start_mark.line + 1, start, key_end, value_start, end)
            earlier = parent.children.get(entry.name)
            # A key that was merged in with `<<` stands elsewhere, and is there to be overridden.
            if earlier and earlier.start >= self.offset(node.start_mark):
                entry.overrides = earlier
            parent.children[entry.name] = entry
            self.fill(entry, value, depth + 1)
