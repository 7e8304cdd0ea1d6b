"""What lies in a Hermes home besides its database."""

from __future__ import annotations

import re
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.files import read_text

_SEPARATOR = "\n§\n"
_EXPORT_START = re.compile(rb'\{"id": ?"[^"]*", ?"source"')


def memory_size(folder: Path, name: str) -> int:
    """As Hermes counts it: the distinct entries, trimmed and joined."""
    entries = (entry.strip() for entry in _text(folder / "memories" / name).split(_SEPARATOR))
    return len(_SEPARATOR.join(dict.fromkeys(filter(None, entries))))


def exports(folder: Path) -> list[str]:
    """Export files in the home, and the jobs and scripts that make them."""
    logs = _files(folder, "*.jsonl", "exports/*.jsonl", "session-exports/*.jsonl", "backups/*.jsonl")
    jobs = _files(folder, "cron/jobs.json", "scripts/*")
    found = [*filter(_is_export, logs), *(job for job in jobs if re.search(r"sessions\s+export", _text(job)))]
    return [path.relative_to(folder).as_posix() for path in found]


def quick_snapshots(folder: Path) -> int:
    return len(_files(folder, "state-snapshots/*/manifest.json"))


def has_full_backup(folder: Path) -> bool:
    """`hermes backup` writes beside the home, and `hermes update` into its `backups`."""
    folder = folder.absolute()
    root = folder.parents[1] if folder.parent.name == "profiles" else folder
    zips = [_files(home, "hermes-backup-*.zip", "backups/*.zip") for home in (folder, root)]
    return any(zips) or bool(_files(root.parent, "hermes-backup-*.zip"))


def _files(folder: Path, *patterns: str) -> list[Path]:
    try:
        return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except InputError:
        return ""


def _is_export(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _EXPORT_START.match(file.read(400)) is not None
    except OSError:
        return False
