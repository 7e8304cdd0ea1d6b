"""Our plugin in a Hermes profile: its three files, and its name under `plugins.enabled`."""

from __future__ import annotations

import json
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from compaction_audit._version import __version__
from compaction_audit.errors import InputError
from compaction_audit.lint.document import Document
from compaction_audit.lint.editing import Set, edited
from compaction_audit.lint.syntax import parse
from compaction_audit.readers.hermes.home import DEFAULT_PROFILE
from compaction_audit.repair import hermes_plugin
from compaction_audit.repair.hermes_home import default_home
from compaction_audit.repair.install.change import Change, current_text, original_text

NAME = "compaction-audit"

_FILES = ("__init__.py", "plugin.yaml", "settings.json")
_MANIFEST = f"""\
name: {NAME}
version: "{__version__}"
description: Puts the user's own lines back after each compaction.
provides_hooks: [pre_api_request, post_api_request]
"""
_ROW = re.compile(rf"""\r?\n[ \t]*-[ \t]+["']?{NAME}["']?[ \t]*(?=\r?\n|\Z)""")


def profile_folder(profile: str | None) -> Path:
    """The named profile, else the one that `hermes` would run."""
    home = default_home()
    root = home.parent.parent if home.parent.name == "profiles" else home
    name = profile or (home.name if home != root else (current_text(root / "active_profile") or "").strip())
    if name in ("", DEFAULT_PROFILE):
        return root
    if not (root / "profiles" / name).is_dir():
        raise InputError(f"there is no profile named {name!r}", path=root, hint="`hermes profile list` shows them")
    return root / "profiles" / name


def install(profile: Path, command: Sequence[str], seconds: float) -> list[Change]:
    settings = {"version": hermes_plugin.SETTINGS_VERSION, "command": list(command), "seconds": seconds}
    contents = (
        (Path(hermes_plugin.__file__).read_text(encoding="utf-8"), "the plugin, which needs no package"),
        (_MANIFEST, "its manifest"),
        (json.dumps(settings, indent=2) + "\n", f"the command that it runs:\n+ {shlex.join(command)}"),
    )
    changes = [
        Change(path, current_text(path), text, f"write {what}")
        for path, (text, what) in zip(_plugin_files(profile), contents, strict=True)
    ]
    path = profile / "config.yaml"
    before = current_text(path)
    after, shown = before or "", []
    if NAME not in _listed(after, "enabled", path):
        after = _relisted(after, "enabled", path, present=True)
        shown.append(f"add to plugins.enabled:\n+ {NAME}")
    if NAME in _listed(after, "disabled", path):
        after = _relisted(after, "disabled", path, present=False)
        shown.append(f"remove from plugins.disabled:\n- {NAME}")
    changes.append(Change(path, before, after, "\n".join(shown), before, is_undoable=True))
    return [change for change in changes if change.before != change.after]


def uninstall(profile: Path) -> list[Change]:
    """The receipts stay, so that audits go on crediting what the plugin delivered."""
    path, changes = profile / "config.yaml", []
    before = current_text(path)
    if before and NAME in _listed(before, "enabled", path):
        after = original_text(path, before)
        if after and NAME in _listed(after, "enabled", path):
            after = _relisted(after, "enabled", path, present=False)
        changes.append(Change(path, before, after, f"remove from plugins.enabled:\n- {NAME}"))
    files = [(file, current_text(file)) for file in _plugin_files(profile)]
    return changes + [Change(file, text, None, "remove the file") for file, text in files if text is not None]


def remove_empty_folder(profile: Path) -> None:
    folder = profile / "plugins" / NAME
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


def _plugin_files(profile: Path) -> list[Path]:
    return [profile / "plugins" / NAME / name for name in _FILES]


def _listed(text: str, name: str, path: Path) -> list[Any]:
    document = parse(text, "yaml", path)
    for key, kind, what in ((("plugins",), dict, "a mapping"), (("plugins", name), list, "a list")):
        if (entry := document.get(key)) and not isinstance(entry.value, kind | None):
            raise InputError(
                f"`{'.'.join(key)}` has to be {what}", path=path, line=entry.line, hint="mend or remove it"
            )
    return document.value("plugins", name) or []


def _relisted(text: str, name: str, path: Path, *, present: bool) -> str:
    """The text with our name in or out of one list. A list with an item a row keeps that form, and its comments."""
    document, key = parse(text, "yaml", path), ("plugins", name)
    names = [other for other in _listed(text, name, path) if other != NAME] + ([NAME] if present else [])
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
        return bool(parse(text, "yaml", path).root.value == expected)
    except InputError:
        return False
