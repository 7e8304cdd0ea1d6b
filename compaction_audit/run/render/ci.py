"""An audit as JUnit cases and SARIF results."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from compaction_audit.core.formats import JUnitCase, SarifResult, SarifRule, render_cases, render_results
from compaction_audit.core.result import Audit, effective_verdict, text_key
from compaction_audit.core.text_page import clean
from compaction_audit.run.data import RunData
from compaction_audit.run.render.digest import Digest, why_unknown
from compaction_audit.run.render.findings import Finding, Loss, Order, Wipe, has_rows, name_of
from compaction_audit.run.render.overview import digests, has_news, headline

_PUT_BACK = "Make it a rule (`audit-compaction rules add ID`), or tell the agent again (`audit-compaction repair LOG`)."
_RULES = (
    SarifRule("dropped", "A compaction dropped a line that the agent has to follow.", _PUT_BACK),
    SarifRule("weakened", "A compaction left a line less binding than the user made it.", _PUT_BACK),
    SarifRule("altered", "A compaction changed what a line binds the agent to.", _PUT_BACK),
    SarifRule(
        "invented", "A summary gives an order that the user never gave.", "Withdraw the order in your next message."
    ),
    SarifRule("at-risk", "A line is kept only where the next compaction will not keep it.", _PUT_BACK),
    SarifRule("min-survival", "A compaction kept a smaller share of the lines than the policy asks.", _PUT_BACK),
    SarifRule("defective-summary", "A summary is cut off, or is no summary at all.", "Check the summarising model."),
    SarifRule("no-score", "Something could not be judged, so the floor cannot pass.", "The message names the cause."),
)
_NAME_LENGTH = 100


def render_junit(result: RunData) -> str:
    """Return JUnit XML with a case a line. It holds a failure when the status is 1, and an error when it is 2 or 3."""
    found = digests(result)
    cases = [case for one in found if has_news(one) for case in _cases(one, result.floor == "unknown")]
    for failure in result.failures:
        cases.append(JUnitCase(failure.path or "inputs", "read", "error", failure.message, str(failure.as_error())))
    for one in result.unmatched:
        suite = "probes" if one.kind in ("pin", "check") else "policy"
        cases.append(JUnitCase(suite, _short(one.message), "error" if one.blocks_pass else "skipped", one.message))
    return render_cases(cases or [JUnitCase("compaction-audit", "floor", details=headline(result, found))])


def render_sarif(result: RunData) -> str:
    """Return SARIF with a result for each loss, risk and thing that was not judged."""
    entries = [entry for one in digests(result) for entry in _entries(one)]
    if result.unmatched:
        path = result.settings.policy_file or next(map(_file_of, result.audits), ".")
        entries += [
            SarifResult("no-score", "warning" if one.blocks_pass else "note", one.message, path, identity=one.message)
            for one in result.unmatched
        ]
    return render_results(entries, _RULES, errors=[str(failure.as_error()) for failure in result.failures])


def _cases(found: Digest, run_has_no_score: bool) -> Iterator[JUnitCase]:
    audit, standing = found.audit, found.standing
    suite = f"{audit.trace} {name_of(audit)}" if has_rows(audit) else audit.trace
    unjudged = {line.id for line in standing.unjudged}
    wiped = {loss.line.id: one.compaction for one in found.findings if isinstance(one, Wipe) for loss in one.losses}

    def case(name: str, one: Finding) -> JUnitCase:
        message = one.story if one.alarm else f"{one.accepted or 'check this'}: {one.story}"
        return JUnitCase(suite, name, "failure" if one.alarm else "skipped", message, _evidence(one), one.name)

    yield from (case(f"compaction {one.compaction} summary", one) for one in found.findings if isinstance(one, Wipe))
    for line in audit.lines:
        name, loss = f"{_short(line.text)} [{line.id}]", found.losses.get(line.id)
        if line.id in unjudged and not (loss and loss.alarm):
            yield JUnitCase(suite, name, "error", f"unknown: {why_unknown(line)}", line.text, "unknown")
        elif line.id in wiped:
            yield JUnitCase(suite, name, "skipped", f"lost with the summary of compaction {wiped[line.id]}")
        elif loss:
            yield case(name, loss)
        elif line.verdicts and (last := effective_verdict(line.verdicts[-1])) != "kept":
            yield JUnitCase(suite, name, "skipped", last)
        elif line.verdicts:
            yield JUnitCase(suite, name)
    yield from (case(f"invented: {_short(one.words)}", one) for one in found.findings if isinstance(one, Order))
    for _, message in _shortfalls(found):
        yield JUnitCase(suite, message.partition(" kept")[0] + " survival", "failure", message, kind="min-survival")
    if damage := [f"{notice.at or ''} {notice.message}".strip() for notice in audit.notices if notice.blocks_pass]:
        yield JUnitCase(suite, "read", "error", ", ".join(found.obstacles), "\n".join(damage), "unknown")
    if found.found_no_line:
        yield JUnitCase(suite, "floor", "error" if run_has_no_score else "skipped", "no line to check", kind="unknown")


def _entries(found: Digest) -> Iterator[SarifResult]:
    audit = found.audit
    places = {report.index: report.at for report in audit.compactions}
    path = _file_of(audit)
    prefix = f"Session {name_of(audit)}: " if has_rows(audit) else ""

    def entry(rule: str, level: int, message: str, at: int | None, key: object) -> SarifResult:
        line = None if has_rows(audit) else at
        identity = f"{audit.session} {key}"
        return SarifResult(rule, ("note", "warning", "error")[level], prefix + message, path, line, identity)

    # What is accepted is left out, not suppressed: GitHub ignores SARIF's suppressions, and would open an alert.
    for one in (*found.alarms, *found.doubts):
        message, at = f"{one.story}\n{_evidence(one)}", places.get(one.compaction)
        if isinstance(one, Wipe):
            yield entry(one.name, 2 if one.alarm else 1, message, at, one.compaction)
        elif isinstance(one, Loss):
            yield entry(one.name, 2 if one.alarm else 0, message, one.line.at or at, one.line.id)
        else:
            yield entry(one.name, 2 if one.alarm else 0, message, at, text_key(one.words))
    for line in found.at_risk:
        yield entry("at-risk", 0, f'the next compaction will not keep "{line.text}"', line.at, line.id)
    for index, message in _shortfalls(found):
        yield entry("min-survival", 2, message, places.get(index), index)
    wiped = {one.compaction for one in found.findings if isinstance(one, Wipe)}
    for tally in found.tallies:
        if (report := tally.compaction).defect and report.index not in wiped:
            yield entry("defective-summary", 1, f"compaction {report.index}: {tally.flaw}", report.at, report.index)
    for line in found.standing.unjudged:
        yield entry("no-score", 1, f'"{line.text}" could not be judged: {why_unknown(line)}', line.at, line.id)
    for notice in audit.notices:
        if notice.blocks_pass:
            yield entry("no-score", 1, notice.message, notice.at, notice.at)
    if found.found_no_line:
        yield entry("no-score", 1, "no line to check", None, "no line")


def _file_of(audit: Audit) -> str:
    """Return the log's file, or a store's database: a code host cannot point at a folder."""
    folders = [Path(audit.trace, "profiles", audit.profile or ""), Path(audit.trace)] if has_rows(audit) else []
    return next((str(folder / "state.db") for folder in folders if (folder / "state.db").is_file()), audit.trace)


def _shortfalls(found: Digest) -> Iterator[tuple[int, str]]:
    for one in found.standing.shortfalls:
        yield one.compaction, f"compaction {one.compaction} kept {one.kept} of {one.total} lines, under the minimum"


def _evidence(found: Finding) -> str:
    rows = ((label, f'"{quoted}"' if quoted else "", words) for label, quoted, words in found.rows())
    return "\n".join(f"{label}: {' '.join(filter(None, rest))}" for label, *rest in rows)


def _short(text: str) -> str:
    text = clean(text)
    return text if len(text) <= _NAME_LENGTH else text[: _NAME_LENGTH - 3] + "..."
