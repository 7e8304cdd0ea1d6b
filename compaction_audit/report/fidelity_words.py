"""The sentences and numbers that the table and the plots of `fidelity` share."""

from __future__ import annotations

from collections.abc import Sequence

from compaction_audit.fidelity.model import Adherence, Budget, Span, Spend, Survival

MOST_WINDOWS = 10
PART_NAMES = {
    "new": "new",
    "system": "system prompt",
    "summary": "summary",
    "history": "carried history",
    "repeated": "repeated content",
}


def percent(share: float | None) -> str:
    """Never 100% or 0% for what is not quite that."""
    if share is None:
        return "-"
    return ">99%" if 0.995 <= share < 1 else "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def span(ends: Span | None) -> str:
    if ends is None:
        return "-"
    low, high = (f"{end * 100:.0f}" for end in ends)
    return f"{low}%" if low == high else f"{low}-{high}%"


def tokens(number: int, shorten_from: int = 100_000) -> str:
    if number < shorten_from:
        return f"{number:,}"
    size, letter = next(unit for unit in ((10**9, "B"), (10**6, "M"), (1000, "k")) if number >= unit[0])
    return f"{number / size:.{0 if number >= 99.95 * size else 1}f}{letter}"


def survival_sentence(curve: Sequence[Survival]) -> str:
    if not curve:
        return "No line of yours met a compaction that can be judged."
    shares = (f"{percent(row.share)} after {row.window}" for row in curve[:MOST_WINDOWS])
    return f"Live lines intact, by the compactions that they met: {', '.join(shares)}."


def budget_sentence(budget: Budget) -> str:
    total = budget.total
    if not total.requests:
        return "The logs hold no request."
    about = "about " if total.estimated_requests else ""
    return f"{percent(total.resent_share)} of {about}{tokens(total.prompt_tokens)} prompt tokens were sent again."


def conclusion(adherence: Adherence) -> str:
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
            said += f" It would take roughly {adherence.more_runs:,} more runs like these."
    if adherence.fill_range:
        said += f" Fills seen: {span(adherence.fill_range)}; this says nothing about others."
    if adherence.basis == "across runs" and adherence.shape != "undecided":
        said += " Each run stayed at about one fill, so runs that differ in other ways could explain it."
    return said


def estimate_note(budget: Budget) -> str:
    estimated, requests = budget.total.estimated_requests, budget.total.requests
    if estimated == requests:
        return f"The logs count no tokens, so all these figures are estimates, by {budget.estimated_by}."
    totals = f"for {requests - estimated:,} of {requests:,} requests" if estimated else "counts"
    rest = "The others, and the split into parts, are estimates" if estimated else "The split is an estimate"
    return f"Totals are the logs' own {totals}. {rest}, by {budget.estimated_by}."


def budget_rows(budget: Budget) -> list[tuple[str, Spend]]:
    """The first windows one by one, the later ones together, and then all."""
    rows: list[tuple[str, Spend]] = [(str(spend.window), spend) for spend in budget.windows]
    if len(rows) > MOST_WINDOWS:
        later = budget.windows[MOST_WINDOWS - 1 :]
        sums = {name: sum(getattr(spend, name) or 0 for spend in later) for name in Spend.model_fields}
        together = Spend(**sums | {"runs": max(spend.runs for spend in later)})
        together.cached = together.cached if together.cached_of else None
        rows[MOST_WINDOWS - 1 :] = [(f"{later[0].window}+", together)]
    return [*rows, ("all", budget.total)] if len(rows) > 1 else rows
