"""Claude Code's hooks."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from compaction_audit.agents.registry import folder_from
from compaction_audit.agents.shared.hooks import Moment, Scope
from compaction_audit.agents.shared.settings_hook import SettingsHook
from compaction_audit.core.files import write_atomically


class ClaudeCodeHook(SettingsHook):
    program = "claude"
    next_steps = "It takes effect in the next session of Claude Code."
    events: ClassVar[Mapping[str, Moment]] = {
        "SessionStart": "start",
        "SubagentStart": "start",
        "PreCompact": "before",
        "PreToolUse": "call",
    }
    user_file = "settings.json"
    project_files: ClassVar[Mapping[Scope, str]] = {
        "project": ".claude/settings.json",
        "local": ".claude/settings.local.json",
    }

    def home(self) -> Path:
        return folder_from("CLAUDE_CONFIG_DIR", ".claude")

    def for_one_run(self, command: Sequence[str], seconds: float, folder: Path) -> list[str]:
        # A plugin, since `--settings` counts only once, and the user may need it.
        plugin = folder / "plugin"
        write_atomically(plugin / ".claude-plugin" / "plugin.json", json.dumps({"name": "compaction-audit-run"}))
        write_atomically(plugin / "hooks" / "hooks.json", json.dumps({"hooks": self.entries(command, seconds)}))
        return [f"--plugin-dir={plugin}"]

    def obstacle(self, place: Path) -> str | None:
        return (
            f"`disableAllHooks` is on: remove it from {place}" if self.settings(place).get("disableAllHooks") else None
        )
