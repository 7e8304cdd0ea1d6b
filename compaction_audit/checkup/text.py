"""The page of `checkup` on a Hermes home. It names the worst of each part, and the command that shows the rest."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict
from typing import Any

from rich.text import Text

from compaction_audit.agents.shared.findings import SEVERITIES
from compaction_audit.checkup.home import HomeCheckup, survival
from compaction_audit.checkup.job_text import (
    age_text,
    lost_facts,
    memory_headline,
    memory_json,
    prepared_headline,
    prepared_json,
    snapshot_headline,
    snapshot_json,
    uncovered_text,
)
from compaction_audit.checkup.memory import MemoryResult
from compaction_audit.checkup.prepared import PreparedResult
from compaction_audit.checkup.snapshot import SnapshotResult
from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.text_page import FLOOR_STYLES, Page, clean, count, quote
from compaction_audit.lint import LintResult
from compaction_audit.lint import render as lint_formats
from compaction_audit.run.data import Failure
from compaction_audit.run.outcome import Result
from compaction_audit.run.render.json import render_json
from compaction_audit.run.render.overview import digests, groups, headline

_MOST = 3
_NOT_RUN = "not checked: see the error below"


def home_json(checkup: HomeCheckup) -> dict[str, Any]:
    lines = survival(checkup.audit) if checkup.audit else None
    return {
        "lines": lines and asdict(lines) | {"total": lines.total},
        "audit": checkup.audit and json.loads(render_json(checkup.audit)),
        "lint": checkup.lint and json.loads(lint_formats.render_json(checkup.lint)),
        "memory": checkup.memory and memory_json(checkup.memory),
        "prepared": checkup.prepared and prepared_json(checkup.prepared),
        "snapshot": checkup.snapshot and snapshot_json(checkup.snapshot),
        "errors": [asdict(Failure.of(error)) for error in checkup.errors],
    }


def write_home(page: Page, checkup: HomeCheckup) -> None:
    answers = {
        "Lines survived": _lines(checkup.audit) if checkup.audit else _NOT_RUN,
        "Prepared summaries": _counter(checkup.prepared) if checkup.prepared else _NOT_RUN,
        "Snapshot restores": _restores(checkup.snapshot) if checkup.snapshot else _NOT_RUN,
    }
    for question, answer in answers.items():
        page.add(answer, lead=f"{question:<20}", style="bold")
    if checkup.audit:
        _write_audit(page, checkup.audit)
    if checkup.memory:
        _write_memory(page, checkup.memory)
    if checkup.lint:
        _write_lint(page, checkup.lint)
    if checkup.snapshot:
        _write_snapshot(page, checkup.snapshot)
    page.gap()
    page.add(f"In full: audit-compaction [memory|lint|prepared|snapshot] {shlex.quote(checkup.home)}", style="dim")


def floor_of(status: ExitStatus) -> str:
    return {ExitStatus.PASS: "pass", ExitStatus.FAIL: "fail"}.get(status, "unknown")


def _lines(result: Result) -> str:
    lines = survival(result)
    if lines.total:
        unknown = f", {lines.unknown:,} unknown" if lines.unknown else ""
        return f"{lines.kept:,} of {lines.total:,} still intact at the end, each counted once{unknown}"
    if result.failures:
        return _NOT_RUN
    return "no line to check" if any(audit.compactions for audit in result.audits) else "all: nothing was compacted"


def _counter(result: PreparedResult) -> str:
    if result.prepared:
        return f"{result.used:,} of {result.prepared:,} used since {result.first_day}"
    return prepared_headline(result) if result.errors else f"0: {prepared_headline(result)}"


def _restores(result: SnapshotResult) -> str:
    if not result.ok:
        return "no" if result.checks else "no: there is none"
    oldest = min((check for check in result.checks if check.taken), key=lambda check: str(check.taken), default=None)
    gap = f"; {count(len(result.uncovered), 'profile')} without one" if result.uncovered else ""
    return f"yes ({age_text(oldest or result.checks[0])}{gap})"


def _section(page: Page, title: str, status: ExitStatus, summary: str) -> None:
    floor = floor_of(status)
    page.gap()
    page.add(summary, lead=Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  ", (f"{title}: ", "bold")))


def _item(page: Page, label: str, text: Text | str, most: int = 1, indent: int = 2) -> None:
    body = text if isinstance(text, Text) else Text(clean(text))
    page.add(Text.assemble((f"{clean(label)}: ", "dim"), body), lead=" " * indent, most=most)


def _more(page: Page, total: int, shown: int = _MOST) -> None:
    if total > shown:
        page.add(f"and {total - shown:,} more", lead="  ", style="dim")


def _write_audit(page: Page, result: Result) -> None:
    found = digests(result)
    _section(page, "Conversations", result.status, headline(result, found))
    ranked = [group for group in groups(found) if group.floor != "pass" or group.worst.to_check]
    for group in ranked[:_MOST]:
        page.add(f"{group.name}: {group.verdict}", lead="  ", most=2)
        for what, text in group.examples(_MOST if len(ranked) == 1 else 1):
            _item(page, what, quote(text), indent=4)
    _more(page, len(ranked))


def _write_memory(page: Page, found: MemoryResult) -> None:
    _section(page, "Memory", found.result.status, memory_headline(found.stores) if found.stores else _NOT_RUN)
    lost = [(store, line) for store, line in lost_facts(found.stores) if not line.verdicts[-1].accepted]
    for store, line in lost[:_MOST]:
        profile = f" ({store.audit.profile})" if len(found.stores) > 1 else ""
        _item(page, line.verdicts[-1].verdict + profile, quote(line.text))
    _more(page, len(lost))


def _write_lint(page: Page, result: LintResult) -> None:
    severities = [finding.severity for finding in result.findings]
    nouns = {"error": "error", "warning": "warning", "info": "note"}
    counts = [count(severities.count(name), nouns[name]) for name in SEVERITIES if name in severities]
    _section(page, "Settings", result.status, ", ".join(counts) or "no finding")
    pressing = sorted((one for one in result.findings if one.severity != "info"), key=lambda one: one.severity)
    rules = list(dict.fromkeys(finding.rule for finding in pressing))
    for rule in rules[:_MOST]:
        _item(page, rule, next(finding.message for finding in pressing if finding.rule == rule), most=2)
    _more(page, len(rules))


def _write_snapshot(page: Page, result: SnapshotResult) -> None:
    _section(page, "Backup", result.status, snapshot_headline(result))
    if not result.checks:
        page.add("Take one with `hermes backup`.", lead="  ")
        return
    for problem in result.problems[:_MOST]:
        _item(page, "problem", problem, most=2)
    _more(page, len(result.problems))
    if result.ok and (lacks := dict.fromkeys(lack for check in result.checks for lack in check.lacks)):
        _item(page, "lacks", "; ".join(lacks), most=2)
    if result.uncovered:
        page.add(f"{uncovered_text(result)}.", lead="  ", most=2)
