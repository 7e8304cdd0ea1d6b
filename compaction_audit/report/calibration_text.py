"""What `calibrate` prints."""

from __future__ import annotations

import math

from rich.text import Text

from compaction_audit.judge.calibration import Agreement, Calibration, JudgeReport, Requirement
from compaction_audit.judge.kappa import Kappa
from compaction_audit.report.digest import count
from compaction_audit.report.text_page import FLOOR_STYLES, Page, clean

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


def render_calibration(calibration: Calibration, *, color: bool) -> str:
    page, judge = Page(), calibration.judge
    if judge:
        floor, headline = _HEADLINES[judge.decision]
        lead = Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  ")
        page.add(headline, lead=lead, style="bold")
        page.add(f"{judge.model} at {judge.url}, prompt {judge.prompt_version}", lead=" " * lead.cell_len)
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


def _row(name: str, labels: str, kappa: str, verdict_kappa: str, errors: str) -> Text:
    return Text(f"  {name:<10}{labels:>7}  {kappa:<23}{verdict_kappa:<23}{errors}")


def _agreement(name: str, agreement: Agreement) -> Text:
    errors = f"{agreement.false_losses:,}/{agreement.missed_losses:,}"
    return _row(name, f"{agreement.labels:,}", _kappa(agreement.kappa), _kappa(agreement.verdict_kappa), errors)


def _kappa(kappa: Kappa | None) -> str:
    return f"{_figure(kappa.value)} ({_figure(kappa.low)} to {_figure(kappa.high)})" if kappa else "none"


def _figure(value: float) -> str:
    """Rounded down, so that a near miss never reads as the bar itself."""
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
        said.append("To measure a judge too, add --judge-url and --judge-model.")
    elif judge.decision in ("too_few_labels", "unreachable"):
        said.append("The earlier calibration stands: it gates." if judge.gates else "The judge stays an opinion.")
        if judge.decision == "too_few_labels":
            said.append("To label more: audit-compaction review --doubtful LOG")
    return said
