"""The work of a run. `audit_log` does all of it for one log, from picklable values to picklable values."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from compaction_audit.assess import assess
from compaction_audit.checks import add_breaches
from compaction_audit.errors import AuditError, ExitStatus, InputError, NotALogError
from compaction_audit.files import STDIN, StrPath
from compaction_audit.floor import Gate, apply_floor
from compaction_audit.judge.consult import consult
from compaction_audit.lines.probes import place
from compaction_audit.losses import is_lost
from compaction_audit.outcome import Failure, Outcome, Result
from compaction_audit.progress import Progress
from compaction_audit.readers import find_logs, read_traces
from compaction_audit.readers.hermes import is_hermes
from compaction_audit.result import Audit, Notice
from compaction_audit.settings import Settings
from compaction_audit.survival import load_scorer
from compaction_audit.trace import Trace

if TYPE_CHECKING:
    from compaction_audit.lint import Finding
    from compaction_audit.survival import Scorer

Work = Callable[[Trace, Settings], Audit]

_AND_OTHERS = ", and more of this log failed too"


@dataclass(frozen=True)
class Log:
    """A file, a Hermes home, or `-`."""

    path: str
    folder: str | None = None
    """The folder in which it was found. Only there may it turn out to be no log."""


def run(paths: Sequence[StrPath], settings: Settings) -> Result:
    logs, failures = list_logs(paths)
    progress = Progress(len(logs))
    try:
        outcomes = [audit_log(log, settings, progress) for log in logs]
    finally:
        progress.clear()
    return gather(logs, outcomes, failures, settings)


def list_logs(paths: Sequence[StrPath]) -> tuple[list[Log], list[Failure]]:
    """The logs that the paths stand for, each once, and the folders that gave none."""
    if not paths:
        raise InputError("no log is named", hint="name a log, a folder or a Hermes home, or use --latest")
    logs: dict[str, Log] = {}
    failures = []
    for path in paths:
        try:
            for log in _logs_at(os.fspath(path)):
                identity = log.path if log.path == STDIN else os.path.realpath(log.path)
                if identity not in logs or log.folder is None:
                    logs[identity] = log
        except AuditError as error:
            failures.append(Failure.of(error))
    return list(logs.values()), failures


def audit_log(log: Log, settings: Settings, progress: Progress | None = None) -> Outcome:
    """Audit every conversation of one log. A bad log is recorded; an error that would hit every log is raised."""
    outcome = Outcome()
    outcome.audits += (audit for _, audit in stream_log(log, settings, outcome, progress))
    return outcome


def stream_log(
    log: Log, settings: Settings, outcome: Outcome, progress: Progress | None = None, work: Work | None = None
) -> Iterator[tuple[Trace, Audit]]:
    """Yield the audits one by one, so that a store is never in memory whole. All else is recorded in `outcome`.

    `work` takes the place of `audit_trace`.
    """
    name = Path(log.path).name
    if progress:
        progress.working_on(name)
    for trace in read_log(log, settings, outcome):
        if progress:
            progress.working_on(name, slow=bool(trace.compactions))
        if audit := _try_trace(trace, settings, outcome, work or audit_trace):
            yield trace, audit
        if progress:
            progress.conversation_done()
    if progress:
        progress.log_done()


def read_log(log: Log, settings: Settings, outcome: Outcome) -> Iterator[Trace]:
    """Yield the log's conversations, and record in `outcome` why there are no more."""
    try:
        for trace in read_traces(log.path, session=settings.session, profile=settings.profile, source=settings.source):
            outcome.conversations += 1
            yield trace
    except AuditError as error:
        if isinstance(error, NotALogError) and log.folder is not None:
            outcome.skipped = True
        else:
            outcome.failure = Failure.of(error)
    except Exception as error:
        _record_fault(error, log.path, "reading this log", outcome)


def signature_of(settings: Settings) -> str:
    """That of every audit with these settings. A judge is part of it only when it can move the floor."""
    signature, judge = _scorer(settings.scorer).signature, settings.judge
    return f"{signature}|{judge.signature}" if judge and judge.gates else signature


def audit_trace(trace: Trace, settings: Settings) -> Audit:
    """Run the stages on one conversation."""
    scorer = _scorer(settings.scorer)
    if not trace.compactions:
        return apply_floor(_uncompacted(trace, signature_of(settings)), settings.gate)
    audit = assess(
        trace, scorer, probes=settings.probes, only_probes=settings.only_probes, instructions=settings.instructions
    )
    audit.signature = signature_of(settings)
    note_untimed(audit, settings.gate)
    if settings.judge:
        consult(settings.judge, trace, apply_floor(audit, settings.gate), settings.gate, settings.instructions)
    add_breaches(trace, audit, settings.probes)
    return apply_floor(audit, settings.gate)


def note_untimed(audit: Audit, gate: Gate) -> None:
    old = gate.old(audit)
    if gate.since and any(report.time is None and report.index not in old for report in audit.compactions):
        audit.notices.append(Notice(message="a compaction has no time, so --since cannot leave it out"))


def gather(logs: Sequence[Log], outcomes: Sequence[Outcome], failures: Iterable[Failure], settings: Settings) -> Result:
    """Put the outcomes, one a log, together. Finding nothing to audit is a failure, since it would pass for ever."""
    result = Result.of(outcomes, settings)
    result.failures[:0] = failures
    for log, outcome in zip(logs, outcomes, strict=True):
        result.findings += _explain(log, outcome.audits)
    with_logs = {log.folder for log, outcome in zip(logs, outcomes, strict=True) if not outcome.skipped}
    for folder in dict.fromkeys(log.folder for log in logs if log.folder not in with_logs):
        result.failures.append(Failure.of(_no_logs_in(str(folder))))
    wanted = {"--session": settings.session, "--profile": settings.profile, "--source": settings.source}
    flags = " ".join(f"{flag} {value}" for flag, value in wanted.items() if value is not None)
    if flags and not result.failures and not any(outcome.conversations for outcome in outcomes):
        error = InputError(f"no conversation matches {flags}", hint="without the flag, --format json lists them all")
        result.failures.append(Failure.of(error))
    return result


def _explain(log: Log, audits: Sequence[Audit]) -> list[Finding]:
    losing = [
        audit
        for audit in audits
        if audit.format == "hermes"
        and any(is_lost(verdict) and not verdict.accepted for line in audit.lines for verdict in line.verdicts)
    ]
    if not losing or log.path == STDIN or not is_hermes(log.path):
        return []
    from compaction_audit.lint import explain_losses

    return explain_losses(log.path, losing)


def _logs_at(path: str) -> list[Log]:
    if not path:
        raise InputError("a path is empty", hint="name a log, a folder or a Hermes home")
    if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        return [Log(path)]
    logs = [Log(path) if found == Path(path) else Log(str(found), path) for found in find_logs(Path(path))]
    if not logs:
        raise _no_logs_in(path)
    return logs


def _no_logs_in(folder: str) -> InputError:
    return InputError("this folder holds no log", path=folder, hint="name an agent's log, or try --latest")


def _try_trace(trace: Trace, settings: Settings, outcome: Outcome, work: Work) -> Audit | None:
    try:
        outcome.placed |= {
            number
            for number, probe in enumerate(settings.probes)
            if number not in outcome.placed and place(probe, trace) is not None
        }
        if _is_selected(trace, settings.gate):
            return work(trace, settings)
        outcome.left_out += 1
    except InputError as error:
        outcome.failure = replace(Failure.of(error), path=error.path or trace.path)
    except AuditError:
        raise
    except Exception as error:
        doing = f"auditing session {trace.session}" if trace.in_store else "auditing this log"
        _record_fault(error, trace.path, doing, outcome)
    return None


def _record_fault(error: Exception, path: str, work: str, outcome: Outcome) -> None:
    """A fault of ours costs one conversation its score. The exception's own text is left out: it may quote the log."""
    if os.environ.get("COMPACTION_AUDIT_DEBUG"):
        raise error
    if outcome.failure is None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        message = f"a fault in compaction-audit: {cause}, while {work}"
        hint = "please report it; COMPACTION_AUDIT_DEBUG=1 shows the details, which may quote your log"
        outcome.failure = Failure(message, ExitStatus.NO_SCORE, path, hint=hint)
    elif not outcome.failure.message.endswith(_AND_OTHERS):
        outcome.failure = replace(outcome.failure, message=outcome.failure.message + _AND_OTHERS)


def _is_selected(trace: Trace, gate: Gate) -> bool:
    if gate.since is None:
        return True
    if len(gate.old_among([(one.index, one.time) for one in trace.compactions])) < len(trace.compactions):
        return True
    if trace.compactions and not any(problem.blocks_pass for problem in trace.problems):
        return False
    # Unless it ended before the period, an uncompacted run counts among the runs, and damage may hide a compaction.
    times = [message.time for message in trace.messages if message.time is not None]
    return not times or max(times) >= gate.since.timestamp()


def _uncompacted(trace: Trace, signature: str) -> Audit:
    return Audit(
        trace=trace.path,
        session=trace.session,
        format=trace.format,
        signature=signature,
        title=trace.title,
        profile=trace.profile,
        source=trace.source,
        job=trace.job,
        model=trace.model,
        notices=[Notice(message=one.message, at=one.at, blocks_pass=one.blocks_pass) for one in trace.problems],
    )


@cache
def _scorer(name: str) -> Scorer:
    """One a process, so that its models load once."""
    return load_scorer(name)
