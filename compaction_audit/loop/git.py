"""The git plumbing that the loop needs: seeing the files as they really are, and putting them back.

It runs no hook, builds trees in an index of its own, and never touches a file that git ignores.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from compaction_audit.core.errors import InputError

ABSENT, FILE, LINK, SUBMODULE = "000000", "100644", "120000", "160000"

_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_FALLBACK_IDENTITY = {"NAME": "goal loop", "EMAIL": "goal-loop@localhost"}


@dataclass(frozen=True)
class Entry:
    """A file in a git tree."""

    mode: str
    blob: str

    def absent(self) -> Entry:
        return Entry(ABSENT, "0" * len(self.blob))


@dataclass(frozen=True)
class Change:
    """One path that differs. A rename is two changes, so that both of its ends are judged."""

    path: str
    old: Entry
    new: Entry

    @property
    def is_added(self) -> bool:
        return self.old.mode == ABSENT

    @property
    def is_deleted(self) -> bool:
        return self.new.mode == ABSENT

    def reversed(self) -> Change:
        return Change(self.path, self.new, self.old)


class Repo:
    """The git repository that holds a folder."""

    def __init__(self, folder: Path) -> None:
        self.root = folder
        self._options = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false"]
        if not folder.is_dir():
            raise InputError("no such folder", path=folder, hint="check the path")
        found = self._call(("rev-parse", "--show-toplevel", "--absolute-git-dir"))
        if found.returncode:
            hint = "run `git init` and commit your files; if it is one, `git status` shows why git refuses it"
            raise InputError("this is not a git work tree", path=folder, hint=hint)
        self.root, self.git_dir = map(Path, os.fsdecode(found.stdout).splitlines())
        # Read once, so that an agent cannot hide a change of mode by switching it off.
        self._options += ["-c", f"core.fileMode={self.ask('config', '--bool', 'core.fileMode') or 'true'}"]

    def run(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        """Run git and return its output. Raises InputError when it fails."""
        done = self._call(arguments, stdin, env)
        if done.returncode:
            cause = (done.stderr.decode(errors="replace").strip().splitlines() or ["no reason given"])[0]
            hint = "mend the repository, then `loop run` goes on"
            raise InputError(f"git {arguments[0]} failed: {cause}", path=self.root, hint=hint)
        return done.stdout

    def ask(self, *arguments: str) -> str | None:
        """Run git and return its short answer, or None when it fails."""
        done = self._call(arguments)
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def names(self, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
        """Run a git command that has `-z`, and return the fields of its output."""
        return [os.fsdecode(name) for name in self.run(*arguments, env=env).split(b"\0") if name]

    def head(self) -> str | None:
        return self.ask("rev-parse", "--verify", "-q", "HEAD")

    def branch(self) -> str | None:
        return self.ask("symbolic-ref", "-q", "HEAD")

    def git_path(self, name: str) -> Path:
        return self.root / os.fsdecode(self.run("rev-parse", "--git-path", name)).strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", older, newer) is not None

    def dirty_paths(self) -> list[str]:
        lines = self.names("status", "--porcelain", "-z", "--no-renames", "-unormal", "--ignore-submodules=none")
        return [line[3:] for line in lines]

    def entries(self, tree: str) -> dict[str, Entry]:
        rows = (row.split("\t", 1) for row in self.names("ls-tree", "-r", "-z", tree))
        return {path: Entry(*facts.split()[::2]) for facts, path in rows}

    def content(self, entry: Entry) -> bytes:
        return b"" if entry.mode in (ABSENT, SUBMODULE) else self.run("cat-file", "blob", entry.blob)

    def changes(self, old: str, new: str) -> list[Change]:
        return _parse_raw(self.names("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new))

    def staged_changes(self, old: str) -> list[Change]:
        return _parse_raw(self.names("diff-index", "--cached", "-z", "--no-renames", old))

    def patch(self, old: str, new: str) -> bytes:
        return self.run("diff-tree", "-p", "--binary", "--no-renames", old, new)

    @contextmanager
    def index_of(self, tree: str) -> Iterator[dict[str, str]]:
        """Yield the environment for a throwaway index that starts as `tree`."""
        with tempfile.TemporaryDirectory(prefix="goal-index-") as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder) / "index")}
            self.run("read-tree", tree, env=env)
            yield env

    def write_tree(self, index: Mapping[str, str]) -> str:
        return self.run("write-tree", env=index).decode().strip()

    def stage(self, entries: Iterable[tuple[str, Entry]], index: Mapping[str, str] | None = None) -> None:
        rows = b"".join(os.fsencode(f"{entry.mode} {entry.blob}\t{path}\0") for path, entry in entries)
        self.run("update-index", "-z", "--index-info", stdin=rows, env=index)

    def tree_with(self, base: str, changes: Iterable[Change]) -> str:
        """Return the tree of `base` with these changes made."""
        with self.index_of(base) as index:
            self.stage(((change.path, change.new) for change in changes), index)
            return self.write_tree(index)

    def additions(self, files: Mapping[str, bytes]) -> list[Change]:
        """Store contents as they are, and return the changes that put each at its path."""
        with tempfile.TemporaryDirectory(prefix="goal-blobs-") as folder:
            copies = [Path(folder) / str(number) for number in range(len(files))]
            for copy, content in zip(copies, files.values(), strict=True):
                copy.write_bytes(content)
            listing = b"".join(os.fsencode(f"{copy}\n") for copy in copies)
            blobs = self.run("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listing).decode().split()
        entries = (Entry(FILE, blob) for blob in blobs)
        return [Change(path, entry.absent(), entry) for path, entry in zip(files, entries, strict=True)]

    def commit(self, parent: str, changes: Iterable[Change], message: str) -> str:
        """Make and return a commit, without moving any branch to it."""
        identity = {
            f"GIT_{who}_{field}": value
            for who in ("AUTHOR", "COMMITTER")
            if self.ask("var", f"GIT_{who}_IDENT") is None
            for field, value in _FALLBACK_IDENTITY.items()
        }
        tree = self.tree_with(parent, changes)
        text = f"{message}\n".encode(errors="replace")
        return self.run("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=text, env=identity).decode().strip()

    def point(self, branch: str | None, commit: str) -> None:
        """Move `branch` and HEAD to a commit. The index and the files stay."""
        self.run("update-ref", "-m", "goal loop", "--no-deref", branch or "HEAD", commit)
        if branch and self.branch() != branch:
            self.run("symbolic-ref", "HEAD", branch)

    def _call(
        self, arguments: tuple[str, ...], stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        inherited = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
        fixed = {"GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
        try:
            # In a session of its own, git finishes its step when the loop is interrupted, and leaves no lock.
            return subprocess.run(
                ["git", *self._options, *arguments],
                cwd=self.root,
                env={**inherited, **fixed, **(env or {})},
                input=stdin,
                capture_output=True,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise InputError("the goal loop needs git, which is not on the PATH", hint="install git") from None


class Untracked(BaseModel):
    """What lay untracked in a clean work tree. It stays a person's, whatever happens to the ignore rules."""

    ignored: list[str] = []
    folders: list[str] = []


@dataclass(frozen=True)
class Snapshot:
    """How the work tree differs from a commit."""

    changes: list[Change]
    repositories: list[str]
    """New nested repositories and changed submodules, whose files no patch can hold."""

    @property
    def paths(self) -> list[str]:
        return [change.path for change in self.changes] + self.repositories


def list_untracked(repo: Repo) -> Untracked:
    """Return the ignored paths and the untracked folders of the work tree."""
    status = repo.names("status", "--porcelain", "-z", "--no-renames", "-unormal", "--ignored=matching")
    others = repo.names("ls-files", "-z", "--others", "--directory", "--exclude-standard")
    return Untracked(
        ignored=[line[3:].rstrip("/") for line in status if line.startswith("!!")],
        folders=[name.rstrip("/") for name in others if name.endswith("/")],
    )


def snapshot(repo: Repo, base: str, surroundings: Untracked) -> Snapshot:
    """Return how the files differ from `base`. The real index is not asked, so its flags hide nothing."""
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


def apply(repo: Repo, changes: Sequence[Change], surroundings: Untracked) -> None:
    """Write the new side of each change into the work tree, and touch no other path."""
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
    """Return when a path was last written, or, where it is gone, when its folder was."""
    for place in (PurePosixPath(path), *PurePosixPath(path).parents):
        with suppress(OSError):
            return (root / place).lstat().st_ctime
    return float("inf")


def _parse_raw(fields: list[str]) -> list[Change]:
    changes = []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = facts.lstrip(":").split()
        changes.append(Change(path, Entry(old_mode, old_blob), Entry(new_mode, new_blob)))
    return changes


def _hidden_ignore_files(repo: Repo, index: dict[str, str]) -> list[str]:
    """Return each untracked .gitignore among tracked files. One in a folder of its own is a tool's cache."""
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
