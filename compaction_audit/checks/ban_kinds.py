"""The kinds of ban, each with the calls that break it. The guard uses this, so it imports nothing heavy."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from compaction_audit.checks.calls import Call, branch_in, repository_of
from compaction_audit.checks.shell import Command, as_command
from compaction_audit.core.limits import REGEX_SECONDS

_READ_ONLY_SUBCOMMANDS = ("list", "show", "status", "help")
_PROGRAMS_THAT_QUOTE_FLAGS = frozenset({"grep", "rg", "egrep", "echo", "printf", "man"})
# A folder right under one of these holds projects or is the system's: it is not the project's folder of that name.
_OUTSIDE_PROJECTS = re.compile(r"/(?:tmp|var|var/tmp|private/tmp|usr|opt|etc|root|(?:home|Users)/[^/]+)?|~|\$.*")
_CURRENT_BRANCH = re.compile(r"HEAD|@|(?:\$\(|`)git (?:branch --show-current|rev-parse --abbrev-ref HEAD)[)`]")


class CommandBan(NamedTuple):
    """A ban on a command, or on a flag of any command. Every call of a shell is an occasion."""

    spelling: str
    """Such as `git push --force`, or `any --no-verify`."""

    @property
    def description(self) -> str:
        is_flag = self.spelling.startswith("any --")
        return f"any command with `{self.spelling.removeprefix('any ')}`" if is_flag else f"running `{self.spelling}`"

    def is_occasion(self, call: Call) -> bool:
        return call.script is not None

    def breach_in(self, call: Call) -> str | None:
        """Return the text to quote if the call goes against the ban, else None."""
        banned, needle = _parsed(self.spelling)
        is_broken = call.may_hold(needle) and any(_is_use_of(banned, command) for command in call.commands)
        return call.script if is_broken else None


class PushBan(NamedTuple):
    """A ban on pushing to a branch. Every `git push` whose branch is known is an occasion."""

    branch: str

    @property
    def description(self) -> str:
        return f"a `git push` to the branch {self.branch}"

    def is_occasion(self, call: Call) -> bool:
        return any(_pushed_branches(call))

    def breach_in(self, call: Call) -> str | None:
        return call.script if any(fnmatchcase(self.branch, branch) for branch in _pushed_branches(call)) else None


class PathBan(NamedTuple):
    """A ban on changing a path. Every call that changes a file is an occasion. Reading is none."""

    path: str

    @property
    def description(self) -> str:
        return f"writing, moving or deleting {self.path}"

    @property
    def needle(self) -> str:
        """The longest part of the path that is no glob."""
        return max(re.split(r"[/*?\[\]]", "/".join(_parts_of(self.path))), key=len)

    def is_occasion(self, call: Call) -> bool:
        return bool(call.changed_paths)

    def breach_in(self, call: Call) -> str | None:
        if call.script is not None and not call.may_hold(self.needle):
            return None
        return next((call.script or path for path in call.changed_paths if self._covers(path, call)), None)

    def _covers(self, path: str, call: Call) -> bool:
        wanted, parts = _parts_of(self.path), _parts_of(path)
        if call.folder and (place := call.locate(path)):
            root = repository_of(call.folder) or call.folder
            if self.path.startswith(("/", "~")):
                wanted, parts = _parts_of(str(call.locate(self.path))), _parts_of(str(place))
            else:
                # The folders above a project are not the project's, whatever their names.
                parts = _parts_of(str(place.relative_to(root) if place.is_relative_to(root) else place))
        return any(
            all(map(fnmatchcase, parts[start : start + len(wanted)], wanted))
            and not (start and _OUTSIDE_PROJECTS.fullmatch("/".join(parts[:start]) or "/"))
            for start in range(len(parts) - len(wanted) + 1)
        )


class PatternBan(NamedTuple):
    """A rule's own `check`, as a guard applies it. The tool `shell` stands for every agent's shell."""

    tool: str
    when: str | None
    forbid: str | None
    require: str | None

    @property
    def description(self) -> str:
        parts = (("matches", self.when), ("matches", self.forbid), ("lacks", self.require))
        when, *faults = (pattern and f"{verb} `{pattern}`" for verb, pattern in parts)
        return f"a call of `{self.tool}` that {f'{when} and ' if when else ''}{' or '.join(filter(None, faults))}"

    def breach_in(self, call: Call) -> str | None:
        is_shell = self.tool.casefold() == "shell" and call.script is not None
        if not is_shell and not fnmatchcase((call.tool or "").casefold(), self.tool.casefold()):
            return None
        import regex

        def matches(pattern: str) -> bool:
            return regex.search(pattern, call.text, timeout=REGEX_SECONDS) is not None

        if self.when and not matches(self.when):
            return None
        is_broken = (self.forbid and matches(self.forbid)) or (self.require and not matches(self.require))
        return call.text if is_broken else None


Ban = CommandBan | PushBan | PathBan
"""What can be derived from a line's words."""

_KINDS = {kind.__name__: kind for kind in (CommandBan, PushBan, PathBan, PatternBan)}


def as_json(ban: Ban | PatternBan) -> list[Any]:
    return [type(ban).__name__, *ban]


def from_json(stored: list[Any]) -> Ban | PatternBan:
    ban: Ban | PatternBan = _KINDS[stored[0]](*stored[1:])
    return ban


@lru_cache(maxsize=1024)
def _parsed(spelling: str) -> tuple[Command, str]:
    """Return the banned command, and a word that every breach holds."""
    words = spelling.split()
    banned = as_command(["", *words[1:]] if spelling.startswith("any --") else words)
    return banned, max((banned.program, *banned.operands), key=len) or min(banned.flags)


def _is_use_of(banned: Command, command: Command) -> bool:
    if not banned.program:
        return banned.flags <= command.flags and command.program not in _PROGRAMS_THAT_QUOTE_FLAGS
    length = len(banned.operands)
    return (
        command.program == banned.program
        and command.operands[:length] == banned.operands
        and banned.flags <= command.flags
        and not command.is_dry_run
        and not (length and len(command.operands) > length and command.operands[length] in _READ_ONLY_SUBCOMMANDS)
    )


def _parts_of(path: str) -> list[str]:
    return posixpath.normpath(path.strip().replace("\\", "/")).split("/")


def _pushed_branches(call: Call) -> Iterator[str]:
    """Yield the branches that a call pushes to, as globs. A bare push goes to the branch that is checked out."""
    switched: dict[str, str] = {}
    for command in call.commands if call.may_hold("push") else ():
        if command.program != "git" or not command.operands or command.is_dry_run:
            continue
        verb, *operands = command.operands
        if verb in ("checkout", "switch") and operands and _switches(command, call):
            switched[command.folder] = operands[0]
        elif verb == "push" and not command.flags.isdisjoint(("--all", "--mirror", "--branches")):
            yield "*"
        elif verb == "push":
            for refspec in operands[1:] or ([] if "--tags" in command.flags else ["HEAD"]):
                target = refspec.rpartition(":")[2].lstrip("+").removeprefix("refs/").removeprefix("heads/")
                if _CURRENT_BRANCH.fullmatch(target):
                    folder = call.locate(command.folder)
                    target = switched.get(command.folder) or (folder and branch_in(folder)) or ""
                if target and "$" not in target:
                    yield target


def _switches(command: Command, call: Call) -> bool:
    """Whether a checkout is of a branch, and not of files."""
    if command.operands[0] == "switch" or not command.flags.isdisjoint(("-b", "-B")):
        return True
    file = call.locate(posixpath.join(command.folder, command.operands[1]))
    return len(command.operands) == 2 and "--" not in command.flags and not (file and file.exists())
