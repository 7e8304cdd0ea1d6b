"""What `history` and `compare` print."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from compaction_audit.core.formats import SCHEMA, dump_json
from compaction_audit.core.shares import FEWEST_CONVERSATIONS, Share
from compaction_audit.core.text_page import Page, clean, count, percent, quote, survival_figure
from compaction_audit.history.selection import Signature
from compaction_audit.history.trend import Comparison, LostLine, Totals, Trend

_MOST_PERIODS = 18
_MOST_LINES = 8
_MOST_CHANGES = 4
_HEADINGS = ("Conversations", "Compactions", "Survived", "", "95% interval", "Alarms")


def trend_json(trend: Trend) -> str:
    document = asdict(trend) | {"periods": [{"start": day, **asdict(one)} for day, one in trend.periods.items()]}
    return dump_json({"schema": SCHEMA, **document})


def comparison_json(comparison: Comparison) -> str:
    document = asdict(comparison)
    names = document.pop("selections")
    groups = [{"selection": name, **group} for name, group in zip(names, document["groups"], strict=True)]
    return dump_json({"schema": SCHEMA, **document, "groups": groups})


def trend_text(trend: Trend, *, everything: bool = False, color: bool = False) -> str:
    page, totals = Page(), trend.totals
    scope = f"{count(totals.compactions, 'compaction')} in {count(totals.conversations, 'conversation')}"
    page.add(scope + (f" ({trend.selection})" if trend.selection else ""), style="bold")
    page.add(_in_words(totals))
    page.gap()
    periods = list(trend.periods.items())[0 if everything else -_MOST_PERIODS :]
    pattern = "%Y-%m" if trend.by == "month" else "%Y-%m-%d"
    heading = "Week of" if trend.by == "week" else trend.by.capitalize()
    _table(page, heading, [(day.strftime(pattern), one) for day, one in periods])
    _more(page, len(trend.periods) - len(periods), f"earlier {trend.by}")
    if trend.lost_lines:
        page.heading("Lost most often", "in how many of the conversations that had the line")
    lines = trend.lost_lines[: None if everything else _MOST_LINES]
    width = max((len(_runs(line)) for line in lines), default=0)
    for line in lines:
        page.add(quote(line.text), lead=f"  {_runs(line):>{width}}  ", most=None if everything else 2)
        page.add(_how_lost(line), lead=" " * (width + 4), style="dim", most=None if everything else 1)
    _more(page, len(trend.lost_lines) - len(lines), "more line")
    if trend.settings_changes:
        page.heading("Settings changed", "as they were when each compaction was first stored")
    changes = trend.settings_changes[0 if everything else -_MOST_CHANGES :]
    for change in changes:
        whose = change.profile or change.agent
        ids = "settings={} to settings={}".format(*change.settings)
        page.add(f"{whose}: {_changes(change.changed)} ({ids})", lead=f"  {change.time.astimezone():%Y-%m-%d}  ")
    _more(page, len(trend.settings_changes) - len(changes), "earlier change")
    _end(page, trend.signature, trend.notes)
    return page.render(color=color)


def comparison_text(comparison: Comparison, *, color: bool = False) -> str:
    page = Page()
    page.add(_answer(comparison), style="bold")
    if found := comparison.difference:
        interval = f"{_points(found.low)} to {_points(found.high)}"
        page.add(f"B minus A: {_points(found.value)} percentage points (95% interval {interval}).")
    page.gap()
    for name, selection in zip("AB", comparison.selections, strict=True):
        page.add(selection, lead=f"{name}: ")
    page.gap()
    _table(page, "", list(zip("AB", comparison.groups, strict=True)))
    if comparison.settings_differ:
        page.gap()
        page.add(f"Settings, from A to B: {_changes(comparison.settings_differ)}")
    notes = comparison.notes
    if comparison.answer in ("higher", "lower"):
        notes = [*notes, "This shows that the groups differ, not why: their tasks may differ too."]
    _end(page, comparison.signature, notes)
    return page.render(color=color)


def _answer(comparison: Comparison) -> str:
    if comparison.answer == "too-few":
        first, second = (group.survival.conversations for group in comparison.groups)
        return (
            f"Unknown: each group needs {FEWEST_CONVERSATIONS} compacted conversations with a line to check. "
            f"A has {first:,} and B has {second:,}."
        )
    if comparison.answer == "no-difference-shown":
        return "No difference is shown: the gap between A and B could be chance."
    return f"The groups differ: lines survive {'more' if comparison.answer == 'higher' else 'less'} often in B."


def _in_words(totals: Totals) -> str:
    share = totals.survival
    interval = [f"95% interval: {_interval(share)}."] if share.low is not None else []
    alarms = f"{count(totals.alarms, 'alarm') if totals.alarms else 'No alarm'}."
    return " ".join([survival_figure(share.survived, share.carried), *interval, alarms])


def _table(page: Page, heading: str, rows: Sequence[tuple[str, Totals]]) -> None:
    cells = [(heading, *_HEADINGS), *((name, *_cells(totals)) for name, totals in rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(cells[0]))]
    for number, (name, *rest) in enumerate(cells):
        line = "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        page.lines.append(Text(line, style="" if number else "bold"))


def _cells(totals: Totals) -> tuple[str, ...]:
    share = totals.survival
    return (
        f"{totals.conversations:,}",
        f"{totals.compactions:,}",
        f"{share.survived:,}/{share.carried:,}",
        percent(share.value),
        _interval(share),
        f"{totals.alarms:,}",
    )


def _interval(share: Share) -> str:
    if share.low is None or share.high is None:
        return "-"
    return f"{percent(share.low)}-{percent(share.high)}"


def _points(value: float) -> str:
    return f"{value * 100:+.1f}"


def _runs(line: LostLine) -> str:
    return f"{line.lost_in:,} of {line.carried_in:,}"


def _how_lost(line: LostLine) -> str:
    alarms = count(line.alarms, "alarm") if line.alarms else "no alarm"
    name = f'"{line.last_title}"' if line.last_title else line.last_session
    last = f"last on {line.last_lost.astimezone():%Y-%m-%d} in {name}"
    return f"{' or '.join(line.verdicts)}, {alarms}; {last}"


def _changes(changed: Mapping[str, tuple[Any, Any]]) -> str:
    def shown(value: Any) -> str:
        return "unset" if value is None else clean(value if isinstance(value, str) else json.dumps(value))

    return "; ".join(f"{key} {shown(before)} -> {shown(after)}" for key, (before, after) in changed.items())


def _more(page: Page, hidden: int, noun: str) -> None:
    if hidden:
        page.add(f"and {count(hidden, noun)} (--all shows them)", style="dim")


def _end(page: Page, signature: Signature, notes: Sequence[str]) -> None:
    page.gap()
    for note in [*notes, f"Scored under signature {signature}."]:
        page.add(note, style="dim")
