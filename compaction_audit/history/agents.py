"""Where the settings of the agent that wrote a log lie. Only the log's own surroundings are searched."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from compaction_audit.errors import AuditError
from compaction_audit.files import STDIN
from compaction_audit.readers.hermes import profiles
from compaction_audit.result import Audit

# The folders in an agent's home that hold its logs, and the file beside them.
_HOMES = {
    "claude-code": (("projects",), "settings.json"),
    "codex": (("sessions", "archived_sessions"), "config.toml"),
}


def settings_file(audit: Audit) -> Path | None:
    if audit.trace == STDIN:
        return None
    with suppress(AuditError, OSError, RuntimeError):
        log = Path(audit.trace).resolve()
        if audit.format == "hermes":
            found = profiles(log if log.is_file() else audit.trace)
            files = [one.folder / "config.yaml" for one in found if len(found) == 1 or one.name == audit.profile]
        else:
            folders, name = _HOMES.get(audit.format, ((), ""))
            files = [parent.with_name(name) for parent in log.parents if parent.name in folders]
        return next((file for file in files if file.is_file()), None)
    return None
