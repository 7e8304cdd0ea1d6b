"""An audit as Markdown. It is cut short where a pull-request comment would grow too long."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compaction_audit.core.formats import escape_markdown, table
from compaction_audit.core.result import Audit, Line
from compaction_audit.core.text_page import count
from compaction_audit.run.data import RunData
from compaction_audit.run.render.digest import Digest, why_unknown
from compaction_audit.run.render.findings import Finding, has_rows, name_of, spot, title_of
from compaction_audit.run.render.overview import Group, digests, groups, has_news, notes, summary, survival

_MOST_ROWS = 25
_MOST_CHARACTERS = 55_000  # GitHub refuses a comment of more than 65,536.


def render_markdown(result: RunData, *, everything: bool = False) -> str:
    """Return the report. Unless `everything`, its tables are cut to fit a comment."""
    found = digests(result)
    ranked = groups(found)
    most = None if everything else _MOST_ROWS
    why = summary(result, found)
    blocks = [f"## Compaction audit: {result.floor}", f"{escape_markdown(why[:1].upper() + why[1:])}."]
    blocks += _cut_table(["Matched nothing"], [[escape_markdown(one.message)] for one in result.unmatched], most)
    if sum(map(has_news, found)) > 1:
        blocks += _cut_table(
            ["Floor", "Conversation", "Result", "Worst"], [_group_row(group) for group in ranked], most
        )
    if result.failures:
        blocks += _cut_table(
            ["Not audited"], [[escape_markdown(str(failure.as_error()))] for failure in result.failures], most
        )
    detailed = [run for group in ranked for run in (group.runs if everything else group.runs[:1]) if has_news(run)]
    detailed = [one for one in detailed if everything or len(detailed) == 1 or any(one.badness)]
    for number, one in enumerate(detailed):
        section = list(_section(one, most))
        if not everything and number and sum(map(len, [*blocks, *section])) > _MOST_CHARACTERS:
            blocks.append(f"And {count(len(detailed) - number, 'more conversation')}; `--all` shows them.")
            break
        blocks += section
    findings = [[f"`{one.rule}`", escape_markdown(one.message), escape_markdown(one.fix)] for one in result.findings]
    blocks += _cut_table(["Setting that may explain this", "What it does today", "Fix"], findings, most)
    return "\n\n".join([*blocks, *map(escape_markdown, [survival(found), *notes(result, found)])]) + "\n"


def _group_row(group: Group) -> list[str]:
    worst = "<br>".join(f"{what}: {_quote(text)}" for what, text in group.examples(1))
    return [group.floor, escape_markdown(group.name), escape_markdown(group.verdict), worst]


def _section(found: Digest, most: int | None) -> Iterator[str]:
    audit = found.audit
    yield f"### {escape_markdown(title_of(audit))}"
    yield escape_markdown(f"{audit.trace}, session {name_of(audit)}" if has_rows(audit) else audit.trace)
    for title, findings in (("Alarms", found.alarms), ("Check these", found.doubts), ("Accepted", found.accepted)):
        yield from _cut_table([title, "Evidence"], [_finding_row(one, most) for one in findings], most)
    unjudged = [[*_line_row(audit, line), escape_markdown(why_unknown(line))] for line in found.unjudged]
    yield from _cut_table(["Unknown", "Said at", "Why"], unjudged, most)
    yield from _cut_table(["At risk", "Said at"], [_line_row(audit, line) for line in found.at_risk], most)
    rows = [[str(one.compaction.index), spot(audit, one.compaction.at), one.story] for one in found.tallies]
    yield from _cut_table(["Compaction", "At", "Result"], rows, most)
    warnings = [[escape_markdown(one.message), spot(audit, one.at) if one.at else ""] for one in audit.notices]
    yield from _cut_table(["Warning", "At"], warnings, most)


def _finding_row(found: Finding, most: int | None) -> list[str]:
    every = [f"**{label}** {_quote(quoted)} {escape_markdown(words)}".split() for label, quoted, words in found.rows()]
    rows = [" ".join(row) for row in every[:most]]
    rows += [f"and {len(every) - len(rows):,} more"] if len(every) > len(rows) else []
    return [escape_markdown(found.story), "<br>".join(rows)]


def _line_row(audit: Audit, line: Line) -> list[str]:
    meaning = f", meaning: {escape_markdown(line.meaning)}" if line.meaning else ""
    return [_quote(line.text) + meaning, spot(audit, line.at) if line.at is not None else ""]


def _quote(text: str) -> str:
    return f'"{escape_markdown(text)}"' if text else ""


def _cut_table(header: Sequence[str], rows: Sequence[Sequence[str]], most: int | None) -> Iterator[str]:
    if rows:
        yield table(header, rows[:most])
    if most is not None and len(rows) > most:
        yield f"And {len(rows) - most:,} more; `--all` shows them."
