"""Config -> findings."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from compaction_audit.errors import AuditError, InputError
from compaction_audit.files import StrPath
from compaction_audit.lint import common_rules
from compaction_audit.lint.claude_code import rules as claude_code_rules
from compaction_audit.lint.codex import rules as codex_rules
from compaction_audit.lint.config import Config
from compaction_audit.lint.discover import find_targets, open_config
from compaction_audit.lint.document import dotted
from compaction_audit.lint.findings import SEVERITIES, Effective, Finding, LintResult
from compaction_audit.lint.hermes import rules as hermes_rules
from compaction_audit.lint.hermes.version import parse_version
from compaction_audit.lint.privacy import Guard
from compaction_audit.lint.rule import Hit, Rule, rules_in

_COMMON = rules_in(common_rules)

RULES: dict[str, tuple[Rule, ...]] = {
    "hermes": _COMMON + hermes_rules.RULES,
    "claude-code": _COMMON + rules_in(claude_code_rules),
    "codex": _COMMON + rules_in(codex_rules),
}


def rule_names(names: Iterable[str]) -> frozenset[str]:
    """The rules to ignore. A name that is no rule is refused: it would hide nothing, and say nothing."""
    known = {rule.name for rules in RULES.values() for rule in rules}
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
    """The configs that can be read, and why the others cannot. With none to read, the first reason is raised."""
    if window is not None and not 0 < window < 10**15:
        raise InputError("the window has to be a positive number of tokens", hint="for example 200000")
    if agent_version is not None:
        parse_version(agent_version)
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
    """Every hit with its rule's name, the gravest first."""
    hits = [(rule.name, hit) for rule in RULES[config.agent] for hit in rule.check(config)]
    return sorted(hits, key=lambda named: SEVERITIES.index(named[1].severity))


def finding_of(config: Config, name: str, hit: Hit, guard: Guard) -> Finding:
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
    )


def effective_of(config: Config, guard: Guard) -> Effective:
    effective = config.effective()
    texts = effective.model_dump(include={"model", "models", "settings", "behaviour"})
    return Effective.model_validate(effective.model_dump() | guard.scrub(texts))


def run(configs: Sequence[Config], errors: Sequence[AuditError], ignore: Collection[str]) -> LintResult:
    result = LintResult(errors=list(errors))
    for config in configs:
        guard, hits = Guard(config), check(config)
        result.configs.append(effective_of(config, guard))
        result.findings += [finding_of(config, name, hit, guard) for name, hit in hits if name not in ignore]
        result.ignored += sum(name in ignore for name, _ in hits)
        result.notes += config.notes()
    return result
