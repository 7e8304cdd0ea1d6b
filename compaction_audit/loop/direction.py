"""The direction loop, which belongs to a person: start a package, read the evidence, decide, vouch for a judge."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import get_args

from compaction_audit.errors import InputError
from compaction_audit.files import StrPath
from compaction_audit.loop import package, worktree
from compaction_audit.loop.bench import hash_command
from compaction_audit.loop.controller import recover_if_needed
from compaction_audit.loop.git import Repo
from compaction_audit.loop.journal import Private
from compaction_audit.loop.package import Package, find_root
from compaction_audit.loop.records import Calibration, Choice, Decision
from compaction_audit.loop.standing import Status, status_of
from compaction_audit.loop.state import render_state
from compaction_audit.loop.workspace import exclusive

MIN_RANKED_RUNS = 4
MIN_AGREEMENT = 0.8


def init(root: StrPath = ".") -> list[Path]:
    """Write the files of goals/ that are missing, and return them. Nothing is overwritten."""
    return package.write_templates(find_root(root))


def status(root: StrPath = ".") -> Status:
    """It changes nothing, and works while a batch is running."""
    folder = find_root(root)
    goals = Package.load(folder)
    journal = Private(Repo(folder)).read_journal() if (folder / ".git").exists() else None
    if journal and journal.round and journal.round.number > len(goals.finished):
        return status_of(goals, [*goals.finished, journal.round])
    return status_of(goals, goals.rounds)


def decide(choice: Choice, note: str | None = None, *, root: StrPath = ".") -> Status:
    """Record and commit a person's choice on the latest batch. The next batch's briefs carry the note."""
    if choice not in get_args(Choice):
        raise InputError(f"{choice!r} is no decision", hint="choose continue, redirect or stop")
    with _between_batches(root) as (repo, goals):
        batch = goals.rounds[-1].batch
        goals.direction.decisions.append(Decision(batch=batch, choice=choice, note=(note or "").strip() or None))
        return _commit(repo, goals, f"Decide to {choice} after batch {batch}")


def calibrate(ranking: Sequence[str], *, root: StrPath = ".") -> Calibration:
    """Record a person's ranking of runs, best first. The judge counts from then on if it orders them alike."""
    with _between_batches(root) as (repo, goals):
        judge = hash_command(repo, "HEAD", goals.settings.judge)
        if judge is None:
            raise InputError("`judge` is not set", path=package.LOOP, hint="set it, commit, and run a batch")
        scores = {
            sample.run: sample.judge
            for round_ in goals.rounds
            for measured in round_.measurements
            for sample in measured.samples
            if measured.provenance.judge == judge and sample.judge is not None
        }
        runs = [name.rstrip("/").rpartition(f"{package.ROUNDS}/")[2] for name in ranking]
        for name in runs:
            if name not in scores:
                hint = f"it has scored {', '.join(list(scores)[-8:])}" if scores else "run a batch first"
                raise InputError(f"the present judge has scored no run named {name!r}", hint=hint)
        if len(set(runs)) < max(len(runs), MIN_RANKED_RUNS):
            raise InputError(f"a ranking needs {MIN_RANKED_RUNS} or more different runs", hint="name them best first")
        pairs = list(combinations(runs, 2))
        agreed = sum(scores[better] > scores[worse] for better, worse in pairs)
        trusted = agreed / len(pairs) >= MIN_AGREEMENT
        calibration = Calibration(judge=judge, ranking=runs, pairs=len(pairs), agreed=agreed, trusted=trusted)
        goals.direction.calibrations.append(calibration)
        _commit(repo, goals, "Record a ranking against the judge")
        return calibration


@contextmanager
def _between_batches(root: StrPath) -> Iterator[tuple[Repo, Package]]:
    repo = Repo(Path(root))
    private = Private(repo)
    with exclusive(private):
        journal = private.read_journal()
        if journal and journal.round is None:
            recover_if_needed(repo, private, lambda _: None)
            private.drop_journal()
        goals = Package.load(repo.root)
        if (journal and journal.round) or not goals.rounds or goals.rounds[-1].stopped is None:
            raise InputError("no batch has ended", hint="`audit-compaction loop run` runs one, or finishes it")
        yield repo, goals


def _commit(repo: Repo, goals: Package, message: str) -> Status:
    """Only the loop's own files: whatever else a person has changed or staged stays so."""
    now = status_of(goals, goals.rounds)
    files = {package.DIRECTION: goals.direction.to_json(), package.STATE: render_state(now, goals.rounds)}
    if package.STATE in repo.dirty_paths():
        hint = "only the loop writes it; move your words to goals/plan.md, and `git restore` it"
        raise InputError("this file has changes that would be overwritten", path=package.STATE, hint=hint)
    changes = repo.additions({name: text.encode() for name, text in files.items()})
    commit = repo.commit("HEAD", changes, message)
    worktree.apply(repo, changes, worktree.Surroundings())
    repo.stage((change.path, change.new) for change in changes)
    repo.point(repo.branch(), commit)
    return now
