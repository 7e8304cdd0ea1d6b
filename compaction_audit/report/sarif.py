"""SARIF 2.1.0, as GitHub's code scanning reads it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from compaction_audit._version import __version__
from compaction_audit.masking import mask_secrets, printable


@dataclass(frozen=True)
class Rule:
    id: str
    summary: str
    help: str


@dataclass(frozen=True)
class Entry:
    """One SARIF result."""

    rule: str
    level: Literal["error", "warning", "note"]
    message: str
    path: str
    line: int | None = None
    identity: str | None = None
    """What stays the same from run to run. By default the rule, the path and the message."""
    suppressed: str | None = None
    """Why it is accepted."""


def render_results(entries: Iterable[Entry], rules: Iterable[Rule], *, errors: Sequence[str] = ()) -> str:
    """Write one run. `errors` are inputs that could not be read. All text is masked here, and the output is ASCII."""
    driver = {"name": "compaction-audit", "version": __version__, "rules": [_rule(rule) for rule in rules]}
    invocation = {
        "executionSuccessful": not errors,
        "toolExecutionNotifications": [{"level": "error", "message": _message(error)} for error in errors],
    }
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": [_result(entry) for entry in entries]}
    document = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(document, indent=2) + "\n"


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": rule.help},
    }


def _result(entry: Entry) -> dict[str, Any]:
    uri = _uri(entry.path)
    identity = f"{entry.rule} {entry.identity or (uri, entry.message)!a}"
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": max(entry.line or 1, 1)}}
    result = {
        "ruleId": entry.rule,
        "level": entry.level,
        "message": _message(entry.message),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"primaryLocationLineHash": hashlib.sha256(identity.encode()).hexdigest()[:16]},
    }
    if entry.suppressed:
        result["suppressions"] = [{"kind": "external", "justification": mask_secrets(printable(entry.suppressed))}]
    return result


def _message(text: str) -> dict[str, str]:
    # Viewers turn [text](target) into a link.
    return {"text": re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", mask_secrets(printable(text)))}


def _uri(path: str) -> str:
    """Relative to the working folder where it lies inside it, so that a code host can find the file."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (resolving links would leave the checkout)
    if absolute.is_relative_to(Path.cwd()):
        return quote(os.fsencode(absolute.relative_to(Path.cwd()).as_posix()))
    return absolute.as_uri()
