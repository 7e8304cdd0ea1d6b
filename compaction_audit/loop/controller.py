"""The product loop: it runs and records rounds until the batch stops, going on from wherever the last run ended."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath
from compaction_audit.loop import package
from compaction_audit.loop.brief import BRIEF_FILE
from compaction_audit.loop.context import RoundContext, hash_files, list_names
from compaction_audit.loop.git import Change, Repo
from compaction_audit.loop.package import Package
from compaction_audit.loop.proposals import repeated_lessons
from compaction_audit.loop.records import Round
from compaction_audit.loop.round import expected_paths, judge_interrupted, take_step
from compaction_audit.loop.standing import Status, make_queue, status_of
from compaction_audit.loop.text import render_proposals, render_state
from compaction_audit.loop.trial import DryRun, doubts
from compaction_audit.loop.workspace import Journal, PrivateFolder, Workspace, lock_work_tree, recover, run_watchdog

# Patches and evidence have to come back byte for byte, whatever the repository does to line ends.
_ATTRIBUTES = b"* -text -filter -ident -working-tree-encoding\n"


def run(root: StrPath = ".", *, progress: Callable[[str], None] | None = None) -> Status:
    """Run one batch, or the rest of one that was cut short."""
    say = progress or (lambda _: None)
    repo = Repo(Path(root))
    private = PrivateFolder(repo)
    with lock_work_tree(private) as lock:
        journal = _recover_if_needed(repo, private, say)
        goals = Package.load(repo.root)
        head = _require_clean(repo, resuming=journal is not None)
        goals = goals.runnable()
        status = status_of(goals, goals.rounds)
        if journal and status.state == "awaiting-decision":
            # The run was killed after its last commit, and before it could report.
            private.drop_journal()
            return status
        _require_direction(status)
        workspace = Workspace(repo, private, head)
        with _tidied_on_interrupt(repo, private, say), run_watchdog(repo, private, lock):
            while True:
                _run_round(_open_round(goals, workspace, journal, say), journal)
                # The variants are read once, since no diff would show an agent's change to those outside.
                goals, journal = replace(Package.load(repo.root), variants=goals.variants), None
                if goals.rounds[-1].stopped:
                    break
        private.drop_journal()
    return status_of(goals, goals.rounds)


def dry_run(root: StrPath = ".", *, progress: Callable[[str], None] | None = None) -> DryRun:
    """Go as far as the next round's brief, on one sample. No developing agent runs, and nothing is committed."""
    say = progress or (lambda _: None)
    repo = Repo(Path(root))
    private = PrivateFolder(repo)
    with lock_work_tree(private) as lock:
        if not settle(repo, private):
            raise InputError("a batch was interrupted", hint="`audit-compaction loop run` finishes it")
        goals = Package.load(repo.root).runnable()
        goals = replace(goals, settings=goals.settings.model_copy(update={"samples": 1}), variants={})
        workspace = Workspace(repo, private, _require_clean(repo, resuming=False))
        context = RoundContext(goals, workspace, _next_round(goals, workspace), say)
        folder = private.folder / "dry-run"
        shutil.rmtree(folder, ignore_errors=True)
        context.drafts, context.logs, context.undone_in = folder, folder / "logs", os.path.relpath(private.off_record)
        with _tidied_on_interrupt(repo, private, say), run_watchdog(repo, private, lock):
            workspace.checkpoint(None, [])
            workspace.set_off_record(True)
            take_step(context)
        private.drop_journal()
    context.round.notes += doubts(context)
    brief = (folder / BRIEF_FILE).read_text("utf-8") if context.round.outcome is None else None
    return DryRun(stopped=context.round.stopped, rounds=[context.round], brief=brief, evidence=os.path.relpath(folder))


def settle(repo: Repo, private: PrivateFolder) -> bool:
    """Tidy up after a run that was killed outside a round. False when a round is waiting to be finished."""
    journal = private.read_journal()
    if journal and journal.round is None:
        recover(repo, private, journal)
        private.drop_journal()
    return not (journal and journal.round)


def _recover_if_needed(repo: Repo, private: PrivateFolder, say: Callable[[str], None]) -> Journal | None:
    """Recover from an interrupted run and return its journal. None when the last run ended properly."""
    journal = private.read_journal()
    if journal is None:
        return None
    say("going on after an interruption")
    return recover(repo, private, journal)


@contextmanager
def _tidied_on_interrupt(repo: Repo, private: PrivateFolder, say: Callable[[str], None]) -> Iterator[None]:
    """Undo the unfinished step on Ctrl-C, since a person is about to use the work tree."""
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
    dirty = repo.dirty_paths() or Workspace(repo, PrivateFolder(repo), head).snapshot().paths
    if dirty:
        since = "changed since the loop was interrupted" if resuming else "not committed"
        hint = "commit or stash them, then run again; the loop has left them as they are"
        raise InputError(f"the work tree is not clean; {since}: {list_names(dirty)}", hint=hint)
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


def _open_round(
    goals: Package, workspace: Workspace, journal: Journal | None, say: Callable[[str], None]
) -> RoundContext:
    """Return the journal's round, else the one on record as open, else a new one."""
    if journal and journal.round and (journal.round.step == "measure" or workspace.private.drafts.is_dir()):
        if journal.round.step == "measure":
            workspace.clear_drafts()
        return RoundContext(goals, workspace, journal.round, say)
    workspace.clear_drafts()
    round_ = _next_round(goals, workspace)
    if goals.rounds and not (last := goals.rounds[-1]).outcome:
        if last.code == round_.code:
            shutil.copytree(goals.root / package.ROUNDS / last.name, workspace.private.drafts)
            round_ = last
        else:
            round_.note("The files changed while this round was open, so it started again.")
    return RoundContext(goals, workspace, round_, say)


def _next_round(goals: Package, workspace: Workspace) -> Round:
    last = goals.finished[-1] if goals.finished else None
    number, batch = (last.number + 1, last.batch + bool(last.stopped)) if last else (1, 1)
    return Round(number=number, batch=batch, code=hash_files(workspace.repo, workspace.head))


def _run_round(context: RoundContext, journal: Journal | None) -> None:
    round_, workspace = context.round, context.workspace
    if journal and journal.attempt and round_.step == "develop":
        judge_interrupted(context, journal.attempt)
    while True:
        workspace.checkpoint(round_, expected_paths(context))
        if round_.outcome:
            break
        take_step(context)
        if round_.step == "develop":
            # The developing agent finds the evidence in the repository, and a clean work tree.
            workspace.land(_commit_records(context, workspace.head, f"Round {round_.number}: record the gap"), round_)
    _close_round(context)


def _close_round(context: RoundContext) -> None:
    """Add the round's proposals, decide whether the batch stops, and commit the records."""
    round_, goals, workspace = context.round, context.goals, context.workspace
    repeated = list(repeated_lessons(round_, goals.finished))
    if repeated:
        round_.proposals += repeated
        context.keep("proposals.md", render_proposals(repeated))
    if any(workspace.private.saved.glob("interrupted-*")):
        round_.note(f"The loop was interrupted. What it undid then is in {context.folder}/saved/.")
    rounds = [*goals.finished, round_]
    if round_.stopped is None:
        queue = make_queue(goals, rounds, round_.batch)
        if not any(item.is_due for item in queue):
            round_.stopped = "done" if all(item.state == "passes" for item in queue) else "parked"
        elif sum(one.batch == round_.batch for one in rounds) >= goals.settings.rounds:
            round_.stopped = "budget"
    outcome = (round_.outcome or "").replace("-", " ")
    context.say(f"{outcome}. {round_.reason}")
    workspace.land(
        _commit_records(context, _commit_to_keep(context), f"Round {round_.number}: record the result, {outcome}")
    )
    workspace.clear_drafts()
    shutil.rmtree(workspace.private.saved, ignore_errors=True)


def _commit_to_keep(context: RoundContext) -> str:
    """Return the commit to go on from. A rolled-back change still leaves the facts it found, unless it overstepped."""
    round_, head = context.round, context.workspace.head
    if round_.revision is None or round_.stopped in ("frozen", "propose"):
        return head
    if round_.outcome == "kept":
        return round_.revision
    facts = [change for change in context.repo.changes(head, round_.revision) if change.path == package.FACTS]
    return context.repo.commit(head, facts, f"Round {round_.number}: keep the facts that it found") if facts else head


def _commit_records(context: RoundContext, parent: str, message: str) -> str:
    repo, round_, folder = context.repo, context.round, context.folder
    rounds = [*context.goals.finished, round_]
    files = {
        **_files_in(context.drafts, folder),
        **_files_in(context.workspace.private.saved, f"{folder}/saved"),
        f"{folder}/{package.RECORD}": round_.to_json().encode(),
        f"{package.ROUNDS}/.gitattributes": _ATTRIBUTES,
        package.STATE: render_state(status_of(context.goals, rounds), rounds).encode(),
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
