"""What each run of a hook did, for a user who wonders why no block came."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from compaction_audit.files import cache_dir
from compaction_audit.masking import mask_secrets, printable

MOST_BYTES = 128 * 1024
"""Of the log, and of the one older log that is kept."""
_LONGEST_ENTRY = 1000


def log_path() -> Path:
    return cache_dir() / "hook.log"


def log(agent: str, message: str) -> None:
    """Never raises: a full disk costs the entry, not the block."""
    with suppress(Exception):
        text = " ".join(mask_secrets(printable(message)).split())[:_LONGEST_ENTRY]
        entry = f"{datetime.now().astimezone().isoformat(timespec='seconds')} {agent}: {text}\n".encode()
        path = log_path()
        if path.exists() and path.stat().st_size + len(entry) > MOST_BYTES:
            path.replace(path.with_suffix(".log.1"))
        # Without O_NONBLOCK, a pipe in the log's place would hang the hook.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)
        with os.fdopen(os.open(path, flags, 0o600), "ab") as file:
            file.write(entry)
