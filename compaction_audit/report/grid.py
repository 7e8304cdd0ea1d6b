"""The page's two views of the losses: a grid of lines by compactions for each conversation, and the cards above."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from compaction_audit.core.result import Audit, Breach, Line, Verdict, effective_verdict, is_lost, text_key
from compaction_audit.gate.floor import audit_key
from compaction_audit.report.evidence import Evidence, evidence_of, evidence_of_breach, evidence_of_order
from compaction_audit.report.window import WindowView, numbered
from compaction_audit.run.render.digest import Digest
from compaction_audit.run.render.findings import Finding, Loss, Order
from compaction_audit.run.render.overview import concerns, groups, has_news
from compaction_audit.run.render.steps import Step, Steps

FEW = 5
"""Up to this many compactions, a grid has room for words, and a cell for each wording of a line."""

_LONGEST_BARE_ANSWER = 30
_ORIGINS = {"agent": "the agent's own", "instructions": "instruction file", "probe": "", "user": ""}
_ROW_ORDER = ("alarm", "check", "broken", "accepted", "unknown", "at-risk", "kept")


@dataclass(frozen=True)
class Cell:
    """A line's verdict at one compaction, or at several in a row that did the same to it."""

    id: str
    verdict: str
    alarm: bool
    remark: str
    first: int
    last: int
    evidence: Evidence


@dataclass(frozen=True)
class Row:
    """One line, or one invented order, across the compactions."""

    id: str
    text: str
    kind: str
    details: list[str]
    cells: list[Cell]
    flags: set[str]
    """What the filter selects by."""
    offers: list[Step]
    line_id: str = ""
    number: int = 0
    """The line's number in the view of a compaction."""

    def cell_at(self, compaction: int) -> Cell:
        return next((cell for cell in self.cells if cell.last >= compaction), self.cells[-1])


@dataclass(frozen=True)
class Grid:
    """One conversation as a grid of lines by compactions."""

    id: str
    found: Digest
    rows: dict[str, Row]
    """By the line's id, or by `text_key` of an invented order. The worst is first."""
    windows: Mapping[int, WindowView]


@dataclass(frozen=True)
class Card:
    """One finding in one conversation, at the top of the page."""

    sign: str
    story: str
    grid: Grid
    compaction: int
    rows: list[Row]
    evidence: Evidence | None
    """None for a defective summary, whose card lists its rows."""
    next: Step | None = None
    offers: list[Step] = field(default_factory=list)


class Cards:
    """The three piles. An item of a pile is one line's cards, one for each conversation, with its heading."""

    def __init__(self, grids: Sequence[Grid], steps: Steps) -> None:
        self._grids, self._steps = {id(grid.found.audit): grid for grid in grids}, steps
        self.alarms: list[tuple[str, list[Card]]] = []
        self.doubts: list[tuple[str, list[Card]]] = []
        for one in concerns(grid.found for grid in grids):
            (self.alarms if one.worst.alarm else self.doubts).append((one.what, list(map(self._card, one.findings))))
        broken: dict[str, list[Card]] = defaultdict(list)
        for grid in grids:
            audit = grid.found.audit
            for line, breach in grid.found.disobeyed:
                if row := grid.rows.get(line.id):
                    at = row.cell_at(_verdict_before(audit, line, breach).compaction).first
                    evidence = evidence_of_breach(audit, line, breach)
                    card = Card("broken", "broken while still in context", grid, at, [row], evidence, None, row.offers)
                    broken[text_key(line.text)].append(card)
        self.broken = [(f"broken in {len(same):,} conversations", same) for same in broken.values()]

    def _card(self, found: Finding) -> Card:
        grid, evidence = self._grids[id(found.audit)], None
        if isinstance(found, Loss):
            rows = [grid.rows[found.line.id]]
            evidence = evidence_of(found.audit, found.line, found.verdict, [found.breach] if found.breach else [])
        elif isinstance(found, Order):
            rows, evidence = [grid.rows[text_key(found.words)]], evidence_of_order(found)
        else:
            rows = [grid.rows[loss.line.id] for loss in found.losses]
        sign, steps = found.name if evidence else "dropped", self._steps
        return Card(sign, found.story, grid, found.compaction, rows, evidence, steps.next(found), steps.offers(found))


def grids_of(found: Sequence[Digest], windows: Mapping[object, Mapping[int, WindowView]], steps: Steps) -> list[Grid]:
    """Return a grid for each conversation with something to show: the worst first, and a job's runs together."""
    grids = []
    seen: Counter[str] = Counter()
    for run in (run for group in groups(found) for run in group.runs if has_news(run)):
        # From the names alone, so that a link to a cell still works in next week's report.
        identity = ascii((run.audit.trace, run.audit.profile, run.audit.session))
        seen[name := f"c{hashlib.sha256(identity.encode()).hexdigest()[:8]}"] += 1
        name += f"x{seen[name]}" if seen[name] > 1 else ""
        rows = sorted([*_line_rows(run, name, steps), *_order_rows(run, name, steps)], key=lambda pair: _rank(pair[1]))
        grids.append(Grid(name, run, dict(rows), windows.get(audit_key(run.audit), {})))
    return grids


def _line_rows(found: Digest, prefix: str, steps: Steps) -> Iterator[tuple[str, Row]]:
    shown = {tally.compaction.index for tally in found.tallies}
    numbers, at_risk = numbered(found.audit), {line.id for line in found.at_risk}
    for line in found.audit.lines:
        if not (cells := _cells(found.audit, line, shown, f"{prefix}-{line.id}")):
            continue
        loss = found.losses.get(line.id)
        flags = {cell.verdict for cell in cells} | {cell.remark for cell in cells if cell.remark != "at risk"} - {""}
        flags |= (_standing(loss) if loss else set()) | ({"at-risk"} if line.id in at_risk else set())
        is_bare = line.meaning not in (None, line.text) and len(line.text) <= _LONGEST_BARE_ANSWER
        text = f"{line.text} → {line.meaning}" if is_bare else line.text
        details = list(filter(None, [line.kind, "pinned" if line.pinned else "", _ORIGINS[line.origin]]))
        offers = steps.offers(loss) if loss and not loss.accepted else list(filter(None, [steps.rule(line)]))
        row_id = f"{prefix}-{line.id}"
        yield line.id, Row(row_id, text, line.kind, details, cells, flags, offers, line.id, numbers[line.id])


def _cells(audit: Audit, line: Line, shown: set[int], row_id: str) -> list[Cell]:
    breaches: dict[int, list[Breach]] = defaultdict(list)
    for breach in line.breaches if line.verdicts else ():
        breaches[_verdict_before(audit, line, breach).compaction].append(breach)

    def look(verdict: Verdict) -> tuple[str, bool, str, object]:
        name = effective_verdict(verdict)
        remarks = {
            "broken": verdict.compaction in breaches,
            "accepted": verdict.accepted and is_lost(verdict),
            "restored": verdict.restored_at is not None,
            "at risk": verdict.at_risk and line.retired_at is None and verdict is line.verdicts[-1],
        }
        remark = next((remark for remark, applies in remarks.items() if applies), "")
        # A cell for each wording would be lines times compactions of them. The view of a compaction has its own.
        passage = (verdict.evidence, verdict.where, verdict.reason) if len(shown) <= FEW and name != "dropped" else None
        return name, verdict.alarm, remark, verdict.compaction if remark in ("broken", "restored") else passage

    cells = []
    for (name, alarm, remark, _), same in groupby((one for one in line.verdicts if one.compaction in shown), look):
        first, *rest = same
        evidence = evidence_of(audit, line, first, breaches.get(first.compaction, []))
        ends = first.compaction, first.compaction + len(rest)
        cells.append(Cell(f"{row_id}-{first.compaction}", name, alarm, remark, *ends, evidence))
    return cells


def _verdict_before(audit: Audit, line: Line, breach: Breach) -> Verdict:
    """Return the verdict whose cell shows a breach: the last before it, or else the line's first."""
    before = bisect_right(line.verdicts, breach.at, key=lambda verdict: audit.compactions[verdict.compaction - 1].at)
    return line.verdicts[max(before - 1, 0)]


def _order_rows(found: Digest, prefix: str, steps: Steps) -> Iterator[tuple[str, Row]]:
    shown = {tally.compaction.index for tally in found.tallies}
    orders = (one for one in found.findings if isinstance(one, Order) and one.compaction in shown)
    for number, order in enumerate(orders, start=1):
        row_id, at, remark = f"{prefix}-order{number}", order.compaction, "accepted" if order.accepted else ""
        cell = Cell(f"{row_id}-{at}", "invented", order.alarm, remark, at, at, evidence_of_order(order))
        flags, offers = {"invented", *_standing(order)}, [] if order.accepted else steps.offers(order)
        yield text_key(order.words), Row(row_id, order.words, "", ["an order in the summary"], [cell], flags, offers)


def _standing(found: Finding) -> set[str]:
    return {"lost", "alarm" if found.alarm else "accepted" if found.accepted else "check"}


def _rank(row: Row) -> tuple[int, bool]:
    rank = next((rank for rank, flag in enumerate(_ROW_ORDER) if flag in row.flags), len(_ROW_ORDER))
    return rank, "broken" not in row.flags
