"""Copilot CLI's hooks: a file of our own in its `hooks` folder."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compaction_audit.agents.registry import folder_from
from compaction_audit.agents.shared.file_hook import FileHook
from compaction_audit.agents.shared.hooks import Event, Moment, current_text, required
from compaction_audit.agents.shared.settings_hook import for_the_shell, from_the_shell

if TYPE_CHECKING:
    from compaction_audit.core.trace import Trace


class CopilotHook(FileHook):
    program = "copilot"
    next_steps = "It takes effect in the next session of Copilot CLI."
    # With these names, events have Claude Code's shape. None follows a compaction: the next prompt brings the block.
    events: ClassVar[Mapping[str, Moment]] = {"UserPromptSubmit": "turn", "PreToolUse": "call"}
    file_name = "hooks/compaction-audit.json"
    project_home = ".github"

    def home(self) -> Path:
        return folder_from("COPILOT_HOME", ".copilot")

    def content(self, command: Sequence[str], seconds: float) -> str:
        # It denies a call on any status but 0.
        handler = {"type": "command", "bash": for_the_shell(command, worst=0), "timeoutSec": math.ceil(seconds)}
        return json.dumps({"version": 1, "hooks": {event: [handler] for event in self.events}}, indent=2) + "\n"

    def installed(self, place: Path) -> list[str] | None:
        try:
            return from_the_shell(json.loads(current_text(place) or "")["hooks"]["PreToolUse"][0]["bash"])
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def conversation(self, event: Event) -> Trace:
        log = self.home() / "session-state" / required(event, "session_id") / "events.jsonl"
        return super().conversation({"transcript_path": str(log)} | event)

    def reply(self, event: Event, answer: Event, warning: str | None = None) -> str:
        return json.dumps({"additionalContext": answer["context"]}, ensure_ascii=False) if answer["context"] else ""

    def denial(self, reason: str) -> Event:
        return {"permissionDecision": "deny", "permissionDecisionReason": reason}
