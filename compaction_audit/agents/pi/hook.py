"""Our extension for pi."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from compaction_audit.agents.registry import folder_from
from compaction_audit.agents.shared.file_hook import ScriptHook
from compaction_audit.agents.shared.hooks import Moment


class PiHook(ScriptHook):
    program = "pi"
    next_steps = "It takes effect when pi next starts, or after /reload."
    events: ClassVar[Mapping[str, Moment]] = {
        "before_agent_start": "turn",
        "session_compact": "after",
        "tool_call": "call",
    }
    script = Path(__file__).with_name("extension.js")
    file_name = "extensions/compaction-audit.js"
    project_home = ".pi"

    def home(self) -> Path:
        return folder_from("PI_CODING_AGENT_DIR", ".pi/agent")
