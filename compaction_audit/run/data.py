"""What a run found, as plain data. The output formats render it, and `Result` adds the methods that need them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from compaction_audit.core.errors import AuditError, ExitStatus, InputError, NoScoreError
from compaction_audit.core.result import Audit, Floor
from compaction_audit.gate.floor import FloorReasons, exit_status, standing
from compaction_audit.gate.probes import Probe
from compaction_audit.run.settings import Settings
from compaction_audit.run.unmatched import Unmatched

if TYPE_CHECKING:
    from compaction_audit.lint import Finding


@dataclass(frozen=True)
class Failure:
    """An input that could not be audited."""

    message: str
    status: ExitStatus
    path: str | None = None
    line: int | None = None
    hint: str | None = None

    @classmethod
    def of(cls, error: AuditError) -> Failure:
        return cls(error.message, error.status, error.path, error.line, error.hint)

    def as_error(self) -> AuditError:
        kind = NoScoreError if self.status == ExitStatus.NO_SCORE else InputError
        return kind(self.message, path=self.path, line=self.line, hint=self.hint)


@dataclass(repr=False)
class RunData:
    """The audits of one run, and the floor over all of them."""

    audits: list[Audit]
    settings: Settings = field(default_factory=Settings)
    failures: list[Failure] = field(default_factory=list)
    skipped: int = 0
    """Files in folders that are no logs."""
    left_out: int = 0
    """Conversations with no compaction in the period that `since` selects."""
    unused_probes: list[Probe] = field(default_factory=list)
    """Probes that apply to no conversation, so nothing checked them."""
    findings: list[Finding] = field(default_factory=list)
    """Settings of the agent that may explain its losses."""
    unmatched: list[Unmatched] = field(default_factory=list)
    """The pins, checks, waivers and policy keys that had no effect, those that block a pass first."""
    paths: list[str] | None = None
    """What was audited, as it was named: nothing for the installed agents' logs, and None if it is not known."""

    @property
    def status(self) -> ExitStatus:
        """The command's exit status."""
        compacted = sum(bool(audit.compactions) for audit in self.audits)
        others = [failure.status for failure in self.failures]
        others += [ExitStatus.NO_SCORE for one in self.unmatched if one.blocks_pass]
        return exit_status(self.standings(), compacted, others)

    @property
    def floor(self) -> Floor:
        status = self.status
        return "pass" if status == ExitStatus.PASS else "fail" if status == ExitStatus.FAIL else "unknown"

    def standings(self) -> list[FloorReasons]:
        """Return how each audit stands against the floor."""
        return [standing(audit, self.settings.gate) for audit in self.audits]
