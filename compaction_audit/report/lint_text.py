"""Lint results for a terminal, 80 columns wide."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click

from compaction_audit.lint.findings import SEVERITIES, Effective, Finding, LintResult
from compaction_audit.masking import printable

WIDTH = 80

_TITLES = {"hermes": "Hermes", "claude-code": "Claude Code", "codex": "Codex"}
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
    """Findings alone, to stand in another report."""
    return "\n\n".join(_finding(finding, _short_path(finding), color) for finding in findings)


def title(config: Effective) -> str:
    version = f" {config.version} ({config.version_source})" if config.version else ""
    profile = f", profile {config.profile}" if config.profile not in (None, "default") else ""
    return f"{_TITLES[config.agent]}{version}{profile}"


def verdict(result: LintResult) -> str:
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
    """A short code span stays on one line, so that it can be copied."""
    text = re.sub(
        r"`[^`]*`", lambda span: span[0].replace(" ", "\0") if len(span[0]) < 60 else span[0], printable(text)
    )
    lines = textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
    return lines.replace("\0", " ")
