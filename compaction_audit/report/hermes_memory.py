"""The report of `memory`."""

from __future__ import annotations

import json
from collections import Counter
from datetime import datetime
from typing import Any

from rich.text import Text

from compaction_audit.hermes.facts import Entry
from compaction_audit.hermes.memory import MemoryResult, StoreAudit
from compaction_audit.hermes.memory_history import Version
from compaction_audit.losses import HARM, split_losses
from compaction_audit.report.digest import count, why_unknown
from compaction_audit.report.json import render_json
from compaction_audit.report.text_page import FLOOR_STYLES, Page, clean, quote
from compaction_audit.result import Line

_MOST_LOSSES = 16
_LABEL = 10


def memory_json(found: MemoryResult) -> dict[str, Any]:
    """An audit's JSON. A line also names its file, and a compaction its cause."""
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
        page.add(survived([store]), lead=lead, style="bold")
        where = f"{audit.trace}, profile {audit.profile}" if audit.profile else f"{audit.trace} -> {audit.session}"
        page.add(where, lead=" " * lead.cell_len)
        _write_losses(page, store, everything)
    if found.result.floor == "fail" and any(store.audit.profile for store in found.stores):
        page.gap()
        page.add("If you asked for a change, leave it out with --since, or waive its id in the policy.", style="dim")
    return page.render(color=color)


def survived(stores: list[StoreAudit]) -> str:
    lines = [line for store in stores for line in store.audit.lines]
    if not lines:
        return "no earlier version of the memory to compare"
    fates = Counter(line.verdicts[-1].verdict for line in lines)
    unknown = f", {fates['unknown']:,} unknown" if fates["unknown"] else ""
    return f"{fates['kept']:,} of {count(len(lines), 'fact')} survived{unknown}"


def lost_facts(stores: list[StoreAudit]) -> list[tuple[StoreAudit, Line]]:
    """Those that today's store lacks, worst first."""
    lost = [(store, line) for store in stores for line in store.audit.lines if line.verdicts[-1].is_loss]
    return sorted(lost, key=lambda pair: _urgency(*pair), reverse=True)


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
        page.heading("Not judged", clean(why_unknown(unknown[0])).replace("the summary", "the store"))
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
