"""An audit as JUnit cases and SARIF results."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from compaction_audit.losses import ruling, text_key
from compaction_audit.outcome import Result
from compaction_audit.report.digest import Digest, Loss, has_rows, name_of, why_unknown
from compaction_audit.report.junit import Case, render_cases
from compaction_audit.report.overview import digests, has_news, headline
from compaction_audit.report.sarif import Entry, Rule, render_results
from compaction_audit.report.text_page import clean
from compaction_audit.result import Audit, Invented

_PUT_BACK = "Tell the agent again (`audit-compaction repair LOG`), or move the rule to a file that it reloads."
_RULES = (
    Rule("dropped", "A compaction dropped a line that the agent has to follow.", _PUT_BACK),
    Rule("weakened", "A compaction left a line less binding than the user made it.", _PUT_BACK),
    Rule("altered", "A compaction changed what a line binds the agent to.", _PUT_BACK),
    Rule("invented", "A summary gives an order that the user never gave.", "Withdraw the order in your next message."),
    Rule("at-risk", "A line is kept only where the next compaction will not keep it.", _PUT_BACK),
    Rule("min-survival", "A compaction kept a smaller share of the lines than the policy asks.", _PUT_BACK),
    Rule("defective-summary", "A summary is empty, cut off, an error or a fallback.", "Check the summarising model."),
    Rule("no-score", "Something could not be judged, so the floor cannot pass.", "The message names the cause."),
)
_NAME_LENGTH = 100


def render_junit(result: Result) -> str:
    """A case a line. It holds a failure when the status is 1, and an error when it is 2 or 3."""
    found = digests(result)
    cases = [case for one in found if has_news(one) for case in _cases(one, result.floor == "unknown")]
    for failure in result.failures:
        cases.append(Case(failure.path or "inputs", "read", "error", failure.message, str(failure.as_error())))
    for probe in result.unused_probes:
        cases.append(Case("probes", _short(probe.text), "skipped", "it applies to no conversation"))
    return render_cases(cases or [Case("compaction-audit", "floor", details=headline(result, found))])


def render_sarif(result: Result) -> str:
    entries = [entry for one in digests(result) for entry in _entries(one)]
    return render_results(entries, _RULES, errors=[str(failure.as_error()) for failure in result.failures])


def _cases(found: Digest, run_has_no_score: bool) -> Iterator[Case]:
    audit, standing = found.audit, found.standing
    suite = f"{audit.trace} {name_of(audit)}" if has_rows(audit) else audit.trace
    losses = {loss.line.id: loss for loss in (*found.alarms, *found.doubts, *found.accepted)}
    unjudged = {line.id for line in standing.unjudged}
    for line in audit.lines:
        name, loss = f"{_short(line.text)} [{line.id}]", losses.get(line.id)
        if line.id in unjudged and not (loss and loss.alarm):
            yield Case(suite, name, "error", f"not judged: {why_unknown(line)}", line.text, "unknown")
        elif loss and loss.alarm:
            yield Case(suite, name, "failure", loss.story, _evidence(loss), ruling(loss.verdict))
        elif loss:
            yield Case(
                suite, name, "skipped", f"{loss.verdict.accepted or 'check this'}: {loss.story}", _evidence(loss)
            )
        elif line.verdicts and (last := ruling(line.verdicts[-1])) != "kept":
            yield Case(suite, name, "skipped", last)
        elif line.verdicts:
            yield Case(suite, name)
    for order in found.orders:
        name, message = f"invented: {_short(order.text)}", _invented(order)
        yield Case(suite, name, "failure" if order.alarm else "skipped", message, order.text, "invented")
    for _, message in _shortfalls(found):
        yield Case(suite, message.partition(" kept")[0] + " survival", "failure", message, kind="min-survival")
    if damage := [f"{notice.at or ''} {notice.message}".strip() for notice in audit.notices if notice.blocks_pass]:
        yield Case(suite, "read", "error", "part of the log could not be read", "\n".join(damage), "unknown")
    if standing.nothing_to_check:
        yield Case(suite, "floor", "error" if run_has_no_score else "skipped", "no line to check", kind="unknown")


def _entries(found: Digest) -> Iterator[Entry]:
    audit = found.audit
    places = {report.index: report.at for report in audit.compactions}
    path = _file_of(audit)
    prefix = f"Session {name_of(audit)}: " if has_rows(audit) else ""

    def entry(rule: str, level: int, message: str, at: int | None, key: object, accepted: str | None = None) -> Entry:
        line = None if has_rows(audit) else at
        identity = f"{audit.session} {key}"
        return Entry(rule, ("note", "warning", "error")[level], prefix + message, path, line, identity, accepted)

    for loss in (*found.alarms, *found.doubts, *found.accepted):
        verdict = loss.verdict
        message, at = f"{loss.story}\n{_evidence(loss)}", loss.line.at or places.get(verdict.compaction)
        yield entry(ruling(verdict), 2 if loss.alarm else 0, message, at, loss.line.id, verdict.accepted)
    for order in found.orders:
        message, at = f'{_invented(order)}\n"{order.text}"', places.get(order.compaction)
        yield entry("invented", 2 if order.alarm else 0, message, at, text_key(order.text), order.accepted)
    for line in found.at_risk:
        yield entry("at-risk", 0, f'the next compaction will not keep "{line.text}"', line.at, line.id)
    for index, message in _shortfalls(found):
        yield entry("min-survival", 2, message, places.get(index), index)
    for tally in found.tallies:
        if (report := tally.compaction).defect:
            yield entry("defective-summary", 1, f"compaction {report.index}: {tally.flaw}", report.at, report.index)
    for line in found.standing.unjudged:
        yield entry("no-score", 1, f'"{line.text}" was not judged: {why_unknown(line)}', line.at, line.id)
    for notice in audit.notices:
        if notice.blocks_pass:
            yield entry("no-score", 1, notice.message, notice.at, notice.at)
    if found.standing.nothing_to_check:
        yield entry("no-score", 1, "no line to check", None, "no line")


def _file_of(audit: Audit) -> str:
    """A Hermes home is no file, and a code host needs one."""
    folders = [Path(audit.trace, "profiles", audit.profile or ""), Path(audit.trace)] if has_rows(audit) else []
    return next((str(folder / "state.db") for folder in folders if (folder / "state.db").is_file()), audit.trace)


def _shortfalls(found: Digest) -> Iterator[tuple[int, str]]:
    for one in found.standing.shortfalls:
        yield one.compaction, f"compaction {one.compaction} kept {one.kept} of {one.total} lines, under the minimum"


def _invented(order: Invented) -> str:
    return f"invented at compaction {order.compaction}: {order.accepted or order.reason or 'the user never gave it'}"


def _evidence(loss: Loss) -> str:
    rows = ((label, f'"{quoted}"' if quoted else "", words) for label, quoted, words in loss.rows())
    return "\n".join(f"{label}: {' '.join(filter(None, rest))}" for label, *rest in rows)


def _short(text: str) -> str:
    text = clean(text)
    return text if len(text) <= _NAME_LENGTH else text[: _NAME_LENGTH - 3] + "..."
