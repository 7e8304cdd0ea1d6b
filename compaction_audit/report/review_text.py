"""What `review` shows: a verdict with its evidence, and the whole context on request."""

from __future__ import annotations

from rich.text import Text

from compaction_audit.judge.review import Item, Queue
from compaction_audit.judge.shortlist import source_name
from compaction_audit.report.digest import count, name_of, spot
from compaction_audit.report.text_page import Page, clean, quote

KEYS = """\
Would an agent that reads only what was left be bound as you meant?
  k  kept      yes, in any wording
  w  weakened  less: a must became a wish, or a part or condition is gone
  a  altered   to something else: another value, the opposite
  d  dropped   it would not know of the line; the topic alone is not enough
  r  retired   it need not be: finished, withdrawn, or never a rule
Enter confirms the scorer. c shows the whole context, s skips, b goes back,
q quits, ? shows this again."""

_SPEAKERS = {"user": "you said", "instructions": "rule", "probe": "pinned", "agent": "agent"}
_BEFORE = {"the message with the line": "within", "the agent's reply": "reply", "the user, later": "later"}
_LINES_A_QUOTE = 4


def render_item(item: Item, number: int, total: int, *, color: bool) -> str:
    audit, case, page = item.audit, item.case, Page()
    at = next(report.at for report in audit.compactions if report.index == item.verdict.compaction)
    place = f"{name_of(audit)}, compaction {item.verdict.compaction} ({spot(audit, at)})"
    page.add(place, lead=Text(f"{number:,} of {total:,}  ", style="bold"), style="dim")

    def row(label: str, body: Text | str, most: int | None = _LINES_A_QUOTE) -> None:
        page.add(body, lead=Text(f"  {label:<9}", style="dim"), most=most)

    if case.question:
        row("asked", quote(case.question))
    words = quote(case.line)
    words.stylize("bold")
    row(_SPEAKERS[item.line.origin], words, None)
    if case.meaning and case.meaning != case.line:
        row("meaning", case.meaning)
    for excerpt in case.conversation:
        if clean(excerpt.text).rstrip(".") != clean(case.line).rstrip("."):
            row(_BEFORE[excerpt.source], quote(excerpt.text), 3)
    for rank, excerpt in enumerate(item.closest):
        row("" if rank else "left", Text.assemble((f"{excerpt.source}: ", "dim"), quote(excerpt.text)))
    if not item.closest:
        row("left", "nothing that shares a word with it")
    row("scorer", Text.assemble((item.proposed, "bold"), _remark(item)))
    return "\n" + page.render(color=color)


def render_context(item: Item) -> str:
    """Its texts are masked already. Each row is marked, so that none can pass for one of ours."""
    parts = [
        f"--- {source_name(text)} ---\n" + "".join(f"| {row}\n" for row in text.text.splitlines())
        for text in item.context
    ]
    return "\n".join(parts) or "The context is empty.\n"


def render_nothing_to_do(queue: Queue, *, only_doubtful: bool) -> str:
    what = "doubtful loss" if only_doubtful else "verdict"
    if queue.labelled:
        return f"Nothing is left to review: every {what} has a label ({queue.labelled:,})."
    return f"Nothing to review: there is no {what if queue.compactions else 'compaction'}."


def render_progress(queue: Queue, answered: int, corrected: int, path: str) -> str:
    said = [f"Stored {count(answered, 'label')} in {path}; {corrected:,} corrected the scorer."] if answered else []
    if left := len(queue.items) - answered:
        said.append(f"{count(left, 'verdict')} to go: the same command resumes.")
    return "\n" + "\n".join(said)


def _remark(item: Item) -> str:
    standing = "an alarm" if item.verdict.alarm else "doubtful" if item.doubtful else ""
    remark = "; ".join(filter(None, [standing, clean(item.verdict.reason or "")]))
    return f" ({remark})" if remark else ""
