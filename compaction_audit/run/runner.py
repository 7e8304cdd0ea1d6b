"""The work for one log: read it, and audit each conversation. It is the same here, in a worker and on a cluster."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compaction_audit.agents.installed import installed_logs
from compaction_audit.agents.logs import find_logs, is_store, read_traces
from compaction_audit.agents.registry import load_agent
from compaction_audit.checks import add_breaches
from compaction_audit.core.errors import AuditError, ExitStatus, InputError, NotALogError
from compaction_audit.core.files import STDIN, StrPath
from compaction_audit.core.result import Audit, Notice, mask_audit
from compaction_audit.core.trace import Trace
from compaction_audit.gate.floor import Gate, apply_floor
from compaction_audit.run.data import Failure
from compaction_audit.run.line_index import remember
from compaction_audit.run.outcome import Outcome
from compaction_audit.run.settings import Settings
from compaction_audit.scoring.assess import assess, blank_audit

_AND_OTHERS = ", and more of this log failed too"


@dataclass(frozen=True)
class Log:
    """A file, an agent's store of conversations, or `-`."""

    path: str
    folder: str | None = None
    """The folder in which it was found. Only there may it turn out to be no log."""


@dataclass
class Task:
    """One log and what it gave. It is pickled on its way to a worker and back."""

    number: int
    """The log's position in the run."""
    log: Log
    outcome: Outcome = field(default_factory=Outcome)
    is_done: bool = False
    """Whether the outcome was known beforehand, so that the log need not be opened."""

    def audit(self, trace: Trace, settings: Settings) -> Audit:
        """Return the audit of one conversation. A subclass may get it another way."""
        return audit_trace(trace, settings)

    def stream(self, settings: Settings) -> Iterator[tuple[Trace, Audit]]:
        """Yield each conversation with its audit, so that a store is never in memory whole.

        A bad log is recorded in `outcome`; an error that would hit every log is raised.
        """
        for trace in self._read(settings):
            if audit := self._try(trace, settings):
                yield trace, audit

    def perform(self, settings: Settings) -> Task:
        """Audit the whole log into `outcome`, and return this task."""
        self.outcome.audits += (audit for _, audit in self.stream(settings))
        return self

    def give_up(self) -> Task:
        """Record that this log took its worker down each time, and return this task."""
        message = "every worker that took this log was killed"
        hint = "it may need more memory than a worker has: audit it alone"
        self.outcome.failure = Failure(message, ExitStatus.NO_SCORE, self.log.path, hint=hint)
        return self

    def _read(self, settings: Settings) -> Iterator[Trace]:
        log, outcome = self.log, self.outcome
        try:
            for trace in read_traces(
                log.path, session=settings.session, profile=settings.profile, source=settings.source
            ):
                outcome.conversations += 1
                is_among_others = settings.probes and _lies_in_log_folder(log, trace.format)
                yield replace(trace, in_log_folder=True) if is_among_others else trace
        except AuditError as error:
            if isinstance(error, NotALogError) and log.folder is not None:
                outcome.skipped = True
            else:
                outcome.failure = Failure.of(error)
        except Exception as error:
            _record_fault(error, log.path, "reading this log", outcome)

    def _try(self, trace: Trace, settings: Settings) -> Audit | None:
        outcome = self.outcome
        try:
            outcome.note_probes(settings.probes, trace)
            if _is_selected(trace, settings.gate):
                return self.audit(trace, settings)
            outcome.left_out += 1
        except InputError as error:
            outcome.failure = replace(Failure.of(error), path=error.path or trace.path)
        except AuditError:
            raise
        except Exception as error:
            doing = f"auditing session {trace.session}" if trace.in_store else "auditing this log"
            _record_fault(error, trace.path, doing, outcome)
        return None


def list_logs(paths: Sequence[StrPath]) -> tuple[list[Log], list[Failure]]:
    """Return the logs that the paths stand for, each once, and the folders that gave none."""
    if not paths:
        raise InputError("no log is named", hint="name a log, a folder or a Hermes home, or use --latest")
    logs: dict[str, Log] = {}
    failures = []
    for path in paths:
        try:
            for log in _logs_at(os.path.expanduser(path)):  # noqa: PTH111 (it keeps the path as it was given)
                identity = log.path if log.path == STDIN else os.path.realpath(log.path)
                if identity not in logs or log.folder is None:
                    logs[identity] = log
        except AuditError as error:
            failures.append(Failure.of(error))
    return list(logs.values()), failures


def list_installed_logs(settings: Settings) -> tuple[list[Log], int]:
    """Return the installed agents' logs, and how many others need no reading, as they are older than `--since`."""
    logs, since = installed_logs(), settings.gate.since
    # A filter has to see every conversation, to tell whether it matches any.
    start = since.timestamp() if since and not (settings.session or settings.profile or settings.source) else 0
    recent = [Log(str(log.path), str(log.folder)) for log in logs if log.changed_at >= start]
    return sorted(recent, key=lambda log: log.path), len(logs) - len(recent)


def read_one(path: str, settings: Settings) -> Trace:
    """Return the log's conversation: of several, the compacted one that was active last."""
    if os.path.isdir(path) and not is_store(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        raise InputError("this is a folder, not one conversation", path=path, hint="name a log in it")
    traces = read_traces(path, session=settings.session, profile=settings.profile, source=settings.source)
    found = max(traces, key=lambda trace: _preference(trace, settings.session), default=None)
    if found is None:
        hint = "`audit-compaction PATH --format json` lists its conversations"
        raise InputError("no conversation here matches", path=path, hint=hint)
    return found


def signature_of(settings: Settings) -> str:
    """Return the signature of every audit with these settings. It names a judge only if that can move the floor."""
    signature, judge = settings.scorer_signature, settings.judge
    return f"{signature}|{judge.signature}" if judge and judge.gates else signature


def audit_trace(trace: Trace, settings: Settings) -> Audit:
    """Return the audit of one conversation, with the floor applied and its secrets masked."""
    # The floor is set again on the masked words, which are all that a later run or a stored audit has to go by.
    audit = apply_floor(mask_audit(unmasked_audit(trace, settings), trace), settings.gate)
    remember(audit)
    return audit


def unmasked_audit(trace: Trace, settings: Settings) -> Audit:
    """Return the audit in the log's exact words, by which a line can be found there again. It is not for showing."""
    if not trace.compactions:
        return apply_floor(blank_audit(trace, signature_of(settings)), settings.gate)
    scorer = settings.scorer_for(trace)
    audit = assess(
        trace, scorer, probes=settings.probes, only_probes=settings.only_probes, instructions=settings.instructions
    )
    audit.signature = signature_of(settings)
    note_untimed(audit, settings.gate)
    if settings.judge:
        from compaction_audit.scoring.judge.consult import consult

        consult(settings.judge, trace, apply_floor(audit, settings.gate), settings.gate, settings.instructions)
    add_breaches(trace, audit, settings.probes)
    return apply_floor(audit, settings.gate)


def note_untimed(audit: Audit, gate: Gate) -> None:
    """Add a notice when `--since` meets a compaction that has no time."""
    old = gate.old(audit)
    if gate.since and any(report.time is None and report.index not in old for report in audit.compactions):
        audit.notices.append(Notice(message="a compaction has no time, so --since cannot leave it out"))


def no_logs_in(folder: str) -> InputError:
    """Return the error for a folder that holds no log."""
    return InputError("this folder holds no log", path=folder, hint="name an agent's log, or try --latest")


def _preference(trace: Trace, session: str | None) -> tuple[bool, bool, bool, float]:
    times = [message.time for message in trace.messages] + [compaction.time for compaction in trace.compactions]
    is_named = session in (trace.session, *trace.aliases)
    return is_named, bool(trace.compactions), trace.source != "subagent", max(filter(None, times), default=0)


def _logs_at(path: str) -> list[Log]:
    if not path:
        raise InputError("a path is empty", hint="name a log, a folder or a Hermes home")
    if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        return [Log(path)]
    logs = [Log(path) if found == Path(path) else Log(str(found), path) for found in find_logs(Path(path))]
    if not logs:
        raise no_logs_in(path)
    return logs


def _lies_in_log_folder(log: Log, agent: str) -> bool:
    """Whether the log was found by searching the folder where its agent keeps every conversation, or a copy of that."""
    if log.folder is None:
        return False
    given, parents = Path(os.path.realpath(log.folder)), Path(os.path.realpath(log.path)).parents
    for own in load_agent(agent).log_folders():
        if Path(os.path.realpath(own)) in parents or any(one.parts[-2:] == own.parts[-2:] for one in parents):
            return True
        # A copy under another parent still has the name, and a folder for each project or day.
        if any(one.name == own.name and one.is_relative_to(given) for one in parents[1:]):
            return True
    return False


def _record_fault(error: Exception, path: str, work: str, outcome: Outcome) -> None:
    """Record a bug of ours, which costs one conversation its score. Its text is left out: it may quote the log."""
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
    """Whether the conversation counts in the period of `--since`."""
    if gate.since is None:
        return True
    if len(gate.old_among([(one.index, one.time) for one in trace.compactions])) < len(trace.compactions):
        return True
    if trace.compactions and not any(problem.blocks_pass for problem in trace.problems):
        return False
    # Unless it ended before the period, an uncompacted run counts among the runs, and damage may hide a compaction.
    times = [message.time for message in trace.messages if message.time is not None]
    return not times or max(times) >= gate.since.timestamp()
