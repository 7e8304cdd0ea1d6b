"""The product loop: rounds until the batch stops, going on from wherever the last run ended."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.files import StrPath
from compaction_audit.loop import package
from compaction_audit.loop.bench import Bench, hash_files, names
from compaction_audit.loop.git import Change, Repo
from compaction_audit.loop.journal import Journal, Private
from compaction_audit.loop.lessons import proposals_from
from compaction_audit.loop.package import Package
from compaction_audit.loop.queue import make_queue
from compaction_audit.loop.records import Round
from compaction_audit.loop.recovery import recover
from compaction_audit.loop.round import expected_paths, judge_interrupted, take_step
from compaction_audit.loop.standing import Status, status_of
from compaction_audit.loop.state import render_proposals, render_state
from compaction_audit.loop.workspace import Workspace, exclusive, watched

# Patches and evidence have to come back byte for byte, whatever the repository does to line ends.
_ATTRIBUTES = b"* -text -filter -ident -working-tree-encoding\n"


def run(root: StrPath = ".", *, progress: Callable[[str], None] | None = None) -> Status:
    """Run one batch, or the rest of one that was cut short."""
    say = progress or (lambda _: None)
    repo = Repo(Path(root))
    private = Private(repo)
    with exclusive(private) as lock:
        journal = recover_if_needed(repo, private, say)
        goals = Package.load(repo.root)
        head = _require_clean(repo, resuming=journal is not None)
        goals.require_runnable()
        status = status_of(goals, goals.rounds)
        if journal and status.state == "awaiting-decision":
            # The run was killed after its last commit, and before it could report.
            private.drop_journal()
            return status
        _require_direction(status)
        workspace = Workspace(repo, private, head)
        with _tidied_on_interrupt(repo, private, say), watched(repo, private, lock):
            while True:
                _play(_open_round(goals, workspace, journal, say), journal)
                goals, journal = Package.load(repo.root), None
                if goals.rounds[-1].stopped:
                    break
        private.drop_journal()
    return status_of(goals, goals.rounds)


def recover_if_needed(repo: Repo, private: Private, say: Callable[[str], None]) -> Journal | None:
    journal = private.read_journal()
    if journal is None:
        return None
    say("going on after an interruption")
    return recover(repo, private, journal)


@contextmanager
def _tidied_on_interrupt(repo: Repo, private: Private, say: Callable[[str], None]) -> Iterator[None]:
    """After Ctrl-C a person is about to use the work tree, so no trial and no half-made change stays in it."""
    try:
        yield
    except KeyboardInterrupt:
        if journal := private.read_journal():
            recover(repo, private, journal)
            say("\nthe unfinished step is undone; `audit-compaction loop run` goes on from there")
        raise


def _require_clean(repo: Repo, *, resuming: bool) -> str:
    head = repo.head()
    if head is None:
        raise InputError("this repository has no commit yet", path=repo.root, hint="commit your files first")
    dirty = repo.dirty_paths() or Workspace(repo, Private(repo), head).snapshot().paths
    if dirty:
        since = "changed since the loop was interrupted" if resuming else "not committed"
        hint = "commit or stash them, then run again; the loop has left them as they are"
        raise InputError(f"the work tree is not clean; {since}: {names(dirty)}", hint=hint)
    for marker in ("MERGE_HEAD", "rebase-merge", "rebase-apply", "BISECT_LOG"):
        if (repo.git_dir / marker).exists():
            raise InputError("git is in the middle of a merge, rebase or bisection", hint="finish or abort it")
    if package.LOOP not in repo.entries(head):
        raise InputError("git does not track this file", path=package.LOOP, hint="stop ignoring goals/, and commit it")
    return head


def _require_direction(status: Status) -> None:
    if status.state == "awaiting-decision":
        hint = "read `audit-compaction loop status`, then `audit-compaction loop decide continue|redirect|stop`"
        raise InputError(f"batch {status.batch} has ended, and the next one needs a person's decision", hint=hint)
    if status.state == "stopped":
        hint = "`audit-compaction loop decide continue` opens it again"
        raise InputError(f"a person stopped the loop after batch {status.batch}", hint=hint)


def _open_round(goals: Package, workspace: Workspace, journal: Journal | None, say: Callable[[str], None]) -> Bench:
    """The journal's round, else the one on record as open, else a new one."""
    if journal and journal.round and (journal.round.step == "measure" or workspace.private.drafts.is_dir()):
        if journal.round.step == "measure":
            workspace.clear_drafts()
        return Bench(goals, workspace, journal.round, say)
    last = goals.rounds[-1] if goals.rounds else None
    code = hash_files(workspace.repo, workspace.head)
    workspace.clear_drafts()
    if last is None or last.outcome:
        number, batch = (last.number + 1, last.batch + bool(last.stopped)) if last else (1, 1)
        round_ = Round(number=number, batch=batch, code=code)
    elif last.code == code:
        shutil.copytree(goals.root / package.ROUNDS / last.name, workspace.private.drafts)
        round_ = last
    else:
        round_ = Round(number=last.number, batch=last.batch, code=code)
        round_.note("The files changed while this round was open, so it started again.")
    return Bench(goals, workspace, round_, say)


def _play(bench: Bench, journal: Journal | None) -> None:
    round_, workspace = bench.round, bench.workspace
    if journal and journal.attempt and round_.step == "develop":
        judge_interrupted(bench, journal.attempt)
    while True:
        workspace.checkpoint(round_, expected_paths(bench))
        if round_.outcome:
            break
        take_step(bench)
        if round_.step == "develop":
            # The developing agent finds the evidence in the repository, and a clean work tree.
            workspace.land(_commit_records(bench, workspace.head, f"Round {round_.number}: record the gap"), round_)
    _close(bench)


def _close(bench: Bench) -> None:
    round_, goals, workspace = bench.round, bench.goals, bench.workspace
    repeated = list(proposals_from(round_, goals.finished))
    if repeated:
        round_.proposals += repeated
        bench.keep("proposals.md", render_proposals(repeated))
    if any(workspace.private.saved.glob("interrupted-*")):
        round_.note(f"The loop was interrupted. What it undid then is in {bench.folder}/saved/.")
    rounds = [*goals.finished, round_]
    if round_.stopped is None:
        if all(item.state == "passes" for item in make_queue(goals, rounds, round_.batch)):
            round_.stopped = "done"
        elif sum(one.batch == round_.batch for one in rounds) >= goals.settings.rounds:
            round_.stopped = "budget"
    outcome = (round_.outcome or "").replace("-", " ")
    bench.say(f"{outcome}. {round_.reason}")
    workspace.land(_commit_records(bench, _what_stays(bench), f"Round {round_.number}: record the result, {outcome}"))
    workspace.clear_drafts()
    shutil.rmtree(workspace.private.saved, ignore_errors=True)


def _what_stays(bench: Bench) -> str:
    """A change that is rolled back still leaves the facts that it found, unless it overstepped."""
    round_, head = bench.round, bench.workspace.head
    if round_.revision is None or round_.stopped in ("frozen", "propose"):
        return head
    if round_.outcome == "kept":
        return round_.revision
    facts = [change for change in bench.repo.changes(head, round_.revision) if change.path == package.FACTS]
    return bench.repo.commit(head, facts, f"Round {round_.number}: keep the facts that it found") if facts else head


def _commit_records(bench: Bench, parent: str, message: str) -> str:
    repo, round_, folder = bench.repo, bench.round, bench.folder
    rounds = [*bench.goals.finished, round_]
    files = {
        **_files_in(bench.drafts, folder),
        **_files_in(bench.workspace.private.saved, f"{folder}/saved"),
        f"{folder}/{package.RECORD}": round_.to_json().encode(),
        f"{package.ROUNDS}/.gitattributes": _ATTRIBUTES,
        package.STATE: render_state(status_of(bench.goals, rounds), rounds).encode(),
    }
    stale = [
        Change(path, entry, entry.absent())
        for path, entry in repo.entries(parent).items()
        if path.startswith(f"{folder}/") and not path.startswith(f"{folder}/saved/") and path not in files
    ]
    return repo.commit(parent, [*stale, *repo.additions(files)], message)


def _files_in(folder: Path, prefix: str) -> dict[str, bytes]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in found}
