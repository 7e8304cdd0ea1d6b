"""Lint an agent's compaction settings when they change."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from compaction_audit.core.errors import AuditError
from compaction_audit.lint import compression_settings, lint
from compaction_audit.loop import package
from compaction_audit.loop.agents import expand
from compaction_audit.loop.authority import matches
from compaction_audit.loop.context import RoundContext, digest
from compaction_audit.loop.records import Finding

_SETTINGS_FILES = ("**/*.yaml", "**/*.yml", "**/*.toml", "**/settings.json", "**/settings.local.json")
_ABOUT_COMPACTION = r"^compression:[[:space:]]*($|[#{])|auto_?compact"


def lint_changed_settings(context: RoundContext) -> None:
    """Lint the compaction settings that have changed, by the developing agent or between rounds."""
    round_, root = context.round, context.goals.root
    earlier = context.goals.finished[-1].agent_settings if context.goals.finished else {}
    is_first_look = round_.step == "measure" and not context.goals.finished
    for name in sorted({*_settings_files(context), *round_.agent_settings}):
        path = root / Path(name).expanduser()
        state = _settings_hash(path)
        seen = round_.agent_settings.setdefault(name, [])
        known = seen or earlier.get(name, [])
        if state not in known and not is_first_look and path.exists():
            findings = list(_lint(path))
            context.report(findings)
            round_.note(f"The compaction settings in {name} changed. Lint errors and warnings: {len(findings)}.")
        if state not in seen:
            seen.append(state)


def _settings_files(context: RoundContext) -> Iterator[str]:
    root, home = context.goals.root, Path.home()
    for place in context.settings.agent_settings:
        for path in expand(place, root):
            if path.is_relative_to(root):
                yield str(path.relative_to(root))
            else:
                yield f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path)
    found = context.repo.ask("grep", "-l", "-z", "-i", "-I", "--untracked", "-E", _ABOUT_COMPACTION) or ""
    yield from (
        name for name in found.split("\0") if matches(name, _SETTINGS_FILES) and not matches(name, [package.ROUNDS])
    )


def _settings_hash(path: Path) -> str:
    try:
        return digest(sorted(compression_settings(path).items()))
    except AuditError as error:
        return digest(error.message)


def _lint(path: Path) -> Iterator[Finding]:
    try:
        findings = lint(path).findings
    except AuditError as error:
        text, fix = error.message, error.hint
        yield Finding(agent=None, kind="lint", text=text, verdict="error", evidence=fix, path=str(path), at=error.line)
        return
    for finding in findings:
        if finding.severity != "info":
            yield Finding(
                agent=None,
                kind="lint",
                text=finding.message,
                verdict=finding.severity,
                source=finding.rule,
                evidence=finding.fix,
                path=finding.file,
                at=finding.line,
            )
