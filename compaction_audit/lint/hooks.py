"""Claude Code and Codex share the shape of their hook settings."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from compaction_audit.errors import InputError
from compaction_audit.files import read_text


def runs_after_compaction(settings: Any) -> bool:
    """Whether a `SessionStart` hook matches `compact`."""
    hooks = settings.get("hooks") if isinstance(settings, dict) else None
    groups = hooks.get("SessionStart") if isinstance(hooks, dict) else None
    return isinstance(groups, list) and any(isinstance(group, dict) and _matches(group) for group in groups)


def json_beside(folder: Path | None, *names: str) -> list[Any]:
    """The other settings files of the folder, as far as they can be read."""
    found = []
    for path in (folder / name for name in names) if folder else ():
        try:
            found.append(json.loads(read_text(path)))
        except (InputError, ValueError, RecursionError):
            continue
    return found


def _matches(group: dict[str, Any]) -> bool:
    matcher = str(group.get("matcher") or "*")
    return bool(group.get("hooks")) and (matcher in ("*", ".*") or "compact" in matcher)
