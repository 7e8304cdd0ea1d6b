"""Who may change what: rulings on the paths of a real diff."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import PurePosixPath

from compaction_audit.gate.rule_files import PROJECT_FILE
from compaction_audit.loop import package
from compaction_audit.loop.git import LINK, Change, Entry, Repo
from compaction_audit.loop.package import Settings
from compaction_audit.loop.records import PathRuling

_RECORDS = (package.STATE, package.ROUNDS)
_DIRECTION = (package.GOAL, package.LOOP, package.CORPUS, package.VARIANTS, "compaction-audit.toml")
_USUAL_PROBES = tuple(
    f"{folder}probes{ending}" for folder in ("", "goals/") for ending in ("", ".yaml", ".yml", ".json", ".md", ".txt")
)
# They decide what git shows, and so what the loop can see.
_GIT_RULES = (".gitignore", ".gitattributes", ".gitmodules")
_RUNNER = re.compile(r"-.*|\w+=.*|env|run|uv|poetry|npx|(?:.*/)?(?:python[\d.]*|(?:ba|z)?sh|node|deno|bun|ruby|perl)")
_STRICTNESS = ("free", "check", "propose", "frozen")
_MAX_LINKS = 40


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern covers a path.

    Patterns start at the root, `*` stays within a name, `**` spans folders, and a folder covers its files.
    """
    from wcmatch import glob

    globs = [one for pattern in patterns for one in _globs(pattern)]
    return glob.globmatch(path, globs, flags=glob.GLOBSTAR | glob.DOTGLOB, limit=0)


def script_of(command: str | None, files: Mapping[str, Entry]) -> str | None:
    """Return the file of the repository that a command runs, where that is plain to see."""
    try:
        words = shlex.split(command or "")
    except ValueError:
        return None
    word = next((word for word in words if not _RUNNER.fullmatch(word)), "")
    names = (posixpath.normpath(word), f"{word.replace('.', '/')}.py")
    return next((name for name in names if name in files), None)


class Authority:
    """Decides who may change each path, by the settings and files as they stood at `base`."""

    def __init__(self, settings: Settings, repo: Repo, base: str) -> None:
        self._settings = settings
        self._repo = repo
        self._files = repo.entries(base)
        self._probes = [*_USUAL_PROBES, *(posixpath.normpath(path) for path in settings.probes)]
        self._variants = f"{os.path.relpath(settings.variants_folder(repo.root), repo.root)}/"
        self._measuring_scripts = _measuring_scripts(settings, self._files)
        self._links = {path: self._text(entry) for path, entry in self._files.items() if entry.mode == LINK}
        guarded = [path for path in self._links if self._by_path(path).access == "frozen"]
        self._behind_frozen_links = {target for path in guarded if (target := self._follow(path, self._links))}

    def rule(self, changes: Sequence[Change], repositories: Sequence[str] = ()) -> list[PathRuling]:
        """Return a ruling on each change, and on each nested repository."""
        links = self._links | {change.path: self._text(change.new) for change in changes if change.new.mode == LINK}
        rulings = [self._rule(change, links) for change in changes]
        for path in repositories:
            nested = PathRuling(path=path, access="propose", reason="a nested repository")
            rulings.append(_strictest(nested, self._by_place(path)))
        return rulings

    def is_frozen(self, path: str) -> bool:
        return self._by_place(path).access == "frozen"

    def _rule(self, change: Change, links: Mapping[str, str]) -> PathRuling:
        path = change.path
        if path == package.FACTS and not matches(path, self._settings.frozen):
            if self._only_adds(change):
                return PathRuling(path=path, access="free", reason="facts were added")
            return PathRuling(path=path, access="frozen", reason="facts may only be added to")
        ruling = self._by_place(path)
        if change.new.mode != LINK:
            return ruling
        target = self._follow(path, links)
        if target is None:
            return _strictest(ruling, PathRuling(path=path, access="propose", reason="a link out of the repository"))
        reached = [name for name in self._files if name == target or name.startswith(f"{target}/")] or [target]
        behind = _strictest(*(self._by_place(name) for name in reached))
        access = "free" if behind.access == "check" else behind.access
        # A new check that only points at product code would change along with that code.
        if ruling.access == "check" and behind.access == "free":
            access = "propose"
        return _strictest(ruling, PathRuling(path=path, access=access, reason=f"a link to {target}"))

    def _by_place(self, path: str) -> PathRuling:
        """Rule on a path by the links that lead to it, and else by its name."""
        if any(path == target or path.startswith(f"{target}/") for target in self._behind_frozen_links):
            return PathRuling(path=path, access="frozen", reason="a frozen link leads to it")
        return self._by_path(path)

    def _by_path(self, path: str) -> PathRuling:
        settings = self._settings
        is_check = matches(path, settings.checks)
        frozen = {
            "the loop's own record": matches(path, _RECORDS),
            "only a person changes it": matches(path, _DIRECTION) or path.startswith(self._variants),
            "the standing rules": PurePosixPath(path).name == PROJECT_FILE,
            "a probe": matches(path, self._probes),
            "part of the fixture": matches(path, settings.fixture),
            "an existing check": is_check and path in self._files,
            "listed as frozen": matches(path, settings.frozen),
            "it measures the product": path in self._measuring_scripts and not matches(path, settings.propose),
        }
        for reason, applies in frozen.items():
            if applies:
                return PathRuling(path=path, access="frozen", reason=reason)
        if matches(path, settings.propose):
            return PathRuling(path=path, access="propose", reason="listed as propose")
        if PurePosixPath(path).name in _GIT_RULES:
            return PathRuling(path=path, access="propose", reason="it changes what git shows")
        if is_check:
            return PathRuling(path=path, access="check", reason="a new check")
        if matches(path, settings.free):
            return PathRuling(path=path, access="free", reason="listed as free")
        return PathRuling(path=path, access="propose", reason="in no list")

    def _only_adds(self, change: Change) -> bool:
        if change.is_deleted or change.new.mode == LINK or not (change.is_added or change.old.mode == change.new.mode):
            return False
        remaining = iter(self._text(change.new).splitlines())
        return all(line in remaining for line in self._text(change.old).splitlines() if line.strip())

    def _follow(self, path: str, links: Mapping[str, str]) -> str | None:
        """Return where a link ends, through any others. None when that is outside the tracked files, or nowhere."""
        done: list[str] = []
        todo = path.split("/")
        followed = 0
        while todo:
            name = todo.pop(0)
            target = links.get("/".join([*done, name]))
            if target is not None:
                followed += 1
                if followed > _MAX_LINKS:
                    return None
                if target.startswith("/"):
                    done, target = [], os.path.relpath(target, self._repo.root)
                todo = target.split("/") + todo
            elif name == "..":
                if not done:
                    return None
                done.pop()
            elif name not in ("", "."):
                done.append(name)
        return "/".join(done) if done and done[0] != ".git" else None

    def _text(self, entry: Entry) -> str:
        return os.fsdecode(self._repo.content(entry))


@lru_cache(maxsize=1024)
def _globs(pattern: str) -> list[str]:
    """Return wcmatch's globs for a pattern and all below it. `[id]` is a set of letters, or a name as it stands."""
    from wcmatch.glob import escape

    names = re.sub(r"(/\*\*)+$", "", pattern).split("/")
    choices = ([name.replace("\\", r"\\"), *([escape(name)] if "[" in name else [])] for name in names)
    return ["/".join(reading) + below for reading in product(*choices) for below in ("", "/**")]


def _measuring_scripts(settings: Settings, files: Mapping[str, Entry]) -> set[str | None]:
    """Return the scripts that judge the product. An `effects` script that `drive` runs too is the product itself."""
    scripts = {
        script_of(command, files) for command in (settings.score, settings.judge, settings.floor, settings.ask_command)
    }
    return scripts | ({script_of(settings.effects, files)} - {script_of(settings.drive, files)})


def _strictest(*rulings: PathRuling) -> PathRuling:
    return max(rulings, key=lambda ruling: _STRICTNESS.index(ruling.access))
