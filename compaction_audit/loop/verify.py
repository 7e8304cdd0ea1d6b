"""The gate of a round: the floor is green, and a new check tells the new code from the old."""

from __future__ import annotations

from dataclasses import dataclass

from compaction_audit.loop.bench import Bench


@dataclass(frozen=True)
class Rejection:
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


def verify(bench: Bench, candidate: str) -> Rejection | None:
    """Run the floor on the new code, on the old code with the new checks, and on the new code without them."""
    round_, repo, base = bench.round, bench.repo, bench.workspace.head
    added = {ruling.path for ruling in round_.changes if ruling.access == "check"}
    checks = [change for change in repo.changes(base, candidate) if change.path in added]
    repeats = bench.settings.repeats

    bench.say("running the floor on the new code")
    on_new = _floor(bench, candidate, "floor-new-code.txt", repeats if checks else 1, hoped=True)
    if not all(on_new):
        return _FLAKY if any(on_new) else _STILL_RED if round_.regression else _BROKE
    if not checks:
        return None if round_.regression else _NO_CHECK

    if not round_.regression:
        bench.say("running the new check on the old code")
        old_code = repo.commit(base, checks, f"Trial of round {round_.number}: the old code with the new check")
        on_old = _floor(bench, old_code, "floor-old-code.txt", repeats, hoped=False)
        if any(on_old):
            return _PROVES_NOTHING if all(on_old) else _FLAKY

    without = [change.reversed() for change in checks]
    old_checks = repo.commit(candidate, without, f"Trial of round {round_.number}: the new code with the old checks")
    return None if all(_floor(bench, old_checks, "floor-old-checks.txt", 1, hoped=True)) else _MASKS


def _floor(bench: Bench, commit: str, log: str, times: int, *, hoped: bool) -> list[bool]:
    """Whether each run was green. It stops at the first that is not as hoped."""
    bench.workspace.show(commit)
    results: list[bool] = []
    while len(results) < times and (not hoped) not in results:
        bench.prepare()
        results.append(bench.run("floor", log=log).ok)
    bench.sweep()
    return results
