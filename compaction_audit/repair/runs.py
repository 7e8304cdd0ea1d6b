"""The record of the hooks' runs: a log for the user, and for `checkup`, how each kind of run last went."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import cache_dir

MOST_BYTES = 128 * 1024
"""Of the log, and of the one older log that is kept."""
SETTINGS = "settings"
"""The kind of a problem with a hook's flags or files. Any other kind is a moment."""

_LONGEST_ENTRY = 1000
# Without O_NONBLOCK, a pipe in a file's place would hang the hook.
_WRITING = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)


def log_path() -> Path:
    """Return the file that says what the hooks did, for a user who wonders why no block came."""
    return cache_dir() / "hook.log"


def log(agent: str, message: str) -> None:
    """Add an entry to the log. It never raises: a full disk costs the entry, not the block."""
    with suppress(Exception):
        entry = f"{datetime.now().astimezone().isoformat(timespec='seconds')} {agent}: {_plain(message)}\n".encode()
        path = log_path()
        if path.exists() and path.stat().st_size + len(entry) > MOST_BYTES:
            path.replace(path.with_suffix(".log.1"))
        with os.fdopen(os.open(path, _WRITING | os.O_APPEND, 0o600), "ab") as file:
            file.write(entry)


def note_run(agent: str, profile: str | None, kind: str, problem: str | None = None) -> None:
    """Note that a hook ran. A problem stays until a run of the same kind goes well. It never raises."""
    with suppress(Exception):
        folder = _folder(agent, profile)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(folder / kind, _WRITING | os.O_TRUNC, 0o600), "wb") as file:
            file.write(_plain(problem).encode() if problem else b"")


def last_run(agent: str, profile: str | None) -> tuple[datetime | None, str | None]:
    """Return when the hook last ran, and its latest problem that no later run has cleared."""
    try:
        notes = sorted(((note.stat().st_mtime, note.read_bytes()) for note in _notes(agent, profile)), reverse=True)
    except OSError:
        return None, None
    problem = next((text.decode("utf-8", "replace") for _, text in notes if text), None)
    return datetime.fromtimestamp(int(notes[0][0]), UTC) if notes else None, problem


def forget_runs(agent: str, profile: str | None) -> None:
    """Drop the notes on a hook that has been replaced or removed."""
    with suppress(OSError):
        for note in _notes(agent, profile):
            note.unlink()


def describe(error: BaseException) -> str:
    """Return an error on one row. A fault's own text is left out, since it may quote a log."""
    import traceback

    if isinstance(error, AuditError):
        place = ":".join(str(part) for part in (error.path, error.line) if part is not None)
        return (f"{place}: " if place else "") + error.message + (f" ({error.hint})" if error.hint else "")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def _folder(agent: str, profile: str | None) -> Path:
    return cache_dir() / "runs" / (f"{agent}.{profile}" if profile else agent)


def _notes(agent: str, profile: str | None) -> list[Path]:
    return [note for note in _folder(agent, profile).glob("*") if note.is_file()]


def _plain(message: str) -> str:
    from compaction_audit.core.masking import mask_secrets, printable

    return " ".join(mask_secrets(printable(message)).split())[:_LONGEST_ENTRY]
