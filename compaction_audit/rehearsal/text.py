"""A rehearsal as one table for the terminal, and as one plot."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from compaction_audit.core.shares import FEWEST_CONVERSATIONS
from compaction_audit.core.text_page import FLOOR_STYLES, Page, count, quote
from compaction_audit.fidelity.model import Survival
from compaction_audit.fidelity.plots import plot_pairs
from compaction_audit.fidelity.text import MOST_WINDOWS, Table, add_table, span, tokens
from compaction_audit.rehearsal.model import Figures, Intact, RehearsalData, Variant

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LOST = 5


class Rehearsal(RehearsalData):
    """The variants side by side. `str()` gives the table that the command prints."""

    def __str__(self) -> str:
        return render_rehearsal(self)

    def plot(self) -> Figure:
        """Return each variant's survival by window, without and with the repair hook."""
        curves = [
            (f"{number}. {one.name}", _tokens_note(one), one.survival, one.with_hook.survival)
            for number, one in enumerate(self.variants, start=1)
        ]
        return plot_pairs("Rehearsal", ("As it is", "With the repair hook"), curves, conclusion(self))


def render_rehearsal(rehearsal: RehearsalData, *, color: bool = False) -> str:
    page, numbered = Page(), list(enumerate(rehearsal.variants, start=1))
    about = f"  {count(len(numbered), 'variant')} on {count(rehearsal.runs, 'conversation')}"
    page.add(Text.assemble((rehearsal.floor.upper(), FLOOR_STYLES[rehearsal.floor]), about))
    page.gap()
    rows = []
    for number, variant in numbered:
        own = [[name, *plain, *hooked] for (name, plain), (_, hooked) in zip(*map(_cells, _both(variant)), strict=True)]
        rows += [[str(number) if row is own[0] else "", *row] for row in own]
    add_table(page, Table(["variant", "after", "intact", "95% interval", "with the repair hook", "95% interval"], rows))
    for number, variant in numbered:
        page.gap()
        page.add(variant.name, lead=f"{number}. ", style="bold", most=2)
        _add_details(page, variant)
    if len(numbered) > 1:
        page.gap()
        page.add(conclusion(rehearsal), style="bold")
    return page.render(color=color)


def conclusion(rehearsal: RehearsalData) -> str:
    if len(rehearsal.variants) == 1:
        return ""
    if rehearsal.winner:
        return f"{rehearsal.winner} keeps most: its interval at the end lies above all the others."
    if any(variant.errors or not variant.at_end for variant in rehearsal.variants):
        return "No winner: not every variant has a full score."
    more = f" Conversations are the sample: give {FEWEST_CONVERSATIONS} or more."
    return "No winner: the intervals at the end overlap." + more * (rehearsal.runs < FEWEST_CONVERSATIONS)


def _both(variant: Variant) -> list[tuple[Figures, list[int]]]:
    windows = sorted({row.window for row in (*variant.survival, *variant.with_hook.survival)})[:MOST_WINDOWS]
    return [(variant, windows), (variant.with_hook, windows)]


def _cells(column: tuple[Figures, list[int]]) -> list[tuple[str, list[str]]]:
    figures, windows = column
    by_window = {row.window: row for row in figures.survival}
    return [
        *((str(window), _share(by_window.get(window))) for window in windows),
        ("the last", _share(figures.at_end)),
        ("tokens left", ["-" if figures.tokens_left is None else tokens(figures.tokens_left), ""]),
        ("floor", [figures.floor, ""]),
    ]


def _share(row: Survival | Intact | None) -> list[str]:
    return [f"{row.kept:,}/{row.total:,}", span(row.interval)] if row else ["-", ""]


def _tokens_note(variant: Variant) -> str:
    left, hooked = variant.tokens_left, variant.with_hook.tokens_left
    return "no summary" if left is None else f"leaves {tokens(left)} tokens, {tokens(hooked or 0)} with the hook"


def _add_details(page: Page, variant: Variant) -> None:
    if variant.compactions:
        read = f"the summariser read about {tokens(variant.tokens_read)} tokens"
        page.add(f"{count(variant.compactions, 'compaction')}; {read}.", lead="   ", style="dim")
    elif not variant.errors:
        page.add("With these settings nothing is compacted.", lead="   ")
    for error in variant.errors:
        page.add(error, lead=Text("   not scored: ", "yellow"))
    still = {(one.trace, one.session, one.text) for one in variant.with_hook.lost}
    for one in variant.lost[:_MOST_LOST]:
        lead = Text(f"   {one.verdict} at {one.compaction}{'' if one.alarm else '?'}: ", "red" if one.alarm else "")
        note = " (with the hook too)" if (one.trace, one.session, one.text) in still else ""
        page.add(Text.assemble(quote(one.text), (note, "dim")), lead=lead, most=3)
    if len(variant.lost) > _MOST_LOST:
        page.add(f"and {len(variant.lost) - _MOST_LOST:,} more in --format json", lead="   ", style="dim")
    if not all(one.alarm for one in variant.lost[:_MOST_LOST]):
        page.add("A loss with ? raises no alarm.", lead="   ", style="dim")
