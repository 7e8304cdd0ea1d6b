"""Codex CLI."""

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

_LOG_FOLDERS = ("sessions", "archived_sessions")
_USUAL_KEYS = ("model", "model_providers", "approval_policy", "sandbox_mode", "mcp_servers", "profiles", "projects")


class Codex(Agent):
    name = "codex"
    title = "Codex"
    hook_help = "Answer Codex's hooks."
    can_be_asked = True
    carries_prompts = True
    splits_replies = True

    def recognises(self, record: dict[str, Any]) -> bool:
        from compaction_audit.agents.codex.reader import recognises

        return recognises(record)

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.codex.reader import read

        return read(records)

    def log_folders(self) -> list[Path]:
        return [_home() / name for name in _LOG_FOLDERS]

    def settings_beside(self, log: Path, profile: str | None) -> list[Path]:
        return [folder.with_name("config.toml") for folder in log.resolve().parents if folder.name in _LOG_FOLDERS]

    def ask(self, call: Call) -> str:
        from compaction_audit.agents.codex.ask import ask

        return ask(call, _home())

    def linter(self) -> Linter:
        from compaction_audit.agents.codex import lint
        from compaction_audit.agents.shared.config import Linter
        from compaction_audit.agents.shared.findings import rules_in

        return Linter(
            lint.CodexConfig,
            rules_in(lint),
            files_title="Codex's config.toml",
            files=("config.toml",),
            folder=".codex",
            usual_keys=_USUAL_KEYS,
            checked_against="0.177.3",
        )

    def hook(self) -> Hook:
        from compaction_audit.agents.codex.hook import CodexHook

        return CodexHook()


def _home() -> Path:
    return folder_from("CODEX_HOME", ".codex")


AGENT = Codex()
