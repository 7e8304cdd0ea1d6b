"""Our entries under `hooks` in a JSON settings file, added and removed without touching anything else."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compaction_audit.agents.shared.document import Document, Entry, Remove, edited
from compaction_audit.agents.shared.syntax import parse
from compaction_audit.core.errors import InputError

Group = dict[str, Any]

_OURS = re.compile(r"""(?:audit-compaction(?:\.exe)?|compaction_audit)['"]? hook (?!(?:un)?install\b)\w""")


def settings_in(text: str | None, path: Path) -> dict[str, Any]:
    return dict(_document(text, path).root.value)


def our_commands(text: str | None, path: Path) -> list[tuple[str, str]]:
    """Return each event that runs a command of ours, with the command."""
    return [
        (event, handler["command"])
        for event, groups in _events(_document(text, path), path).items()
        for group in (groups if isinstance(groups, list) else ())
        for handler in filter(_is_ours, _handlers(group))
    ]


def with_groups(text: str | None, wanted: Mapping[str, Group], path: Path) -> str | None:
    """Return the text in which these groups, by event, are our only ones. Raises InputError if more would change."""
    for event in dict.fromkeys([*wanted, *dict(our_commands(text, path))]):
        document, key = _document(text, path), ("hooks", event)
        if (entry := document.get(key)) and not isinstance(entry.value, list):
            raise InputError(f"`hooks.{event}` has to be a list", path=path, line=entry.line, hint="mend or remove it")
        before = entry.value if entry else []
        groups = _regrouped(before, wanted.get(event))
        if groups == before:
            continue
        if groups[:-1] == before:
            text = _with_last(document, key, groups[-1])
        elif groups and entry:
            value = _laid_out(groups, document.text, _margin(document.text, entry.start))
            text = document.text[: entry.value_start] + value + document.text[entry.end :]
        else:
            text = edited(document, Remove(key[:1] if len(document.children(key[:1])) == 1 else key))
        after = _document(text, path)
        if (after.value(*key) or []) != groups or _all_but(event, after) != _all_but(event, document):
            hint = "check that no key is set twice, or edit it by hand as docs/repair.md shows"
            raise InputError("this file cannot be changed without touching other settings", path=path, hint=hint)
    return text


def _document(text: str | None, path: Path) -> Document:
    return parse(text if text and text.strip("\ufeff \t\r\n") else "{}\n", "json", path)


def _events(document: Document, path: Path) -> dict[str, Any]:
    if (entry := document.get(("hooks",))) and not isinstance(entry.value, dict):
        raise InputError("`hooks` has to be an object", path=path, line=entry.line, hint="mend or remove it")
    return document.value("hooks") or {}


def _handlers(group: Any) -> list[Any]:
    return group["hooks"] if isinstance(group, dict) and isinstance(group.get("hooks"), list) else []


def _is_ours(handler: Any) -> bool:
    return isinstance(handler, dict) and bool(_OURS.search(str(handler.get("command"))))


def _regrouped(groups: list[Any], ours: Group | None) -> list[Any]:
    """Return the groups with ours in its old place, else last: Codex remembers trusted hooks by their place."""
    kept = []
    for group in groups:
        others = [handler for handler in _handlers(group) if not _is_ours(handler)]
        if others or not _handlers(group):
            kept.append(group | {"hooks": others} if others else group)
        elif ours:
            kept.append(ours)
            ours = None
    return [*kept, ours] if ours else kept


def _with_last(document: Document, key: tuple[str, ...], group: Group) -> str:
    entry, missing = document.nearest(key)
    value: Any = [group]
    for name in reversed(missing):
        value = {name: value}
    return _appended(document.text, entry, value)


def _appended(text: str, container: Entry, items: Any) -> str:
    inside = text[: container.end - 1].rstrip()
    laid_out = _laid_out(items, text, _margin(text, container.start))[1:]
    if not container.value:
        return inside + laid_out + text[container.end :]
    return f"{inside},{laid_out[:-1].rstrip()}{text[len(inside) :]}"


def _laid_out(value: Any, text: str, margin: str) -> str:
    """Return a value as JSON, with the file's own indentation and line ends."""
    step = re.search(r"\n([ \t]+)", text)
    newline = "\r\n" if "\r\n" in text else "\n"
    return json.dumps(value, indent=step[1] if step else 2, ensure_ascii=False).replace("\n", newline + margin)


def _margin(text: str, position: int) -> str:
    row = text[text.rfind("\n", 0, position) + 1 : position]
    return row[: len(row) - len(row.lstrip(" \t"))]


def _all_but(event: str, document: Document) -> Any:
    events = {name: groups for name, groups in (document.value("hooks") or {}).items() if name != event}
    return document.root.value | {"hooks": events}
