"""Run the lint rules on settings files, and match findings to an audit's losses."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compaction_audit.agents.logs import is_store
from compaction_audit.agents.shared import rules as common_rules
from compaction_audit.agents.shared.config import Config, Linter
from compaction_audit.agents.shared.document import dotted
from compaction_audit.agents.shared.findings import (
    SEVERITIES,
    Effective,
    Finding,
    Hit,
    LintResult,
    Rule,
    rules_in,
)
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import StrPath
from compaction_audit.core.result import Audit
from compaction_audit.core.text_page import count
from compaction_audit.lint.discover import find_targets, linters, open_config
from compaction_audit.lint.privacy import Guard


def lint(
    path: StrPath, *, window: int | None = None, agent_version: str | None = None, ignore: Iterable[str] = ()
) -> LintResult:
    """Lint an agent's settings file, or its home with all its profiles. Nothing is written."""
    ignored = rule_names(ignore)
    return run(*open_configs([path], window=window, agent_version=agent_version), ignored)


def compression_settings(path: StrPath) -> dict[str, Any]:
    """Return the compaction settings in force by dotted key, with `window` and `trigger_tokens`, and no secrets.

    Of a home, those of its default profile.
    """
    configs, errors = open_configs([path])
    if errors and configs[0].target.profile not in (None, "default"):
        raise errors[0]
    effective = _effective_of(configs[0], Guard(configs[0]))
    return effective.settings | effective.model_dump(include={"agent", "loaded", "window", "trigger_tokens"})


def explain_losses(path: StrPath, audits: Iterable[Audit]) -> list[Finding]:
    """Return the findings of an agent's home that fit the losses in these audits, those that fit most first.

    Past settings are not stored, so each only may explain them. `path` may be any log: one that is no store holds no
    settings, and explains nothing. Neither does a home that cannot be linted.
    """
    lost = [(audit, line) for audit in audits for line in audit.lines if any(one.is_loss for one in line.verdicts)]
    if not lost or (any(Path(audit.trace) == Path(path) for audit, _ in lost) and not is_store(path)):
        return []
    try:
        configs = open_configs([path])[0]
    except AuditError:
        return []
    ranked, known = [], linters()
    for config in configs:
        fits = Counter(
            name
            for audit, line in lost
            if (audit.format, audit.profile or "default") == (config.agent, config.target.profile or "default")
            for name in set(known[config.agent].rules_behind(config, audit, line))
        )
        for name, hit in check(config) if fits else ():
            if fits[name]:
                finding = finding_of(config, name, replace(hit, detail=""), Guard(config))
                finding.message = f"May explain {count(fits[name], 'lost line')}. {finding.message}"
                ranked.append((fits[name], finding))
    return [finding for _, finding in sorted(ranked, key=lambda pair: -pair[0])]


def rules_by_agent() -> dict[str, tuple[Rule, ...]]:
    """Return the rules of each agent that has settings, the common ones first, each with the versions checked."""
    return {
        name: tuple(_with_versions(rule, linter) for rule in rules_in(common_rules) + linter.rules)
        for name, linter in linters().items()
    }


def _with_versions(rule: Rule, linter: Linter) -> Rule:
    versions = rule.checked_against or linter.checked_against
    summary = f"{rule.summary} Checked against {versions}." if versions else rule.summary
    return replace(rule, summary=summary, checked_against=versions)


def rule_names(names: Iterable[str]) -> frozenset[str]:
    """Return the rules to ignore. A name that is no rule is refused, since it would silently hide nothing."""
    known = {rule.name for rules in rules_by_agent().values() for rule in rules}
    texts = [names] if isinstance(names, str) else names
    given = frozenset(filter(None, (name.strip().lower() for text in texts for name in text.split(","))))
    for name in sorted(given - known):
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]}?" if close else "`audit-compaction lint --list-rules` lists them"
        raise InputError(f"there is no lint rule named {name!r}", hint=hint)
    return given


def open_configs(
    paths: Iterable[StrPath], *, window: int | None = None, agent_version: str | None = None
) -> tuple[list[Config], list[AuditError]]:
    """Return the configs that can be read, and why the others cannot. With none, the first reason is raised."""
    if window is not None and not 0 < window < 10**15:
        raise InputError("the window has to be a positive number of tokens", hint="for example 200000")
    if agent_version is not None:
        for linter in linters().values():
            linter.check_version(agent_version)
    configs: dict[Path, Config] = {}
    errors: list[AuditError] = []
    for path in paths:
        try:
            targets = find_targets(Path(path).expanduser(), window=window, agent_version=agent_version)
        except AuditError as error:
            errors.append(error)
            continue
        for target in targets:
            try:
                configs.setdefault(target.file.absolute(), open_config(target))
            except AuditError as error:
                errors.append(error)
    if errors and not configs:
        raise errors[0]
    return list(configs.values()), errors


def check(config: Config) -> list[tuple[str, Hit]]:
    """Return every hit with its rule's name, the gravest first."""
    hits = [(rule.name, hit) for rule in rules_by_agent()[config.agent] for hit in rule.check(config)]
    return sorted(hits, key=lambda named: SEVERITIES.index(named[1].severity))


def finding_of(config: Config, name: str, hit: Hit, guard: Guard) -> Finding:
    """Return a rule's hit as a finding, without secrets."""
    return Finding(
        rule=name,
        severity=hit.severity,
        key=guard.scrub(dotted(hit.key)),
        file=str(config.target.file),
        line=config.document.nearest(hit.key)[0].line,
        message=guard.scrub(f"{hit.message} {hit.detail}".strip()),
        fix=guard.scrub(hit.fix),
        agent=config.agent,
        profile=config.target.profile,
        checked_against=next(rule.checked_against for rule in rules_by_agent()[config.agent] if rule.name == name),
    )


def _effective_of(config: Config, guard: Guard) -> Effective:
    effective = config.effective()
    texts = effective.model_dump(include={"model", "models", "settings", "behaviour"})
    return Effective.model_validate(effective.model_dump() | guard.scrub(texts))


def run(configs: Sequence[Config], errors: Sequence[AuditError], ignore: Collection[str]) -> LintResult:
    """Return the findings of these configs, except those of the rules in `ignore`."""
    result = LintResult(errors=list(errors))
    for config in configs:
        guard, hits = Guard(config), check(config)
        result.configs.append(_effective_of(config, guard))
        result.findings += [finding_of(config, name, hit, guard) for name, hit in hits if name not in ignore]
        result.ignored += sum(name in ignore for name, _ in hits)
        result.notes += config.notes()
    return result
