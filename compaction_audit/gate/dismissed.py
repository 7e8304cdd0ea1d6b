"""The losses that the user has dismissed: waivers of their own, which every audit on this machine heeds."""

from __future__ import annotations

import json
import re
from pathlib import Path

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import user_dir, write_atomically
from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.gate.policy import POLICY_VERSION, Waiver, load_policy

_LINE_ID = re.compile(r"[0-9a-f]{10}(?:-\d+)?")


def dismissed_file() -> Path:
    return user_dir("config") / "dismissed.toml"


def load_dismissed() -> tuple[Waiver, ...]:
    path = dismissed_file()
    return load_policy(path).waive if path.is_file() else ()


def dismiss(what: str, *, session: str | None, reason: str, undo: bool = False) -> bool:
    """Store the dismissal of a line's id or words, or take it back. Return whether that changed anything."""
    from filelock import FileLock

    what, reason = (mask_secrets(printable(text)).strip() for text in (what, reason))
    if not what or not reason:
        raise InputError(f"the {'reason' if what else 'id'} is empty", hint="a report shows the command with its id")
    is_id = _LINE_ID.fullmatch(what)
    new = Waiver(id=what if is_id else None, text=None if is_id else what, session=session, reason=reason)
    path = dismissed_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        before = load_dismissed()
        sessions = {one.session for one in before} if undo and session is None else {session}
        after = [one for one in before if (one.id, one.text) != (new.id, new.text) or one.session not in sessions]
        after += [] if undo else [new]
        write_atomically(path, f"version = {POLICY_VERSION}\n{''.join(map(_table, after))}", private=True)
    return set(after) != set(before)


def _table(waiver: Waiver) -> str:
    fields = waiver.model_dump(exclude_none=True).items()
    return "\n[[waive]]\n" + "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields)
