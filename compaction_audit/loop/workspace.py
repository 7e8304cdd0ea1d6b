"""The work tree while the loop has it. Every move is in the journal first, and nothing is undone unsaved."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from compaction_audit.errors import InputError
from compaction_audit.loop import watchdog, worktree
from compaction_audit.loop.git import Repo
from compaction_audit.loop.journal import Journal, Private
from compaction_audit.loop.records import Round
from compaction_audit.loop.worktree import Snapshot

_LOCK_PATIENCE_SECONDS = 3.0
_MAX_SWEEPS = 5


@contextmanager
def exclusive(private: Private) -> Iterator[int]:
    """One loop a work tree. The watchdog of a killed run holds the lock for a moment longer."""
    private.folder.mkdir(mode=0o700, exist_ok=True)
    deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
    with (private.folder / "lock").open("w") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError("a loop is already running here", hint="wait for it, or end it") from None
                time.sleep(0.02)
        yield lock.fileno()


@contextmanager
def watched(repo: Repo, private: Private, lock: int) -> Iterator[None]:
    (private.folder / watchdog.ALIVE).touch()
    for name in (watchdog.ENDED, watchdog.LAST_HEAD):
        (private.folder / name).unlink(missing_ok=True)
    with subprocess.Popen(
        [sys.executable, "-I", "-S", watchdog.__file__, private.folder],
        cwd=repo.root,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.communicate()  # After Ctrl-C, Popen would not wait until the end is on record.


class Workspace:
    """Made on a clean work tree."""

    def __init__(self, repo: Repo, private: Private, head: str) -> None:
        self.repo = repo
        self.private = private
        self._journal = Journal(branch=repo.branch(), head=head)
        self._shown = head

    @property
    def head(self) -> str:
        """The last commit that is there to stay."""
        return self._journal.head

    @property
    def shown(self) -> str:
        """The commit whose files are in the work tree."""
        return self._shown

    def checkpoint(self, round_: Round, expected: Sequence[str]) -> None:
        """After a kill, the round goes on from here."""
        self._journal.round = round_.model_copy(deep=True)
        self._journal.expected = list(expected)
        self._journal.surroundings = worktree.survey(self.repo)
        self.private.write_journal(self._journal)

    def snapshot(self) -> Snapshot:
        return worktree.snapshot(self.repo, self._shown, self._journal.surroundings)

    def show(self, commit: str) -> None:
        """Go from a clean work tree to a trial, or back. HEAD follows, since a `reset` command may rely on git."""
        if commit != self.head and commit not in self._journal.trials:
            self._journal.trials.append(commit)
            self.private.write_journal(self._journal)
        worktree.apply(self.repo, self.repo.changes(self._shown, commit), self._journal.surroundings)
        self._shown = commit
        self._point()

    def land(self, commit: str, round_: Round | None = None) -> None:
        """Make a commit final, in the same write that moves the round on."""
        self._journal.trials.append(self.head)
        self._journal.head = commit
        self._journal.round = round_.model_copy(deep=True) if round_ else None
        self.private.write_journal(self._journal)
        self.show(commit)
        self._journal.trials.clear()
        self.private.write_journal(self._journal)

    def sweep(self, found: Snapshot | None = None) -> list[str]:
        """Undo all that differs from the shown commit, and return its paths.

        Pass `found` where the caller has saved that snapshot itself; all else is saved here.
        """
        swept: list[str] = []
        for _ in range(_MAX_SWEEPS):
            is_saved, found = found is not None, found or self.snapshot()
            if found.changes and not is_saved:
                self.private.save(
                    "undone", self.repo.patch(self._shown, self.repo.tree_with(self._shown, found.changes))
                )
            self._set_aside(found.repositories)
            worktree.apply(self.repo, [change.reversed() for change in found.changes], self._journal.surroundings)
            swept += found.paths
            # A file that came back may be one that hid others from git.
            if not any(path.endswith(".gitignore") for path in found.paths):
                break
            found = None
        self._point()
        return sorted(set(swept))

    def clear_drafts(self) -> None:
        shutil.rmtree(self.private.drafts, ignore_errors=True)

    def _set_aside(self, repositories: Sequence[str]) -> None:
        tracked = self.repo.entries(self._shown) if repositories else {}
        for path in repositories:
            if path not in tracked:
                self.private.set_aside(self.repo.root / path)

    def _point(self) -> None:
        self.repo.point(self._journal.branch, self._shown)
        if os.path.lexists(self.repo.git_dir / "MERGE_HEAD"):
            self.repo.run("merge", "--quit")
        self.repo.run("read-tree", "--reset", self._shown)
        self.repo.run("update-index", "-q", "--refresh")
