"""Lint results for programs: JSON, Markdown, JUnit and SARIF."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from compaction_audit._version import __version__
from compaction_audit.lint.findings import Effective, Finding, LintResult
from compaction_audit.lint.run import RULES
from compaction_audit.report import junit, sarif
from compaction_audit.report.lint_text import title, verdict
from compaction_audit.report.markdown import escape, table


def render_json(result: LintResult) -> str:
    document = {
        "schema": 1,
        "tool_version": __version__,
        "status": int(result.status),
        "findings": [finding.model_dump(mode="json") for finding in result.findings],
        "effective": result.effective.model_dump(mode="json"),
        "configs": [config.model_dump(mode="json") for config in result.configs],
        "ignored": result.ignored,
        "notes": result.notes,
        "errors": [{"path": error.path, "line": error.line, "message": error.message} for error in result.errors],
    }
    return json.dumps(document, indent=2) + "\n"


def render_markdown(result: LintResult) -> str:
    blocks = ["# Compaction settings", _prose(verdict(result))]
    for config in result.configs:
        blocks += [f"## {escape(config.file)}", escape(title(config))]
        blocks.append("\n".join(f"- {_prose(sentence)}" for sentence in config.behaviour))
        rows = [
            [finding.severity, f"`{finding.rule}`", str(finding.line), _prose(finding.message), _prose(finding.fix)]
            for finding in _of(result, config)
        ]
        blocks += [table(["Severity", "Rule", "Line", "Consequence", "Fix"], rows)] if rows else []
    blocks += [escape(text) for text in [*result.notes, *map(str, result.errors)]]
    return "\n\n".join(blocks) + "\n"


def render_junit(result: LintResult) -> str:
    cases = [case for config in result.configs for case in _cases(config, _of(result, config))]
    cases += [junit.Case(error.path or "lint", "read", "error", error.message, str(error)) for error in result.errors]
    return junit.render_cases(cases, name="compaction-audit lint")


def render_sarif(result: LintResult) -> str:
    summaries = {(agent, rule.name): rule.summary for agent, rules in RULES.items() for rule in rules}
    rules = {each.rule: sarif.Rule(each.rule, summaries[each.agent, each.rule], each.fix) for each in result.findings}
    entries = [
        sarif.Entry(
            finding.rule,
            "note" if finding.severity == "info" else finding.severity,
            f"{finding.message} Fix: {finding.fix}",
            finding.file,
            finding.line,
            identity=f"{finding.agent} {finding.profile} {finding.key}",
        )
        for finding in result.findings
    ]
    return sarif.render_results(entries, rules.values(), errors=[str(error) for error in result.errors])


def _of(result: LintResult, config: Effective) -> list[Finding]:
    return [finding for finding in result.findings if finding.file == config.file]


def _cases(config: Effective, findings: list[Finding]) -> Iterator[junit.Case]:
    yield junit.Case(config.file, "read", details="\n".join(config.behaviour))
    for finding in findings:
        details = f"{finding.file}:{finding.line}: {finding.severity}: {finding.message}\nFix: {finding.fix}"
        name = f"{finding.rule} {finding.key}"
        if finding.severity == "info":
            yield junit.Case(config.file, name, details=details)
        else:
            yield junit.Case(config.file, name, "failure", finding.message, details, finding.rule)


def _prose(text: str) -> str:
    """Escape a message, but keep its plain code spans."""
    pieces = re.split(r"(`[\w .:={}\"/-]+`)", text)
    return "".join(piece if place % 2 else _escaped_in_place(piece) for place, piece in enumerate(pieces))


def _escaped_in_place(text: str) -> str:
    return " " * text.startswith(" ") + escape(text) + " " * (text.endswith(" ") and not text.isspace())
