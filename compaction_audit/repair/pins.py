"""The lines that a hook always delivers: the standing rules, and those that its flags name.

Reading YAML and deriving a check take longer than the guard may. So each file's result is cached by its content, and
this module imports nothing heavy until a file has changed.
"""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from compaction_audit._version import __version__
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import cache_dir, read_text, write_atomically
from compaction_audit.gate.rule_files import misspelt, project_file, user_file
from compaction_audit.repair.runs import describe

_VERSION = f"1 {__version__}"


class Pin(NamedTuple):
    """One line, as plain data."""

    probe: dict[str, Any]
    """The fields of its `Probe`."""
    bans: list[list[Any]]
    """What its guard denies."""
    is_rule: bool
    """It is delivered at the start of a conversation too."""

    @property
    def text(self) -> str:
        return str(self.probe["text"])


class Pins(NamedTuple):
    """The lines, and what is wrong with their files."""

    all: list[Pin]
    problems: list[str]

    def for_profile(self, profile: str | None) -> list[Pin]:
        """Return those that surely apply. Any other scope takes the log to tell."""
        return [
            pin
            for pin in self.all
            if pin.probe.keys().isdisjoint(("trace", "source", "job", "session", "at"))
            and pin.probe.get("profile", profile or "").casefold() == (profile or "").casefold()
        ]


def load_pins(folder: Path, options: HookOptions) -> Pins:
    """Return all that can be read. A file that is broken gives the lines that it last held, without their guards."""
    project = project_file(folder)
    if not os.path.lexists(project) and (root := os.environ.get("CLAUDE_PROJECT_DIR")):
        project = project_file(Path(root))  # The agent's shell has left the project.
    rule_files = [] if options.no_rules else [user_file(), project]
    pins = Pins([], [message for path in rule_files for message in misspelt(path)])
    named = [Path(path) if Path(path).exists() else project.parent / path for path in options.probes]
    for path in [*filter(os.path.lexists, rule_files), *named]:
        read = _read(path.absolute())
        pins.all.extend(Pin(probe, bans, path in rule_files) for probe, bans in read["pins"])
        pins.problems.extend(read["problems"])
    pins.all.extend(Pin({"text": text}, [], False) for text in options.pins if text.strip())
    return pins


def _read(path: Path) -> dict[str, Any]:
    note = cache_dir() / "pins" / f"{_digest(str(path))}.json"
    known: dict[str, Any] = {"version": _VERSION, "digest": None, "pins": [], "problems": []}
    with suppress(OSError, ValueError, AttributeError):
        if (stored := json.loads(note.read_bytes())).keys() == known.keys() and stored["version"] == _VERSION:
            known = stored
    try:
        if os.path.lexists(path) and not path.is_file():  # A pipe would hang the hook.
            raise InputError("this is no file", path=path)
        text = read_text(path)
    except AuditError as error:
        return _unguarded(known, error)
    if known["digest"] != _digest(text):
        try:
            known |= _compile(text, path)
        except AuditError as error:
            known |= _unguarded(known, error)
        known["digest"] = _digest(text)
        with suppress(AuditError):
            write_atomically(note, json.dumps(known), private=True)
    return known


def _compile(text: str, path: Path) -> dict[str, Any]:
    from compaction_audit.checks.ban_kinds import as_json
    from compaction_audit.checks.bans import guard_of
    from compaction_audit.gate.probe_files import parse_probes
    from compaction_audit.gate.rules import empty_warning, is_empty, unguarded_warning

    pins, problems = [], [empty_warning(path)] if is_empty(text) else []
    for _, probe in parse_probes(text, path, lambda error: problems.append(describe(error))):
        bans = guard_of(probe) if probe.guard else ()
        if probe.guard and not bans:
            problems.append(unguarded_warning(path, probe))
        pins.append([probe.model_dump(exclude_defaults=True), list(map(as_json, bans))])
    return {"pins": pins, "problems": problems}


def _unguarded(known: dict[str, Any], error: AuditError) -> dict[str, Any]:
    return {"pins": [[probe, []] for probe, _ in known["pins"]], "problems": [describe(error)]}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:24]
