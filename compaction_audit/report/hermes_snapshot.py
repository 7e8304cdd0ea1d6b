"""The report of `snapshot`."""

from __future__ import annotations

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from compaction_audit.hermes.snapshot import Check, SnapshotResult
from compaction_audit.report.digest import count
from compaction_audit.report.json import SCHEMA
from compaction_audit.report.text_page import FLOOR_STYLES, Page

_MOST_PROBLEMS = 10
_OUTER_CHECKS = {"quick": "the manifest's sizes, ", "zip": "the zip's checksums, ", "database": ""}


def snapshot_json(result: SnapshotResult) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "ok": result.ok,
        "problems": result.problems,
        "snapshots": [asdict(check) | {"age_seconds": _seconds(check)} for check in result.checks],
        "uncovered": result.uncovered,
    }


def restores(result: SnapshotResult) -> str:
    """The answer in a few words."""
    if not result.checks:
        return "there is no snapshot"
    paths = {check.path for check in result.checks}
    if result.ok:
        return "the snapshot restores" if len(paths) == 1 else f"all {len(paths)} snapshots restore"
    bad = len({check.path for check in result.checks if check.problems})
    return "the snapshot would not restore" if len(paths) == 1 else f"{bad} of {len(paths)} snapshots would not restore"


def age(check: Check) -> str:
    seconds = _seconds(check)
    if seconds is None:
        return "of unknown age"
    for unit, length, least in (("day", 86_400, 2), ("hour", 3600, 1), ("minute", 60, 1)):
        if seconds >= least * length:
            return f"{count(seconds // length, unit)} old"
    return "under a minute old"


def _seconds(check: Check) -> int | None:
    return max(int((datetime.now(UTC) - check.taken).total_seconds()), 0) if check.taken else None


def uncovered(result: SnapshotResult) -> str:
    return f"No snapshot of the profile{'s' * (len(result.uncovered) > 1)} {', '.join(result.uncovered)}"


def snapshot_text(result: SnapshotResult, *, color: bool = False) -> str:
    page = Page()
    floor = "pass" if result.ok else "fail"
    page.add(restores(result), lead=Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  "), style="bold")
    for check in result.checks:
        page.gap()
        page.add(check.path + (f", profile {check.profile}" if check.profile and len(result.checks) > 1 else ""))
        for problem in check.problems[:_MOST_PROBLEMS]:
            _row(page, "problem", problem, "bold red")
        if len(check.problems) > _MOST_PROBLEMS:
            _row(page, "", f"and {len(check.problems) - _MOST_PROBLEMS:,} more (--format json lists them)")
        if check.taken:
            what = "last message" if check.kind == "database" else "taken"
            _row(page, "age", f"{age(check)} ({what} {check.taken.astimezone():%Y-%m-%d %H:%M})")
        if check.conversations:
            holds = f"{count(check.conversations, 'conversation')} with {count(check.messages, 'message')}"
            _row(page, "read back", holds)
        if check.conversations and not check.problems:
            _row(page, "passed", f"{_OUTER_CHECKS[check.kind]}SQLite's integrity and foreign-key checks")
        for number, lack in enumerate(check.lacks):
            _row(page, "" if number else "lacks", lack, "yellow")
        for note in check.notes:
            _row(page, "note", note)
    page.gap()
    if not result.checks:
        page.add("Take one with `hermes backup`. To test a database that a backup tool restored, name its state.db.")
    elif result.uncovered:
        page.add(f"{uncovered(result)}: take one with `hermes -p NAME backup --quick`.", style="yellow")
    if result.checks and not result.ok:
        page.add("Do not restore it: Hermes would overwrite the live files unchecked. Take a new one.")
    return page.render(color=color).rstrip("\n") + "\n"


def _row(page: Page, label: str, text: str, style: str = "dim") -> None:
    page.add(text, lead=Text(f"  {label:<11}", style=style))
