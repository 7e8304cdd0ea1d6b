"""One conversation as a grid of lines by compactions."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from compaction_audit.losses import is_lost, ruling, text_key
from compaction_audit.report.digest import Digest, has_rows, name_of
from compaction_audit.report.html.evidence import Evidence, evidence_of, evidence_of_order
from compaction_audit.report.overview import groups, has_news
from compaction_audit.result import Audit, Breach, Invented, Line, Verdict

_LONGEST_BARE_ANSWER = 30
_ORIGINS = {"agent": "the agent's own", "instructions": "instruction file", "probe": "", "user": ""}


@dataclass(frozen=True)
class Panel:
    """The evidence of one cell, or of neighbouring cells that would all show the same."""

    id: str
    verdict: str
    compactions: list[int]
    evidence: Evidence


@dataclass(frozen=True)
class Cell:
    verdict: str
    alarm: bool
    remark: str
    panel: Panel


@dataclass
class Row:
    id: str
    text: str
    kind: str
    details: list[str]
    flags: set[str]
    """What the filter selects by."""
    line_id: str | None = None
    cells: dict[int, Cell] = field(default_factory=dict)
    panels: list[Panel] = field(default_factory=list)

    def add(self, compaction: int, verdict: str, alarm: bool, remark: str, evidence: Evidence) -> None:
        last = self.panels[-1] if self.panels else None
        if last and (last.verdict, last.compactions[-1], last.evidence) == (verdict, compaction - 1, evidence):
            last.compactions.append(compaction)
        else:
            self.panels.append(Panel(f"{self.id}-{compaction}", verdict, [compaction], evidence))
        self.cells[compaction] = Cell(verdict, alarm, remark, self.panels[-1])
        self.flags |= {verdict, remark.replace(" ", "-")} - {""}


@dataclass(frozen=True)
class Grid:
    id: str
    name: str
    details: list[str]
    found: Digest
    rows: dict[str, Row]
    """By the line's id, or by `text_key` of an invented order. The worst is first."""


def grids_of(found: Sequence[Digest]) -> list[Grid]:
    """The worst first, with the runs of a job together."""
    grids = []
    seen: Counter[str] = Counter()
    for run in (run for group in groups(found) for run in group.runs if has_news(run)):
        # From the names alone, so that a link to a cell still works in next week's report.
        identity = ascii((run.audit.trace, run.audit.profile, run.audit.session))
        name = f"c{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        seen[name] += 1
        grids.append(_grid(run, name if seen[name] == 1 else f"{name}x{seen[name]}"))
    return grids


def _grid(found: Digest, prefix: str) -> Grid:
    audit = found.audit
    rows = dict(_line_rows(found, prefix)) | dict(_order_rows(found, prefix))
    ranked = sorted(rows.items(), key=lambda item: _rank(item[1]))
    details = [audit.format, audit.model, audit.source, f"job {audit.job}" if audit.job else None, audit.trace]
    details.append(None if has_rows(audit) else f"session {audit.session}")
    return Grid(prefix, name_of(audit), list(filter(None, details)), found, dict(ranked))


def _line_rows(found: Digest, prefix: str) -> Iterator[tuple[str, Row]]:
    audit = found.audit
    shown = {tally.compaction.index for tally in found.tallies}
    standings = {"alarm": found.alarms, "check": found.doubts, "accepted": found.accepted}
    standing = {loss.line.id: name for name, losses in standings.items() for loss in losses}
    for line in audit.lines:
        details = [line.kind, "pinned" if line.pinned else "", _ORIGINS[line.origin]]
        is_bare = line.meaning not in (None, line.text) and len(line.text) <= _LONGEST_BARE_ANSWER
        text = f"{line.text} → {line.meaning}" if is_bare else line.text
        flags = {"lost", standing[line.id]} if line.id in standing else set()
        row = Row(f"{prefix}-{line.id}", text, line.kind, list(filter(None, details)), flags, line.id)
        breaches: dict[int, list[Breach]] = defaultdict(list)
        for breach in line.breaches if line.verdicts else ():
            breaches[verdict_before(audit, line, breach).compaction].append(breach)
        for verdict in line.verdicts:
            if verdict.compaction in shown:
                its_own = breaches[verdict.compaction]
                remarks = {
                    "broken": its_own,
                    "accepted": verdict.accepted and is_lost(verdict),
                    "restored": verdict.restored_at is not None,
                    "at risk": verdict.at_risk and line.retired_at is None and verdict is line.verdicts[-1],
                }
                remark = next((name for name, applies in remarks.items() if applies), "")
                evidence = evidence_of(audit, line, verdict, its_own)
                row.add(verdict.compaction, ruling(verdict), verdict.alarm, remark, evidence)
        if any(line is risky for risky in found.at_risk):
            row.flags.add("at-risk")
        if row.cells:
            yield line.id, row


def verdict_before(audit: Audit, line: Line, breach: Breach) -> Verdict:
    """In whose cell a breach is told: the last before it, or else the line's first."""
    before = bisect_right(line.verdicts, breach.at, key=lambda verdict: audit.compactions[verdict.compaction - 1].at)
    return line.verdicts[max(before - 1, 0)]


def _order_rows(found: Digest, prefix: str) -> Iterator[tuple[str, Row]]:
    shown = {tally.compaction.index for tally in found.tallies}
    orders: dict[str, list[Invented]] = defaultdict(list)
    for order in sorted(found.audit.invented, key=lambda order: order.compaction):
        if order.compaction in shown:
            orders[text_key(order.text)].append(order)
    for number, (key, same) in enumerate(orders.items(), start=1):
        standing = "alarm" if any(order.alarm for order in same) else "accepted" if same[0].accepted else "check"
        row = Row(f"{prefix}-order{number}", same[0].text, "", ["an order in the summary"], {"lost", standing})
        for order in same:
            remark = "accepted" if order.accepted else ""
            row.add(order.compaction, "invented", order.alarm, remark, evidence_of_order(order))
        yield key, row


def _rank(row: Row) -> tuple[int, bool]:
    order = ("alarm", "check", "broken", "accepted", "unknown", "at-risk", "kept")
    return next((rank for rank, flag in enumerate(order) if flag in row.flags), len(order)), "broken" not in row.flags
