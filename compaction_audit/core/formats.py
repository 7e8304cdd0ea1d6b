"""Writers of JSON, Markdown, JUnit XML and SARIF 2.1.0. Each masks secrets, and keeps a log's text inert."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from compaction_audit._version import __version__
from compaction_audit.core.masking import mask_secrets, printable

SCHEMA = 1
"""The version of every JSON output."""

# Keys whose values are never masked, because scripts join on them.
_UNMASKED_KEYS = frozenset({"trace", "path", "session", "id", "signature", "probes_hash"})
_NON_TEXT_TYPES = frozenset({type(None), bool, int, float})

_MARKUP = re.compile(r"[\\`*_\[\]|~$!#]")
# A code host links addresses and notifies @names even when they are escaped.
_AUTOLINK = re.compile(r"(?:https?://|www\.|(?<!\w)@)[^\s`|]+")


@dataclass(frozen=True)
class JUnitCase:
    """One JUnit test case."""

    suite: str
    name: str
    outcome: Literal["passed", "failure", "error", "skipped"] = "passed"
    message: str = ""
    """One line on why it did not pass."""
    details: str = ""
    kind: str | None = None
    """The rule or verdict."""


@dataclass(frozen=True)
class SarifRule:
    """One SARIF rule."""

    id: str
    summary: str
    help: str


@dataclass(frozen=True)
class SarifResult:
    """One SARIF result."""

    rule: str
    level: Literal["error", "warning", "note"]
    message: str
    path: str
    line: int | None = None
    identity: str | None = None
    """What stays the same from run to run. By default the rule, the path and the message."""


def dump_json(document: Any) -> str:
    """Return plain data as JSON with its secrets masked. It is ASCII, so any locale and any terminal take it.

    A function may stand for a large part, which is then in memory only while it is written.
    """
    return json.dumps(
        _masked(document, {}), default=lambda one: _masked(one(), {}) if callable(one) else one.isoformat()
    )


def escape_markdown(text: str) -> str:
    """Return outside text as one line of Markdown that renders as itself, with its secrets masked."""
    text = " ".join(_safe(text).split())
    pieces, done = [], 0
    for match in _AUTOLINK.finditer(text):
        pieces += [_escape_markup(text[done : match.start()]), f"`{match[0]}`"]
        done = match.end()
    return "".join([*pieces, _escape_markup(text[done:])])


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table. The cells are Markdown: `escape` what comes from outside."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def render_cases(cases: Iterable[JUnitCase], *, name: str = "compaction-audit") -> str:
    """Return JUnit XML in ASCII, grouped by suite. All text is masked and made legal XML here."""
    suites: dict[str, list[JUnitCase]] = {}
    for case in cases:
        suites.setdefault(case.suite, []).append(case)
    root = Element("testsuites", {"name": name, **_counts([case for group in suites.values() for case in group])})
    del root.attrib["skipped"]  # The schema has it on a suite only.
    for suite_name, group in suites.items():
        suite = SubElement(root, "testsuite", {"name": _safe(suite_name), **_counts(group), "time": "0"})
        for case in group:
            _add_case(suite, case)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'


def render_results(entries: Iterable[SarifResult], rules: Iterable[SarifRule], *, errors: Sequence[str] = ()) -> str:
    """Return one SARIF run in ASCII, with all text masked. `errors` are inputs that could not be read."""
    driver = {"name": "compaction-audit", "version": __version__, "rules": [_rule(rule) for rule in rules]}
    invocation = {
        "executionSuccessful": not errors,
        "toolExecutionNotifications": [{"level": "error", "message": _message(error)} for error in errors],
    }
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": [_result(entry) for entry in entries]}
    document = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(document, indent=2) + "\n"


def _masked(value: Any, seen: dict[str, str]) -> Any:
    if isinstance(value, str):
        if value not in seen:
            seen[value] = mask_secrets(value)
        return seen[value]
    if isinstance(value, dict):
        return value | {
            key: _masked(item, seen)
            for key, item in value.items()
            if type(item) not in _NON_TEXT_TYPES and key not in _UNMASKED_KEYS
        }
    if isinstance(value, list | tuple):
        return [_masked(item, seen) for item in value]
    return value


def _escape_markup(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))


def _add_case(suite: Element, case: JUnitCase) -> None:
    element = SubElement(suite, "testcase", classname=_safe(case.suite), name=_safe(case.name), time="0")
    if case.outcome != "passed":
        kind = {"type": _safe(case.kind)} if case.kind else {}
        SubElement(element, case.outcome, {"message": _safe(case.message), **kind}).text = _safe(case.details)
    elif case.details or case.message:
        SubElement(element, "system-out").text = _safe(case.details or case.message)


def _counts(cases: list[JUnitCase]) -> dict[str, str]:
    outcomes = Counter(case.outcome for case in cases)
    counts = {"tests": len(cases), "failures": outcomes["failure"], "errors": outcomes["error"]}
    return {key: str(count) for key, count in (counts | {"skipped": outcomes["skipped"]}).items()}


def _safe(text: str) -> str:
    return mask_secrets(printable(text))


def _rule(rule: SarifRule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": rule.help},
    }


def _result(entry: SarifResult) -> dict[str, Any]:
    uri = _uri(entry.path)
    identity = f"{entry.rule} {entry.identity or (uri, entry.message)!a}"
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": max(entry.line or 1, 1)}}
    return {
        "ruleId": entry.rule,
        "level": entry.level,
        "message": _message(entry.message),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"primaryLocationLineHash": hashlib.sha256(identity.encode()).hexdigest()[:16]},
    }


def _message(text: str) -> dict[str, str]:
    # Viewers turn [text](target) into a link.
    return {"text": re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", _safe(text))}


def _uri(path: str) -> str:
    """Return a path's URI, relative to the working folder if inside it, so that a code host can find the file."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (resolving links would leave the checkout)
    if absolute.is_relative_to(Path.cwd()):
        return quote(os.fsencode(absolute.relative_to(Path.cwd()).as_posix()))
    return absolute.as_uri()
