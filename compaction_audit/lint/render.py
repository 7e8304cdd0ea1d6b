"""Lint results for a terminal, and as JSON, Markdown, JUnit and SARIF."""

from __future__ import annotations

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from compaction_audit._version import __version__
from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.findings import SEVERITIES, Effective, Finding, LintResult
from compaction_audit.core import formats as junit
from compaction_audit.core import formats as sarif
from compaction_audit.core.formats import escape_markdown, table
from compaction_audit.core.masking import printable
from compaction_audit.lint.run import rules_by_agent

WIDTH = 80

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def render_lint(result: LintResult, *, color: bool = False) -> str:
    blocks: list[str] = []
    shown: dict[tuple[str, str, str], str] = {}
    for config in result.configs:
        blocks.append(_settings(config, color))
        repeats = []
        for finding in (each for each in result.findings if each.file == config.file):
            first_in = shown.setdefault((finding.rule, finding.message, finding.fix), finding.file)
            if first_in == finding.file:
                blocks.append(_finding(finding, Path(finding.file).name, color))
            else:
                repeats.append(f"{_heading(finding, Path(finding.file).name, color)}  (as above)")
        blocks += ["\n".join(repeats)] if repeats else []
    blocks += [_wrapped(f"Note: {note}") for note in result.notes]
    return "\n\n".join([*blocks, _wrapped(verdict(result))]) + "\n"


def render_findings(findings: Iterable[Finding], *, color: bool = False) -> str:
    """Return findings alone, to stand in another report."""
    return "\n\n".join(_finding(finding, _short_path(finding), color) for finding in findings)


def title(config: Effective) -> str:
    """Return the agent's name with its version and profile."""
    version = f" {config.version} ({config.version_source})" if config.version else ""
    profile = f", profile {config.profile}" if config.profile not in (None, "default") else ""
    return f"{load_agent(config.agent).title}{version}{profile}"


def verdict(result: LintResult) -> str:
    """Return the closing line: PASS, FAIL or INCOMPLETE, with the counts."""
    counts = Counter(finding.severity for finding in result.findings)
    parts = [
        f"{counts[name]} {name}{'s' * (counts[name] > 1 and name != 'info')}" for name in SEVERITIES if counts[name]
    ]
    parts += [f"{result.ignored} ignored"] if result.ignored else []
    if unread := len(result.errors):
        parts.append(f"{unread} input{'s' * (unread > 1)} could not be read")
    tally = ", ".join(parts) or "no findings"
    if counts["error"] or counts["warning"]:
        return f"FAIL: {tally}. `--diff` prints the fixes as a patch."
    return f"{'INCOMPLETE' if result.errors else 'PASS'}: {tally}."


def _settings(config: Effective, color: bool) -> str:
    absent = "" if config.file == "-" or Path(config.file).exists() else " (absent: the defaults apply)"
    heading = _wrapped(config.file + absent)
    return "\n".join(
        [
            click.style(heading, bold=True) if color else heading,
            _wrapped(title(config)),
            "",
            "What these settings do" if config.loaded else "What these settings will do once the file can be read",
            *(_wrapped(sentence, "  - ", "    ") for sentence in config.behaviour),
        ]
    )


def _heading(finding: Finding, place: str, color: bool) -> str:
    severity, rule = f"{finding.severity:<7}", finding.rule
    place = printable(f"{place}:{finding.line}")
    place = f"  {place}" if len(f"{severity} {rule}  {place}") <= WIDTH - 12 else f"\n{_wrapped(place, '  ', '  ')}"
    if color:
        severity, rule = click.style(severity, fg=_COLOURS[finding.severity], bold=True), click.style(rule, bold=True)
    return f"{severity} {rule}{place}"


def _finding(finding: Finding, place: str, color: bool) -> str:
    message, fix = _wrapped(finding.message, "  ", "  "), _wrapped(finding.fix, "  Fix: ", "       ")
    return f"{_heading(finding, place, color)}\n{message}\n{fix}"


def _short_path(finding: Finding) -> str:
    name = Path(finding.file).name
    return name if finding.profile in (None, "default") else f"profiles/{finding.profile}/{name}"


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    """Wrap a text. A short code span stays on one line, so that it can be copied."""
    text = re.sub(
        r"`[^`]*`", lambda span: span[0].replace(" ", "\0") if len(span[0]) < 60 else span[0], printable(text)
    )
    lines = textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
    return lines.replace("\0", " ")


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
        blocks += [f"## {escape_markdown(config.file)}", escape_markdown(title(config))]
        blocks.append("\n".join(f"- {_prose(sentence)}" for sentence in config.behaviour))
        rows = [
            [finding.severity, f"`{finding.rule}`", str(finding.line), _prose(finding.message), _prose(finding.fix)]
            for finding in _of(result, config)
        ]
        blocks += [table(["Severity", "Rule", "Line", "Consequence", "Fix"], rows)] if rows else []
    blocks += [escape_markdown(text) for text in [*result.notes, *map(str, result.errors)]]
    return "\n\n".join(blocks) + "\n"


def render_junit(result: LintResult) -> str:
    cases = [case for config in result.configs for case in _cases(config, _of(result, config))]
    cases += [
        junit.JUnitCase(error.path or "lint", "read", "error", error.message, str(error)) for error in result.errors
    ]
    return junit.render_cases(cases, name="compaction-audit lint")


def render_sarif(result: LintResult) -> str:
    summaries = {(agent, rule.name): rule.summary for agent, rules in rules_by_agent().items() for rule in rules}
    rules = {
        each.rule: sarif.SarifRule(each.rule, summaries[each.agent, each.rule], each.fix) for each in result.findings
    }
    entries = [
        sarif.SarifResult(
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


def _cases(config: Effective, findings: list[Finding]) -> Iterator[junit.JUnitCase]:
    yield junit.JUnitCase(config.file, "read", details="\n".join(config.behaviour))
    for finding in findings:
        details = f"{finding.file}:{finding.line}: {finding.severity}: {finding.message}\nFix: {finding.fix}"
        name = f"{finding.rule} {finding.key}"
        if finding.severity == "info":
            yield junit.JUnitCase(config.file, name, details=details)
        else:
            yield junit.JUnitCase(config.file, name, "failure", finding.message, details, finding.rule)


def _prose(text: str) -> str:
    """Escape a message, but keep its plain code spans."""
    pieces = re.split(r"(`[\w .:={}\"/-]+`)", text)
    return "".join(piece if place % 2 else _escaped_in_place(piece) for place, piece in enumerate(pieces))


def _escaped_in_place(text: str) -> str:
    return " " * text.startswith(" ") + escape_markdown(text) + " " * (text.endswith(" ") and not text.isspace())
