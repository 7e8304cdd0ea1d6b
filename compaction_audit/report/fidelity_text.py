"""`fidelity` as tables for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from compaction_audit.fidelity.model import Adherence, Budget, Fidelity, Rate, Survival
from compaction_audit.report.digest import count
from compaction_audit.report.fidelity_words import (
    MOST_WINDOWS,
    PART_NAMES,
    budget_rows,
    budget_sentence,
    conclusion,
    estimate_note,
    percent,
    span,
    survival_sentence,
    tokens,
)
from compaction_audit.report.text_page import Page, clean

_MOST_ROWS = 5
_GROUP_WINDOWS = 2
_NAME_WIDTH = 34
_OTHERS = {"agent": "the agent's own", "instructions": "instruction files"}


def render_fidelity(fidelity: Fidelity, *, color: bool = False) -> str:
    page = Page()
    page.add(f"{count(fidelity.runs, 'run')}, {fidelity.compacted_runs:,} with a compaction")
    _survival(page, fidelity)
    _adherence(page, fidelity.adherence)
    _budget(page, fidelity.budget)
    return page.render(color=color)


def _survival(page: Page, fidelity: Fidelity) -> None:
    page.heading("Survival by window", "your lines that are intact after 1, 2, 3... compactions")
    curve = fidelity.survival
    if not curve:
        page.add(survival_sentence(curve), lead="  ")
        return
    rows = [
        [str(row.window), f"{row.kept:,}", f"{row.total:,}", percent(row.share), span(row.interval), f"{row.runs:,}"]
        for row in curve[:MOST_WINDOWS]
    ]
    _table(page, ["after", "kept", "live", "share", "95% interval", "runs"], rows)
    _more(page, len(curve) - MOST_WINDOWS)
    windows = [row.window for row in curve[:_GROUP_WINDOWS]]
    rows = []
    for by in ("kind", "agent", "model"):
        groups = [group for group in fidelity.survival_by if group.by == by]
        if len(groups) > 1:
            rows += [[f"{by} {group.name}", *_cells(group.survival, windows)] for group in groups[:_MOST_ROWS]]
            rows += [[f"and {count(len(groups) - _MOST_ROWS, f'more {by}')}"]] if len(groups) > _MOST_ROWS else []
    for group in fidelity.survival_by:
        if group.by == "origin" and group.name in _OTHERS:
            rows.append([f"not counted: {_OTHERS[group.name]}", *_cells(group.survival, windows)])
    if rows:
        page.gap()
        _table(page, ["", *(f"after {window}, interval" for window in windows)], rows, name_width=30)
    page.add("Retired lines, and those that cannot be judged, are left out.", lead="  ", style="dim")


def _cells(curve: Sequence[Survival], windows: Sequence[int]) -> list[str]:
    cells = {row.window: f"{row.kept:,}/{row.total:,} {percent(row.share):>4} {span(row.interval):>7}" for row in curve}
    return [cells.get(window, "-") for window in windows]


def _adherence(page: Page, adherence: Adherence) -> None:
    page.heading("Adherence by fill", "how often the agent obeyed, by how full its window was")
    if adherence.bins:
        with_lost = bool(adherence.after_loss.total)
        rows = [
            [span((one.start, one.end)), *_rate(one), f"{one.runs:,}", *(_rate(one.after_loss) if with_lost else [])]
            for one in adherence.bins
        ]
        head = ["fill", "in context", "share", "95% interval", "runs"]
        _table(page, [*head, *(["after loss", "share", "interval"] if with_lost else [])], rows)
        page.gap()
    page.add(conclusion(adherence), lead="  ", style="bold" if adherence.bins else "")
    if not adherence.checks:
        return
    page.gap()
    for title, rate in (
        ("Broken while in context", adherence.in_context),
        ("Broken after being lost", adherence.after_loss),
        ("Broken, context unknown", adherence.context_unknown),
    ):
        if rate.total or rate is not adherence.context_unknown:
            page.add(f"{title}: {rate.broken:,} of {count(rate.total, 'occasion')}", lead="  ")
    for number, noun, remark in (
        (adherence.failed_attempts, "attempt", "to break a line failed or met a refusal, and did not count."),
        (adherence.without_fill if adherence.bins else 0, "occasion", "had no known fill."),
        (adherence.estimated_fill, "occasion", "had an estimated fill: the log has no count for the request."),
    ):
        if number:
            page.add(f"{count(number, noun)} {remark}", lead="  ", style="dim")
    page.gap()
    rows = [
        [one.text, "derived" if one.derived else "probe"]
        + [f"{number:,}" for number in (one.occasions, one.broken_in_context, one.broken_after_loss)]
        for one in adherence.checks[:_MOST_ROWS]
    ]
    _table(page, ["line", "check", "occasions", "broken", "after loss"], rows, name_width=_NAME_WIDTH)
    _more(page, len(adherence.checks) - _MOST_ROWS)


def _rate(rate: Rate) -> list[str]:
    return [f"{rate.obeyed:,}/{rate.total:,}" if rate.total else "-", percent(rate.share), span(rate.interval)]


def _budget(page: Page, budget: Budget) -> None:
    page.heading("Token budget", "prompt tokens, by the number of compactions before")
    total = budget.total
    if not total.requests:
        page.add(budget_sentence(budget), lead="  ")
        return
    rows = [
        [name, f"{spend.requests:,}", f"{'~' if spend.estimated_requests else ''}{tokens(spend.prompt_tokens)}"]
        + [percent(getattr(spend, part) / spend.prompt_tokens) for part in PART_NAMES]
        + [percent(spend.cached_share)]
        for name, spend in budget_rows(budget)
    ]
    _table(page, ["after", "requests", "tokens", *PART_NAMES, "cached"], rows)
    page.gap()
    said = f"{percent(total.resent_share)} of the prompt tokens had been sent before."
    if total.cached is not None:
        where = "" if total.cached_of == total.prompt_tokens else ", where the logs tell"
        said += f" {percent(total.cached_share)} came from the provider's cache{where}."
    page.add(said, lead="  ", style="bold")
    page.add(estimate_note(budget), lead="  ", style="dim")
    if budget.repeaters:
        page.gap()
        rows = [[one.name, f"{one.copies:,}", f"~{tokens(one.tokens)}"] for one in budget.repeaters[:_MOST_ROWS]]
        _table(page, ["largest repeaters", "repeats", "tokens"], rows, name_width=56)


def _table(page: Page, head: list[str], rows: list[list[str]], name_width: int = 0) -> None:
    """With a `name_width`, the first column is outside text: made safe, cut, and set to the left."""
    if name_width:
        rows = [[_cut(clean(row[0]), name_width), *row[1:]] for row in rows]
    widths = [max(cell_len(row[n]) for row in [head, *rows] if n < len(row)) for n in range(len(head))]
    for row in [head, *rows]:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=False)]
        if name_width:
            cells[0] = set_cell_size(row[0], widths[0])
        page.lines.append(Text("  ".join(["", *cells]).rstrip(), style="dim" if row is head else ""))


def _cut(text: str, width: int) -> str:
    """In the middle, since a path ends in what tells it from others."""
    if cell_len(text) <= width:
        return text
    if "/" not in text.split()[-1]:
        return set_cell_size(text, width - 3) + "..."
    return f"{set_cell_size(text, width // 3)}...{set_cell_size(text[::-1], width - width // 3 - 3)[::-1]}"


def _more(page: Page, number: int) -> None:
    if number > 0:
        page.add(f"and {number:,} more in --format json", lead="  ", style="dim")
