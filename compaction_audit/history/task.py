"""The work for one log. It is the same here, in a worker process and on a cluster, and it never opens the history."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from compaction_audit._version import __version__
from compaction_audit.errors import ExitStatus
from compaction_audit.floor import apply_floor
from compaction_audit.history.facts import Facts, describe, digest_of
from compaction_audit.lines.probes import place
from compaction_audit.outcome import Failure, Outcome
from compaction_audit.progress import Progress
from compaction_audit.result import Audit
from compaction_audit.runner import Log, audit_log, audit_trace, signature_of, stream_log
from compaction_audit.settings import Settings
from compaction_audit.trace import Trace


@dataclass(frozen=True)
class Job:
    """What is the same for every log of a run."""

    settings: Settings
    for_history: bool = False

    @cached_property
    def signature(self) -> str:
        return signature_of(self.settings)

    @cached_property
    def recipe(self) -> str:
        """All that an audit depends on beside the log. The policy is left out, since the floor is applied afresh."""
        settings = self.settings
        probes = [ascii(probe.model_dump(exclude_defaults=True)) for probe in settings.probes]
        judge = settings.judge and settings.judge.signature
        return digest_of(__version__, self.signature, probes, settings.only_probes, settings.instructions, judge)


@dataclass(frozen=True)
class Task:
    number: int
    log: Log
    stored: Mapping[str, Audit] = field(default_factory=dict)
    """What a history holds of this log, by `Facts.digest`."""


@dataclass
class Done:
    number: int
    outcome: Outcome = field(default_factory=Outcome)
    facts: list[Facts] = field(default_factory=list)
    """One an audit, in a job for a history."""


def perform(
    task: Task, job: Job, progress: Progress | None = None, keep: Callable[[Audit, Facts], None] | None = None
) -> Done:
    """`keep` gets each audit at once, so that a run that stops inside a large store has not worked for nothing."""
    if not job.for_history:
        return Done(task.number, audit_log(task.log, job.settings, progress))
    done = Done(task.number)
    # `since` selects the conversations, but leaves no mark on what is stored.
    timeless = replace(job.settings, gate=replace(job.settings.gate, since=None))

    def audit_or_reuse(trace: Trace, settings: Settings) -> Audit:
        placed = (number for number, probe in enumerate(settings.probes) if place(probe, trace) is not None)
        facts = describe(trace, job.recipe, placed)
        if stored := task.stored.get(facts.digest):
            audit = apply_floor(stored.model_copy(update={"trace": trace.path}, deep=True), timeless.gate)
        else:
            audit = audit_trace(trace, timeless)
        done.facts.append(facts)
        return audit

    for _, audit in stream_log(task.log, job.settings, done.outcome, progress, audit_or_reuse):
        done.outcome.audits.append(audit)
        if keep:
            keep(audit, done.facts[-1])
    return done


def given_up(task: Task) -> Done:
    """For a log that took its worker down each time."""
    hint = "it may need more memory than a worker has: audit it alone"
    failure = Failure("every worker that took this log was killed", ExitStatus.NO_SCORE, task.log.path, hint=hint)
    return Done(task.number, Outcome(failure=failure))
