"""A change to one file: planned and shown first, and made only if the file is still what it was."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rapidfuzz.distance import Postfix, Prefix

from compaction_audit.errors import AuditError, InputError
from compaction_audit.files import cache_dir, unreadable, write_atomically


@dataclass(frozen=True)
class Change:
    path: Path
    before: str | None
    after: str | None
    """None: there is no such file."""
    shown: str
    """In words and our own values. A diff would show the rows around it, and settings hold keys."""
    without_hook: str | None = None
    """What undoing it has to bring back, where `is_undoable`."""
    is_undoable: bool = False


def current_text(path: Path) -> str | None:
    """With its byte order mark and line ends, so that writing it back changes neither."""
    try:
        return path.read_bytes().decode("utf-8")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise InputError("this file is not UTF-8, so it is left as it is", path=path, hint="save it as UTF-8") from None


def apply(changes: Sequence[Change]) -> None:
    for change in changes:
        if current_text(change.path) != change.before:
            raise InputError("this file changed in the meantime", path=change.path, hint="run the command again")
    for change in changes:
        if change.after is None:
            change.path.unlink(missing_ok=True)
        else:
            write_atomically(change.path, change.after, private=True)
        with suppress(AuditError, OSError):  # Without its note, an undo still works, though not byte for byte.
            _keep_note(change)


def original_text(path: Path, text: str) -> str | None:
    """What the file held before we changed it, if nothing else has changed it since. Else `text`."""
    try:
        note = json.loads(_note_path(path).read_bytes())
        if note["digest"] != _digest(text):
            return text
        return str(text[: note["start"]] + note["removed"] + text[note["end"] :]) if note["existed"] else None
    except (OSError, ValueError, LookupError, TypeError):
        return text


def _keep_note(change: Change) -> None:
    """Only the part that differs is noted: a whole copy would spread the file's keys."""
    if not change.is_undoable or change.after is None:
        _note_path(change.path).unlink(missing_ok=True)
        return
    old, new = change.without_hook or "", change.after
    start = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[start:], new[start:])
    note = {"digest": _digest(new), "existed": change.without_hook is not None, "start": start, "end": len(new) - tail}
    note["removed"] = old[start : len(old) - tail]
    write_atomically(_note_path(change.path), json.dumps(note), private=True)


def _note_path(path: Path) -> Path:
    return cache_dir() / "undo" / f"{_digest(os.path.realpath(path))[:16]}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()
