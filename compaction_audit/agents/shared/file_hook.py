"""Hooks that are one file of our own, which an agent finds in one of its folders."""

from __future__ import annotations

import json
import re
import shlex
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from compaction_audit.agents.shared.hooks import Change, Event, Hook, Scope, current_text
from compaction_audit.core.errors import InputError

_FIRST_ROW = "// Written by `audit-compaction setup`, which also updates and removes it.\n"
_SETTINGS = re.compile(r"^const SETTINGS = (.*);\r?$", re.MULTILINE)


class FileHook(Hook):
    """The file is written whole, and removed whole."""

    file_name: str
    """Relative to `home`, or to `project_home` in a project."""
    project_home: str

    @abstractmethod
    def content(self, command: Sequence[str], seconds: float) -> str:
        """Return the text of the file."""

    def places(self, scope: Scope) -> dict[str | None, Path]:
        home = self.home().absolute() if scope == "user" else self.project_folder(scope) / self.project_home
        return {None: home / self.file_name}

    def install(self, place: Path, command: Sequence[str], seconds: float) -> list[Change]:
        before, after = current_text(place), self.content(command, seconds)
        if before and self.installed(place) is None:
            raise InputError("this file is not ours, so it is left as it is", path=place, hint="rename it")
        shown = f"write the hooks: {', '.join(self.events)}\n+ {shlex.join(command)}"
        return [] if after == (before or "").replace("\r\n", "\n") else [Change(place, before, after, shown)]

    def uninstall(self, place: Path) -> list[Change]:
        return [Change(place, current_text(place), None, "remove the file")] if self.installed(place) else []

    def clean_up(self, place: Path) -> None:
        with suppress(OSError):
            place.parent.rmdir()


class ScriptHook(FileHook):
    """A JavaScript file that needs no package: our settings, `ask.js`, and then the agent's own script."""

    script: Path

    def content(self, command: Sequence[str], seconds: float) -> str:
        settings = json.dumps({"command": list(command), "seconds": seconds})
        parts = (path.read_text(encoding="utf-8") for path in (Path(__file__).with_name("ask.js"), self.script))
        return "\n".join([f"{_FIRST_ROW}const SETTINGS = {settings};\n", *parts])

    def installed(self, place: Path) -> list[str] | None:
        found = _SETTINGS.search(current_text(place) or "")
        try:
            return list(json.loads(found[1])["command"]) if found else None
        except (ValueError, LookupError, TypeError):
            return None

    def reply(self, event: Event, answer: Event, warning: str | None = None) -> str:
        return json.dumps({"context": answer["context"]}, ensure_ascii=False)

    def denial(self, reason: str) -> Event:
        return {"denial": reason}
