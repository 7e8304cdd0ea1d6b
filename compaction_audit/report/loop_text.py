"""The goal loop's evidence, for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from compaction_audit.report.digest import count
from compaction_audit.report.text_page import Page, clean, quote

if TYPE_CHECKING:
    from compaction_audit.loop import HarnessScore, Status
    from compaction_audit.loop.records import Agent, Audited, Calibration, Finding, Measurement, Round

_INDENT = " " * 12
_MOST_NOTED = 3
_MOST_QUEUED = 15
_OUTCOME_STYLES = {"kept": "green", "no-gap": "green", "rolled-back": "red", "proposed": "yellow", "stopped": "yellow"}
_AGENTS = {"drive": "the product's agent", "develop": "the developing agent", None: ""}


def render_status(status: Status, *, color: bool = False) -> str:
    page = Page()
    if status.batch is None:
        page.heading("No round has run yet")
    else:
        kept = sum(round_.outcome == "kept" for round_ in status.rounds)
        state = f"stopped: {status.stopped}" if status.stopped else "is open"
        page.heading(f"Batch {status.batch} {state}. Rounds: {len(status.rounds)}, kept: {kept}")
    for round_ in status.rounds:
        _add_round(page, round_)
    _add_unaudited(page, status.rounds)
    if status.proposals:
        page.heading("Proposals")
    for proposal in status.proposals:
        page.add(proposal.text, lead=f"  {proposal.kind}: ")
        page.add(proposal.file, lead="    ", style="dim")
    _add_queue(page, status)
    page.gap()
    for decision in [decision for decision in status.decisions if decision.batch == status.batch][-1:]:
        page.add(f"{decision.choice}. {decision.note or ''}", lead="Decision: ")
    page.add(status.next_action, lead=Text("Next: ", style="bold"))
    return page.render(color=color)


def render_harness_score(score: HarnessScore, *, color: bool = False) -> str:
    page = Page()
    if not score.compactions:
        page.add("No compaction, so nothing was lost. Score 1.00.")
    else:
        title = "No score" if score.score is None else f"Score {_number(score.score)}"
        page.heading(title, f"lines judged: {score.lines}, compactions: {score.compactions}, gaps: {len(score.gaps)}")
    for finding in sorted(score.harness, key=lambda one: not one.gap_class):
        page.gap()
        _add_finding(page, finding)
        page.add(finding.path + (f":{finding.at}" if finding.at else ""), lead=_INDENT, style="dim")
    return page.render(color=color)


def render_calibration(calibration: Calibration) -> str:
    effect = "From now on its score counts." if calibration.trusted else "Its score stays evidence only."
    return f"The judge orders {calibration.agreed} of {calibration.pairs} pairs as you do. {effect}"


def _add_round(page: Page, round_: Round) -> None:
    outcome = round_.outcome.replace("-", " ") if round_.outcome else f"open, at {round_.step}"
    subject = "the floor" if round_.regression else clean(round_.request or "")
    page.gap()
    title = (f"Round {round_.number}{', ' if subject else ''}{subject}: ", "bold")
    page.add(Text.assemble(title, (outcome, _OUTCOME_STYLES.get(round_.outcome or "", ""))))
    if round_.gap:
        _add_row(page, "gap", f"{round_.gap.gap_class}: {round_.gap.claim}", most=3)
    measured = [one for one in (round_.before, round_.after) if one]
    if measured:
        _add_row(page, "score", " -> ".join(map(_with_spread, measured)))
    judged = [_judged(one) for one in measured if _judged(one)]
    if judged:
        weight = "counts" if measured[0].provenance.judge_counts else "evidence only, until `loop calibrate`"
        _add_row(page, "judge", f"{' -> '.join(judged)} ({weight})")
    checks = [ruling.path for ruling in round_.changes if ruling.access == "check"]
    if round_.outcome == "kept" and checks:
        _add_row(page, "check", ", ".join(checks), most=2)
    if round_.reason and not (round_.outcome == "kept" and round_.score_after != round_.score_before):
        _add_row(page, "why", round_.reason)
    if round_.revision and round_.outcome in ("rolled-back", "stopped"):
        _add_row(page, "patch", f"goals/rounds/{round_.name}/change.patch")
    for line in round_.restated:
        _add_row(page, "restated", quote(line), most=2)
    if seen := [_seen(agent, audited) for agent, audited in round_.audited.items() if audited.conversations]:
        _add_row(page, "audited", "; ".join(seen))
    _add_findings(page, round_.harness)
    for lesson in round_.lessons:
        _add_row(page, "lesson", lesson.text, most=3)
    for note in round_.notes:
        _add_row(page, "note", note)


def _seen(agent: Agent, audited: Audited) -> str:
    logs = count(audited.conversations, "conversation")
    return f"{_AGENTS[agent]}, {count(audited.compactions, 'compaction')} in {logs}"


def _add_unaudited(page: Page, rounds: Sequence[Round]) -> None:
    runs = [pair for round_ in rounds for pair in round_.audited.items()]
    silent = {agent for agent, _ in runs} - {agent for agent, audited in runs if audited.conversations}
    if silent:
        page.gap()
        commands = " and ".join(f"`{agent}`" for agent in sorted(silent))
        text = f"{commands} left no log. If an agent keeps one, name its place under `traces` in goals/LOOP.md."
        page.add(text, lead="Not audited: ", style="dim")


def _add_findings(page: Page, findings: Sequence[Finding]) -> None:
    doubtful = [one for one in findings if not one.gap_class and one.kind in ("loss", "invented")]
    firm = sorted((one for one in findings if one not in doubtful), key=lambda one: not one.gap_class)
    for finding in [*firm, *doubtful[:_MOST_NOTED]]:
        _add_finding(page, finding)
    if more := len(doubtful[_MOST_NOTED:]):
        _add_row(page, "", f"and {more} more like these, in round.json")


def _add_finding(page: Page, finding: Finding) -> None:
    label = Text(finding.gap_class, style="red") if finding.gap_class else Text("noted", style="dim")
    _add_row(page, "lint" if finding.kind == "lint" else label, _describe(finding), most=4)
    if finding.kind == "lint" and finding.evidence:
        page.add(finding.evidence, lead=f"{_INDENT}fix: ", most=3)
    elif finding.kind == "loss" and finding.evidence and finding.verdict != "dropped":
        page.add(quote(finding.evidence), lead=f"{_INDENT}left: ", most=3)


def _describe(finding: Finding) -> Text | str:
    agent = _AGENTS[finding.agent]
    if finding.kind == "lint":
        return f"{finding.path}:{finding.at or 1}: {finding.verdict}: {finding.text}"
    if finding.kind in ("unknown", "defect"):
        return f"{agent}: {finding.text}" + (f" ({finding.evidence})" if finding.evidence else "")
    verb = f"{'' if finding.gap_class else 'may have '}{finding.verdict or 'invented'}"
    source = f" ({finding.source})" if finding.source not in (None, "log") else ""
    return Text.assemble(f"compaction {finding.compaction} of {agent} {verb} ", quote(finding.text), source)


def _add_queue(page: Page, status: Status) -> None:
    if not status.queue:
        return
    page.heading("Queue")
    shown = status.queue[:_MOST_QUEUED]
    width = min(max(len(clean(item.request)) for item in shown), 40)
    for item in shown:
        score = "" if item.score is None else f", {_number(item.score)}"
        failed = f", failed rounds: {item.failed_rounds}" if item.failed_rounds and item.state == "open" else ""
        page.add(item.in_words + score + failed, lead=f"  {clean(item.request)[-width:]:<{width}}  ")
    if len(status.queue) > len(shown):
        page.add(f"and {len(status.queue) - len(shown)} more, in goals/STATE.md", lead="  ")


def _add_row(page: Page, label: Text | str, body: Text | str, most: int | None = None) -> None:
    lead = Text.assemble("  ", label if isinstance(label, Text) else (label, "dim"))
    lead.pad_right(len(_INDENT) - lead.cell_len)
    page.add(body, lead=lead, most=most)


def _with_spread(measured: Measurement) -> str:
    low, high = measured.spread
    taken = len(measured.samples)
    spread = f"{_number(low)} to {_number(high)} in {taken} samples" if low != high else f"{taken} samples alike"
    return f"{_number(measured.score)} ({spread if taken > 1 else 'one sample'})"


def _judged(measured: Measurement) -> str:
    scores = [sample.judge for sample in measured.samples if sample.judge is not None]
    return _number(sum(scores) / len(scores)) if scores else ""


def _number(score: float) -> str:
    """An imperfect score is never shown as 1.00."""
    return f"{min(score, 0.99) if score < 1 else score:.2f}"
