"""What a change has to show to be kept: a new check, a gain that carries over, and nothing broken that passed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from compaction_audit.loop.commands import UnhealthyError
from compaction_audit.loop.context import RoundContext, list_names
from compaction_audit.loop.decisions import Target
from compaction_audit.loop.driver import measure, passes_once
from compaction_audit.loop.gaps import carries_over, has_gap, improved, mostly_fails
from compaction_audit.loop.records import Breakage, Measurement, Runs
from compaction_audit.loop.standing import make_queue


@dataclass(frozen=True)
class Rejection:
    """Why a change is refused, and the lesson in it."""

    reason: str
    lesson: str


_BROKE = Rejection("The change broke the floor.", "Run the floor before ending a round.")
_STILL_RED = Rejection("The floor is still red.", _BROKE.lesson)
_NO_CHECK = Rejection("The change adds no new check.", "Write the failing check before the fix.")
_PROVES_NOTHING = Rejection("The new check passes on the old code too.", "See a new check fail before fixing the code.")
_FLAKY = Rejection("The new check is not deterministic.", "Keep clocks, chance and models out of checks.")
_MASKS = Rejection(
    "The floor is green only with the new check files, so they change what the old checks measure.",
    "Keep a new check from changing how the other checks run.",
)
_NO_GAIN = Rejection("The score did not improve.", "Prove a fix on the request itself, not only in a check.")
_FITS_WORDING = Rejection(
    "The gain did not carry over to the request's held-out wordings.",
    "Mend what a request means, not how it is worded.",
)
_KEEP_PASSING = "Try a change on the requests that already pass."


def check_floor(context: RoundContext, candidate: str) -> Rejection | None:
    """Return why a change is refused, or None when the floor is green and a new check tells new code from old.

    The floor runs on the new code, on the old code with the new checks, and on the new code without them.
    """
    round_, repo, base = context.round, context.repo, context.workspace.head
    added = {ruling.path for ruling in round_.changes if ruling.access == "check"}
    checks = [change for change in repo.changes(base, candidate) if change.path in added]
    repeats = context.settings.repeats

    context.say("running the floor on the new code")
    on_new = _run_floor(context, candidate, "floor-new-code.txt", repeats if checks else 1, hoped=True)
    if not all(on_new):
        return _FLAKY if any(on_new) else _STILL_RED if round_.regression else _BROKE
    if not checks:
        return None if round_.regression else _NO_CHECK

    if not round_.regression:
        context.say("running the new check on the old code")
        old_code = repo.commit(base, checks, f"Trial of round {round_.number}: the old code with the new check")
        on_old = _run_floor(context, old_code, "floor-old-code.txt", repeats, hoped=False)
        if any(on_old):
            return _PROVES_NOTHING if all(on_old) else _FLAKY

    without = [change.reversed() for change in checks]
    old_checks = repo.commit(candidate, without, f"Trial of round {round_.number}: the new code with the old checks")
    return None if all(_run_floor(context, old_checks, "floor-old-checks.txt", 1, hoped=True)) else _MASKS


def check_gain(context: RoundContext, before: Measurement) -> Rejection | None:
    """Send the round's request on the new code, and return why that is no gain, if it is none."""
    round_, target = context.round, context.settings.target
    after = round_.after = measure(context, before.request, "after")
    for name in ("fixture", "model"):
        if getattr(before.provenance, name) != getattr(after.provenance, name):
            round_.note(f"The {name} differs between the two scores, which may explain a difference.")
    is_own_gap = mostly_fails(before, target)
    old, new = (before, after) if is_own_gap else (before.variants, after.variants)
    if not (old and new and improved(old, new)):
        return _NO_GAIN
    if is_own_gap and after.held_out:
        round_.carried_over = carries_over(before, after, target)
        if not round_.carried_over:
            return _FITS_WORDING
    if new.score > old.score and new.spread[0] <= old.spread[1]:
        round_.note("The samples before and after overlap, so the gain may be noise.")
    _blame(context, after, before)
    return _for_breakage(context)


def check_others(context: RoundContext, candidate: str) -> Rejection | None:
    """Send the other requests that passed on the new code, and return which of them it broke, if any."""
    round_, target, old_code = context.round, context.settings.target, context.workspace.head
    queue = make_queue(context.goals, [*context.goals.finished, round_], round_.batch)
    # The queue is worked in order, so it may hold requests that pass and were never sent.
    parked = context.goals.direction.steering.parked
    unsent = [item.request for item in queue if item.state == "new" and Target(request=item.request) not in parked]
    found = [] if round_.regression else _passing(context, unsent)
    numbers = count(1)
    for item in queue:
        if item.request == round_.request or not (item.won or item.request in found):
            continue
        context.switch_to(candidate)
        label = f"recheck{next(numbers)}"
        try:
            new = measure(context, item.request, label, sparing=True)
        except UnhealthyError as error:
            # A product that crashes often takes the score command with it.
            if error.command in ("reset", "preflight") or not _passing(context, [item.request]):
                raise
            round_.broke.append(Breakage(request=item.request, how=f"It cannot be scored: {error}", run=""))
            continue
        round_.rechecked.append(new)
        if not any(mostly_fails(runs, target) for runs in new.wordings):
            if has_gap(new, target):
                round_.note(f"{item.request} failed on the new code, in too few samples to blame the change.")
        elif item.state == "passes":
            _blame(context, new)
        else:
            context.switch_to(old_code)
            context.say(f"{item.request} fails; trying it on the old code")
            old = measure(context, item.request, f"{label}old")
            if not _blame(context, new, old):
                round_.note(f"{item.request} fails on the old code too, so the change is not to blame.")
    return _for_breakage(context)


def _passing(context: RoundContext, requests: list[str]) -> list[str]:
    """Return those of the requests that pass one run on the old code."""
    found: list[str] = []
    if requests:
        context.switch_to(context.workspace.head)
        with context.off_record() as trial:
            for request in requests:
                context.say(f"seeing whether {request} passes on the old code")
                with suppress(UnhealthyError):  # Its own round will report that.
                    found += [request] if passes_once(trial, request) else []
    return found


def _blame(context: RoundContext, new: Measurement, old: Measurement | None = None) -> bool:
    """Record a breakage if a wording mostly fails that did not before. Without `old`, all of them passed."""
    target = context.settings.target
    failed = [mostly_fails(runs, target) for runs in old.wordings] if old else [False] * len(new.wordings)
    for number, (runs, failed_before) in enumerate(zip(new.wordings, failed, strict=False)):
        if mostly_fails(runs, target) and not failed_before:
            how = f"Held-out wording {number} fails." if number else _how(runs)
            context.round.broke.append(Breakage(request=new.request, how=how, run=runs.worst.run))
            return True
    return False


def _how(runs: Runs) -> str:
    claims = dict.fromkeys(claim for one in runs.samples for claim in (*one.lost, *(gap.claim for gap in one.gaps)))
    return " ".join([f"It scores {runs.score:.3g}.", *list(claims)[:3]])


def _for_breakage(context: RoundContext) -> Rejection | None:
    names = list_names(one.request for one in context.round.broke)
    return Rejection(f"The change broke what passed before: {names}.", _KEEP_PASSING) if names else None


def _run_floor(context: RoundContext, commit: str, log: str, times: int, *, hoped: bool) -> list[bool]:
    """Run the floor on a commit, and return whether each run was green. It stops at the first that is not as hoped."""
    context.workspace.show(commit)
    results: list[bool] = []
    while len(results) < times and (not hoped) not in results:
        context.prepare()
        results.append(context.run("floor", log=log).ok)
    context.sweep()
    return results
