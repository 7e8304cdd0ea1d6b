"""A rule is a small function from a config to what it hit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from compaction_audit.lint.document import Key
from compaction_audit.lint.editing import Edit
from compaction_audit.lint.findings import Severity


@dataclass(frozen=True)
class Hit:
    severity: Severity
    key: Key
    message: str
    fix: str
    edits: tuple[Edit, ...] = ()
    """What `--diff` does about it: all of these, or none."""
    detail: str = ""
    """Follows the message in lint's own report, but not in an audit's."""


Check = Callable[[Any], Iterator[Hit]]


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    check: Check


def rule(name: str) -> Callable[[Check], Rule]:
    """Name a check. Its docstring is the rule's summary. Users ignore rules by name, so a name never changes."""
    return lambda check: Rule(name, check.__doc__ or name, check)


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    return tuple(value for module in modules for value in vars(module).values() if isinstance(value, Rule))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: list[str], most: int = 3) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return "; ".join(items[:most]) + more
