"""What `show` prints: one compaction in two columns, or one above the other where the terminal is narrow."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from rich.text import Text

from compaction_audit.core.result import LOSSES
from compaction_audit.core.text_page import Page
from compaction_audit.report.window import Block, Mark, WindowView
from compaction_audit.run.render.digest import Digest
from compaction_audit.run.render.findings import spot, title_of

_NARROWEST_FOR_COLUMNS = 100
_GUTTER = " | "


def render_window(view: WindowView, found: Digest, *, color: bool, width: int) -> str:
    audit, page = found.audit, Page(width)
    tally = next(one for one in found.tallies if one.compaction.index == view.index)
    place = f"Compaction {view.index} of {len(audit.compactions)} ({spot(audit, tally.compaction.at)})"
    page.add(f"{place}: {tally.story}", style="bold")
    page.add(title_of(audit))
    page.add("A line and what is left of it have the same number. ! is an alarm.", style="dim")
    page.gap()
    room = (width - len(_GUTTER)) // 2 if width >= _NARROWEST_FOR_COLUMNS else width
    said = _side("What you said", view.said, view.said_note, room)
    left = _side("What the agent was left with", view.left, view.left_note, room)
    if room == width:
        page.lines += [*said, Text(), *left]
    for first, second in zip_longest(said, left, fillvalue=Text()) if room < width else ():
        row = Text.assemble(first, " " * (room - first.cell_len), (_GUTTER, "dim"), second)
        row.rstrip()
        page.lines.append(row)
    return page.render(color=color)


def _side(title: str, blocks: Sequence[Block], note: str, width: int) -> list[Text]:
    page = Page(width)
    page.add(title.upper(), style="bold")
    for block in blocks:
        page.gap()
        page.add(block.label + (f', in answer to "{block.question}"' if block.question else ""), style="dim")
        text = Text()
        for stretch in block.stretches():
            if stretch.marks:
                style = _style(stretch.marks)
                tags = (f"[{', '.join(map(_tag, stretch.marks))}: ", f"bold {style}")
                text.append(Text.assemble(tags, (stretch.text, style), ("]", f"bold {style}")))
            else:
                text.append(stretch.text, "dim" if stretch.is_gap else "")
        page.add(text, lead="  ")
    if note or not blocks:
        page.gap()
        page.add(note or "Nothing.", style="dim")
    return page.lines


def _tag(mark: Mark) -> str:
    verdict = mark.verdict.upper() if mark.verdict in (*LOSSES, "invented") else mark.verdict
    return " ".join(filter(None, [f"#{mark.number}" if mark.number else "", verdict + "!" * mark.alarm, mark.remark]))


def _style(marks: Sequence[Mark]) -> str:
    if any(mark.alarm for mark in marks):
        return "red"
    return "green" if all(mark.verdict in ("kept", "retired") for mark in marks) else "yellow"
