"""A tool call, read the same way for every agent. The guard uses this, so it imports nothing heavy."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from compaction_audit.checks.shell import Command, commands_in, within

_SHELL_TOOL = re.compile(r"bash|shell|terminal|command|(?<![a-z])(?:sh|zsh|exec|execute|run|cmd|monitor)(?![a-z])")
_WRITING_TOOL = re.compile(r"write|edit|patch|replace|(?:create|delete|remove|append|save)_?file")
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "target_file", "filename", "file")
_FOLDER_KEYS = ("workdir", "dir_path", "cwd")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)


class Call:
    """A call of a tool, or with no `tool`, a reply. Each part is worked out on first use."""

    def __init__(self, tool: str | None, arguments: Mapping[str, Any], folder: Path | None = None) -> None:
        self.tool = tool
        self.arguments = arguments
        self.folder = folder
        """Where it is about to run. For a call in a log it is None, since the disk has changed since."""
        self.script = _script_of(tool, arguments) if tool else None
        """The command line, where this is a call of a shell."""

    @cached_property
    def text(self) -> str:
        """What a probe's patterns are matched against."""
        return "\n".join(_values(self.arguments)) if self.script is None else self.script

    @cached_property
    def commands(self) -> list[Command]:
        return list(commands_in(self.script)) if self.script else []

    @cached_property
    def changed_paths(self) -> list[str]:
        if self.script is not None:
            patched = _PATCHED_FILE.findall(self.script) if "apply_patch" in self.script else []
            return [*(path for command in self.commands for path in command.changed_paths()), *patched]
        if self.tool is None or not _is_named(_WRITING_TOOL, self.tool) or self.arguments.get("command") == "view":
            return []
        named = [path for key in _PATH_KEYS if isinstance(path := self.arguments.get(key), str)]
        return named or _PATCHED_FILE.findall(self.text)

    def may_hold(self, word: str) -> bool:
        """Whether its script could hold this word. In a log, looking is far cheaper than parsing."""
        return self.script is not None and (self.folder is not None or word in self.script)

    def locate(self, path: str) -> Path | None:
        """Return where one of its paths lies on the disk, if it is about to run."""
        if self.folder is None:
            return None
        start = next((value for key in _FOLDER_KEYS if isinstance(value := self.arguments.get(key), str)), "")
        path = re.sub(r"^\$(?:HOME\b|\{HOME\})", "~", within(start, path))
        return Path(os.path.normpath(self.folder / os.path.expanduser(path)))  # noqa: PTH111 (pathlib raises on `~x`)


def repository_of(folder: Path) -> Path | None:
    """Return the root of the git repository that holds a folder."""
    return next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), None)


def branch_in(folder: Path) -> str | None:
    """Return the branch that is checked out there. Reading git's files is far quicker than asking git."""
    if (root := repository_of(folder)) is None:
        return None
    try:
        git = root / ".git"
        if git.is_file():  # A worktree or a submodule.
            git = root / git.read_text(encoding="utf-8").removeprefix("gitdir:").strip()
        return (git / "HEAD").read_text(encoding="utf-8").partition("refs/heads/")[2].strip() or None
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=1024)
def _is_named(pattern: re.Pattern[str], tool: str) -> bool:
    return pattern.search(tool.casefold()) is not None


def may_be_shell(tool: str) -> bool:
    """Whether a tool is named like a shell. A call of it is one if it has a command line."""
    return _is_named(_SHELL_TOOL, tool)


def _script_of(tool: str, arguments: Mapping[str, Any]) -> str | None:
    if not may_be_shell(tool):
        return None
    script = arguments.get("command", arguments.get("cmd"))
    if isinstance(script, list):
        return shlex.join(map(str, script))
    return script if isinstance(script, str) else None


def _values(value: Any, key: str = "") -> Iterator[str]:
    """Yield a call's argument values. A number or a switch means nothing alone, so it comes as `name: value`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _values(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _values(item, key)
    else:
        yield f"{key}: {json.dumps(value, default=str)}"
