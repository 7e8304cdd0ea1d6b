"""Seeing the files as they really are, and putting them back. Files that git ignores are never touched."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from compaction_audit.loop.git import SUBMODULE, Change, Repo


class Surroundings(BaseModel):
    """What lay untracked in a clean work tree. It stays a person's, whatever happens to the ignore rules."""

    ignored: list[str] = []
    folders: list[str] = []


@dataclass(frozen=True)
class Snapshot:
    changes: list[Change]
    repositories: list[str]
    """New nested repositories and changed submodules, whose files no patch can hold."""

    @property
    def paths(self) -> list[str]:
        return [change.path for change in self.changes] + self.repositories


def survey(repo: Repo) -> Surroundings:
    status = repo.names("status", "--porcelain", "-z", "--no-renames", "-unormal", "--ignored=matching")
    others = repo.names("ls-files", "-z", "--others", "--directory", "--exclude-standard")
    return Surroundings(
        ignored=[line[3:].rstrip("/") for line in status if line.startswith("!!")],
        folders=[name.rstrip("/") for name in others if name.endswith("/")],
    )


def snapshot(repo: Repo, base: str, surroundings: Surroundings) -> Snapshot:
    """How the files differ from `base`. The real index is not asked, so its flags hide nothing."""
    ignored = set(surroundings.ignored)
    with repo.index_of(base) as index:
        repo.run("add", "--update", env=index)
        others = repo.names("ls-files", "-z", "--others", "--exclude-standard", env=index)
        others += _hidden_ignore_files(repo, index)
        others = [name for name in others if not _within(name, ignored)]
        files = b"".join(os.fsencode(f"{name}\0") for name in others if not name.endswith("/"))
        repo.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=files, env=index)
        changes = repo.changes(base, repo.write_tree(index))
        repositories = {name.rstrip("/") for name in others if name.endswith("/")}
        if (repo.root / ".gitmodules").exists():
            dirty = repo.names("diff-files", "-z", "--ignore-submodules=none", env=index)
            pairs = zip(dirty[::2], dirty[1::2], strict=True)
            repositories.update(path for facts, path in pairs if facts.startswith(f":{SUBMODULE}"))
    repositories.update(change.path for change in changes if SUBMODULE in (change.old.mode, change.new.mode))
    return Snapshot([change for change in changes if change.path not in repositories], sorted(repositories))


def apply(repo: Repo, changes: Sequence[Change], surroundings: Surroundings) -> None:
    """Give each of these paths its new side, and touch no other."""
    folders = set(surroundings.folders)
    for change in changes:
        if change.is_deleted:
            _remove(repo.root, change.path, folders)
    written = [(change.path, change.new) for change in changes if not change.is_deleted]
    if written:
        with repo.index_of(repo.head() or "--empty") as index:
            repo.stage(written, index)
            names = b"".join(os.fsencode(f"{path}\0") for path, _ in written)
            repo.run("checkout-index", "--force", "-z", "--stdin", stdin=names, env=index)


def changed_at(root: Path, path: str) -> float:
    """When a path was last written, or, where it is gone, when its folder was."""
    for place in (PurePosixPath(path), *PurePosixPath(path).parents):
        with suppress(OSError):
            return (root / place).lstat().st_ctime
    return float("inf")


def _hidden_ignore_files(repo: Repo, index: dict[str, str]) -> list[str]:
    """A new .gitignore that ignores itself. In a folder of its own it is a tool's cache; among tracked files, not."""
    tracked = repo.names("ls-files", "-z", env=index)
    folders = {parent for name in tracked for parent in PurePosixPath(name).parents}
    candidates = {str(folder / ".gitignore") for folder in folders}.difference(tracked)
    return sorted(name for name in candidates if _is_plain_file(repo.root, name))


def _is_plain_file(root: Path, path: str) -> bool:
    return (root / path).is_file() and (root / path).resolve() == root.resolve() / path


def _within(path: str, places: set[str]) -> bool:
    name = PurePosixPath(path)
    return any(str(place) in places for place in (name, *name.parents))


def _remove(root: Path, path: str, kept_folders: set[str]) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        (root / path).unlink()
    for folder in PurePosixPath(path).parents[:-1]:
        if _within(str(folder), kept_folders):
            return
        try:
            (root / folder).rmdir()
        except OSError:
            return
