"""Hooks that are commands in a JSON settings file, in the form that Claude Code, Codex and Gemini CLI share."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from compaction_audit.agents.shared.hooks import PROGRAM, Change, Hook, Scope, current_text, original_text

_IF_INSTALLED = f"command -v {PROGRAM} >/dev/null 2>&1 && "


class SettingsHook(Hook):
    """One entry under `hooks` for each of its events. All run the same command."""

    user_file: str
    """Relative to `home`."""
    project_files: ClassVar[Mapping[Scope, str]]
    ticks_a_second = 1
    """The unit of its timeouts."""

    def places(self, scope: Scope) -> dict[str | None, Path]:
        if scope == "user":
            return {None: self.home().absolute() / self.user_file}
        return {None: self.project_folder(scope) / self.project_files[scope]}

    def entries(self, command: Sequence[str], seconds: float) -> dict[str, list[dict[str, Any]]]:
        """Return the value of `hooks` in a file that holds ours alone."""
        handler = {"type": "command", "command": for_the_shell(command)}
        timeout = math.ceil(seconds) * self.ticks_a_second
        return {event: [{"hooks": [handler | {"timeout": timeout}]}] for event in self.events}

    def install(self, place: Path, command: Sequence[str], seconds: float) -> list[Change]:
        from compaction_audit.agents.shared.hook_entries import with_groups

        before = current_text(place)
        after = with_groups(before, {event: group for event, [group] in self.entries(command, seconds).items()}, place)
        if after == before:
            return []
        shown = [*_removals(before, place), f"add to hooks: {', '.join(self.events)}\n+ {for_the_shell(command)}"]
        return [Change(place, before, after, "\n".join(shown), _without_hook(before, place), is_undoable=True)]

    def uninstall(self, place: Path) -> list[Change]:
        before = current_text(place)
        if not (shown := _removals(before, place)):
            return []
        after = _without_hook(before, place)
        shown += ["remove the file, which holds nothing else"] if after is None else []
        return [Change(place, before, after, "\n".join(shown))]

    def installed(self, place: Path) -> list[str] | None:
        from compaction_audit.agents.shared.hook_entries import our_commands

        return next((from_the_shell(line) for _, line in our_commands(current_text(place), place)), None)

    def is_complete(self, place: Path, command: Sequence[str], seconds: float) -> bool:
        """Whether each event runs a command of ours. An entry that was written by hand counts."""
        from compaction_audit.agents.shared.hook_entries import our_commands

        return self.events.keys() <= dict(our_commands(current_text(place), place)).keys()

    def settings(self, place: Path) -> dict[str, Any]:
        from compaction_audit.agents.shared.hook_entries import settings_in

        return settings_in(current_text(place), place)


def _removals(text: str | None, path: Path) -> list[str]:
    from compaction_audit.agents.shared.hook_entries import our_commands

    events: dict[str, list[str]] = {}
    for event, command in our_commands(text, path):
        events.setdefault(command, []).append(event)
    return [f"remove from hooks: {', '.join(names)}\n- {command}" for command, names in events.items()]


def _without_hook(text: str | None, path: Path) -> str | None:
    from compaction_audit.agents.shared.hook_entries import with_groups

    return with_groups(text and original_text(path, text), {}, path)


def for_the_shell(command: Sequence[str], *, worst: int = 1) -> str:
    """Return a command line that ends with no status above `worst`, and for a team, does nothing without our program.

    Status 1 is a warning. An agent blocks on 2, and Gemini CLI also on the shell's 127 for a program that is gone.
    """
    if command[0] == PROGRAM:
        return f"{_IF_INSTALLED}{shlex.join(command)} || exit 0"
    if os.name == "nt":  # Forward slashes work in cmd and in Git Bash. PowerShell 5 has no `||`.
        from subprocess import list2cmdline

        return list2cmdline([command[0].replace("\\", "/"), *command[1:]])
    return f"{shlex.join(command)} || exit {worst}"


def from_the_shell(line: str) -> list[str]:
    """Return the command in such a line."""
    line = line.removeprefix(_IF_INSTALLED).removesuffix(" || exit 0").removesuffix(" || exit 1")
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
