"""JUnit XML, as CI servers read it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from compaction_audit.masking import mask_secrets, printable


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    outcome: Literal["passed", "failure", "error", "skipped"] = "passed"
    message: str = ""
    """One line on why it did not pass."""
    details: str = ""
    kind: str | None = None
    """The rule or verdict."""


def render_cases(cases: Iterable[Case], *, name: str = "compaction-audit") -> str:
    """Write the cases, grouped by suite. All text is masked and made legal XML here, and the output is ASCII."""
    suites: dict[str, list[Case]] = {}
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


def _add_case(suite: Element, case: Case) -> None:
    element = SubElement(suite, "testcase", classname=_safe(case.suite), name=_safe(case.name), time="0")
    if case.outcome != "passed":
        kind = {"type": _safe(case.kind)} if case.kind else {}
        SubElement(element, case.outcome, {"message": _safe(case.message), **kind}).text = _safe(case.details)
    elif case.details or case.message:
        SubElement(element, "system-out").text = _safe(case.details or case.message)


def _counts(cases: list[Case]) -> dict[str, str]:
    outcomes = Counter(case.outcome for case in cases)
    counts = {"tests": len(cases), "failures": outcomes["failure"], "errors": outcomes["error"]}
    return {key: str(count) for key, count in (counts | {"skipped": outcomes["skipped"]}).items()}


def _safe(text: str) -> str:
    return mask_secrets(printable(text))
