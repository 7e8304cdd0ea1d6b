"""The terminal report of one conversation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from compaction_audit.losses import ruling
from compaction_audit.report.digest import (
    Digest,
    Loss,
    Tally,
    breach_place,
    context_place,
    count,
    has_rows,
    name_of,
    spot,
    why_unknown,
)
from compaction_audit.report.text_page import FLOOR_STYLES, Page, clean, quote
from compaction_audit.result import Audit, Invented, Line


@dataclass(frozen=True)
class _Room:
    """How many of each to show. None is all."""

    compactions: int | None = None
    full_alarms: int | None = None
    alarms: int | None = None
    full_doubts: int | None = None
    doubts: int | None = None
    others: int | None = None
    quote_lines: int | None = None


_EVERYTHING = _Room()
# The first that fits is taken. Alarms are the last to give way.
_ROOMS = (
    _Room(8, 12, 12, 8, 12, 8, 4),
    _Room(8, 12, 12, 3, 10, 5, 3),
    _Room(8, 12, 12, 0, 8, 3, 2),
    _Room(6, 12, 12, 0, 4, 2, 2),
    _Room(4, 8, 12, 0, 2, 1, 2),
    _Room(4, 5, 10, 0, 2, 1, 2),
    _Room(4, 3, 7, 0, 2, 1, 2),
    _Room(3, 2, 4, 0, 1, 1, 2),
    _Room(2, 1, 2, 0, 0, 0, 2),
)


def write_audit(page: Page, found: Digest, height: int | None) -> None:
    """Add as much as fits in `height` lines; for None, everything."""
    for room in _ROOMS if height else (_EVERYTHING,):
        draft = Page(page.width)
        _write(draft, found, room)
        if height is None or len(draft.lines) <= height:
            break
    page.lines += draft.lines


def _write(page: Page, found: Digest, room: _Room) -> None:
    _header(page, found)
    _compactions(page, found, room)
    if found.alarms or found.alarming_orders:
        page.heading("Alarms", "these fail the floor")
        _losses(page, found, found.alarms, found.alarming_orders, room.full_alarms, room.alarms, room)
    if found.to_check:
        page.heading("Check these", "possible losses, which raise no alarm")
        _losses(page, found, found.doubts, found.doubtful_orders, room.full_doubts, room.doubts, room)
    if unjudged := found.unjudged:
        page.heading("Not judged", "; ".join(dict.fromkeys(clean(why_unknown(line)) for line in unjudged[:20])))
        _lines(page, found.audit, [(line, "") for line in unjudged], room)
    if found.at_risk:
        page.heading("At risk", "kept only where the next compaction will not keep them")
        _lines(page, found.audit, [(line, _risk(line)) for line in found.at_risk], room)
    if found.disobeyed:
        page.heading("Broken while still in context")
        broken = [(line, f"broken by {breach_place(found.audit, breach)}") for line, breach in found.disobeyed]
        _lines(page, found.audit, broken, room)
    if room is _EVERYTHING:
        _rest(page, found)


def _header(page: Page, found: Digest) -> None:
    audit, floor = found.audit, found.standing.floor
    lead = Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  ")
    page.add(found.verdict, lead=lead, style="bold")
    indent = " " * lead.cell_len
    page.add(audit.trace, lead=indent)
    about = [f'"{audit.title}"' if audit.title else "", f"job {audit.job}" if audit.job else ""]
    if has_rows(audit):
        about.insert(0, f"session {name_of(audit)}")
    if details := ", ".join(filter(None, about)):
        page.add(details, lead=indent, style="dim", most=2)


def _compactions(page: Page, found: Digest, room: _Room) -> None:
    tallies = found.tallies
    if not tallies:
        return
    page.gap()
    shown = tallies
    if room.compactions is not None and len(tallies) > room.compactions:
        worst = sorted(tallies[:-1], key=lambda tally: (tally.compaction.defect is not None, tally.new), reverse=True)
        shown = [*sorted(worst[: room.compactions - 1], key=lambda tally: tally.compaction.index), tallies[-1]]
    labels = [f"Compaction {tally.compaction.index} ({spot(found.audit, tally.compaction.at)}):" for tally in shown]
    for tally, label in zip(shown, labels, strict=True):
        page.add(_survival(tally, found), lead=f"{label:<{max(map(len, labels))}} ")
    if hidden := [tally for tally in tallies if tally not in shown]:
        losing, flawed = sum(tally.new > 0 for tally in hidden), sum(tally.flaw is not None for tally in hidden)
        flaws = f", {flawed:,} with no usable summary" if flawed else ""
        page.add(
            f"and {count(len(hidden), 'other compaction')}: {losing or 'none'} with a new loss{flaws}", style="dim"
        )


def _survival(tally: Tally, found: Digest) -> Text:
    text = Text(tally.survival)
    if any(shortfall.compaction == tally.compaction.index for shortfall in found.standing.shortfalls):
        text.append(", under the minimum", "red")
    if tally.flaw:
        text.append("; ").append(tally.flaw, "yellow")
    return text


def _losses(
    page: Page,
    found: Digest,
    losses: Sequence[Loss],
    orders: Sequence[Invented],
    full: int | None,
    most: int | None,
    room: _Room,
) -> None:
    # An invented order is rare, and would otherwise never make the cut behind many losses.
    items: list[Loss | Invented] = [*losses, *orders]
    if most is not None and len(items) > most > 1 and orders:
        items = [*losses[: most - 1], *orders, *losses[most - 1 :]]
    for number, item in enumerate(items[:most]):
        in_full = full is None or number < full
        if isinstance(item, Invented):
            _order(page, found.audit, item, room.quote_lines if in_full else 1)
        elif in_full:
            _loss(page, item, room.quote_lines)
        else:
            _brief_loss(page, item)
    _more(page, len(items), most)


def _story(story: str, alarm: bool) -> Text:
    name, _, rest = clean(story).partition(" ")
    return Text.assemble((name.capitalize(), "bold red" if alarm else "yellow"), f" {rest}")


def _loss(page: Page, loss: Loss, most: int | None) -> None:
    page.add(_story(loss.story, loss.alarm), lead="  ")
    changed = ruling(loss.verdict) != "dropped" and loss.verdict.evidence
    for label, quoted, words in loss.rows():
        against = loss.line.text if label == "left" else loss.verdict.evidence if quoted == loss.line.text else None
        parts = [quote(quoted, against=against if changed else None)] if quoted else []
        parts += [Text(clean(words), style="dim" if quoted or label == "where" else "")] if words else []
        lines = 1 if most and label == "closest" else most and most + bool(quoted and words)
        page.add(Text(" ").join(parts), lead=Text(f"    {label:<9}", style="dim"), most=lines)


def _brief_loss(page: Page, loss: Loss) -> None:
    judge = loss.verdict.judge
    remarks = [f"said at {spot(loss.audit, loss.line.at)}"] if loss.line.at is not None else []
    remarks += [f"the judge says {judge.verdict}"] if judge else []
    page.add(_story(loss.story, loss.alarm).append(f" ({', '.join(remarks)})" if remarks else "", "dim"), lead="  ")
    page.add(_words(loss.line), lead="    ", most=1)


def _order(page: Page, audit: Audit, order: Invented, most: int | None) -> None:
    at = next((f" ({spot(audit, report.at)})" for report in audit.compactions if report.index == order.compaction), "")
    reason = order.accepted or order.reason or "you never gave this order"
    page.add(_story(f"invented at compaction {order.compaction}{at}: {reason}", order.alarm), lead="  ", most=most)
    page.add(quote(order.text), lead=Text(f"    {'summary':<9}", style="dim"), most=most)


def _words(line: Line) -> Text:
    text = Text.assemble(("the agent's own: ", "dim") if line.origin == "agent" else "", quote(line.text))
    if line.meaning and line.meaning != line.text:
        # Where the meaning holds the words, they would only push it off the line.
        if len(line.text) > 30:
            return text
        text.append(f", meaning: {clean(line.meaning)}")
    elif line.question:
        text.append(", to ").append(quote(line.question))
    return text


def _lines(page: Page, audit: Audit, lines: Sequence[tuple[Line, str]], room: _Room) -> None:
    shown = lines[: room.others]
    places = [spot(audit, line.at) if line.at is not None else "no place" for line, _ in shown]
    for (line, remark), place in zip(shown, places, strict=True):
        lead = Text(f"  {place:<{max(map(len, places))}}  ", style="dim")
        words = _words(line)
        is_whole = room is _EVERYTHING or remark.startswith("broken")
        if remark and (is_whole or lead.cell_len + words.cell_len + len(remark) + 3 <= page.width):
            words.append(f" ({clean(remark)})", "dim")
        page.add(words, lead=lead, most=room.quote_lines if is_whole else 1)
    _more(page, len(lines), room.others)


def _risk(line: Line) -> str:
    verdict = line.verdicts[-1]
    return "only quoted in the summary" if verdict.where == "summary" else f"in {context_place(verdict)}"


def _more(page: Page, total: int, shown: int | None) -> None:
    if shown is not None and total > shown:
        rest = f"and {total - shown:,} more" if shown else count(total, "line")
        page.add(f"{rest} (--all shows them)", lead="  ", style="dim")


def _rest(page: Page, found: Digest) -> None:
    """What only `--all` shows."""
    audit = found.audit
    accepted_orders = [order for order in found.orders if order.accepted]
    if found.accepted or accepted_orders:
        page.heading("Accepted", "known losses, which raise no alarm")
        _losses(page, found, found.accepted, accepted_orders, None, None, _EVERYTHING)
    told = {line.id for line in (*found.at_risk, *found.standing.unjudged)}
    told |= {loss.line.id for loss in (*found.alarms, *found.doubts, *found.accepted)}
    rest = [line for line in audit.lines if line.id not in told and line.verdicts]
    for title, name in (("Kept", "kept"), ("Retired", "retired"), ("Unknown, and outside the floor", "unknown")):
        if lines := [line for line in rest if ruling(line.verdicts[-1]) == name]:
            page.heading(title)
            _lines(page, audit, [(line, _fate(line)) for line in lines], _EVERYTHING)


def _fate(line: Line) -> str:
    verdict = line.verdicts[-1]
    if verdict.judge and verdict.judge.verdict != verdict.verdict:
        return f"the scorer says {verdict.verdict}, the judge {verdict.judge.verdict}"
    return f"in {context_place(verdict)}" if verdict.verdict == "kept" else verdict.reason or ""
