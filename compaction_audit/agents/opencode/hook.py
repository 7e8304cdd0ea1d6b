"""Our plugin for OpenCode."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compaction_audit.agents.registry import folder_from, load_agent
from compaction_audit.agents.shared.file_hook import ScriptHook
from compaction_audit.agents.shared.hooks import Event, Moment, required
from compaction_audit.core.errors import InputError

if TYPE_CHECKING:
    from compaction_audit.core.trace import Trace


class OpenCodeHook(ScriptHook):
    program = "opencode"
    next_steps = "It takes effect when OpenCode next starts."
    events: ClassVar[Mapping[str, Moment]] = {
        "chat.message": "turn",
        "session.compacting": "before",
        "session.compacted": "after",
        "tool.execute.before": "call",
    }
    script = Path(__file__).with_name("plugin.js")
    file_name = "plugins/compaction-audit.js"
    project_home = ".opencode"

    def home(self) -> Path:
        return folder_from("XDG_CONFIG_HOME", ".config") / "opencode"

    def conversation(self, event: Event) -> Trace:
        from compaction_audit.agents.logs import read_traces

        if "transcript_path" in event:
            return super().conversation(event)
        session = required(event, "session_id")
        for store in filter(Path.is_file, load_agent("opencode").log_folders()):
            for trace in read_traces(store, session=session):
                if trace.session == session:
                    return trace
        raise InputError(f"session {session} is in no database of OpenCode")
