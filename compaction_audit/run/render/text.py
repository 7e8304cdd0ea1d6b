"""The terminal report: the verdict, the few findings that matter with a next step each, and then the counts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from compaction_audit.core.result import Audit, Floor, Line, effective_verdict
from compaction_audit.core.text_page import FLOOR_STYLES, WIDTH, Page, clean, count, quote
from compaction_audit.run.data import RunData
from compaction_audit.run.render import overview
from compaction_audit.run.render.digest import Digest, low_survival, why_unknown
from compaction_audit.run.render.findings import PLACES, Finding, Loss, Wipe, breach_place, has_rows, spot, title_of
from compaction_audit.run.render.overview import Concern

SCREEN = 50
"""The rows for one conversation."""
OVERVIEW_SCREEN = 24
"""The rows for many."""

_MOST_UNMATCHED = 5
_MOST_PINNED = 25
_ALARMS = "Alarms", "losses that fail the floor"
_DOUBTS = "Check these", "possible losses, which raise no alarm"
_CLOSING = {"pass": "The floor holds.", "fail": "The floor fails.", "unknown": "The floor is unknown."}


class _Room(NamedTuple):
    """How many of each to show. None is all."""

    full: int | None = None
    """Findings with their evidence and next step."""
    alarms: int | None = None
    doubts: int | None = None
    others: int | None = None
    quote_rows: int | None = None


_EVERYTHING = _Room()
# The first that fits is taken. Alarms are the last to give way.
_ROOMS = (
    _Room(6, 12, 6, 4, 3),
    _Room(5, 12, 4, 3, 2),
    _Room(4, 10, 3, 2, 2),
    _Room(4, 8, 1, 1, 2),
    _Room(3, 6, 1, 1, 2),
    _Room(3, 3, 0, 1, 2),
)


def render_text(result: RunData, *, everything: bool = False, color: bool = False, width: int = WIDTH) -> str:
    """Return the report, on one screen unless `everything`."""
    report = _Report(result, width)
    if everything:
        return report.write(_EVERYTHING).render(color=color)
    screen = SCREEN if report.only else OVERVIEW_SCREEN
    for room in _ROOMS:
        page = report.write(room)
        if len(page.lines) <= screen:
            return page.render(color=color)
    # The gaps go last, from the bottom up, and only if that is enough.
    gaps = [number for number, line in enumerate(page.lines) if not line.plain]
    if (excess := len(page.lines) - screen) <= len(gaps):
        page.lines = [line for number, line in enumerate(page.lines) if number not in gaps[-excess:]]
    return page.render(color=color)


class _Report:
    def __init__(self, result: RunData, width: int) -> None:
        self.result, self.width, self.steps = result, width, overview.steps_for(result)
        self.found = found = overview.digests(result)
        self.news = found if len(found) == 1 else [one for one in found if overview.has_news(one)]
        is_lone = len(self.news) == 1 and (len(found) == 1 or self.news[0].audit.job is None)
        self.only = self.news[0] if is_lone and overview.follows_its_audits(result) else None
        self.concerns = overview.concerns(found)
        self.page, self.room = Page(width), _EVERYTHING
        self.offered: set[str] = set()

    def write(self, room: _Room) -> Page:
        self.page, self.room, self.offered = Page(self.width), room, set()
        if self.only:
            self._header(self.only)
            self._unmatched()
            self._conversation(self.only)
        else:
            self._verdict(self.result.floor, overview.headline(self.result, self.found))
            self._unmatched()
            self._many()
        if any(one.tallies for one in self.found):
            if self.room is _EVERYTHING and not self.only:
                self.page.gap()
            self.page.add(overview.survival(self.found))
        self._settings()
        self._end()
        while not self.page.lines[-1].plain:
            self.page.lines.pop()
        return self.page

    def _verdict(self, floor: Floor, why: str) -> None:
        self.page.add(why, lead=Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  "), style="bold")

    def _header(self, found: Digest) -> None:
        self._verdict(found.standing.floor, found.verdict)
        self.page.add(title_of(found.audit), lead=" " * (len(found.standing.floor) + 2), most=2)

    def _unmatched(self) -> None:
        """Name what the user set to no effect. Each kind gets a turn first, so that many pins do not hide a waiver."""
        if every := self.result.unmatched:
            most = None if self.room is _EVERYTHING else _MOST_UNMATCHED
            self.page.heading("Matched nothing")
            turns = {kind: itertools.count() for kind in {one.kind for one in every}}
            for one in sorted(every, key=lambda one: next(turns[one.kind]))[:most]:
                self.page.add(one.message[:1].upper() + one.message[1:], lead="  ", style="yellow", most=most and 3)
            self._more(len(every), most)

    def _many(self) -> None:
        page, room, ranked = self.page, self.room, overview.groups(self.found)
        if room is _EVERYTHING:
            for found in (run for group in ranked for run in group.runs if overview.has_news(run)):
                page.gap()
                page.add("-" * page.width, style="dim")
                self._header(found)
                self._conversation(found)
            return
        alarms = [one for one in self.concerns if one.worst.alarm]
        doubts = self.concerns[len(alarms) :]
        for heading, every, most in ((_ALARMS, alarms, room.full), (_DOUBTS, doubts, 0 if alarms else room.full)):
            if every and most:
                page.heading(*heading)
                for concern in every[:most]:
                    self._concern(concern)
                self._more(len(every), most)
            elif every:
                page.heading(_DOUBTS[0], f"{count(len(every), 'possible loss', 'possible losses')} (--all shows them)")
        page.gap()
        if others := [group for group in ranked if group.floor != "pass" and not group.worst.alarms]:
            for group in others[: room.others]:
                lead = Text.assemble((f"{group.floor.upper():<9}", FLOOR_STYLES[group.floor]))
                page.add(f"{group.name}: {group.verdict}", lead=lead, most=2)
            self._more(len(others), room.others, lead="")

    def _concern(self, concern: Concern) -> None:
        worst = concern.worst
        what = concern.what + (", then broken" if isinstance(worst, Loss) and worst.breach else "")
        words = Text(f"{worst.words}, and lost ") + quote(worst.losses[0].words) if isinstance(worst, Wipe) else None
        self.page.add(_story(f"{what}:", worst.alarm) + " " + (words or quote(worst.words)), lead="  ", most=2)
        self.page.add(concern.where(self.found), lead=_label("in"), most=2)
        self._next(worst)

    def _conversation(self, found: Digest) -> None:
        room, audit, alarms = self.room, found.audit, found.alarms
        self._findings(_ALARMS, alarms, room.full, room.alarms)
        spare = None if room.full is None else 0 if alarms else room.full
        self._findings(_DOUBTS, found.doubts, spare, room.doubts if alarms else room.alarms)
        why = "; ".join(dict.fromkeys(clean(why_unknown(line)) for line in found.unjudged[:20]))
        self._lines(("Unknown", why), audit, [(line, "") for line in found.unjudged])
        risks = [(line, _risk(line)) for line in found.at_risk]
        self._lines(("At risk", "kept only where the next compaction will not keep them"), audit, risks)
        broken = [(line, f"broken by {breach_place(audit, breach)}") for line, breach in found.disobeyed]
        self._lines(("Broken while still in context", ""), audit, broken)
        if room is _EVERYTHING:
            self._findings(("Accepted", "known losses, which raise no alarm"), found.accepted, None, None)
            told = {*found.losses, *(line.id for line in (*found.at_risk, *found.standing.unjudged))}
            rest = [line for line in audit.lines if line.id not in told and line.verdicts]
            for title, name in (("Kept", "kept"), ("Retired", "retired"), ("Unknown, outside the floor", "unknown")):
                lines = [(line, _remark(line)) for line in rest if effective_verdict(line.verdicts[-1]) == name]
                self._lines((title, ""), audit, lines)
        self._compactions(found)

    def _findings(self, heading: tuple[str, str], every: Sequence[Finding], full: int | None, most: int | None) -> None:
        if every:
            self.page.heading(*heading)
        for number, found in enumerate(every[:most]):
            story = _story(found.story, found.alarm)
            if full is None or number < full or isinstance(found, Wipe):
                self.page.add(story, lead="  ", most=self.room.quote_rows)
                self._evidence(found)
            else:
                line = found.line if isinstance(found, Loss) else None
                judge = found.verdict.judge if isinstance(found, Loss) else None
                says = f", the judge says {judge.verdict}" if judge else ""
                self.page.add(story.append(f" (id {line.id}{says})" if line else "", "dim"), lead="  ")
                self.page.add(_words(line) if line else quote(found.words), lead="    ", most=1)
        self._more(len(every), most)

    def _evidence(self, found: Finding) -> None:
        page, most, rows = self.page, self.room.quote_rows, found.rows()
        shown = rows
        if most and isinstance(found, Wipe):
            pinned = min(sum(loss.line.pinned for loss in found.losses), _MOST_PINNED)
            shown, most = rows[: max(self.room.full or 0, pinned)], 1
        # Each side of a changed line is shown against the other.
        said, left = (found.line.text, found.verdict.evidence) if isinstance(found, Loss) else (None, None)
        for label, quoted, words in shown:
            against = None if found.name == "dropped" else said if label == "left" else left if quoted == said else None
            parts = [quote(quoted, against=against)] if quoted else []
            parts += [Text(clean(words), style="dim" if quoted else "")] if words else []
            limit = most and (1 if label in ("closest", "lost") else most + bool(quoted and words))
            page.add(Text(" ").join(parts), lead=_label(label), most=limit)
        self._more(len(rows), len(shown), lead="    ")
        if not found.accepted:
            self._next(found)

    def _next(self, found: Finding) -> None:
        what, command = self.steps.next(found)
        if command in self.offered:
            what, command = f"{what}, as above", ""
        self.offered.update([command] if command else [])
        # Among many conversations, rows are dear, and a command says enough.
        self.page.add_command(what if self.only or not command else "", command, lead=_label("next"))

    def _lines(self, heading: tuple[str, str], audit: Audit, lines: Sequence[tuple[Line, str]]) -> None:
        if lines:
            self.page.heading(*heading)
        shown = lines[: self.room.others]
        places = [spot(audit, line.at) if line.at is not None else "no place" for line, _ in shown]
        for (line, remark), place in zip(shown, places, strict=True):
            lead, words = Text(f"  {place:<{max(map(len, places))}}  ", style="dim"), _words(line)
            is_whole = self.room is _EVERYTHING or remark.startswith("broken")
            if remark and (is_whole or lead.cell_len + words.cell_len + len(remark) + 3 <= self.width):
                words.append(f" ({clean(remark)})", "dim")
            self.page.add(words, lead=lead, most=self.room.quote_rows if is_whole else 1)
        self._more(len(lines), self.room.others)

    def _compactions(self, found: Digest) -> None:
        """List the last compaction, and those that did most harm."""
        audit, every = found.audit, found.tallies
        worst = sorted(every[:-1], key=lambda one: (bool(one.flaw), one.carried - one.survived), reverse=True)
        shown = sorted([*worst[: self.room.others], *every[-1:]], key=lambda one: one.compaction.index)
        self.page.gap()
        self.page.add(f"{audit.trace}, session {audit.session}" if has_rows(audit) else audit.trace, style="dim")
        for one in shown:
            lead = f"Compaction {one.compaction.index} ({spot(audit, one.compaction.at)}): "
            self.page.add(one.story, lead=lead, style="yellow" if one.flaw or one.is_short else "")
        self._more(len(every), len(shown), lead="")

    def _settings(self) -> None:
        if not (findings := self.result.findings):
            return
        from compaction_audit.lint.render import render_findings

        self.page.heading("Settings that may explain this", "as they are today")
        if self.room is _EVERYTHING:
            self.page.lines += map(Text.from_ansi, render_findings(findings, color=True).splitlines())
            return
        for one in findings[: self.room.others]:
            self.page.add(f"{one.rule}: {one.message}", lead="  ", most=3 if self.only else 1)
        self.page.add_command("see the fixes", self.steps.command("lint", Path(findings[0].file)), lead="  ")

    def _end(self) -> None:
        page, floor, steps = Page(self.width), self.result.floor, self.steps
        for note in overview.notes(self.result, self.found):
            page.add(note, style="dim")
        if self.concerns and self.only:
            worst = self.concerns[0].worst
            if (show := steps.show(worst.audit, worst.compaction)) and show.command not in self.offered:
                page.add_command("Read what was left", show.command)
            dismiss = steps.command("dismiss", "ID", "--session", worst.audit.session)
            page.add_command("Dismiss what does not matter", dismiss)
        may_scroll = self.only or self.room is _EVERYTHING  # Then the first row, with the verdict, is out of sight.
        if floor == "pass" and (low := low_survival(self.news)):
            page.add(f"No alarm, but {low}. Pin the lines that have to survive.", style=FLOOR_STYLES["unknown"])
        elif may_scroll and len(self.page.lines) + len(page.lines) >= OVERVIEW_SCREEN:
            page.add(_CLOSING[floor], style=FLOOR_STYLES[floor])
        if any(one.doubts for one in self.found) and (settle := steps.settle(self.result)):
            page.add_command(*settle)
        if page.lines and (self.only or self.result.findings):
            self.page.gap()
        self.page.lines += page.lines

    def _more(self, total: int, shown: int | None, lead: str = "  ") -> None:
        if shown is not None and total > shown:
            rest = f"and {total - shown:,} more" if shown else count(total, "line")
            self.page.add(f"{rest} (--all shows them)", lead=lead, style="dim")


def _label(label: str) -> Text:
    return Text(f"    {label:<9}", style="dim")


def _story(story: str, alarm: bool) -> Text:
    name, space, rest = clean(story).partition(" ")
    return Text.assemble((name.capitalize(), "bold red" if alarm else "yellow"), space + rest)


def _words(line: Line) -> Text:
    text = Text.assemble(("the agent's own: ", "dim") if line.origin == "agent" else "", quote(line.text))
    if line.meaning and line.meaning != line.text:
        # Where the meaning holds the words, they would only push it off the row.
        return text if len(line.text) > 30 else text.append(f", meaning: {clean(line.meaning)}")
    return text.append(", to ").append(quote(line.question)) if line.question else text


def _risk(line: Line) -> str:
    where = line.verdicts[-1].where
    return "only quoted in the summary" if where == "summary" else f"in {PLACES[where]}"


def _remark(line: Line) -> str:
    verdict = line.verdicts[-1]
    if verdict.judge and verdict.judge.verdict != verdict.verdict:
        return f"the scorer says {verdict.verdict}, the judge {verdict.judge.verdict}"
    return f"in {PLACES[verdict.where]}" if verdict.verdict == "kept" else verdict.reason or ""
