"""Claude Code."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent, folder_from

if TYPE_CHECKING:
    from compaction_audit.agents.shared.config import Linter
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.asking.program import Call
    from compaction_audit.core.trace import Trace


class ClaudeCode(Agent):
    name = "claude-code"
    title = "Claude Code"
    hook_help = "Answer Claude Code's hooks."
    can_be_asked = True
    carries_prompts = True
    splits_replies = True
    interleaves_results = True

    def recognises(self, record: dict[str, Any]) -> bool:
        from compaction_audit.agents.claude_code.reader import recognises

        return recognises(record)

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.claude_code.reader import read

        return read(records)

    def log_folders(self) -> list[Path]:
        return [_home() / "projects"]

    def settings_beside(self, log: Path, profile: str | None) -> list[Path]:
        return [folder.with_name("settings.json") for folder in log.resolve().parents if folder.name == "projects"]

    def ask(self, call: Call) -> str:
        from compaction_audit.agents.claude_code.ask import ask

        return ask(call)

    def linter(self) -> Linter:
        from compaction_audit.agents.claude_code import lint
        from compaction_audit.agents.shared.config import Linter
        from compaction_audit.agents.shared.findings import rules_in

        return Linter(
            lint.ClaudeCodeConfig,
            rules_in(lint),
            files_title="Claude Code's settings.json",
            files=("settings.json", "settings.local.json"),
            folder=".claude",
            usual_keys=("permissions", "model", "statusLine", "enabledPlugins", "apiKeyHelper"),
            checked_against="2.1.358",
        )

    def hook(self) -> Hook:
        from compaction_audit.agents.claude_code.hook import ClaudeCodeHook

        return ClaudeCodeHook()


def _home() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", ".claude")


AGENT = ClaudeCode()
