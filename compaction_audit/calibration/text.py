"""The terminal text of `calibrate` and `review`."""

from __future__ import annotations

import math

from rich.text import Text

from compaction_audit.calibration.agreement import Agreement, Calibration, JudgeReport, Kappa, Requirement
from compaction_audit.calibration.review import ReviewItem, ReviewQueue
from compaction_audit.core.text_page import FLOOR_STYLES, Page, clean, count, quote
from compaction_audit.run.render.findings import name_of, spot
from compaction_audit.scoring.chat.exam import Exam
from compaction_audit.scoring.judge.cases import source_name

_REQUIREMENTS = {
    "lines": "lines labelled",
    "lost": "of which lost",
    "not_lost": "of which kept or retired",
    "answered": "share with a usable answer",
    "kappa": "kappa, lost or not",
    "kappa_low": "lower end of its interval",
}
_HEADLINES = {
    "passed": ("pass", "the judge may gate"),
    "failed": ("fail", "the judge may not gate: it stays an opinion"),
    "too_few_labels": ("unknown", "too few doubtful labels to decide whether the judge may gate"),
    "unreachable": ("unknown", "the judge did not answer, so nothing is decided"),
}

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


def render_calibration(calibration: Calibration, *, color: bool) -> str:
    page, judge = Page(), calibration.judge
    if judge:
        floor, headline = _HEADLINES[judge.decision]
        lead = Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  ")
        page.add(headline, lead=lead, style="bold")
        who = f"{judge.model} at {judge.url}" if "://" in judge.url else judge.url
        page.add(f"{who}, prompt {judge.prompt_version}", lead=" " * lead.cell_len)
    page.heading(f"Agreement with {count(calibration.labels, 'label')}", "Cohen's kappa (95% interval)")
    page.add(_row("", "labels", "lost or not", "exact verdict", "false/missed"))
    rows = {"scorer": calibration.scorer} | ({"judge": judge.all, "  doubtful": judge.doubtful} if judge else {})
    for name, agreement in rows.items():
        page.add(_agreement(name, agreement))
    if judge:
        _write_bar(page, judge)
    page.gap()
    for note in _notes(calibration):
        page.add(note, style="dim")
    if judge and judge.record:
        page.lines.append(Text(f"Record: {clean(judge.record)}", style="dim"))  # Unwrapped, to be copied.
    return page.render(color=color)


def render_exam(exam: Exam, *, color: bool) -> str:
    page = Page()
    floor = {"passed": "pass", "failed": "fail"}.get(exam.decision, "unknown")
    lead = Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  ")
    page.add(exam.problem or f"{exam.model} passed the exam", lead=lead, style="bold")
    if exam.marks:
        page.gap()
    for mark in exam.marks:
        row = Text(f"{mark.name.capitalize():<24}{mark.right:>3} of {mark.total:<4}needs {mark.least:<4}")
        page.add(row.append("met", "green") if mark.right >= mark.least else row.append("not met", "red"), lead="  ")
    if exam.hint:
        page.gap()
        page.add(f"hint: {exam.hint}", style="dim")
    return page.render(color=color)


def render_item(item: ReviewItem, number: int, total: int, *, color: bool) -> str:
    """Return the card for one verdict: the line, what was said around it, and what is left of it."""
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


def render_context(item: ReviewItem) -> str:
    """Return an item's whole context, which is masked already.

    Each row is marked, so that none can pass for one of ours.
    """
    parts = [
        f"--- {source_name(text)} ---\n" + "".join(f"| {row}\n" for row in text.text.splitlines())
        for text in item.context
    ]
    return "\n".join(parts) or "The context is empty.\n"


def render_nothing_to_do(queue: ReviewQueue, *, only_doubtful: bool) -> str:
    what = "doubtful loss" if only_doubtful else "verdict"
    if queue.labelled:
        return f"Nothing is left to review: every {what} has a label ({queue.labelled:,})."
    return f"Nothing to review: there is no {what if queue.compactions else 'compaction'}."


def render_progress(queue: ReviewQueue, answered: int, corrected: int, path: str) -> str:
    said = [f"Stored {count(answered, 'label')} in {path}; {corrected:,} corrected the scorer."] if answered else []
    if left := len(queue.items) - answered:
        said.append(f"{count(left, 'verdict')} to go: the same command resumes.")
    return "\n" + "\n".join(said)


def _row(name: str, labels: str, kappa: str, verdict_kappa: str, errors: str) -> Text:
    return Text(f"  {name:<10}{labels:>7}  {kappa:<23}{verdict_kappa:<23}{errors}")


def _agreement(name: str, agreement: Agreement) -> Text:
    errors = f"{agreement.false_losses:,}/{agreement.missed_losses:,}"
    return _row(name, f"{agreement.labels:,}", _kappa(agreement.kappa), _kappa(agreement.verdict_kappa), errors)


def _kappa(kappa: Kappa | None) -> str:
    return f"{_figure(kappa.value)} ({_figure(kappa.low)} to {_figure(kappa.high)})" if kappa else "none"


def _figure(value: float) -> str:
    """Return two decimals, rounded down, so that a near miss never reads as the bar itself."""
    return f"{math.floor(round(value * 100, 6)) / 100:.2f}"


def _write_bar(page: Page, judge: JudgeReport) -> None:
    page.heading("The bar", "on the doubtful labels, which are all that a judge decides")
    for requirement in judge.bar:
        page.add(_requirement(requirement), lead="  ")
    if judge.unanswered:
        page.heading("No usable answer")
        for cause, labels in judge.unanswered.items():
            page.add(f"{count(labels, 'label')}: {cause}", lead="  ")


def _requirement(requirement: Requirement) -> Text:
    show = _figure if requirement.least < 1 else "{:,.0f}".format
    value = "none" if requirement.value is None else show(requirement.value)
    row = Text(f"{_REQUIREMENTS[requirement.name]:<28}{value:>6}  needs {show(requirement.least):<6}")
    return row.append("met", "green") if requirement.met else row.append("not met", "red")


def _notes(calibration: Calibration) -> list[str]:
    judge = calibration.judge
    said = ["false/missed: called lost though it was not / lost but not called so."]
    if calibration.scorer.kappa is None:
        said.append("Kappa needs labels of both kinds: lines that were lost, and lines that were not.")
    elif calibration.scorer.kappa.value == 0 and not calibration.scorer.missed_losses:
        said.append("The scorer called all of these lost, so its kappa is 0. To measure it, review kept lines too.")
    if len(calibration.signatures) > 1:
        said.append(f"The scorer's row mixes {len(calibration.signatures)} scorers or versions (see --format json).")
    if judge is None:
        said.append("To measure a chat model too, add --ask WHO.")
    elif judge.decision in ("too_few_labels", "unreachable"):
        said.append("The earlier calibration stands: it gates." if judge.gates else "The judge stays an opinion.")
        if judge.decision == "too_few_labels":
            said.append("To label more: audit-compaction review --doubtful LOG")
    return said


def _remark(item: ReviewItem) -> str:
    standing = "an alarm" if item.verdict.alarm else "doubtful" if item.doubtful else ""
    remark = "; ".join(filter(None, [standing, clean(item.verdict.reason or "")]))
    return f" ({remark})" if remark else ""
