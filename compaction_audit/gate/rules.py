"""Read the standing rules: the user's, and those of the project."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from compaction_audit.core.files import read_text
from compaction_audit.core.result import text_key
from compaction_audit.gate.probe_files import parse_probes
from compaction_audit.gate.probes import Probe, Rule
from compaction_audit.gate.rule_files import misspelt, project_file, user_file
from compaction_audit.language import analyse

_HAS_CONTENT = re.compile(r"^[ \t]*[^\s#]", re.MULTILINE)


def load_rules(folder: Path, warn: Callable[[str], object]) -> list[Rule]:
    """Return the rules that hold in `folder`, the user's first. A file that cannot be read is an InputError."""
    files: dict[Literal["user", "project"], Path] = {"user": user_file(), "project": project_file(folder)}
    rules = []
    for scope, path in files.items():
        for message in misspelt(path):
            warn(message)
        if os.path.lexists(path):
            text = read_text(path)
            if is_empty(text):
                warn(empty_warning(path))
            rules += [Rule(**dict(probe), scope=scope) for _, probe in parse_probes(text, path)]
    return rules


def distinct(rules: list[Rule]) -> list[Rule]:
    """Return the rules without those that repeat an earlier one: a rule in both files is one line."""
    found: dict[object, Rule] = {}
    for rule in rules:
        found.setdefault((text_key(rule.text), rule.scopes), rule)
    return list(found.values())


def line_id(text: str) -> str:
    """Return the id that a report gives the line with these words."""
    words = analyse(text)
    return hashlib.sha256((words.flat if words.tokens else text).encode("utf-8", "replace")).hexdigest()[:10]


def is_empty(text: str) -> bool:
    """Whether a file holds nothing but comments. One whose last rule was removed still says `rules:`."""
    return not _HAS_CONTENT.search(text)


def unguarded_warning(path: Path, rule: Probe) -> str:
    return f'{path}: "{rule.text}" has `guard: true`, but no check that a guard can apply'


def empty_warning(path: Path) -> str:
    return f"{path}: this rules file is empty; add a rule with `audit-compaction rules add`, or delete the file"
