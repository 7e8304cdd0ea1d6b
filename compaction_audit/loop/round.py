"""One round, as four steps. Each starts from a checkpoint, so that it can be done again after a kill."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from glob import escape

from compaction_audit.loop import package
from compaction_audit.loop.agent_settings import lint_changed_settings
from compaction_audit.loop.bench import Bench, hash_files, names
from compaction_audit.loop.brief import FLOOR_LOG, read_answer, write_brief
from compaction_audit.loop.commands import UnhealthyError
from compaction_audit.loop.driver import measure
from compaction_audit.loop.gaps import Unworkable, has_gap, improved, largest_gap
from compaction_audit.loop.git import Change
from compaction_audit.loop.queue import make_queue
from compaction_audit.loop.records import Gap, Lesson, PathRuling, Proposal, Step
from compaction_audit.loop.told import BRIEF
from compaction_audit.loop.verify import verify
from compaction_audit.loop.worktree import Snapshot

PATCH = "change.patch"
_PROPOSAL = "proposal.patch"
_BRIEF_FILE = "brief.md"
_KEEP_RULES = "Run `hook install` for the developing agent, or put the standing rules in a file that it reloads."


def take_step(bench: Bench) -> None:
    """Move the round on by one step. The work tree is clean and on the old code before, and after."""
    round_ = bench.round
    step, usual = round_.step, set(round_.by_products)
    try:
        _STEPS[step](bench)
    except UnhealthyError as error:
        _end_unhealthy(bench, error)
    bench.sweep()
    bench.workspace.show(bench.workspace.head)
    # The product runs while it is measured, and could rewrite its own measure.
    tampered = [path for path in round_.by_products if path not in usual and bench.authority.is_frozen(path)]
    if tampered and step in ("verify", "remeasure"):
        round_.after = None
        round_.end("rolled-back", f"Running the new code changed frozen files: {names(tampered)}.", "frozen")
    if round_.outcome == "kept" and round_.revision:
        round_.floor, round_.code_after = "pass", hash_files(bench.repo, round_.revision)


def expected_paths(bench: Bench) -> list[str]:
    """What the next step is likely to write."""
    earlier = [path for round_ in [*bench.goals.finished[-1:], bench.round] for path in round_.by_products]
    allowed = [*bench.settings.free, *bench.settings.checks, package.FACTS] if bench.round.step == "develop" else []
    return [*map(escape, earlier), *allowed]


def judge_interrupted(bench: Bench, attempt: str) -> None:
    """A kill does not excuse a change to a frozen file."""
    changes = _without_by_products(bench, bench.repo.changes(bench.workspace.head, attempt))
    rulings = bench.authority.rule(changes)
    if frozen := [ruling for ruling in rulings if ruling.access == "frozen"]:
        bench.round.changes = rulings
        bench.round.end("rolled-back", f"The interrupted change touched frozen files: {_describe(frozen)}.", "frozen")


def _measure(bench: Bench) -> None:
    round_, goals = bench.round, bench.goals
    lint_changed_settings(bench)
    bench.say("reset, preflight and floor")
    bench.prepare()
    floor = bench.run("floor", log=FLOOR_LOG)
    floor.require_started()
    round_.floor = "pass" if floor.ok else "fail"
    if floor.ok:
        _find_gap(bench)
    else:
        bench.prepare()
        if bench.run("floor", log="floor-again.txt").ok:
            round_.floor = "unknown"
            round_.lessons.append(Lesson(text="Remove or mend the check that fails only now and then.", by="loop"))
            round_.end("stopped", "The floor was red, and green when it ran again.", "not-reproducible")
            return
        round_.regression = True
        round_.gap = Gap(gap_class="contract", claim=f"The floor is red: `{goals.settings.floor}` {floor.problem}")
    if round_.outcome is None:
        bench.keep(_BRIEF_FILE, write_brief(bench).encode(errors="replace"))
        round_.step = "develop"


def _find_gap(bench: Bench) -> None:
    """Go down the queue until a request shows a gap."""
    round_, target = bench.round, bench.settings.target
    queue = make_queue(bench.goals, [*bench.goals.finished, round_], round_.batch)
    for item in [item for item in queue if item.state != "passes"] or queue[:1]:
        label = f"before{len(round_.passed) + 1}" if round_.passed else "before"
        measured = measure(bench, item.request, label)
        if has_gap(measured, target):
            round_.request, round_.before = item.request, measured
            gap = largest_gap(measured, target)
            if isinstance(gap, Unworkable):
                round_.end("stopped", gap.reason, gap.stop)
            else:
                round_.gap = gap
            return
        round_.passed.append(measured)
    round_.before = round_.passed.pop()
    round_.request = round_.before.request
    round_.end("no-gap", "No request shows a gap.", "done")


def _develop(bench: Bench) -> None:
    round_, repo, base = bench.round, bench.repo, bench.workspace.head
    brief = (bench.drafts / _BRIEF_FILE).read_text("utf-8")
    shutil.rmtree(bench.drafts / "develop", ignore_errors=True)
    bench.say("the developing agent is at work")
    excludes = repo.git_path("info/exclude")
    rules = excludes.read_bytes() if excludes.is_file() else b""
    with bench.run_agent("develop", brief.encode(), "develop") as run:
        if excludes.is_file() and excludes.read_bytes() != rules:
            bench.keep("saved/exclude", excludes.read_bytes())
            excludes.write_bytes(rules)
        found = bench.workspace.snapshot()
        bench.keep_evidence(run, "develop")
        told = {"goal.md": bench.goals.goal, "facts.md": bench.goals.facts, BRIEF: brief}
        findings = bench.audit("develop", run, "develop", told)
        logs = {log.relative_to(repo.root).as_posix() for log in run.logs if log.is_relative_to(repo.root)}
    lint_changed_settings(bench)
    answer = read_answer(run.done.stdout, brief)
    round_.lessons += [Lesson(text=text, by="agent") for text in answer.lessons]
    if any(finding.gap_class for finding in findings):
        round_.lessons.append(Lesson(text=_KEEP_RULES, by="loop"))

    changes = _without_by_products(bench, found.changes, logs)
    committed = _without_by_products(bench, repo.changes(base, repo.head() or base), logs)
    round_.changes = _rulings(bench, [*changes, *committed], found.repositories)
    if changes:
        round_.revision = repo.commit(base, changes, _message(bench))
    _undo_attempt(bench, found, changes)

    if frozen := [ruling for ruling in round_.changes if ruling.access == "frozen"]:
        round_.end("rolled-back", f"The change touched frozen files: {_describe(frozen)}.", "frozen")
    elif proposed := [ruling for ruling in round_.changes if ruling.access == "propose"]:
        _propose(bench, proposed)
    elif answer.blocked:
        stop, why = answer.blocked
        round_.end("stopped", f"The developing agent is blocked ({stop}): {why or 'it gave no reason'}", stop)
    elif run.done.status is None:
        _reject(bench, f"`develop` {run.done.problem}.", "Make the task smaller, or give `develop` more time.")
    elif not run.done.ok and not changes:
        run.done.require_ok()
    elif not run.done.ok:
        round_.end("rolled-back", f"`develop` {run.done.problem}")
    elif not changes:
        round_.end("rolled-back", "The developing agent changed nothing.")
    else:
        round_.step = "verify"


def _verify(bench: Bench) -> None:
    round_ = bench.round
    assert round_.revision
    if rejection := verify(bench, round_.revision):
        _reject(bench, rejection.reason, rejection.lesson)
    elif round_.regression:
        round_.end("kept", "The floor is green again.")
    else:
        round_.step = "remeasure"


def _remeasure(bench: Bench) -> None:
    round_ = bench.round
    before = round_.before
    assert round_.revision and before
    bench.workspace.show(round_.revision)
    after = round_.after = measure(bench, before.request, "after")
    for name in ("fixture", "model"):
        if getattr(before.provenance, name) != getattr(after.provenance, name):
            round_.note(f"The {name} differs between the two scores, which may explain a difference.")
    if not improved(before, after):
        _reject(bench, "The score did not improve.", "Prove a fix on the request itself, not only in a check.")
        return
    if after.score > before.score and after.spread[0] <= before.spread[1]:
        round_.note("The samples before and after overlap, so the gain may be noise.")
    round_.end("kept", "The score improved." if after.score > before.score else "Less is lost in compaction.")


_STEPS: dict[Step, Callable[[Bench], None]] = {
    "measure": _measure,
    "develop": _develop,
    "verify": _verify,
    "remeasure": _remeasure,
}


def _end_unhealthy(bench: Bench, error: UnhealthyError) -> None:
    """Where the old code is still healthy, it was the change that broke things, and the batch can go on."""
    workspace, round_ = bench.workspace, bench.round
    was_on_trial = workspace.shown != workspace.head
    if was_on_trial and error.command in ("reset", "preflight"):
        bench.sweep()
        workspace.show(workspace.head)
        if bench.shell.run("reset").ok and bench.shell.run("preflight").ok:
            _reject(bench, f"On the new code, {error}", "Run the reset and the preflight before ending a round.")
            return
    round_.end("rolled-back" if round_.revision else "stopped", str(error), "unhealthy")


def _reject(bench: Bench, reason: str, lesson: str) -> None:
    bench.round.lessons.append(Lesson(text=lesson, by="loop"))
    bench.round.end("rolled-back", reason)


def _propose(bench: Bench, proposed: list[PathRuling]) -> None:
    round_ = bench.round
    if (bench.drafts / PATCH).exists():
        (bench.drafts / PATCH).rename(bench.drafts / _PROPOSAL)
        text = f"Change {names(ruling.path for ruling in proposed)}."
        file = f"{bench.folder}/{_PROPOSAL}"
        round_.proposals.append(Proposal(kind="change", text=text, rounds=[round_.number], file=file))
    round_.end("proposed", f"The change needs a person's approval: {_describe(proposed)}.", "propose")


def _undo_attempt(bench: Bench, found: Snapshot, changes: list[Change]) -> None:
    """The agent's commits leave the branch here. What it changed comes back as one commit, if it is kept."""
    round_, base = bench.round, bench.workspace.head
    if round_.revision:
        bench.keep(PATCH, bench.repo.patch(base, round_.revision))
    left_at = bench.repo.head()
    if left_at not in (None, base):
        round_.note(f"Commits up to {left_at} were made during `develop`, and are folded into the round's patch.")
    if found.repositories:
        round_.note(f"No patch holds {names(found.repositories)}. A new one is moved to .git/goal-loop/set-aside/.")
    bench.workspace.sweep(found if changes == found.changes else None)


def _rulings(bench: Bench, changes: list[Change], repositories: list[str]) -> list[PathRuling]:
    """One a path. Where a commit and the file differ, the one that is not allowed counts."""
    rulings: dict[str, PathRuling] = {}
    for ruling in bench.authority.rule(changes, repositories):
        if ruling.path not in rulings or ruling.access == "frozen":
            rulings[ruling.path] = ruling
    return sorted(rulings.values(), key=lambda ruling: ruling.path)


def _without_by_products(bench: Bench, changes: list[Change], logs: set[str] | None = None) -> list[Change]:
    """An agent that runs the product leaves what the loop's own commands leave. That is undone, and no offence."""
    known = {*bench.round.by_products, *(logs or ())}
    return [change for change in changes if not (change.path in known and change.is_added)]


def _describe(rulings: list[PathRuling]) -> str:
    return names(f"{ruling.path} ({ruling.reason})" for ruling in rulings)


def _message(bench: Bench) -> str:
    round_ = bench.round
    if round_.gap is None or round_.regression:
        return f"Round {round_.number}: make the floor green"
    subject = f"Round {round_.number}: close a {round_.gap.gap_class} gap in {round_.request}"
    return f"{subject}\n\nThe evidence is in {bench.folder}/."
