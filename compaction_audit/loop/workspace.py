"""The work tree while the loop has it, and its recovery after a kill.

Every move is in the journal first, and nothing is undone unsaved. What a person did after a kill is left alone.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import write_atomically
from compaction_audit.loop import git, watchdog
from compaction_audit.loop.authority import matches
from compaction_audit.loop.commands import end_orphan
from compaction_audit.loop.git import Change, Repo, Snapshot, Untracked
from compaction_audit.loop.records import Round, Stored, read_record

_LOCK_PATIENCE_SECONDS = 3.0
_MAX_SWEEPS = 5

_CLOCK_TICK_SECONDS = 0.02


class Journal(Stored):
    """Where an open round stands. It exists only while a run is going on, or after one was cut short."""

    branch: str | None
    head: str
    """The commit to come back to."""
    trials: list[str] = Field(default_factory=list)
    """Other commits of the loop's own, whose files may be lying in the work tree."""
    surroundings: Untracked = Untracked()
    expected: list[str] = Field(default_factory=list)
    """Patterns of the paths that the running step is likely to write."""
    round: Round | None = None
    """As it stood before the running step."""
    attempt: str | None = None
    """The tree that an interrupted developing agent left."""
    off_record: bool = False
    """What the running commands write must not be committed, not even as a patch."""


class PrivateFolder:
    """The loop's folder inside the git folder, where no diff and no `git clean` reaches."""

    def __init__(self, repo: Repo) -> None:
        self.folder = repo.git_dir / "goal-loop"
        self.drafts = self.folder / "round"
        self.saved = self.folder / "saved"
        self.off_record = self.folder / "undone"
        self.logs = self.folder / "logs"
        self._journal = self.folder / "journal.json"

    def read_journal(self) -> Journal | None:
        hint = "check the work tree with `git status`, then delete this file"
        return read_record(Journal, self._journal, hint=hint) if self._journal.exists() else None

    def write_journal(self, journal: Journal) -> None:
        # Not masked, since its paths have to be exact.
        write_atomically(self._journal, json.dumps(journal.model_dump(), default=str))

    def drop_journal(self) -> None:
        self._journal.unlink(missing_ok=True)

    def save(self, label: str, patch: bytes, journal: Journal) -> Path:
        """Keep a patch until the round's records are committed, or here for good. The same patch is kept once."""
        number, folder = 1, self.off_record if journal.off_record else self.saved
        while (path := folder / f"{label}-{number}.patch").exists() and path.read_bytes() != patch:
            number += 1
        write_atomically(path, patch)
        return path

    def set_aside(self, folder: Path) -> Path:
        """Move a nested repository out of the work tree."""
        number = 1
        while (place := self.folder / "set-aside" / f"{folder.name}-{number}").exists():
            number += 1
        place.parent.mkdir(exist_ok=True)
        return folder.rename(place)


@contextmanager
def lock_work_tree(private: PrivateFolder) -> Iterator[int]:
    """Hold the lock that allows one loop a work tree. It waits a little for the watchdog of a killed run."""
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
def run_watchdog(repo: Repo, private: PrivateFolder, lock: int) -> Iterator[None]:
    """Keep the watchdog process running for the length of the block."""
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
    """Moves the work tree between commits, and journals each move. It starts from a clean work tree."""

    def __init__(self, repo: Repo, private: PrivateFolder, head: str) -> None:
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

    def checkpoint(self, round_: Round | None, expected: Sequence[str]) -> None:
        """Record the round as it stands, to go on from here after a kill."""
        self._journal.round = round_.model_copy(deep=True) if round_ else None
        self._journal.expected = list(expected)
        self._journal.surroundings = git.list_untracked(self.repo)
        self.private.write_journal(self._journal)

    def set_off_record(self, off_record: bool) -> None:
        """Say whether what is undone from here on stays out of the round's records."""
        self._journal.off_record = off_record
        self.private.write_journal(self._journal)

    def snapshot(self) -> Snapshot:
        return git.snapshot(self.repo, self._shown, self._journal.surroundings)

    def show(self, commit: str) -> None:
        """Go from a clean work tree to a trial, or back. HEAD follows, since a `reset` command may rely on git."""
        if commit != self.head and commit not in self._journal.trials:
            self._journal.trials.append(commit)
            self.private.write_journal(self._journal)
        git.apply(self.repo, self.repo.changes(self._shown, commit), self._journal.surroundings)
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
                patch = self.repo.patch(self._shown, self.repo.tree_with(self._shown, found.changes))
                self.private.save("undone", patch, self._journal)
            self._set_aside(found.repositories)
            git.apply(self.repo, [change.reversed() for change in found.changes], self._journal.surroundings)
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


@dataclass(frozen=True)
class _RunEnd:
    """The last that is known of a killed run. It was alive at `earliest`, and gone at `latest`."""

    earliest: float
    latest: float
    commit: str
    branch: str | None


def recover(repo: Repo, private: PrivateFolder, journal: Journal) -> Journal:
    """Save and undo what a killed run left, and return the journal to go on with. Safe to repeat.

    Files that a person changed stay as they are, so the work tree may still be dirty.
    """
    end_orphan(private.folder)
    end = _read_end(private, journal)
    _drop_stale_lock(repo, end)
    head, branch = repo.head() or journal.head, repo.branch()
    own_commits = [journal.head, *journal.trials]
    # A watchdog that was killed too may have had its last beat before the loop's last commit.
    is_stale = repo.is_ancestor(end.commit, journal.head) and repo.is_ancestor(journal.head, head)
    left = end.commit if end.commit in own_commits or (_was_developing(journal) and not is_stale) else journal.head
    untouched = head in (left, *own_commits) and branch in (end.branch, journal.branch)

    if untouched:
        target, branch, known = journal.head, journal.branch, [left, head, *journal.trials]
    else:
        target, known = _without_unverified(repo, journal, left, head), [head]
    from_commits = {(change.path, change.new) for commit in known for change in repo.changes(target, commit)}

    def is_ours(change: Change) -> bool:
        return (change.path, change.new) in from_commits or _written_in_run(repo, change.path, end, journal)

    found = git.snapshot(repo, target, journal.surroundings)
    ours = [change for change in found.changes if is_ours(change)]
    theirs = {change.path for change in found.changes} - {change.path for change in ours}
    staged = [change for change in repo.staged_changes(target) if is_ours(change) and change.path not in theirs]

    # A trial is on record already; anything else exists nowhere but here.
    start = left if left in journal.trials else journal.head
    attempt = repo.tree_with(left, [change for change in ours if (change.path, change.new) not in from_commits])
    if patch := repo.patch(start, attempt):
        private.save("interrupted", patch, journal)
        if _was_developing(journal) and untouched:
            journal.attempt = journal.attempt or attempt
    if not untouched:
        journal = Journal(branch=branch, head=target, trials=[head], surroundings=journal.surroundings)
    private.write_journal(journal)

    git.apply(repo, [change.reversed() for change in ours], journal.surroundings)
    repo.stage((change.path, change.old) for change in staged)
    repo.point(branch, target)
    # A file that came back may be one that hid others from git.
    return recover(repo, private, journal) if any(change.path.endswith(".gitignore") for change in ours) else journal


def _was_developing(journal: Journal) -> bool:
    return journal.round is not None and journal.round.step == "develop"


def _read_end(private: PrivateFolder, journal: Journal) -> _RunEnd:
    commit, branch = journal.head, journal.branch
    with suppress(OSError, ValueError):
        commit, name = (private.folder / watchdog.LAST_HEAD).read_text().split()
        branch = None if name == "HEAD" else name
    for name, unseen in ((watchdog.ENDED, _CLOCK_TICK_SECONDS), (watchdog.ALIVE, 4 * watchdog.BEAT_SECONDS)):
        with suppress(OSError):
            seen = (private.folder / name).stat().st_mtime
            return _RunEnd(seen - _CLOCK_TICK_SECONDS, seen + unseen, commit, branch)
    return _RunEnd(0.0, 0.0, commit, branch)


def _written_in_run(repo: Repo, path: str, end: _RunEnd, journal: Journal) -> bool:
    """Whether the killed run wrote a path. Where the time cannot tell, only the paths it expected to write count."""
    written = git.changed_at(repo.root, path)
    return written < end.earliest or (written <= end.latest and matches(path, journal.expected))


def _without_unverified(repo: Repo, journal: Journal, left: str, head: str) -> str:
    """Return a commit on top of a person's that undoes what the run left under it. No history is rewritten."""
    if left == journal.head or not repo.is_ancestor(left, head):
        return head
    theirs = {change.path for change in repo.changes(left, head)}
    undo = [change for change in repo.changes(left, journal.head) if change.path not in theirs]
    return repo.commit(head, undo, "Undo what an interrupted round left unverified") if undo else head


def _drop_stale_lock(repo: Repo, end: _RunEnd) -> None:
    """Remove the index lock that an agent's killed `git` left behind."""
    lock = repo.git_dir / "index.lock"
    with suppress(FileNotFoundError):
        if lock.stat().st_ctime <= end.latest:
            lock.unlink()
