"""Where the standing rules lie. The guard asks before every tool call, so this module imports nothing heavy."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from compaction_audit.core.files import user_dir

USER_FILE = "rules.yaml"
PROJECT_FILE = "compaction-rules.yaml"

_NEAR = 0.85


def user_file() -> Path:
    """Return the file of the rules that hold wherever this user works."""
    return user_dir("config") / USER_FILE


def project_file(start: Path) -> Path:
    """Return the nearest rules file from `start` up to the root of its repository, else where one would go."""
    start = start.absolute()
    for folder in (start, *start.parents):
        # Anybody could have left a file in a folder such as /tmp.
        if os.path.lexists(folder / PROJECT_FILE) and (folder == start or not _is_public(folder)):
            return folder / PROJECT_FILE
        if os.path.lexists(folder / ".git"):
            return folder / PROJECT_FILE
    return start / PROJECT_FILE


def misspelt(file: Path) -> list[str]:
    """Return a warning for each file that was probably meant to be `file`, such as `rules.yml`."""
    from difflib import SequenceMatcher

    try:
        others = [other for other in file.parent.iterdir() if "ru" in other.name.lower() and other.name != file.name]
    except OSError:
        return []
    return [
        f"{other}: this file is not read; rules go in {file.name}"
        for other in sorted(others)
        if other.suffix.lower() in ("", ".yaml", ".yml", ".yam", ".json", ".md", ".txt", ".toml")
        and SequenceMatcher(None, other.name.lower().lstrip(".").partition(".")[0], file.stem).ratio() >= _NEAR
        and other.is_file()
    ]


def _is_public(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_ISVTX)
