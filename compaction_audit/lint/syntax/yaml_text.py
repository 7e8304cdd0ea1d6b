"""YAML through PyYAML, which Hermes uses: `yes` is true, `010` is 8, and the last of two equal keys wins."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.lint.document import DEPTH, Entry, root_entry

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


def parse_yaml(text: str, path: Path) -> Entry:
    body = text.removeprefix("\ufeff")
    try:
        _check_size(body, path)
        loader = _Loader(body)
        node = loader.get_single_node()
        if node is None:
            return root_entry({}, len(text), len(text))
        tree = _Tree(text, loader)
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


def _check_size(text: str, path: Path) -> None:
    """Refuse deep nesting, which would crash the C parser, and alias bombs."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    nodes = 0
    event: Any
    for event in yaml.parse(text, _Loader):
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


class _Tree:
    def __init__(self, text: str, loader: Any) -> None:
        self._text = text
        self._loader = loader
        self._line_starts = [int(text.startswith("\ufeff")), *(match.end() for match in _LINE_BREAK.finditer(text))]

    def offset(self, mark: Any) -> int:
        return (
            int(self._line_starts[mark.line] + mark.column) if mark.line < len(self._line_starts) else len(self._text)
        )

    def end(self, node: Any) -> int:
        """The parser's own mark for the end of a block lies behind the comments that follow it."""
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
