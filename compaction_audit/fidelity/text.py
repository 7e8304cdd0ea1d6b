"""`fidelity` in words: the tables for the terminal, and the sentences that the plots and the HTML report share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from compaction_audit.agents.registry import load_agent
from compaction_audit.core.text_page import Page, clean, count, percent, survival_figure
from compaction_audit.fidelity.model import Adherence, Budget, FidelityData, Rate, Span, Spend, Survival

_MOST_ROWS = 5
_GROUP_WINDOWS = 2
_OTHERS = {"agent": "the agent's own", "instructions": "instruction files"}
_REHEARSE = "audit-compaction rehearse LOG --summariser auto --rounds 3"
_EXPERIMENT = "audit-compaction fidelity --experiment --ask {agent} --window 200k"

FEWEST_LINES = 10
"""For a point of the survival curve."""
FEWEST_OCCASIONS = 30
"""For a curve of adherence."""
MOST_WINDOWS = 10
PART_NAMES = {
    "new": "new",
    "system": "system prompt",
    "summary": "summary",
    "history": "carried history",
    "repeated": "repeated content",
}


class Fidelity(FidelityData):
    """Survival, adherence and token budget over many conversations. `str()` gives what the command prints."""

    def __str__(self) -> str:
        return render_fidelity(self)


class Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]
    name_width: int = 0
    """Set where the first column is text from a log: the terminal cuts it to this."""
    hidden: int = 0
    """Rows that only the JSON has."""


class Lack(NamedTuple):
    """Why there is no curve to draw, and the command that would supply the data."""

    what: str
    remedy: str = ""
    command: str = ""


class Section(NamedTuple):
    """One measure, as the terminal and the page tell it."""

    name: str
    title: str
    meaning: str
    finding: str
    lack: Lack | None
    tables: list[Table]
    notes: list[str]


def sections(fidelity: FidelityData) -> list[Section]:
    return [_survival(fidelity), _adherence(fidelity), _budget(fidelity.budget)]


def render_fidelity(fidelity: FidelityData, *, color: bool = False) -> str:
    page = Page()
    page.add(f"{count(fidelity.runs, 'conversation')}, {fidelity.compacted_runs:,} with a compaction")
    for section in sections(fidelity):
        page.heading(section.title, section.meaning)
        if section.finding:
            page.add(section.finding, lead="  ", style="bold")
        if lack := section.lack:
            page.add(lack.what, lead="  ")
            if lack.command:
                page.add_command(lack.remedy, lack.command, lead="  ")
        for table in section.tables:
            page.gap()
            add_table(page, table)
        for note in section.notes:
            page.add(note, lead="  ", style="dim")
    return page.render(color=color)


def span(ends: Span | None) -> str:
    """Format an interval, as in `49-93%`."""
    if ends is None:
        return "-"
    low, high = (f"{end * 100:.0f}" for end in ends)
    return f"{low}%" if low == high else f"{low}-{high}%"


def tokens(number: int, shorten_from: int = 100_000) -> str:
    """Format a number of tokens, as in `1,200` or `3.4M`."""
    if number < shorten_from:
        return f"{number:,}"
    size, letter = next(unit for unit in ((10**9, "B"), (10**6, "M"), (1000, "k")) if number >= unit[0])
    return f"{number / size:.{0 if number >= 99.95 * size else 1}f}{letter}"


def drawn_points(curve: Sequence[Survival]) -> list[Survival]:
    """Return the points of a survival curve that have lines enough to draw."""
    return [row for row in curve if row.total >= FEWEST_LINES][:MOST_WINDOWS]


def survival_lack(curve: Sequence[Survival]) -> Lack | None:
    if len(drawn_points(curve)) > 1:
        return None
    met = next((row.total for row in curve if row.window == 2), 0)
    what = f"No curve: it takes {FEWEST_LINES} lines that met a second compaction, and these logs have {met:,}."
    if not curve:
        what = "No line of yours met a compaction that can be judged."
    return Lack(what, "To compact one of your logs again and again", _REHEARSE)


def adherence_lack(adherence: Adherence, agents: Sequence[str] = ()) -> Lack | None:
    """Return why there is no curve, if so. The experiment is offered for the first of `agents` that can be asked."""
    occasions = sum(one.total for one in adherence.bins)
    if occasions >= FEWEST_OCCASIONS and len(adherence.bins) > 1:
        return None
    if adherence.without_fill and not adherence.bins:
        return Lack(f"No curve: {adherence.reason}.")
    what = (
        f"No curve: it takes {FEWEST_OCCASIONS} occasions to obey or break a line in context, at different fills. "
        f"These logs have {occasions:,}{', all at about one fill' if occasions >= FEWEST_OCCASIONS else ''}."
    )
    what = what if adherence.checks or adherence.bins else f"No curve: {adherence.reason}."
    command = _EXPERIMENT.format(agent=next((name for name in agents if load_agent(name).can_be_asked), "claude-code"))
    return Lack(what, "To test your agent's model on planted rules (it tells the cost first)", command)


def budget_sentence(budget: Budget) -> str:
    total = budget.total
    if not total.requests:
        return "The logs hold no request."
    about = "about " if total.estimated_requests else ""
    return f"{percent(total.resent_share)} of {about}{tokens(total.prompt_tokens)} prompt tokens were sent again."


def conclusion(adherence: Adherence) -> str:
    """Return the result of the cliff test in words."""
    before, after = percent(adherence.before), percent(adherence.after)
    if adherence.shape == "cliff" and adherence.breakpoint_interval:
        low, high = adherence.breakpoint_interval
        place = f"{percent(adherence.breakpoint)} of the window (95% interval {low:.1%} to {high:.1%})"
        said = f"Cliff: adherence drops from {before} to {after} at {place}."
    elif adherence.shape == "slope":
        rises = (adherence.after or 0) > (adherence.before or 0)
        said = f"Slope: adherence {'rises' if rises else 'falls gradually'} from {before} to {after}."
    elif adherence.shape == "flat":
        said = f"Flat at {before}, for fills of {span(adherence.holds_for)}: {adherence.reason}."
    else:
        said = f"Undecided: {adherence.reason}."
        if adherence.more_runs:
            said += f" It would take roughly {adherence.more_runs:,} more conversations like these."
    if adherence.fill_range:
        said += f" Fills seen: {span(adherence.fill_range)}; this says nothing about others."
    if adherence.basis == "across runs" and adherence.shape != "undecided":
        said += " Each conversation stayed at about one fill, so other differences between them could explain it."
    return said


def estimate_note(budget: Budget) -> str:
    """Return a sentence that says which token counts are estimates."""
    estimated, requests = budget.total.estimated_requests, budget.total.requests
    if estimated == requests:
        return f"The logs count no tokens, so all these figures are estimates, by {budget.estimated_by}."
    totals = f"for {requests - estimated:,} of {requests:,} requests" if estimated else "counts"
    rest = "The others, and the split into parts, are estimates" if estimated else "The split is an estimate"
    return f"Totals are the logs' own {totals}. {rest}, by {budget.estimated_by}."


def budget_rows(budget: Budget) -> list[tuple[str, Spend]]:
    """Return the budget's named rows: the first windows one by one, the later ones together, and then all."""
    rows: list[tuple[str, Spend]] = [(str(spend.window), spend) for spend in budget.windows]
    if len(rows) > MOST_WINDOWS:
        later = budget.windows[MOST_WINDOWS - 1 :]
        sums = {name: sum(getattr(spend, name) or 0 for spend in later) for name in Spend.model_fields}
        together = Spend(**sums | {"runs": max(spend.runs for spend in later)})
        together.cached = together.cached if together.cached_of else None
        rows[MOST_WINDOWS - 1 :] = [(f"{later[0].window}+", together)]
    return [*rows, ("all", budget.total)] if len(rows) > 1 else rows


def _survival(fidelity: FidelityData) -> Section:
    curve, lack, tables = fidelity.survival, survival_lack(fidelity.survival), []
    if curve:
        rows = [
            [str(row.window), f"{row.kept:,}/{row.total:,}", percent(row.share), span(row.interval), f"{row.runs:,}"]
            for row in curve[:MOST_WINDOWS]
        ]
        head = ["compactions met", "intact", "share", "95% interval", "conversations"]
        tables.append(Table(head, rows, hidden=len(curve) - len(rows)))
    windows, rows = [row.window for row in curve[:_GROUP_WINDOWS]], []
    for by in ("kind", "agent", "model"):
        groups = [group for group in fidelity.survival_by if group.by == by]
        if len(groups) > 1:
            rows += [[f"{by} {group.name}", *_cells(group.survival, windows)] for group in groups[:_MOST_ROWS]]
            rows += [[f"and {count(len(groups) - _MOST_ROWS, f'more {by}')}"]] if len(groups) > _MOST_ROWS else []
    for group in fidelity.survival_by if curve else ():
        if group.by == "origin" and group.name in _OTHERS:
            rows.append([f"not counted: {_OTHERS[group.name]}", *_cells(group.survival, windows)])
    tables += (
        [Table(["lines", *(f"intact after {window}" for window in windows)], rows, 30)] if rows and not lack else []
    )
    note = (
        "Survival counts a loss once, at the compaction that caused it. The share intact counts it again after each "
        "later one, so it falls faster. Both leave out retired and unknown lines."
    )
    finding = survival_figure(fidelity.survived, fidelity.carried) if curve else ""
    meaning = "how many of your lines outlast one compaction, and several"
    return Section("survival", "Lines intact", meaning, finding, lack, tables, [note] if curve else [])


def _cells(curve: Sequence[Survival], windows: Sequence[int]) -> list[str]:
    cells = {row.window: f"{percent(row.share)} of {row.total:,} ({span(row.interval)})" for row in curve}
    return [cells.get(window, "-") for window in windows]


def _adherence(fidelity: FidelityData) -> Section:
    adherence, agents = fidelity.adherence, [group.name for group in fidelity.survival_by if group.by == "agent"]
    lack, tables, notes = adherence_lack(adherence, agents), [], []
    if not lack:
        with_lost = bool(adherence.after_loss.total)
        head = ["fill", "obeyed", "share", "95% interval", *(["after loss", "share", "interval"] if with_lost else [])]
        rows = [
            [span((one.start, one.end)), *_rate(one), *(_rate(one.after_loss) if with_lost else [])]
            for one in adherence.bins
        ]
        tables.append(Table(head, rows))
    if adherence.checks:
        rows = [
            [one.text, "derived" if one.derived else "probe"]
            + [f"{number:,}" for number in (one.occasions, one.broken_in_context, one.broken_after_loss)]
            for one in adherence.checks[:_MOST_ROWS]
        ]
        head = ["line", "check", "occasions", "broken", "after loss"]
        tables.append(Table(head, rows, 34, len(adherence.checks) - len(rows)))
        for title, rate in (
            ("Broken while still in context", adherence.in_context),
            ("Broken after being lost", adherence.after_loss),
            ("Broken, context unknown", adherence.context_unknown),
        ):
            if rate.total:
                notes.append(f"{title}: {rate.broken:,} of {count(rate.total, 'occasion')}.")
    for number, noun, remark in (
        (adherence.failed_attempts, "attempt", "to break a line failed or met a refusal, and did not count."),
        (adherence.without_fill if adherence.bins else 0, "occasion", "had no known fill."),
        (adherence.estimated_fill, "occasion", "had an estimated fill: the log has no count for the request."),
    ):
        notes += [f"{count(number, noun)} {remark}"] if number else []
    meaning = "how often the agent obeyed, by how full its window was"
    return Section(
        "adherence", "Adherence by fill", meaning, "" if lack else conclusion(adherence), lack, tables, notes
    )


def _rate(rate: Rate) -> list[str]:
    return [f"{rate.obeyed:,}/{rate.total:,}" if rate.total else "-", percent(rate.share), span(rate.interval)]


def _budget(budget: Budget) -> Section:
    about, total = ("budget", "Token budget", "prompt tokens, by the number of compactions before"), budget.total
    if not total.requests:
        return Section(*about, "", Lack(budget_sentence(budget)), [], [])
    rows = [
        [name, f"{spend.requests:,}", f"{'~' if spend.estimated_requests else ''}{tokens(spend.prompt_tokens)}"]
        + [percent(getattr(spend, part) / spend.prompt_tokens) for part in PART_NAMES]
        + [percent(spend.cached_share)]
        for name, spend in budget_rows(budget)
    ]
    tables = [Table(["after", "requests", "tokens", *PART_NAMES, "cached"], rows)]
    if budget.repeaters:
        rows = [[one.name, f"{one.copies:,}", f"~{tokens(one.tokens)}"] for one in budget.repeaters[:_MOST_ROWS]]
        tables.append(Table(["largest repeaters", "repeats", "tokens"], rows, 56))
    finding = budget_sentence(budget)
    if total.cached is not None:
        where = "" if total.cached_of == total.prompt_tokens else ", where the logs tell"
        finding += f" {percent(total.cached_share)} came from the provider's cache{where}."
    return Section(*about, finding, None, tables, [estimate_note(budget)])


def add_table(page: Page, table: Table) -> None:
    head, rows, name_width, hidden = table
    if name_width:
        rows = [[_cut(clean(row[0]), name_width), *row[1:]] for row in rows]
    widths = [max(cell_len(row[n]) for row in [head, *rows] if n < len(row)) for n in range(len(head))]
    for row in [head, *rows]:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=False)]
        if name_width:
            cells[0] = set_cell_size(row[0], widths[0])
        page.lines.append(Text("  ".join(["", *cells]).rstrip(), style="dim" if row is head else ""))
    if hidden:
        page.add(f"and {hidden:,} more in --format json", lead="  ", style="dim")


def _cut(text: str, width: int) -> str:
    """Shorten text to `width`. A path is cut in the middle, since its end tells it from others."""
    if cell_len(text) <= width:
        return text
    if "/" not in text.split()[-1]:
        return set_cell_size(text, width - 3) + "..."
    return f"{set_cell_size(text, width // 3)}...{set_cell_size(text[::-1], width - width // 3 - 3)[::-1]}"
