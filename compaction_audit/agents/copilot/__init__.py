"""GitHub Copilot CLI."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent, folder_from

if TYPE_CHECKING:
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.trace import Trace

_SIGNS = {
    "session.start": "sessionId",
    "user.message": "content",
    "assistant.message": "content",
    "session.compaction_complete": "success",
}
"""Events, each with a key of its data. The names alone are those of OpenClaw's trajectory files too."""


class Copilot(Agent):
    name = "copilot"
    title = "Copilot CLI"
    hook_help = "Answer Copilot CLI's hooks."
    log_names = ("events.jsonl",)
    carries_prompts = True
    splits_replies = True

    def recognises(self, record: dict[str, Any]) -> bool:
        kind, data = record.get("type"), record.get("data")
        return isinstance(data, dict) and any(kind == event and key in data for event, key in _SIGNS.items())

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.copilot.reader import read

        return read(records)

    def hook(self) -> Hook:
        from compaction_audit.agents.copilot.hook import CopilotHook

        return CopilotHook()

    def log_folders(self) -> list[Path]:
        return [folder_from("COPILOT_HOME", ".copilot") / "session-state"]


AGENT = Copilot()
