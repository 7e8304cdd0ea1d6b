"""All the read-only jobs on one home. One that cannot run does not stop the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from compaction_audit.agents.hermes.home import is_hermes
from compaction_audit.checkup.memory import MemoryResult, follow_memory
from compaction_audit.checkup.prepared import DEFAULT_SINCE, PreparedResult, read_counter
from compaction_audit.checkup.profiles import select_profiles
from compaction_audit.checkup.snapshot import SnapshotResult, check_snapshot
from compaction_audit.core.errors import AuditError, ExitStatus
from compaction_audit.core.files import StrPath
from compaction_audit.core.result import effective_verdict, is_lost
from compaction_audit.core.when import parse_when
from compaction_audit.gate.floor import exit_status
from compaction_audit.lint import LintResult, lint
from compaction_audit.run.batch import run
from compaction_audit.run.outcome import Result
from compaction_audit.run.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Survival:
    """How many lines were kept, lost or could not be judged."""

    kept: int
    lost: int
    unknown: int

    @property
    def total(self) -> int:
        return self.kept + self.lost + self.unknown


@dataclass
class HomeCheckup:
    """The result of each job. A part is None when it could not run, and then `errors` says why."""

    home: str
    audit: Result | None = None
    lint: LintResult | None = None
    memory: MemoryResult | None = None
    prepared: PreparedResult | None = None
    snapshot: SnapshotResult | None = None
    errors: list[AuditError] = field(default_factory=list)

    @property
    def status(self) -> ExitStatus:
        memory = self.memory.result if self.memory else None
        parts = (self.audit, self.lint, memory, self.prepared, self.snapshot, *self.errors)
        return exit_status([], 0, [part.status for part in parts if part is not None])


def survival(result: Result) -> Survival:
    """Count each line once, by its last verdict in the period while it still bound."""
    gate, counts = result.settings.gate, Counter[str]()
    for audit in result.audits:
        old = gate.old(audit)
        for line in filter(gate.counts, audit.lines):
            judged = [one for one in line.verdicts if one.compaction not in old and effective_verdict(one) != "retired"]
            if judged:
                counts["lost" if is_lost(judged[-1]) else effective_verdict(judged[-1])] += 1
    return Survival(counts["kept"], counts["lost"], counts["unknown"])


def run_checkup(home: StrPath, settings: Settings) -> HomeCheckup:
    """Run the audit, the lint, and the checks of memory, prepared summaries and snapshots."""
    members = select_profiles(home, settings.profile)
    checkup = HomeCheckup(str(home))

    def attempt(job: Callable[[], T]) -> T | None:
        try:
            return job()
        except AuditError as error:
            checkup.errors.append(error)
            return None

    # Given a state.db, `snapshot` would test that live file and call it a backup.
    folder, only = (members[0].folder, members[0].name) if len(members) == 1 else (Path(home), None)
    checkup.audit = attempt(lambda: run([home], settings) if is_hermes(home) else Result([], settings))
    checkup.lint = attempt(lambda: _lint(folder, {member.name for member in members}))
    checkup.memory = attempt(lambda: follow_memory(home, settings))
    since = settings.gate.since or parse_when(DEFAULT_SINCE)
    checkup.prepared = attempt(lambda: read_counter(home, since, settings.profile))
    checkup.snapshot = attempt(lambda: check_snapshot(folder, only))

    results = (checkup.audit, checkup.memory.result if checkup.memory else None)
    checkup.errors += [failure.as_error() for result in results if result for failure in result.failures]
    checkup.errors += [error for part in (checkup.lint, checkup.prepared) if part for error in part.errors]
    checkup.errors = list({str(error): error for error in checkup.errors}.values())
    return checkup


def _lint(folder: StrPath, names: set[str]) -> LintResult:
    """Lint a folder for the named profiles only, since the default profile's folder also holds the others."""
    result = lint(folder)
    result.configs = [config for config in result.configs if config.profile in (*names, None)]
    result.findings = [finding for finding in result.findings if finding.profile in (*names, None)]
    return result
