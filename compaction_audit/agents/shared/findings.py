"""What `lint` returns and prints as JSON, and the `rule` decorator that defines a lint rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal

from pydantic import BaseModel, Field

from compaction_audit.agents.shared.document import Edit, Key
from compaction_audit.core.errors import AuditError, ExitStatus

Severity = Literal["error", "warning", "info"]
"""`error`: the agent breaks or misreads a value. `warning`: an edit of the config clears it. `info`: neither."""

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class Finding(BaseModel):
    """One problem in a settings file, with its place and its fix."""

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
    checked_against: str | None = None
    """The versions of the agent that the rule was checked against."""


class ModelTrigger(BaseModel):
    """The window and the compaction trigger of one model that the home has used."""

    model: str
    window: int | None = None
    trigger_tokens: int | None = None


class Effective(BaseModel):
    """The compaction behaviour that one settings file results in. What cannot be known is None."""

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
    """The findings and effective settings of all the files that were linted."""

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


@dataclass(frozen=True)
class Hit:
    """A problem as a rule reports it, before `lint` adds the rule's name, the file and the line."""

    severity: Severity
    key: Key
    message: str
    fix: str
    edits: tuple[Edit, ...] = ()
    """The edits that `--diff` proposes. It makes all of them or none."""
    detail: str = ""
    """Extra text after the message, shown in lint's own report but not in an audit's."""


Check = Callable[[Any], Iterator[Hit]]


@dataclass(frozen=True)
class Rule:
    """A named function from a config to its hits."""

    name: str
    summary: str
    check: Check
    checked_against: str | None = None
    """The agent's versions, where they are not its linter's."""


def rule(name: str, *, checked_against: str | None = None) -> Callable[[Check], Rule]:
    """Make a function a rule. Its docstring is the summary. Users ignore rules by name, so a name never changes."""
    return lambda check: Rule(name, check.__doc__ or name, check, checked_against)


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """Return the rules of the modules, in the order in which they are defined."""
    return tuple(value for module in modules for value in vars(module).values() if isinstance(value, Rule))


def listing(items: list[str], most: int = 3) -> str:
    """Join the first `most` items with semicolons, and say how many more there are."""
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return "; ".join(items[:most]) + more
