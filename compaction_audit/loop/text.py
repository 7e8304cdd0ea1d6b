"""The goal loop's evidence as text: for a terminal, and as the Markdown of STATE.md and proposals.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from compaction_audit.core.formats import escape_markdown, table
from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.core.text_page import Page, clean, count, quote

if TYPE_CHECKING:
    from compaction_audit.loop.decisions import Calibration, Decision
    from compaction_audit.loop.harness import HarnessScore
    from compaction_audit.loop.records import Agent, Audited, Finding, Measurement, Proposal, Round, Runs
    from compaction_audit.loop.standing import Status
    from compaction_audit.loop.trial import DryRun

_INDENT = " " * 12
_MOST_NOTED = 3
_MOST_QUEUED = 15
_OUTCOME_STYLES = {"kept": "green", "no-gap": "green", "rolled-back": "red", "proposed": "yellow", "stopped": "yellow"}
_AGENTS = {"drive": "the product's agent", "develop": "the developing agent", None: ""}

_RECENT_FAILURES = 10
ASKS = {
    "add-rule": "Add a rule or a check",
    "remove-check": "Remove a check",
    "change": "Apply a patch",
    "request": "Add a request",
}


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
        answer = {True: ", accepted", False: ", rejected", None: ""}[proposal.accepted]
        page.add(proposal.text, lead=f"  {proposal.id + ' ' if proposal.id else ''}{proposal.kind}{answer}: ")
        page.add(proposal.file, lead="    ", style="dim")
    _add_queue(page, status)
    page.gap()
    for decision in [decision for decision in status.decisions if decision.batch == status.batch][-1:]:
        page.add(decision_text(decision), lead="Decision: ")
    page.add(status.next_action, lead=Text("Next: ", style="bold"))
    return page.render(color=color)


def render_steered(status: Status) -> str:
    """Return what a redirect makes of the queue."""
    page, decision = Page(), status.decisions[-1]
    page.add(decision_text(decision), lead="Recorded: ")
    if not (decision.first or decision.only or decision.parked):
        page.add("The order is the loop's own. --first, --only and --park change it.")
    _add_queue(page, status)
    page.gap()
    page.add(status.next_action, lead="Next: ")
    return page.render(color=False)


def decision_text(decision: Decision) -> str:
    steering = {"First": decision.first, "Only": decision.only, "Parked": decision.parked}
    parts = [f"{title}: {', '.join(map(str, targets))}." for title, targets in steering.items() if targets]
    return " ".join([f"{decision.choice}.", *parts, decision.note or ""]).strip()


def render_dry_run(dry: DryRun, *, color: bool = False) -> str:
    page, (round_,) = Page(), dry.rounds
    page.heading(f"Dry run of round {round_.number}", "no developing agent ran, and nothing was committed")
    _add_row(page, "floor", {"pass": "green", "fail": "red", "unknown": "no result"}[round_.floor])
    for measured in round_.measurements:
        _add_row(page, "score", f"{measured.request}: {with_spread(measured)}")
    if round_.outcome:
        _add_row(page, "no brief", f"{round_.reason} A batch would stop here: {round_.stopped}.")
    _add_findings(page, round_.harness)
    for note in round_.notes:
        _add_row(page, "note", note)
    _add_row(page, "evidence", dry.evidence)
    _add_unaudited(page, dry.rounds)
    return page.render(color=color) + (f"\n{mask_secrets(printable(dry.brief))}" if dry.brief else "")


def render_harness_score(score: HarnessScore, *, color: bool = False) -> str:
    page = Page()
    if not score.compactions:
        page.add("No compaction, so nothing was lost. Score 1.00.")
    else:
        title = "No score" if score.score is None else f"Score {score_text(score.score)}"
        page.heading(title, f"lines judged: {score.lines}, compactions: {score.compactions}, gaps: {len(score.gaps)}")
    for finding in sorted(score.harness, key=lambda one: not one.gap_class):
        page.gap()
        _add_finding(page, finding)
        page.add(finding.path + (f":{finding.at}" if finding.at else ""), lead=_INDENT, style="dim")
    return page.render(color=color)


def render_calibration(calibration: Calibration) -> str:
    parts = [f"The judge orders {calibration.agreed} of {calibration.pairs} pairs as you do."]
    if calibration.repeated_pairs:
        parts.append(f"You order {calibration.repeated_alike} of {calibration.repeated_pairs} as you did last time.")
    if calibration.trusted:
        parts.append("Its score counts.")
    else:
        parts.append("Its score stays evidence only, until two rankings of the same runs agree with each other and")
        parts.append("with it. Read the runs afresh, on another day or by another person, and rank them again.")
    page = Page()
    page.add(" ".join(parts))
    return page.render(color=False)


def render_state(status: Status, rounds: Sequence[Round]) -> str:
    """Return the text of STATE.md."""
    queue = table(
        ["Request", "State", "Score", "Failed rounds"],
        (
            [
                escape_markdown(item.request),
                item.in_words,
                "" if item.score is None else f"{item.score:.3g}",
                str(item.failed_rounds),
            ]
            for item in status.queue
        ),
    )
    failed = [round_ for round_ in rounds if round_.outcome not in (None, "kept", "no-gap")][-_RECENT_FAILURES:]
    lost = (finding.text for round_ in status.rounds for finding in round_.harness if finding.gap_class == "harness")
    sections = {
        "Next action": status.next_action,
        "Queue": queue,
        "Failures": _items([f"Round {one.number}: {escape_markdown(one.reason or '')}" for one in failed]) or "None.",
        "Harness gaps in this batch": _items([escape_markdown(text) for text in dict.fromkeys(lost)]),
        "Proposals": _items(
            [f"{escape_markdown(one.text)} (`{one.file}`)" for one in status.proposals if one.accepted is None]
        ),
    }
    last = rounds[-1]
    ending = f" Batch {last.batch} stopped: {last.stopped}." if last.stopped else ""
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items() if text)
    return f"# State\n\nWritten by the loop at round {last.number}.{ending}\n{body}"


def render_proposals(proposals: Sequence[Proposal]) -> str:
    """Return the text of a round's proposals.md."""
    parts = (
        f"## {ASKS[one.kind]}\n\n{escape_markdown(one.text)}\n\n"
        f"This came up in rounds {', '.join(map(str, one.rounds))}.\n"
        for one in proposals
    )
    return "# Proposals\n\nNothing changes until a person acts on them.\n\n" + "\n".join(parts)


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
        _add_row(page, "score", " -> ".join(map(with_spread, measured)))
    if held_out := [one.variants for one in measured if one.variants]:
        _add_row(page, "held out", " -> ".join(map(with_spread, held_out)))
    for broken in round_.broke:
        _add_row(page, Text("broke", style="red"), f"{broken.request}: {broken.how}", most=3)
    if round_.rechecked and not round_.broke:
        _add_row(page, "rechecked", ", ".join(one.request for one in round_.rechecked), most=2)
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
    if seen := [audit_text(agent, audited) for agent, audited in round_.audited.items() if audited.conversations]:
        _add_row(page, "audited", "; ".join(seen))
    if round_.hooked:
        _add_row(page, "hook", f"ran in {', '.join(round_.hooked)}")
    _add_findings(page, round_.harness)
    for lesson in round_.lessons:
        _add_row(page, "lesson", lesson.text, most=3)
    for note in round_.notes:
        _add_row(page, "note", note)


def audit_text(agent: Agent, audited: Audited) -> str:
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
    _add_row(page, "lint" if finding.kind == "lint" else label, describe(finding), most=4)
    if finding.kind == "lint" and finding.evidence:
        page.add(finding.evidence, lead=f"{_INDENT}fix: ", most=3)
    elif finding.kind == "loss" and finding.evidence and finding.verdict != "dropped":
        page.add(quote(finding.evidence), lead=f"{_INDENT}left: ", most=3)


def describe(finding: Finding) -> Text | str:
    """Return a finding as a sentence."""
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
        score = "" if item.score is None else f", {score_text(item.score)}"
        failed = f", failed rounds: {item.failed_rounds}" if item.failed_rounds and item.state == "open" else ""
        page.add(item.in_words + score + failed, lead=f"  {clean(item.request)[-width:]:<{width}}  ")
        for gap in item.gaps[:_MOST_NOTED]:
            page.add(f"{gap.gap_class}: {gap.claim}", lead="    ", style="dim", most=1)
    if len(status.queue) > len(shown):
        page.add(f"and {len(status.queue) - len(shown)} more, in goals/STATE.md", lead="  ")


def _add_row(page: Page, label: Text | str, body: Text | str, most: int | None = None) -> None:
    lead = Text.assemble("  ", label if isinstance(label, Text) else (label, "dim"))
    lead.pad_right(len(_INDENT) - lead.cell_len)
    page.add(body, lead=lead, most=most)


def with_spread(measured: Runs) -> str:
    """Return a score with the range of its samples."""
    low, high = measured.spread
    taken = len(measured.samples)
    spread = f"{score_text(low)} to {score_text(high)} in {taken} samples" if low != high else f"{taken} samples alike"
    return f"{score_text(measured.score)} ({spread if taken > 1 else 'one sample'})"


def _judged(measured: Measurement) -> str:
    scores = [sample.judge for sample in measured.samples if sample.judge is not None]
    return score_text(sum(scores) / len(scores)) if scores else ""


def score_text(score: float) -> str:
    """Format a score. An imperfect one is never shown as 1.00."""
    return f"{min(score, 0.99) if score < 1 else score:.2f}"


def _items(texts: Sequence[str]) -> str:
    return "\n".join(f"- {text}" for text in texts)
