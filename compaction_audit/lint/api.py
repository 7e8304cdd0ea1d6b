"""The calls that other code uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from compaction_audit.errors import AuditError
from compaction_audit.files import StrPath
from compaction_audit.lint.findings import Finding, LintResult
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.explain import first_loss, fitting_rules
from compaction_audit.lint.privacy import Guard
from compaction_audit.lint.rule import count
from compaction_audit.lint.run import check, effective_of, finding_of, open_configs, rule_names, run
from compaction_audit.result import Audit


def lint(
    path: StrPath, *, window: int | None = None, agent_version: str | None = None, ignore: Iterable[str] = ()
) -> LintResult:
    """Lint a Hermes home with all its profiles, or the settings of Hermes, Claude Code or Codex. Nothing is written."""
    ignored = rule_names(ignore)
    return run(*open_configs([path], window=window, agent_version=agent_version), ignored)


def compression_settings(path: StrPath) -> dict[str, Any]:
    """The compaction settings in force by their dotted keys, with `window` and `trigger_tokens`, and no secrets.

    Of a home, those of its default profile.
    """
    configs, errors = open_configs([path])
    if errors and configs[0].target.profile not in (None, "default"):
        raise errors[0]
    effective = effective_of(configs[0], Guard(configs[0]))
    return effective.settings | effective.model_dump(include={"agent", "loaded", "window", "trigger_tokens"})


def explain_losses(path: StrPath, audits: Iterable[Audit]) -> list[Finding]:
    """The findings of a Hermes home that fit the losses in these audits, those that fit most of them first.

    Past settings are not stored, so each only may explain them. A home that cannot be linted explains nothing.
    """
    losses = [
        (audit, line, place)
        for audit in audits
        for line in audit.lines
        if audit.format == "hermes" and (place := first_loss(line)) is not None
    ]
    try:
        configs = open_configs([path])[0] if losses else []
    except AuditError:
        return []
    ranked = []
    for config in configs:
        own = [loss for loss in losses if (loss[0].profile or "default") == (config.target.profile or "default")]
        if not own or not isinstance(config, HermesConfig):
            continue
        fits = Counter(name for loss in own for name in set(fitting_rules(config, *loss)))
        for name, hit in check(config):
            if fits[name]:
                finding = finding_of(config, name, replace(hit, detail=""), Guard(config))
                finding.message = f"May explain {count(fits[name], 'lost line')}. {finding.message}"
                ranked.append((fits[name], finding))
    return [finding for _, finding in sorted(ranked, key=lambda pair: -pair[0])]
