"""The terminal report."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from compaction_audit.outcome import Result
from compaction_audit.report.digest import Digest, count
from compaction_audit.report.overview import Group, digests, groups, has_news, headline, notes
from compaction_audit.report.text_audit import write_audit
from compaction_audit.report.text_page import FLOOR_STYLES, WIDTH, Page, clean, quote

SCREEN = 50
OVERVIEW_SCREEN = 24

_DETAILED = 3
_FINDINGS_HEIGHT = 18
_DETAIL_HEIGHT = 32
_CLOSING = {"pass": "The floor holds.", "fail": "The floor fails.", "unknown": "No score: the floor cannot be judged."}


def render_text(result: Result, *, everything: bool = False, color: bool = False, width: int = WIDTH) -> str:
    """One conversation takes one screen. Many open with one, and the worst few follow."""
    found, floor = digests(result), result.floor
    page, end = Page(width), Page(width)
    for note in notes(result, found):
        end.add(note, style="dim")
    news = found if len(found) == 1 else [one for one in found if has_news(one)]
    if len(news) == 1 and not result.failures and (len(found) == 1 or news[0].audit.job is None):
        write_audit(page, news[0], None if everything else SCREEN - len(end.lines) - 2)
    else:
        _write_many(page, result, found, everything)
    if len(page.lines) > OVERVIEW_SCREEN - 4:  # The first line may have scrolled away.
        end.add(_CLOSING[floor], style=FLOOR_STYLES[floor])
    if result.findings:
        _write_findings(page, result, everything)
    if end.lines:
        page.gap()
    page.lines += end.lines
    return page.render(color=color)


def _write_many(page: Page, result: Result, found: Sequence[Digest], everything: bool) -> None:
    floor = result.floor
    lead = Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  ")
    page.add(headline(result, found), lead=lead, style="bold")
    ranked = groups(found)
    if ranked:
        page.gap()
    for number, group in enumerate(ranked):
        row = _row(group, page.width)
        if not everything and len(page.lines) + len(row.lines) > OVERVIEW_SCREEN - 2:
            page.add(_rest(ranked[number:]), style="dim")
            break
        page.lines += row.lines
    if everything:
        detailed = [run for group in ranked for run in group.runs if has_news(run)]
    else:
        failing = [group for group in ranked if group.floor == "fail"]
        detailed = [group.worst for group in (failing or ranked[:1])[:_DETAILED] if any(group.worst.badness)]
    for one in detailed:
        page.gap()
        page.add("-" * page.width, style="dim")
        write_audit(page, one, None if everything else _DETAIL_HEIGHT)
    if len(detailed) < sum(has_news(one) and any(one.badness) for one in found):
        page.gap()
        page.add("To see one conversation, name its log or use --session ID. --all shows them all.", style="dim")


def _write_findings(page: Page, result: Result, everything: bool) -> None:
    from compaction_audit.report.lint_text import render_findings

    page.heading("Settings that may explain this", "as they are today, from `lint`")
    start = len(page.lines)
    for number, finding in enumerate(result.findings):
        lines = render_findings([finding], color=True).splitlines()
        if number and not everything and len(page.lines) - start + len(lines) > _FINDINGS_HEIGHT:
            page.add(f"and {count(len(result.findings) - number, 'more finding')} (--all shows them)", style="dim")
            break
        page.lines += map(Text.from_ansi, lines)


def _row(group: Group, width: int) -> Page:
    row = Page(width)
    lead = Text.assemble((f"{group.floor.upper():<9}", FLOOR_STYLES[group.floor]))
    title = Text.assemble((clean(group.name), "bold"), f": {group.verdict}")
    if lead.cell_len + title.cell_len <= width:
        row.add(title, lead=lead)
    else:
        row.add(group.name, lead=lead, style="bold", most=1)
        row.add(group.verdict, lead=" " * lead.cell_len, most=1)
    for what, text in group.examples(2 if group.is_job else 1):
        row.add(Text.assemble((f"{what}: ", "dim"), quote(text)), lead=" " * lead.cell_len, most=1)
    return row


def _rest(hidden: Sequence[Group]) -> str:
    runs = [run for group in hidden for run in group.runs if has_news(run)]
    floors = [run.standing.floor for run in runs]
    parts = [f"{floors.count(floor):,} {floor}" for floor in ("fail", "unknown", "pass") if floor in floors]
    return f"and {count(len(runs), 'more conversation')}: {', '.join(parts)}"
