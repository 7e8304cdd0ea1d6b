"""What `lint` returns. These models are also the JSON that the command prints."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from compaction_audit.errors import AuditError, ExitStatus

Severity = Literal["error", "warning", "info"]
"""`error`: the agent breaks or misreads a value. `warning`: an edit of the config clears it. `info`: neither."""

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class Finding(BaseModel):
    rule: str
    severity: Severity
    key: str
    """The setting concerned, with dots between its parts."""
    file: str
    line: int
    """For a key that is absent, the line of its section, else 1."""
    message: str
    """The consequence, in plain words."""
    fix: str
    agent: str
    profile: str | None = None


class ModelTrigger(BaseModel):
    """When a model that the home has used compacts."""

    model: str
    window: int | None = None
    trigger_tokens: int | None = None


class Effective(BaseModel):
    """What one settings file comes down to. What cannot be known is None."""

    agent: str
    file: str
    profile: str | None = None
    version: str | None = None
    version_source: str | None = None
    loaded: bool = True
    """False when the agent cannot read the file as it is saved. The rest then holds once that is mended."""
    enabled: bool = True
    model: str | None = None
    window: int | None = None
    window_source: str | None = None
    threshold: float | None = None
    """The share of the window that the agent starts from, after its own floors and overrides."""
    trigger_tokens: int | None = None
    tail_token_budget: int | None = None
    max_summary_tokens: int | None = None
    models: list[ModelTrigger] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)
    """Each compaction setting as the agent reads it, defaults included."""
    behaviour: list[str] = Field(default_factory=list)
    """The same in plain sentences."""


@dataclass
class LintResult:
    configs: list[Effective] = field(default_factory=list)
    """One for each settings file, the default profile first."""
    findings: list[Finding] = field(default_factory=list)
    ignored: int = 0
    errors: list[AuditError] = field(default_factory=list)
    """Files that could not be linted, while others could."""
    notes: list[str] = field(default_factory=list)
    """Evidence that could not be read."""

    @property
    def effective(self) -> Effective:
        """The first of `configs`."""
        return self.configs[0]

    @property
    def status(self) -> ExitStatus:
        if any(finding.severity != "info" for finding in self.findings):
            return ExitStatus.FAIL
        return ExitStatus.USAGE if self.errors else ExitStatus.PASS
