"""What a run found: for one log, and for all of them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from compaction_audit.errors import AuditError, ExitStatus, InputError, NoScoreError
from compaction_audit.floor import Standing, apply_floor, exit_status, standing
from compaction_audit.lines.probes import Probe
from compaction_audit.masking import mask_secrets
from compaction_audit.result import Audit, Floor
from compaction_audit.settings import Settings

if TYPE_CHECKING:
    from compaction_audit.lint import Finding


class FloorError(AssertionError):
    """The floor fails, or cannot be judged. Its text is the report."""

    def __init__(self, report: str, result: Result | None = None) -> None:
        super().__init__(report)
        self.result = result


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


@dataclass
class Outcome:
    """Of one log, or one Hermes home. A store that breaks halfway has both audits and a failure."""

    audits: list[Audit] = field(default_factory=list)
    failure: Failure | None = None
    skipped: bool = False
    """It lies in a folder and is no log."""
    conversations: int = 0
    left_out: int = 0
    """Conversations with no compaction in the period that `since` selects."""
    placed: set[int] = field(default_factory=set)
    """The positions in `Settings.probes` of those that apply to some conversation."""


@dataclass(repr=False)
class Result:
    """The audits of one run, and the floor over all of them."""

    audits: list[Audit]
    settings: Settings = field(default_factory=Settings)
    failures: list[Failure] = field(default_factory=list)
    skipped: int = 0
    """Files in folders that are no logs."""
    left_out: int = 0
    """Conversations with no compaction in the period that `since` selects."""
    unused_probes: list[Probe] = field(default_factory=list)
    """They apply to no conversation, so nothing checked them."""
    findings: list[Finding] = field(default_factory=list)
    """Settings of a Hermes home that may explain its losses."""

    @classmethod
    def of(cls, outcomes: Iterable[Outcome], settings: Settings) -> Result:
        result = cls([], settings)
        placed: set[int] = set()
        for outcome in outcomes:
            result.audits += outcome.audits
            result.failures += [outcome.failure] if outcome.failure else []
            result.skipped += outcome.skipped
            result.left_out += outcome.left_out
            placed |= outcome.placed
        result.failures = list(dict.fromkeys(result.failures))
        if result.audits or result.left_out:
            result.unused_probes = [probe for number, probe in enumerate(settings.probes) if number not in placed]
        return result

    @property
    def status(self) -> ExitStatus:
        """The command's exit status."""
        compacted = sum(bool(audit.compactions) for audit in self.audits)
        return exit_status(self.standings(), compacted, (failure.status for failure in self.failures))

    @property
    def floor(self) -> Floor:
        status = self.status
        return "pass" if status == ExitStatus.PASS else "fail" if status == ExitStatus.FAIL else "unknown"

    def standings(self) -> list[Standing]:
        return [standing(audit, self.settings.gate) for audit in self.audits]

    def accepting_losses(self) -> Result:
        """A copy in which the baseline holds today's losses."""
        gate = replace(self.settings.gate, baseline=self.settings.gate.baseline.updated(self.audits))
        audits = [apply_floor(audit.model_copy(deep=True), gate) for audit in self.audits]
        return replace(self, audits=audits, settings=replace(self.settings, gate=gate), findings=[])

    def assert_floor(self) -> None:
        """Raise FloorError, an AssertionError that shows the lost lines, unless the floor holds. Unknown is no pass."""
        __tracebackhide__ = True
        for probe in self.unused_probes:
            warnings.warn(f'this pinned line applies to no conversation: "{mask_secrets(probe.text)}"', stacklevel=2)
        if self.status != ExitStatus.PASS:
            errors = [str(failure.as_error()) for failure in self.failures]
            raise FloorError("\n".join([str(self), *errors]), self)

    def __str__(self) -> str:
        from compaction_audit.report.text import render_text

        return render_text(self)

    def __repr__(self) -> str:
        return f"<Result: floor {self.floor}, {len(self.audits)} audited, {len(self.failures)} unread>"
