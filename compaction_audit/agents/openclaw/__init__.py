"""OpenClaw's database. Its session files have pi's format, and are pi's to read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent, Selection, folder_from

if TYPE_CHECKING:
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.files import StrPath
    from compaction_audit.core.trace import Trace

DATABASE = "openclaw-agent.sqlite"


class OpenClaw(Agent):
    name = "openclaw"
    title = "OpenClaw"
    store_title = f"the {DATABASE} of OpenClaw"

    def recognises(self, record: dict[str, Any]) -> bool:
        return False

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.pi.reader import read

        return read(records)

    def is_store(self, path: StrPath) -> bool:
        from compaction_audit.agents.openclaw.store import is_store

        return is_store(path)

    def read_store(self, path: StrPath, selection: Selection) -> Iterator[Trace]:
        from compaction_audit.agents.openclaw.store import read_store

        return read_store(path, selection)

    def log_folders(self) -> list[Path]:
        return [folder / "agent" / DATABASE for folder in agent_folders()]


def agent_folders() -> list[Path]:
    """Return the folder of each of OpenClaw's agents, in every profile."""
    home, named = folder_from("OPENCLAW_HOME", "."), os.environ.get("OPENCLAW_STATE_DIR")
    states = [Path(named).expanduser()] if named else [home / ".openclaw", *sorted(home.glob(".openclaw-*"))]
    return [folder for state in states for folder in sorted(state.glob("agents/*"))] or [states[0] / "agents" / "main"]


AGENT = OpenClaw()
