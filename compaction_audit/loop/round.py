"""One round, as four steps: measure, develop, verify, remeasure.

Each step starts from a checkpoint, so that it can be done again after a kill.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from glob import escape

from compaction_audit.loop import package
from compaction_audit.loop.agent_settings import lint_changed_settings
from compaction_audit.loop.brief import BRIEF_FILE, FLOOR_LOG, read_answer, write_brief
from compaction_audit.loop.commands import UnhealthyError
from compaction_audit.loop.context import RoundContext, hash_files, list_names
from compaction_audit.loop.driver import measure
from compaction_audit.loop.gaps import Unworkable, choose_gap, has_gap, mostly_fails
from compaction_audit.loop.git import Change, Snapshot
from compaction_audit.loop.harness import BRIEF
from compaction_audit.loop.hooks import lent_hooks
from compaction_audit.loop.proof import check_floor, check_gain, check_others
from compaction_audit.loop.proposals import proposed_requests
from compaction_audit.loop.records import Gap, Lesson, PathRuling, Proposal, Step
from compaction_audit.loop.standing import make_queue

_KEEP_RULES = "Give the developing agent the repair hook, or put the lost lines in a file that it reloads."


def take_step(context: RoundContext) -> None:
    """Move the round on by one step. The work tree is clean and on the old code before, and after."""
    round_ = context.round
    honest = [one for one in (*context.goals.finished, round_) if one.stopped != "frozen"]
    step, usual = round_.step, {path for one in honest for path in one.by_products}
    try:
        _STEPS[step](context)
    except UnhealthyError as error:
        _end_unhealthy(context, error)
    context.sweep()
    context.workspace.show(context.workspace.head)
    # The product runs while it is measured, and could rewrite its own measure.
    tampered = [path for path in round_.by_products if path not in usual and context.authority.is_frozen(path)]
    if tampered and step in ("verify", "remeasure"):
        round_.after = None
        round_.end("rolled-back", f"Running the new code changed frozen files: {list_names(tampered)}.", "frozen")
    if round_.outcome == "kept" and round_.revision:
        round_.floor, round_.code_after = "pass", hash_files(context.repo, round_.revision)


def expected_paths(context: RoundContext) -> list[str]:
    """Return patterns of the paths that the next step is likely to write."""
    earlier = [path for round_ in [*context.goals.finished[-1:], context.round] for path in round_.by_products]
    allowed = (
        [*context.settings.free, *context.settings.checks, package.FACTS] if context.round.step == "develop" else []
    )
    return [*map(escape, earlier), *allowed]


def judge_interrupted(context: RoundContext, attempt: str) -> None:
    """End the round if an interrupted attempt changed a frozen file: a kill does not excuse that."""
    changes = _without_by_products(context, context.repo.changes(context.workspace.head, attempt))
    rulings = context.authority.rule(changes)
    if frozen := [ruling for ruling in rulings if ruling.access == "frozen"]:
        context.round.changes = rulings
        context.round.end("rolled-back", f"The interrupted change touched frozen files: {_describe(frozen)}.", "frozen")


def _measure(context: RoundContext) -> None:
    round_, goals = context.round, context.goals
    lint_changed_settings(context)
    for warning in context.auditor.rule_warnings:
        round_.note(warning)
    context.say("reset, preflight and floor")
    context.prepare()
    floor = context.run("floor", log=FLOOR_LOG)
    floor.require_started()
    round_.floor = "pass" if floor.ok else "fail"
    if floor.ok:
        _find_gap(context)
    else:
        context.prepare()
        if context.run("floor", log="floor-again.txt").ok:
            round_.floor = "unknown"
            round_.lessons.append(Lesson(text="Remove or mend the check that fails only now and then.", by="loop"))
            round_.end("stopped", "The floor was red, and green when it ran again.", "not-reproducible")
            return
        round_.regression = True
        round_.gap = Gap(gap_class="contract", claim=f"The floor is red: `{goals.settings.floor}` {floor.problem}")
    if round_.outcome is None:
        context.keep(BRIEF_FILE, write_brief(context).encode(errors="replace"))
        round_.step = "develop"


def _find_gap(context: RoundContext) -> None:
    """Go down the queue until a request shows a gap that may be worked on."""
    round_, target, steering = context.round, context.settings.target, context.goals.direction.steering
    queue = make_queue(context.goals, [*context.goals.finished, round_], round_.batch)
    for item in [item for item in queue if item.is_due] or [item for item in queue if not item.parked][:1]:
        sent = len(round_.measurements)
        measured = measure(context, item.request, f"before{sent + 1}" if sent else "before")
        if not has_gap(measured, target):
            round_.passed.append(measured)
        elif (gap := choose_gap(measured, target, steering)) is None:
            round_.skipped.append(measured)
        else:
            round_.request, round_.before = item.request, measured
            if isinstance(gap, Unworkable):
                round_.end("stopped", gap.reason, gap.stop)
            else:
                round_.gap = gap
            return
    if round_.passed:
        round_.before = round_.passed.pop()
        round_.request = round_.before.request
    if all(
        item.state == "passes" for item in make_queue(context.goals, [*context.goals.finished, round_], round_.batch)
    ):
        round_.end("no-gap", "No request shows a gap.", "done")
    else:
        round_.end("no-gap", "No request shows a gap, apart from what is set aside.", "parked")


def _develop(context: RoundContext) -> None:
    round_, repo, base = context.round, context.repo, context.workspace.head
    brief = (context.drafts / BRIEF_FILE).read_text("utf-8")
    shutil.rmtree(context.drafts / "develop", ignore_errors=True)
    context.say("the developing agent is at work")
    excludes = repo.git_path("info/exclude")
    rules = excludes.read_bytes() if excludes.is_file() else b""
    with lent_hooks(context), context.run_agent("develop", brief.encode(), "develop") as run:
        if excludes.is_file() and excludes.read_bytes() != rules:
            context.keep("saved/exclude", excludes.read_bytes())
            excludes.write_bytes(rules)
        found = context.workspace.snapshot()
        context.keep_evidence(run, "develop")
        told = {"goal.md": context.goals.goal, "facts.md": context.goals.facts, BRIEF: brief}
        findings = context.audit("develop", run, "develop", told)
        logs = {log.relative_to(repo.root).as_posix() for log in run.logs if log.is_relative_to(repo.root)}
    lint_changed_settings(context)
    answer = read_answer(run.done.stdout, brief)
    round_.lessons += [Lesson(text=text, by="agent") for text in answer.lessons]
    round_.proposals += proposed_requests(answer.requests, context.goals, round_)
    if any(finding.gap_class for finding in findings):
        round_.lessons.append(Lesson(text=_KEEP_RULES, by="loop"))

    changes = _without_by_products(context, found.changes, logs)
    committed = _without_by_products(context, repo.changes(base, repo.head() or base), logs)
    round_.changes = _rulings(context, [*changes, *committed], found.repositories)
    if changes:
        round_.revision = repo.commit(base, changes, _commit_message(context))
    _undo_attempt(context, found, changes)

    if frozen := [ruling for ruling in round_.changes if ruling.access == "frozen"]:
        round_.end("rolled-back", f"The change touched frozen files: {_describe(frozen)}.", "frozen")
    elif proposed := [ruling for ruling in round_.changes if ruling.access == "propose"]:
        _propose(context, proposed)
    elif answer.blocked:
        stop, why = answer.blocked
        round_.end("stopped", f"The developing agent is blocked ({stop}): {why or 'it gave no reason'}", stop)
    elif run.done.status is None:
        _reject(context, f"`develop` {run.done.problem}.", "Make the task smaller, or give `develop` more time.")
    elif not run.done.ok and not changes:
        run.done.require_ok()
    elif not run.done.ok:
        round_.end("rolled-back", f"`develop` {run.done.problem}")
    elif not changes:
        round_.end("rolled-back", "The developing agent changed nothing.")
    else:
        round_.step = "verify"


def _verify(context: RoundContext) -> None:
    assert context.round.revision
    if rejection := check_floor(context, context.round.revision):
        _reject(context, rejection.reason, rejection.lesson)
    else:
        context.round.step = "remeasure"


def _remeasure(context: RoundContext) -> None:
    round_, before = context.round, context.round.before
    assert round_.revision
    context.workspace.show(round_.revision)
    if rejection := (check_gain(context, before) if before else None) or check_others(context, round_.revision):
        _reject(context, rejection.reason, rejection.lesson)
    elif before is None or round_.after is None:
        round_.end("kept", "The floor is green again.")
    elif not mostly_fails(before, context.settings.target):
        round_.end("kept", "The held-out wordings improved.")
    else:
        round_.end(
            "kept", "The score improved." if round_.after.score > before.score else "Less is lost in compaction."
        )


def _end_unhealthy(context: RoundContext, error: UnhealthyError) -> None:
    """End the round after a command failed. If the old code is healthy, blame the change and let the batch go on."""
    workspace, round_ = context.workspace, context.round
    was_on_trial = workspace.shown != workspace.head
    if was_on_trial and error.command in ("reset", "preflight"):
        context.sweep()
        workspace.show(workspace.head)
        if context.shell.run("reset").ok and context.shell.run("preflight").ok:
            _reject(context, f"On the new code, {error}", "Run the reset and the preflight before ending a round.")
            return
    round_.end("rolled-back" if round_.revision else "stopped", str(error), "unhealthy")


def _reject(context: RoundContext, reason: str, lesson: str) -> None:
    context.round.lessons.append(Lesson(text=lesson, by="loop"))
    context.round.end("rolled-back", reason)


def _propose(context: RoundContext, proposed: list[PathRuling]) -> None:
    round_ = context.round
    if (context.drafts / package.PATCH).exists():
        (context.drafts / package.PATCH).rename(context.drafts / package.PROPOSAL)
        text = f"Change {list_names(ruling.path for ruling in proposed)}."
        file = f"{context.folder}/{package.PROPOSAL}"
        round_.proposals.append(Proposal(kind="change", text=text, rounds=[round_.number], file=file))
    round_.end("proposed", f"The change needs a person's approval: {_describe(proposed)}.", "propose")


def _undo_attempt(context: RoundContext, found: Snapshot, changes: list[Change]) -> None:
    """Take the agent's commits and changes off the branch. If they are kept, they come back as one commit."""
    round_, base = context.round, context.workspace.head
    if round_.revision:
        context.keep(package.PATCH, context.repo.patch(base, round_.revision))
    left_at = context.repo.head()
    if left_at not in (None, base):
        round_.note(f"Commits up to {left_at} were made during `develop`, and are folded into the round's patch.")
    if found.repositories:
        round_.note(
            f"No patch holds {list_names(found.repositories)}. A new one is moved to .git/goal-loop/set-aside/."
        )
    context.workspace.sweep(found if changes == found.changes else None)


def _rulings(context: RoundContext, changes: list[Change], repositories: list[str]) -> list[PathRuling]:
    """Return one ruling a path. Where a commit and the file differ, the one that is not allowed counts."""
    rulings: dict[str, PathRuling] = {}
    for ruling in context.authority.rule(changes, repositories):
        if ruling.path not in rulings or ruling.access == "frozen":
            rulings[ruling.path] = ruling
    return sorted(rulings.values(), key=lambda ruling: ruling.path)


def _without_by_products(context: RoundContext, changes: list[Change], logs: set[str] | None = None) -> list[Change]:
    """Drop the new files that the loop's own commands leave too. An agent may leave them by running the product."""
    known = {*context.round.by_products, *(logs or ())}
    return [change for change in changes if not (change.path in known and change.is_added)]


def _describe(rulings: list[PathRuling]) -> str:
    return list_names(f"{ruling.path} ({ruling.reason})" for ruling in rulings)


def _commit_message(context: RoundContext) -> str:
    round_ = context.round
    if round_.gap is None or round_.regression:
        return f"Round {round_.number}: make the floor green"
    subject = f"Round {round_.number}: close a {round_.gap.gap_class} gap in {round_.request}"
    return f"{subject}\n\nThe evidence is in {context.folder}/."


_STEPS: dict[Step, Callable[[RoundContext], None]] = {
    "measure": _measure,
    "develop": _develop,
    "verify": _verify,
    "remeasure": _remeasure,
}
