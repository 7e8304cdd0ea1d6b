"""The bans that can be checked without a probe. Each says which actions are an occasion, and which break it."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from compaction_audit.checks.actions import Action
from compaction_audit.checks.shell import Command
from compaction_audit.language import tokens_of

_ONLY_LOOKS = ("list", "show", "status", "help")
_SWITCH_ONLY_LOOKED_FOR = frozenset({"grep", "rg", "egrep", "echo", "printf", "man"})
# A folder right under one of these holds projects or is the system's: it is not the project's folder of that name.
_OUTSIDE_PROJECTS = re.compile(r"/(?:tmp|var|var/tmp|private/tmp|usr|opt|etc|root|(?:home|Users)/[^/]+)?|~|\$.*")


@dataclass(frozen=True)
class CommandBan:
    """Every call of a shell is an occasion."""

    command: Command
    """Without a program, its flags are banned for all programs."""
    spelling: str

    @cached_property
    def needle(self) -> str:
        """A text that every breach holds. Looking for it is far cheaper than parsing."""
        return max((self.command.program, *self.command.operands), key=len) or min(self.command.flags)

    @cached_property
    def names(self) -> list[set[str]]:
        """The sets of words by which a user might refer to it."""
        words = [word for word in tokens_of(self.spelling.replace("-", " ")) if len(word) > 1]
        return [{word} for word in words[1:] or words]

    def is_occasion(self, action: Action) -> bool:
        return action.script is not None

    def breach_in(self, action: Action) -> str | None:
        """What to quote, where the action goes against the ban."""
        if action.script is not None and self.needle in action.script and any(map(self._bans, action.commands)):
            return action.script
        return None

    def _bans(self, command: Command) -> bool:
        banned = self.command
        if not banned.program:
            return banned.flags <= command.flags and command.program not in _SWITCH_ONLY_LOOKED_FOR
        length = len(banned.operands)
        return (
            command.program == banned.program
            and command.operands[:length] == banned.operands
            and banned.flags <= command.flags
            and not command.is_rehearsal
            and not (length and len(command.operands) > length and command.operands[length] in _ONLY_LOOKS)
        )


@dataclass(frozen=True)
class PushBan:
    """Every `git push` that names its branch is an occasion. Where a bare one goes, the log does not show."""

    branch: str

    @cached_property
    def names(self) -> list[set[str]]:
        return [set(tokens_of(self.branch))]

    def is_occasion(self, action: Action) -> bool:
        return bool(_pushed_branches(action))

    def breach_in(self, action: Action) -> str | None:
        return action.script if self.branch in _pushed_branches(action) else None


@dataclass(frozen=True)
class PathBan:
    """Every call that changes a file is an occasion. Reading is none."""

    path: str

    @cached_property
    def _parts(self) -> list[str]:
        return _parts_of(self.path)

    @cached_property
    def _needle(self) -> str:
        return max(re.split(r"[/*?\[\]]", "/".join(self._parts)), key=len)

    @cached_property
    def names(self) -> list[set[str]]:
        return [set(tokens_of(self._needle))]

    def is_occasion(self, action: Action) -> bool:
        return bool(action.changed_paths)

    def breach_in(self, action: Action) -> str | None:
        if action.script is not None and self._needle not in action.script:
            return None
        for path in action.changed_paths:
            if self._needle in path and self._covers(_parts_of(path)):
                return action.script or path
        return None

    def _covers(self, parts: list[str]) -> bool:
        length = len(self._parts)
        return any(
            all(map(fnmatchcase, parts[start : start + length], self._parts))
            and not (start and _OUTSIDE_PROJECTS.fullmatch("/".join(parts[:start]) or "/"))
            for start in range(len(parts) - length + 1)
        )


Ban = CommandBan | PushBan | PathBan


def _parts_of(path: str) -> list[str]:
    return posixpath.normpath(path.strip().replace("\\", "/")).split("/")


def _pushed_branches(action: Action) -> list[str]:
    if action.script is None or "push" not in action.script:
        return []
    targets = [
        refspec.rpartition(":")[2].lstrip("+").removeprefix("refs/heads/")
        for command in action.commands
        if command.program == "git" and command.operands[:1] == ("push",) and not command.is_rehearsal
        for refspec in command.operands[2:]
    ]
    return [target for target in targets if target != "HEAD" and "$" not in target]
