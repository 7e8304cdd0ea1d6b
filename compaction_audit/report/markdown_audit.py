"""An audit as Markdown. It is cut short where a pull-request comment would grow too long."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compaction_audit.outcome import Result
from compaction_audit.report.digest import Digest, Loss, count, has_rows, name_of, spot, why_unknown
from compaction_audit.report.markdown import escape, table
from compaction_audit.report.overview import Group, digests, groups, has_news, headline, notes
from compaction_audit.result import Audit, Invented, Line

_MOST_ROWS = 25
_MOST_CHARACTERS = 55_000  # GitHub refuses a comment of more than 65,536.


def render_markdown(result: Result, *, everything: bool = False) -> str:
    found = digests(result)
    ranked = groups(found)
    most = None if everything else _MOST_ROWS
    summary = found[0].verdict if len(found) == 1 and not result.failures else headline(result, found)
    blocks = [f"## Compaction audit: {result.floor}", f"{escape(summary[:1].upper() + summary[1:])}."]
    if sum(map(has_news, found)) > 1:
        blocks += _cut(["Floor", "Conversation", "Result", "Worst"], [_group_row(group) for group in ranked], most)
    if result.failures:
        blocks += _cut(["Not audited"], [[escape(str(failure.as_error()))] for failure in result.failures], most)
    detailed = [run for group in ranked for run in (group.runs if everything else group.runs[:1]) if has_news(run)]
    detailed = [one for one in detailed if everything or len(detailed) == 1 or any(one.badness)]
    for number, one in enumerate(detailed):
        section = list(_section(one, most))
        if not everything and number and sum(map(len, [*blocks, *section])) > _MOST_CHARACTERS:
            blocks.append(f"And {count(len(detailed) - number, 'more conversation')}; `--all` shows them.")
            break
        blocks += section
    findings = [[f"`{one.rule}`", escape(one.message), escape(one.fix)] for one in result.findings]
    blocks += _cut(["Setting that may explain this", "What it does today", "Fix"], findings, most)
    return "\n\n".join([*blocks, *map(escape, notes(result, found))]) + "\n"


def _group_row(group: Group) -> list[str]:
    worst = "<br>".join(f"{what}: {_quote(text)}" for what, text in group.examples(2 if group.is_job else 1))
    return [group.floor, escape(group.name), escape(group.verdict), worst]


def _section(found: Digest, most: int | None) -> Iterator[str]:
    audit = found.audit
    yield f"### {escape(f'{audit.trace}, session {name_of(audit)}' if has_rows(audit) else audit.trace)}"
    short = {shortfall.compaction for shortfall in found.standing.shortfalls}
    rows = []
    for tally in found.tallies:
        report = tally.compaction
        remarks = [tally.survival, "under the minimum" if report.index in short else None, tally.flaw]
        rows.append([str(report.index), spot(audit, report.at), "; ".join(filter(None, remarks))])
    yield from _cut(["Compaction", "At", "Result"], rows, most)
    accepted = [order for order in found.orders if order.accepted]
    for title, losses, orders in (
        ("Alarms", found.alarms, found.alarming_orders),
        ("Check these", found.doubts, found.doubtful_orders),
        ("Accepted", found.accepted, accepted),
    ):
        yield from _cut([title, "Evidence"], [*map(_loss_row, losses), *map(_order_row, orders)], most)
    unjudged = [[*_line_row(audit, line), escape(why_unknown(line))] for line in found.unjudged]
    yield from _cut(["Not judged", "Said at", "Why"], unjudged, most)
    yield from _cut(["At risk", "Said at"], [_line_row(audit, line) for line in found.at_risk], most)
    warnings = [[escape(one.message), spot(audit, one.at) if one.at else ""] for one in audit.notices]
    yield from _cut(["Warning", "At"], warnings, most)


def _loss_row(loss: Loss) -> list[str]:
    rows = (f"**{label}** {_quote(quoted)} {escape(words)}".split() for label, quoted, words in loss.rows())
    return [escape(loss.story), "<br>".join(map(" ".join, rows))]


def _order_row(order: Invented) -> list[str]:
    reason = escape(order.accepted or order.reason or "")
    return [f"invented at compaction {order.compaction}", f"**summary** {_quote(order.text)} {reason}".rstrip()]


def _line_row(audit: Audit, line: Line) -> list[str]:
    meaning = f", meaning: {escape(line.meaning)}" if line.meaning else ""
    return [_quote(line.text) + meaning, spot(audit, line.at) if line.at is not None else ""]


def _quote(text: str) -> str:
    return f'"{escape(text)}"' if text else ""


def _cut(header: Sequence[str], rows: Sequence[Sequence[str]], most: int | None) -> Iterator[str]:
    if rows:
        yield table(header, rows[:most])
    if most is not None and len(rows) > most:
        yield f"And {len(rows) - most:,} more; `--all` shows them."
