"""The results of `memory`, `prepared` and `snapshot`, as text and as JSON."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from compaction_audit.checkup.facts import Entry, Version
from compaction_audit.checkup.memory import MemoryResult, StoreAudit
from compaction_audit.checkup.prepared import LABELS, PreparedResult, ProfileCounter
from compaction_audit.checkup.snapshot import SnapshotCheck, SnapshotResult
from compaction_audit.core.formats import SCHEMA
from compaction_audit.core.result import HARM, Line, split_losses
from compaction_audit.core.text_page import FLOOR_STYLES, Page, clean, count, quote
from compaction_audit.run.data import Failure
from compaction_audit.run.render.digest import why_unknown
from compaction_audit.run.render.json import render_json

_MOST_LOSSES = 16
_LABEL = 10

_WAITS = {
    "lt_1s": "under 1 s",
    "1s_to_5s": "1 to 5 s",
    "5s_to_30s": "5 to 30 s",
    "30s_to_120s": "30 to 120 s",
    "gte_120s": "120 s or more",
}
_TO_START = ("compression:", "  prepare_ahead: true", "telemetry:", "  shared_metrics:", "    enabled: true")

_MOST_PROBLEMS = 10
_OUTER_CHECKS = {"quick": "the manifest's sizes, ", "zip": "the zip's checksums, ", "database": ""}


def memory_json(found: MemoryResult) -> dict[str, Any]:
    """Return an audit's JSON in which a line also names its file, and a compaction its cause."""
    document: dict[str, Any] = json.loads(render_json(found.result))
    for audit, store in zip(document["audits"], found.stores, strict=True):
        for line in audit["lines"]:
            line["file"] = store.facts[line["id"]].entry.file
        for compaction, change in zip(audit["compactions"], store.changes, strict=True):
            compaction |= {"cause": change.cause, "session": change.session}
    return document


def memory_text(found: MemoryResult, *, everything: bool = False, color: bool = False) -> str:
    page = Page()
    for store in found.stores:
        audit = store.audit
        page.gap()
        lead = Text.assemble((audit.floor.upper(), FLOOR_STYLES[audit.floor]), "  ")
        page.add(memory_headline([store]), lead=lead, style="bold")
        where = f"{audit.trace}, profile {audit.profile}" if audit.profile else f"{audit.trace} -> {audit.session}"
        page.add(where, lead=" " * lead.cell_len)
        _write_losses(page, store, everything)
    if found.result.floor == "fail" and any(store.audit.profile for store in found.stores):
        page.gap()
        page.add("If you asked for a change, leave it out with --since, or waive its id in the policy.", style="dim")
    return page.render(color=color)


def memory_headline(stores: list[StoreAudit]) -> str:
    """Say in a few words how many facts survived."""
    lines = [line for store in stores for line in store.audit.lines]
    if not lines:
        return "no earlier version of the memory to compare"
    fates = Counter(line.verdicts[-1].verdict for line in lines)
    unknown = f", {fates['unknown']:,} unknown" if fates["unknown"] else ""
    return f"{fates['kept']:,} of {count(len(lines), 'fact')} survived{unknown}"


def lost_facts(stores: list[StoreAudit]) -> list[tuple[StoreAudit, Line]]:
    """Return the facts that today's store lacks, worst first."""
    lost = [(store, line) for store in stores for line in store.audit.lines if line.verdicts[-1].is_loss]
    return sorted(lost, key=lambda pair: _urgency(*pair), reverse=True)


def prepared_json(result: PreparedResult) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "enabled": result.enabled,
        "since": result.first_day,
        **_totals(result),
        "counts": [
            {"profile": profile.profile, **dict(zip(LABELS, labels, strict=True)), "value": value}
            for profile in result.profiles
            for labels, value in sorted(profile.counts.items())
        ],
        "profiles": [
            {"profile": one.profile, "enabled": not one.off, "off": one.off, "notes": one.notes, **_totals(one)}
            for one in result.profiles
        ],
        "errors": [asdict(Failure.of(error)) for error in result.errors],
    }


def prepared_headline(result: PreparedResult) -> str:
    """Say in one sentence what the counter shows."""
    if result.events:
        return f"{_used_text(result)} since {result.first_day}"
    if result.errors:
        return "the counter could not be read"
    return f"nothing was counted since {result.first_day}" if result.enabled else "the counter is not counting"


def prepared_text(result: PreparedResult, *, color: bool = False) -> str:
    page = Page()
    headline = prepared_headline(result)
    page.add(f"{headline[0].upper()}{headline[1:]}.", style="bold")
    for profile in result.profiles:
        page.heading(f"Profile {clean(profile.profile)}", _state(profile))
        waits = profile.by("wait_bucket")
        _table(page, "Event", profile.by("event").most_common())
        _table(page, "Reason", _reasons(profile).most_common())
        _table(page, "Wait", [(_WAITS.get(name, name), waits[name]) for name in dict.fromkeys([*_WAITS, *waits])])
        _table(page, "Origin", profile.by("origin").most_common())
        _table(page, "Failure", profile.by("failure_class").most_common())
        if profile.off and profile.counts:
            page.add(f"It has stopped counting: {_off_text(profile)}.", lead="  ")
        for note in profile.notes:
            page.add(note, lead="  ")
    if result.profiles and not result.enabled and not result.errors:
        nearest = min(result.profiles, key=lambda profile: (len(profile.notes), len(profile.off)))
        page.gap()
        start = "Once nothing else stands in the way" if nearest.notes else "To start"
        page.add(f"{start}, set this in one profile, such as {nearest.config}, and restart Hermes:")
        page.gap()
        page.lines += [Text(f"  {line}") for line in _TO_START]
        page.gap()
        page.add("Preparing saves waiting. It does not change what a summary keeps.", style="dim")
    return page.render(color=color)


def snapshot_json(result: SnapshotResult) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "ok": result.ok,
        "problems": result.problems,
        "snapshots": [asdict(check) | {"age_seconds": _seconds(check)} for check in result.checks],
        "uncovered": result.uncovered,
    }


def snapshot_headline(result: SnapshotResult) -> str:
    """Say in a few words whether the snapshots would restore."""
    if not result.checks:
        return "there is no snapshot"
    paths = {check.path for check in result.checks}
    if result.ok:
        return "the snapshot restores" if len(paths) == 1 else f"all {len(paths)} snapshots restore"
    bad = len({check.path for check in result.checks if check.problems})
    return "the snapshot would not restore" if len(paths) == 1 else f"{bad} of {len(paths)} snapshots would not restore"


def age_text(check: SnapshotCheck) -> str:
    """Return a snapshot's age, as in `3 days old`."""
    seconds = _seconds(check)
    if seconds is None:
        return "of unknown age"
    for unit, length, least in (("day", 86_400, 2), ("hour", 3600, 1), ("minute", 60, 1)):
        if seconds >= least * length:
            return f"{count(seconds // length, unit)} old"
    return "under a minute old"


def uncovered_text(result: SnapshotResult) -> str:
    """Return the sentence that names the profiles without a snapshot."""
    return f"No snapshot of the profile{'s' * (len(result.uncovered) > 1)} {', '.join(result.uncovered)}"


def snapshot_text(result: SnapshotResult, *, color: bool = False) -> str:
    page = Page()
    floor = "pass" if result.ok else "fail"
    page.add(snapshot_headline(result), lead=Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  "), style="bold")
    for check in result.checks:
        page.gap()
        page.add(check.path + (f", profile {check.profile}" if check.profile and len(result.checks) > 1 else ""))
        for problem in check.problems[:_MOST_PROBLEMS]:
            _row(page, "problem", problem, "bold red")
        if len(check.problems) > _MOST_PROBLEMS:
            _row(page, "", f"and {len(check.problems) - _MOST_PROBLEMS:,} more (--format json lists them)")
        if check.taken:
            what = "last message" if check.kind == "database" else "taken"
            _row(page, "age", f"{age_text(check)} ({what} {check.taken.astimezone():%Y-%m-%d %H:%M})")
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
        page.add(f"{uncovered_text(result)}: take one with `hermes -p NAME backup --quick`.", style="yellow")
    if result.checks and not result.ok:
        page.add("Do not restore it: Hermes would overwrite the live files unchecked. Take a new one.")
    return page.render(color=color).rstrip("\n") + "\n"


def _urgency(store: StoreAudit, line: Line) -> tuple[int, ...]:
    loss = split_losses(line)[-1][0]
    return _is_alarm(line), loss.compaction, store.facts[line.id].leads, HARM[loss.verdict]


def _is_alarm(line: Line) -> bool:
    return any(verdict.alarm for verdict in line.verdicts)


def _write_losses(page: Page, store: StoreAudit, everything: bool) -> None:
    lost = [line for _, line in lost_facts([store])]
    shown = lost if everything else [line for line in lost if not line.verdicts[-1].accepted][:_MOST_LOSSES]
    changes: dict[int, dict[Entry, list[Line]]] = {}
    for line in shown:
        entries = changes.setdefault(split_losses(line)[-1][0].compaction, {})
        entries.setdefault(store.facts[line.id].entry, []).append(line)
    for index, entries in changes.items():
        _write_change(page, store.changes[index - 1])
        for entry, lines in entries.items():
            place = entry.file + (f":{entry.line}" if entry.line else "")
            opens_lost = any(store.facts[line.id].leads for line in lines)
            page.gap()
            page.add(place if opens_lost else f'{place}, in "{entry.text}"', style="dim", most=1)
            for line in lines:
                _write_loss(page, line, None if everything else 3)
    accepted = sum(bool(line.verdicts[-1].accepted) for line in lost)
    hidden = {"more lost": len(lost) - accepted - len(shown), "accepted": accepted}
    if not everything and any(hidden.values()):
        page.gap()
        listed = " and ".join(f"{number:,} {what}" for what, number in hidden.items() if number)
        page.add(f"Not listed: {listed} (--all shows them).", style="dim")
    if unknown := [line for line in store.audit.lines if line.verdicts[-1].verdict == "unknown"]:
        page.heading("Unknown", clean(why_unknown(unknown[0])).replace("the summary", "the store"))
        for line in unknown if everything else unknown[:_MOST_LOSSES]:
            page.add(quote(line.text), lead="  ", most=1)
    if back := sum(bool(split_losses(line)) for line in store.audit.lines if line.verdicts[-1].verdict == "kept"):
        page.gap()
        page.add(f"Missing for a while and back today: {count(back, 'fact')}.", style="dim")


def _write_change(page: Page, change: Version) -> None:
    if change.cause == "given":
        return
    when = f"{datetime.fromtimestamp(change.time):%Y-%m-%d %H:%M}" if change.time else "An unknown time"
    if change.cause == "call":
        what = "the memory was full, and the agent rewrote it" if change.was_full else "the agent edited it"
        page.heading(when, clean(f"{what} (session {change.session}, row {change.row})"))
        if change.request:
            page.add(quote(change.request), lead=Text("after you said ", style="dim"), most=1)
    else:
        seen = "today's files" if change.cause == "files" else f"the prompt of session {change.session}"
        page.heading(when, clean(f"edited by hand or by a background review, first seen in {seen}"))


def _write_loss(page: Page, line: Line, most: int | None) -> None:
    verdict = line.verdicts[-1]
    left = verdict.evidence if verdict.verdict != "dropped" else None
    name = Text(f"  {verdict.verdict:<{_LABEL}}", style="bold red" if _is_alarm(line) else "yellow")
    page.add(quote(line.text, against=left).append(f" id {line.id}", "dim"), lead=name, most=most)
    if left:
        now = quote(left, against=line.text).append(f" ({clean(verdict.reason)})" if verdict.reason else "", "dim")
        page.add(now, lead=Text(f"  {'now':<{_LABEL}}", style="dim"), most=most)
    if verdict.accepted:
        page.add(verdict.accepted, lead=Text(f"  {'accepted':<{_LABEL}}", style="dim"))


def _totals(counter: PreparedResult | ProfileCounter) -> dict[str, Any]:
    share = counter.used / counter.prepared if counter.prepared else None
    return {"prepared": counter.prepared, "used": counter.used, "used_share": share}


def _used_text(counter: PreparedResult | ProfileCounter) -> str:
    if not counter.prepared:
        return "no summary was prepared"
    summaries = count(counter.prepared, "prepared summary", "prepared summaries")
    # Rounded down, so that 100% means all.
    share = 100 * counter.used // counter.prepared
    return f"{counter.used:,} of {summaries} ({share}%) {'was' if counter.used == 1 else 'were'} used"


def _state(profile: ProfileCounter) -> str:
    if profile.counts:
        return _used_text(profile)
    state = f"not counting: {_off_text(profile)}" if profile.off else "counting, with nothing in this period"
    return state + (f"; it last counted on {profile.last_day}" if profile.last_day else "")


def _off_text(profile: ProfileCounter) -> str:
    return f"{' and '.join(profile.off)} {'is' if len(profile.off) == 1 else 'are'} off"


def _reasons(profile: ProfileCounter) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for (event, reason, *_), value in profile.counts.items():
        if reason != "none":
            reasons[f"{event}: {reason}"] += value
    return reasons


def _table(page: Page, title: str, rows: list[tuple[str, int]]) -> None:
    for name, value in rows:
        if value and name != "none":
            page.add(name, lead=Text.assemble((f"  {title:<8}", "dim"), f"{value:>7,}  "), most=1)
            title = ""


def _seconds(check: SnapshotCheck) -> int | None:
    return max(int((datetime.now(UTC) - check.taken).total_seconds()), 0) if check.taken else None


def _row(page: Page, label: str, text: str, style: str = "dim") -> None:
    page.add(text, lead=Text(f"  {label:<11}", style=style))
