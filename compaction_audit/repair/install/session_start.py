"""Our entry under `hooks.SessionStart`, in Claude Code's `settings.json` or Codex's `hooks.json`."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from compaction_audit.errors import InputError
from compaction_audit.lint.document import Document, Entry
from compaction_audit.lint.editing import Remove, edited
from compaction_audit.lint.syntax import parse
from compaction_audit.repair.install.change import Change, current_text, original_text

_KEY = ("hooks", "SessionStart")
_OURS = re.compile(r"""(?:audit-compaction(?:\.exe)?|compaction_audit)['"]? hook (?:claude-code|codex)\b""")


def settings_file(agent: str, *, project: bool) -> Path:
    is_codex = agent == "codex"
    folder = ".codex" if is_codex else ".claude"
    if project:
        # The command is a path on this machine, so it goes in the file that Claude Code does not commit.
        return Path.cwd() / folder / ("hooks.json" if is_codex else "settings.local.json")
    home = Path(os.environ.get("CODEX_HOME" if is_codex else "CLAUDE_CONFIG_DIR") or Path.home() / folder)
    return home.expanduser().absolute() / ("hooks.json" if is_codex else "settings.json")


def install(path: Path, command: Sequence[str], seconds: float) -> list[Change]:
    handler = {"type": "command", "command": _for_the_shell(command), "timeout": math.ceil(seconds)}
    group = {"matcher": "compact", "hooks": [handler]}
    before = current_text(path)
    groups = _groups(_document(before, path), path)
    if group in groups and len(_our_commands(groups)) == 1:
        return []
    bare = _without_hook(before, path)
    document = _document(bare, path)
    after = _with_group(document, group)
    _check(after, document, [*_groups(document, path), group], path)
    shown = [
        *_removals(groups),
        "add to hooks.SessionStart:",
        indent(json.dumps(group, indent=2, ensure_ascii=False), "+ "),
    ]
    return [Change(path, before, after, "\n".join(shown), bare, is_undoable=True)]


def uninstall(path: Path) -> list[Change]:
    before = current_text(path)
    shown = _removals(_groups(_document(before, path), path))
    if not shown:
        return []
    after = _without_hook(before, path)
    shown += ["remove the file, which holds nothing else"] if after is None else []
    return [Change(path, before, after, "\n".join(shown))]


def _document(text: str | None, path: Path) -> Document:
    return parse(text if text and text.strip("\ufeff \t\r\n") else "{}\n", "json", path)


def _groups(document: Document, path: Path) -> list[Any]:
    for key, kind, name in ((_KEY[:1], dict, "an object"), (_KEY, list, "a list")):
        if (entry := document.get(key)) and not isinstance(entry.value, kind):
            raise InputError(
                f"`{'.'.join(key)}` has to be {name}", path=path, line=entry.line, hint="mend or remove it"
            )
    return document.value(*_KEY) or []


def _handlers(group: Any) -> list[Any]:
    return group["hooks"] if isinstance(group, dict) and isinstance(group.get("hooks"), list) else []


def _is_ours(handler: Any) -> bool:
    return isinstance(handler, dict) and bool(_OURS.search(str(handler.get("command"))))


def _our_commands(groups: list[Any]) -> list[str]:
    return [handler["command"] for group in groups for handler in _handlers(group) if _is_ours(handler)]


def _removals(groups: list[Any]) -> list[str]:
    return [f"remove from hooks.SessionStart:\n- {command}" for command in _our_commands(groups)]


def _without_hook(text: str | None, path: Path) -> str | None:
    text = text and original_text(path, text)
    document = _document(text, path)
    groups, entry = _groups(document, path), document.get(_KEY)
    if entry is None or not _our_commands(groups):
        return text
    kept = []
    for group in groups:
        others = [handler for handler in _handlers(group) if not _is_ours(handler)]
        if others or not _handlers(group):
            kept.append(group | {"hooks": others} if others else group)
    if kept:
        value = _laid_out(kept, document.text, _margin(document.text, entry.start))
        after = document.text[: entry.value_start] + value + document.text[entry.end :]
    else:
        is_alone = len(document.children(_KEY[:1])) == 1
        after = edited(document, Remove(_KEY[:1] if is_alone else _KEY))
    _check(after, document, kept, path)
    return after


def _with_group(document: Document, group: dict[str, Any]) -> str:
    """Last in its list, since Codex remembers which hooks the user trusts by their place."""
    entry, missing = document.nearest(_KEY)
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
    """With the file's own indentation and line ends."""
    step = re.search(r"\n([ \t]+)", text)
    newline = "\r\n" if "\r\n" in text else "\n"
    return json.dumps(value, indent=step[1] if step else 2, ensure_ascii=False).replace("\n", newline + margin)


def _margin(text: str, position: int) -> str:
    row = text[text.rfind("\n", 0, position) + 1 : position]
    return row[: len(row) - len(row.lstrip(" \t"))]


def _check(text: str, before: Document, groups: list[Any], path: Path) -> None:
    after = _document(text, path)
    if _groups(after, path) != groups or _all_else(after) != _all_else(before):
        hint = "check that no key is set twice, or edit it by hand as docs/repair.md shows"
        raise InputError("this file cannot be changed without touching other settings", path=path, hint=hint)


def _all_else(document: Document) -> Any:
    events = {event: groups for event, groups in (document.value("hooks") or {}).items() if event != _KEY[1]}
    return document.root.value | {"hooks": events}


def _for_the_shell(command: Sequence[str]) -> str:
    if os.name == "nt":  # Forward slashes work in cmd and in Git Bash.
        return subprocess.list2cmdline([command[0].replace("\\", "/"), *command[1:]])
    return shlex.join(command)
