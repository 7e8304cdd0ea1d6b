"""The losses at the top of the page. A line that many conversations lost is told once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from compaction_audit.losses import ruling, text_key
from compaction_audit.report.html.evidence import Evidence, evidence_of, evidence_of_breach, evidence_of_order
from compaction_audit.report.html.grid import Grid, Row, verdict_before


@dataclass(frozen=True)
class Card:
    verdict: str
    story: str
    evidence: Evidence
    grid: Grid
    panel: str
    """The id of the same evidence in the grid."""
    rows: list[Row]
    """The line in each conversation that lost it."""
    is_broken: bool = False


def cards_of(grids: Sequence[Grid], *, alarming: bool) -> list[Card]:
    return _merged(pair for grid in grids for pair in _cards(grid, alarming))


def cards_of_disobeyed(grids: Sequence[Grid]) -> list[Card]:
    """The lines that the agent broke though no compaction had lost them."""
    return _merged(pair for grid in grids for pair in _disobeyed(grid))


def _merged(every: Iterable[tuple[str, Card]]) -> list[Card]:
    """What the agent went on to break is first, then what happened most often."""
    cards: dict[tuple[str, str], Card] = {}
    for key, card in sorted(every, key=lambda pair: not pair[1].is_broken):
        first = cards.setdefault((key, card.verdict), card)
        if first is not card and first.grid is not card.grid:
            first.rows.extend(card.rows)
        elif first is not card:  # Two probes with the same words.
            cards[card.panel, card.verdict] = card
    return sorted(cards.values(), key=lambda card: (not card.is_broken, -len(card.rows)))


def _cards(grid: Grid, alarming: bool) -> Iterator[tuple[str, Card]]:
    found, audit = grid.found, grid.found.audit
    for loss in found.alarms if alarming else found.doubts:
        line, verdict, row = loss.line, loss.verdict, grid.rows[loss.line.id]
        evidence = evidence_of(audit, line, verdict, [loss.breach] if loss.breach else [])
        panel = row.cells[verdict.compaction].panel.id
        card = Card(ruling(verdict), loss.story, evidence, grid, panel, [row], loss.breach is not None)
        yield text_key(line.meaning or line.text), card
    for order in found.alarming_orders if alarming else found.doubtful_orders:
        row = grid.rows[key := text_key(order.text)]
        story, panel = f"invented at compaction {order.compaction}", row.cells[order.compaction].panel.id
        yield key, Card("invented", story, evidence_of_order(order), grid, panel, [row])


def _disobeyed(grid: Grid) -> Iterator[tuple[str, Card]]:
    audit = grid.found.audit
    for line, breach in grid.found.disobeyed:
        row = grid.rows.get(line.id)
        if row and (cell := row.cells.get(verdict_before(audit, line, breach).compaction)):
            evidence = evidence_of_breach(audit, line, breach)
            card = Card("broken", "broken while still in context", evidence, grid, cell.panel.id, [row])
            yield text_key(line.text), card
