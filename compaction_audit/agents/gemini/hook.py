"""Gemini CLI's hooks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from compaction_audit.agents.registry import folder_from
from compaction_audit.agents.shared.hooks import Event, Moment, Scope
from compaction_audit.agents.shared.settings_hook import SettingsHook


class GeminiHook(SettingsHook):
    program = "gemini"
    next_steps = "It takes effect in the next session of Gemini CLI."
    # No event follows a compaction, so the block comes with the next prompt.
    events: ClassVar[Mapping[str, Moment]] = {"BeforeAgent": "turn", "BeforeTool": "call"}
    user_file = "settings.json"
    project_files: ClassVar[Mapping[Scope, str]] = dict.fromkeys(("project", "local"), ".gemini/settings.json")
    ticks_a_second = 1000

    def home(self) -> Path:
        return folder_from("GEMINI_CLI_HOME", ".") / ".gemini"

    def obstacle(self, place: Path) -> str | None:
        config = self.settings(place).get("hooksConfig")
        is_off = isinstance(config, dict) and config.get("enabled") is False
        return f"`hooksConfig.enabled` is off: remove it from {place}" if is_off else None

    def denial(self, reason: str) -> Event:
        return {"decision": "deny", "reason": reason}
