"""Our plugin's name in the lists `plugins.enabled` and `plugins.disabled` of a Hermes config."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from compaction_audit.agents.hermes.hook import NAME
from compaction_audit.agents.shared.document import Document, Set, edited
from compaction_audit.agents.shared.syntax import parse
from compaction_audit.core.errors import InputError

_ROW = re.compile(rf"""\r?\n[ \t]*-[ \t]+["']?{NAME}["']?[ \t]*(?=\r?\n|\Z)""")


def _document(text: str, path: Path) -> Document:
    return parse(text, "yaml", path)


def listed(text: str, name: str, path: Path) -> list[Any]:
    document = _document(text, path)
    for key, kind, what in ((("plugins",), dict, "a mapping"), (("plugins", name), list, "a list")):
        if (entry := document.get(key)) and not isinstance(entry.value, kind | None):
            raise InputError(
                f"`{'.'.join(key)}` has to be {what}", path=path, line=entry.line, hint="mend or remove it"
            )
    return document.value("plugins", name) or []


def relisted(text: str, name: str, path: Path, *, present: bool) -> str:
    """Return the text with our name in or out of one list. A list in block form keeps that form, and its comments."""
    document, key = _document(text, path), ("plugins", name)
    names = [other for other in listed(text, name, path) if other != NAME] + ([NAME] if present else [])
    entry = document.get(key)
    if not entry or not names or not document.source(entry).startswith("-"):
        after = edited(document, Set(key, names))
    else:
        end = entry.end + len(re.split(r"[\r\n]", text[entry.end :], maxsplit=1)[0])
        rows = text[entry.key_end : end]
        if present:
            margin = text[text.rfind("\n", 0, entry.value_start) + 1 : entry.value_start]
            rows += ("\r\n" if "\r\n" in text else "\n") + f"{margin}- {NAME}"
        else:
            rows = _ROW.sub("", rows)
        after = text[: entry.key_end] + rows + text[end:]
    if not _differs_only_in(after, document, name, names, path):
        hint = f"{'add' if present else 'remove'} `{NAME}` under plugins.{name} by hand, and run this again"
        raise InputError("this file cannot be changed without touching other settings", path=path, hint=hint)
    return after


def _differs_only_in(text: str, before: Document, name: str, names: list[Any], path: Path) -> bool:
    expected = before.root.value | {"plugins": (before.value("plugins") or {}) | {name: names}}
    try:
        return bool(_document(text, path).root.value == expected)
    except InputError:
        return False
