"""Lint rules for every agent, which check that the file is read as it was meant, and helpers for hook rules."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compaction_audit.agents.shared import guess
from compaction_audit.agents.shared.config import Config, type_name
from compaction_audit.agents.shared.document import Edit, Key, Remove, Rename, Set, dotted, literal
from compaction_audit.agents.shared.findings import Hit, rule
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import read_text


@rule("unreadable-config")
def unreadable_config(config: Config) -> Iterator[Hit]:
    """The agent cannot read the file as it is saved."""
    if config.flaw:
        yield Hit(
            "error",
            (config.target.file.name,),
            f"This file is {config.flaw}, so {config.unreadable}. The other findings hold once that is mended.",
            "Save it as UTF-8, and indent with spaces.",
        )


@rule("wrong-type")
def wrong_type(config: Config) -> Iterator[Hit]:
    """A value has a form that the agent refuses or misreads."""
    for key in config.schema.sections:
        value = config.document.value(*key)
        # Hermes takes `model: name` as short for `model.default`.
        if value is not None and not isinstance(value, dict) and not (key == ("model",) and isinstance(value, str)):
            message = f"`{dotted(key)}` is {type_name(value)}, not a section of keys: {config.bad_section}."
            yield Hit("error", key, message, "Write its settings under it, one key a line.", (Remove(key),))
    for key, setting in config.schema.settings.items():
        reading = config.reading(key)
        if not reading.misread:
            continue
        found = type_name(config.document.value(*key))
        message = f"`{dotted(key)}` should be {setting.kind.expects}, but is {found}: {reading.misread}."
        if reading.meant is None:
            fix = f"Write {setting.kind.expects}, or remove the key."
            yield Hit("error", key, message, fix, (Remove(key),))
        else:
            yield Hit("error", key, message, f"Write {literal(reading.meant)}.", (Set(key, reading.meant),))


@rule("misspelt-key")
def misspelt_key(config: Config) -> Iterator[Hit]:
    """A key is nearly one that the agent knows, and is ignored."""
    for section in [(), *config.schema.sections]:
        known, present = config.schema.names_in(section), config.document.children(section)
        aliases = {guess.squeezed(alias): name for name, wrong in known.items() for alias in wrong}
        for name in present:
            key = (*section, name)
            if name in known or config.intended_key(key):
                continue
            meant = aliases.get(guess.squeezed(name)) or guess.near_miss(name, known)
            if meant is None:
                continue
            under = " and all that is under it" if present[name].children else ""
            case = " Keys are case-sensitive." if name.lower() == meant.lower() else ""
            message = f"{config.title} ignores `{name}`{under}: the key is `{meant}`.{case}"
            if meant in present:
                fix = f"Remove it, and keep what you want in `{meant}` on line {present[meant].line}."
                yield Hit("warning", key, message, fix, (Remove(key),))
            else:
                yield Hit("warning", key, message, f"Rename it to `{meant}`.", (Rename(key, meant),))


@rule("misplaced-key")
def misplaced_key(config: Config) -> Iterator[Hit]:
    """A setting stands in a section where the agent does not look for it."""
    for key, entry in config.document.walk():
        home = config.intended_key(key)
        if home is None:
            continue
        edits: list[Edit] = [Remove(key)]
        if config.document.get(home) is None and _can_be_written(entry.value):
            edits.append(Set(home, entry.value))
        message = f"{config.title} ignores `{key[-1]}` {_place(key)}: it reads `{home[-1]}` {_place(home)}."
        above = ", above the first [table] heading" if config.syntax == "toml" else ""
        yield Hit("warning", key, message, f"Move it there{above}.", tuple(edits))


@rule("duplicate-key")
def duplicate_key(config: Config) -> Iterator[Hit]:
    """A key is written twice, and only the last one counts."""
    for key in [*config.schema.sections, *config.schema.settings]:
        entry = config.document.get(key)
        if entry and entry.overrides:
            under = ", with all that is under it," if entry.overrides.children else ""
            yield Hit(
                "warning",
                key,
                f"`{dotted(key)}` is also on line {entry.overrides.line}. That one{under} has no effect.",
                "Keep one of the two.",
                (Remove(key, overridden=True),),
            )


def runs_after_compaction(settings: Any) -> bool:
    """Whether a `SessionStart` hook matches `compact`. Claude Code and Codex share the shape of these settings."""
    hooks = settings.get("hooks") if isinstance(settings, dict) else None
    groups = hooks.get("SessionStart") if isinstance(hooks, dict) else None
    return isinstance(groups, list) and any(isinstance(group, dict) and _matches_compact(group) for group in groups)


def json_beside(folder: Path | None, *names: str) -> list[Any]:
    """Return the parsed JSON of the named files in the folder, leaving out those that cannot be read."""
    found = []
    for path in (folder / name for name in names) if folder else ():
        try:
            found.append(json.loads(read_text(path)))
        except (InputError, ValueError, RecursionError):
            continue
    return found


def _matches_compact(group: dict[str, Any]) -> bool:
    matcher = str(group.get("matcher") or "*")
    return bool(group.get("hooks")) and (matcher in ("*", ".*") or "compact" in matcher)


def _place(key: Key) -> str:
    return f"under `{dotted(key[:-1])}`" if len(key) > 1 else "at the top level"


def _can_be_written(value: object) -> bool:
    try:
        return literal(value) != "null"
    except (TypeError, ValueError):
        return False
