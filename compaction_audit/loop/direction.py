"""The direction loop, which belongs to a person: start a package, decide, answer proposals, rank runs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations, count
from pathlib import Path
from typing import get_args

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath
from compaction_audit.loop import git, package
from compaction_audit.loop.context import hash_command
from compaction_audit.loop.controller import settle
from compaction_audit.loop.decisions import Calibration, Choice, Decision, Direction, Reply
from compaction_audit.loop.git import Change, Repo
from compaction_audit.loop.package import Package, find_root
from compaction_audit.loop.records import Proposal
from compaction_audit.loop.standing import Status, proposals_of, status_of
from compaction_audit.loop.steering import steer
from compaction_audit.loop.text import render_state
from compaction_audit.loop.workspace import PrivateFolder, lock_work_tree

MIN_RANKED_RUNS = 4
MIN_AGREEMENT = 0.8


def init(root: StrPath = ".") -> list[Path]:
    """Write the files of goals/ that are missing, and return them. Nothing is overwritten."""
    return package.write_templates(find_root(root))


def status(root: StrPath = ".") -> Status:
    """Return where the loop stands. It changes nothing, and works while a batch is running."""
    folder = find_root(root)
    goals = Package.load(folder)
    journal = PrivateFolder(Repo(folder)).read_journal() if (folder / ".git").exists() else None
    if journal and journal.round and journal.round.number > len(goals.finished):
        return status_of(goals, [*goals.finished, journal.round])
    return status_of(goals, goals.rounds)


def decide(
    choice: Choice,
    note: str | None = None,
    *,
    root: StrPath = ".",
    first: Sequence[str] = (),
    only: Sequence[str] = (),
    park: Sequence[str] = (),
    unpark: Sequence[str] = (),
) -> Status:
    """Record and commit a person's choice on the latest batch. The next batch's briefs carry the note.

    A redirect steers by requests and gaps: `first` and `only` hold for the next batch, and `park` until `unpark`.
    """
    if choice not in get_args(Choice):
        raise InputError(f"{choice!r} is no decision", hint="choose continue, redirect or stop")
    if choice != "redirect" and (first or only or park or unpark):
        raise InputError(f"`{choice}` does not steer", hint="use `redirect`")
    with _between_batches(root) as (repo, goals):
        batch = goals.rounds[-1].batch
        decision = Decision(batch=batch, choice=choice, note=_text(note), parked=goals.direction.steering.parked)
        if choice == "redirect":
            if (earlier := goals.direction.decision_on(batch)) and earlier.choice == "redirect":
                decision.first, decision.only, decision.note = earlier.first, earlier.only, _text(note) or earlier.note
            steer(decision, goals, first=first, only=only, park=park, unpark=unpark)
        goals.direction.decisions.append(decision)
        return _commit(repo, goals, f"Decide to {choice} after batch {batch}")


def accept(proposals: Sequence[str] = (), *, root: StrPath = ".") -> Status:
    """Commit proposed changes and requests, by their ids. None has to be named while only one waits."""
    return _reply(proposals, True, None, root)


def reject(proposals: Sequence[str] = (), note: str | None = None, *, root: StrPath = ".") -> Status:
    """Turn proposed changes and requests down. Later briefs say so, with the note."""
    return _reply(proposals, False, note, root)


def calibrate(ranking: Sequence[str], *, root: StrPath = ".") -> Calibration:
    """Record a person's ranking of runs, best first. The judge counts once two rankings agree, and it with both."""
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
        calibration = weigh_ranking(judge, runs, scores, goals.direction)
        goals.direction.calibrations.append(calibration)
        _commit(repo, goals, "Record a ranking against the judge")
        return calibration


def weigh_ranking(judge: str, runs: list[str], scores: dict[str, float], direction: Direction) -> Calibration:
    """Hold a ranking against the judge, and against the person's last one of the same runs."""
    pairs = set(combinations(runs, 2))
    agreed = sum(scores[better] > scores[worse] for better, worse in pairs)
    result = Calibration(judge=judge, ranking=runs, pairs=len(pairs), agreed=agreed, trusted=direction.trusts(judge))
    for earlier in reversed(direction.calibrations):
        shared = [name for name in earlier.ranking if name in runs]
        if earlier.judge == judge and len(shared) >= MIN_RANKED_RUNS:
            before = set(combinations(shared, 2))
            result.repeated_pairs, result.repeated_alike = len(before), len(before & pairs)
            result.trusted |= min(earlier.agreed / earlier.pairs, len(before & pairs) / len(before)) >= MIN_AGREEMENT
            break
    result.trusted &= agreed / len(pairs) >= MIN_AGREEMENT
    return result


def _reply(names: Sequence[str], accepted: bool, note: str | None, root: StrPath) -> Status:
    with _between_batches(root) as (repo, goals):
        unanswered = {one.id: one for one in proposals_of(goals.rounds, goals.direction) if one.accepted is None}
        waiting = [one.id or "" for one in status_of(goals, goals.rounds).waiting]
        hint = f"these wait: {', '.join(waiting)}" if waiting else "`audit-compaction loop status` shows proposals"
        if not names and len(waiting) != 1:
            raise InputError("name a proposal" if waiting else "no proposal waits", hint=hint)
        chosen, tree = list(dict.fromkeys([names] if isinstance(names, str) else names)) or waiting, "HEAD"
        for name in chosen:
            if name not in unanswered:
                raise InputError(f"no proposal {name!r} waits", hint=hint)
            tree = _with_proposal(repo, tree, unanswered[name]) if accepted else tree
            goals.direction.replies.append(Reply(proposal=name, accepted=accepted, note=_text(note)))
        changes = repo.changes("HEAD", tree)
        corpus = f"{package.CORPUS}/"
        added = [change.path.removeprefix(corpus) for change in changes if change.path.startswith(corpus)]
        message = f"{'Accept' if accepted else 'Reject'} proposal {', '.join(chosen)}"
        return _commit(repo, replace(goals, requests=sorted([*goals.requests, *added])), message, changes)


def _with_proposal(repo: Repo, tree: str, proposal: Proposal) -> str:
    """Return a tree with a request added to its corpus, or with a patch applied."""
    if proposal.kind == "request":
        stem = "-".join(re.findall(r"[^\W_]+", proposal.text.lower())[:5])[:40] or "request"
        paths = (f"{package.CORPUS}/{stem}{f'-{number}' if number > 1 else ''}.txt" for number in count(1))
        taken = repo.entries(tree)
        path = next(path for path in paths if path not in taken)
        return repo.tree_with(tree, repo.additions({path: f"{proposal.text}\n".encode()}))
    with repo.index_of(tree) as index:
        try:
            repo.run("apply", "--cached", "--whitespace=nowarn", "--", proposal.file, env=index)
        except InputError as error:
            hint = f"apply it by hand with `git apply --3way`, or `audit-compaction loop reject {proposal.id}`"
            raise InputError(f"this patch does not fit ({error.message})", path=proposal.file, hint=hint) from None
        return repo.write_tree(index)


def _text(note: str | None) -> str | None:
    return (note or "").strip() or None


@contextmanager
def _between_batches(root: StrPath) -> Iterator[tuple[Repo, Package]]:
    """Lock the work tree, and refuse to go on unless a batch has ended."""
    repo = Repo(Path(root))
    private = PrivateFolder(repo)
    with lock_work_tree(private):
        is_settled = settle(repo, private)
        goals = Package.load(repo.root)
        if not is_settled or not goals.rounds or goals.rounds[-1].stopped is None:
            raise InputError("no batch has ended", hint="`audit-compaction loop run` runs one, or finishes it")
        yield repo, goals


def _commit(repo: Repo, goals: Package, message: str, accepted: Sequence[Change] = ()) -> Status:
    """Commit only the decisions, STATE.md and what was accepted. A person's other changes stay as they are."""
    now = status_of(goals, goals.rounds)
    files = {package.DIRECTION: goals.direction.to_json(), package.STATE: render_state(now, goals.rounds)}
    dirty = repo.dirty_paths()
    for change in accepted:
        if change.path in dirty or (change.is_added and os.path.lexists(repo.root / change.path)):
            hint = "commit, stash or move it, then accept again"
            raise InputError("this file has changes that would be overwritten", path=change.path, hint=hint)
    if package.STATE in dirty:
        hint = "only the loop writes it; move your words to goals/plan.md, and `git restore` it"
        raise InputError("this file has changes that would be overwritten", path=package.STATE, hint=hint)
    changes = [*accepted, *repo.additions({name: text.encode() for name, text in files.items()})]
    commit = repo.commit("HEAD", changes, message)
    git.apply(repo, changes, git.Untracked())
    repo.stage((change.path, change.new) for change in changes)
    repo.point(repo.branch(), commit)
    return now
