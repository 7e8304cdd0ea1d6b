"""pi, the agents derived from it, and OpenClaw's session files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.openclaw import agent_folders
from compaction_audit.agents.registry import Agent, folder_from

if TYPE_CHECKING:
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.trace import Trace

_SESSIONS = "PI_CODING_AGENT_SESSION_DIR"


class Pi(Agent):
    name = "pi"
    title = "pi"
    hook_help = "Answer our extension in pi."

    def recognises(self, record: dict[str, Any]) -> bool:
        from compaction_audit.agents.pi.reader import recognises

        return recognises(record)

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.pi.reader import read

        return read(records)

    def recognises_header(self, record: dict[str, Any]) -> bool:
        return record.get("type") == "session" and "cwd" in record

    def hook(self) -> Hook:
        from compaction_audit.agents.pi.hook import PiHook

        return PiHook()

    def log_folders(self) -> list[Path]:
        usual, named = folder_from("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions", os.environ.get(_SESSIONS)
        of_openclaw = (folder / "sessions" for folder in agent_folders())
        return [Path(named).expanduser() if named else usual, *filter(os.path.isdir, of_openclaw)]


AGENT = Pi()
