"""After a kill: put away what the loop and its commands left, and leave alone what a person did since."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from compaction_audit.loop import watchdog, worktree
from compaction_audit.loop.authority import matches
from compaction_audit.loop.commands import end_orphan
from compaction_audit.loop.git import Change, Repo
from compaction_audit.loop.journal import Journal, Private

_CLOCK_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class _End:
    """The last that is known of the run. It was alive at `earliest`, and gone at `latest`."""

    earliest: float
    latest: float
    commit: str
    branch: str | None


def recover(repo: Repo, private: Private, journal: Journal) -> Journal:
    """Safe to repeat. Files that a person changed stay as they are, so the work tree may still be dirty."""
    end_orphan(private.folder)
    end = _read_end(private, journal)
    _drop_stale_lock(repo, end)
    head, branch = repo.head() or journal.head, repo.branch()
    own_commits = [journal.head, *journal.trials]
    left = end.commit if _was_developing(journal) or end.commit in own_commits else journal.head
    untouched = head in (left, *own_commits) and branch in (end.branch, journal.branch)

    if untouched:
        target, branch, known = journal.head, journal.branch, [left, head, *journal.trials]
    else:
        target, known = _without_unverified(repo, journal, left, head), [head]
    from_commits = {(change.path, change.new) for commit in known for change in repo.changes(target, commit)}

    def is_ours(change: Change) -> bool:
        return (change.path, change.new) in from_commits or _written_in_run(repo, change.path, end, journal)

    found = worktree.snapshot(repo, target, journal.surroundings)
    ours = [change for change in found.changes if is_ours(change)]
    theirs = {change.path for change in found.changes} - {change.path for change in ours}
    staged = [change for change in repo.staged_changes(target) if is_ours(change) and change.path not in theirs]

    # A trial is on record already; anything else exists nowhere but here.
    start = left if left in journal.trials else journal.head
    attempt = repo.tree_with(left, [change for change in ours if (change.path, change.new) not in from_commits])
    if patch := repo.patch(start, attempt):
        private.save("interrupted", patch)
        if _was_developing(journal) and untouched:
            journal.attempt = journal.attempt or attempt
    if not untouched:
        journal = Journal(branch=branch, head=target, trials=[head], surroundings=journal.surroundings)
    private.write_journal(journal)

    worktree.apply(repo, [change.reversed() for change in ours], journal.surroundings)
    repo.stage((change.path, change.old) for change in staged)
    repo.point(branch, target)
    # A file that came back may be one that hid others from git.
    return recover(repo, private, journal) if any(change.path.endswith(".gitignore") for change in ours) else journal


def _was_developing(journal: Journal) -> bool:
    return journal.round is not None and journal.round.step == "develop"


def _read_end(private: Private, journal: Journal) -> _End:
    commit, branch = journal.head, journal.branch
    with suppress(OSError, ValueError):
        commit, name = (private.folder / watchdog.LAST_HEAD).read_text().split()
        branch = None if name == "HEAD" else name
    for name, unseen in ((watchdog.ENDED, _CLOCK_TICK_SECONDS), (watchdog.ALIVE, 4 * watchdog.BEAT_SECONDS)):
        with suppress(OSError):
            seen = (private.folder / name).stat().st_mtime
            return _End(seen - _CLOCK_TICK_SECONDS, seen + unseen, commit, branch)
    return _End(0.0, 0.0, commit, branch)


def _written_in_run(repo: Repo, path: str, end: _End, journal: Journal) -> bool:
    """Where the time cannot tell, only a path that the step was likely to write counts as the step's."""
    written = worktree.changed_at(repo.root, path)
    return written < end.earliest or (written <= end.latest and matches(path, journal.expected))


def _without_unverified(repo: Repo, journal: Journal, left: str, head: str) -> str:
    """A person committed on top of what the run left. Undo that part in a new commit, and rewrite nothing."""
    if left == journal.head or not repo.is_ancestor(left, head):
        return head
    theirs = {change.path for change in repo.changes(left, head)}
    undo = [change for change in repo.changes(left, journal.head) if change.path not in theirs]
    return repo.commit(head, undo, "Undo what an interrupted round left unverified") if undo else head


def _drop_stale_lock(repo: Repo, end: _End) -> None:
    """A killed `git` of the agent's leaves its lock behind."""
    lock = repo.git_dir / "index.lock"
    with suppress(FileNotFoundError):
        if lock.stat().st_ctime <= end.latest:
            lock.unlink()
