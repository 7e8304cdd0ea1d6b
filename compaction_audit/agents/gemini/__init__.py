"""Gemini CLI."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent, folder_from

if TYPE_CHECKING:
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.asking.program import Call
    from compaction_audit.core.trace import Trace


class Gemini(Agent):
    name = "gemini"
    title = "Gemini CLI"
    hook_help = "Answer Gemini CLI's hooks."
    log_names = ("chats/*.jsonl", "chats/*.json", "chats/*/*.jsonl")
    can_be_asked = True

    def recognises(self, record: dict[str, Any]) -> bool:
        is_header = "sessionId" in record and "projectHash" in record
        return is_header or isinstance(record.get("$set"), dict) or record.get("type") == "gemini"

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.gemini.reader import read

        return read(records)

    def hook(self) -> Hook:
        from compaction_audit.agents.gemini.hook import GeminiHook

        return GeminiHook()

    def ask(self, call: Call) -> str:
        from compaction_audit.agents.gemini.ask import ask

        return ask(call, _home())

    def log_folders(self) -> list[Path]:
        home = _home()
        in_macos_sandbox = home / ".cache" / ".gemini" / "tmp"
        return [home / ".gemini" / "tmp", *filter(Path.is_dir, [in_macos_sandbox])]


def _home() -> Path:
    return folder_from("GEMINI_CLI_HOME", ".")


AGENT = Gemini()
