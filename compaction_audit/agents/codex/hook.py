"""Codex's hooks."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from compaction_audit.agents.registry import folder_from
from compaction_audit.agents.shared.hooks import Moment, Scope, current_text
from compaction_audit.agents.shared.settings_hook import SettingsHook


class CodexHook(SettingsHook):
    program = "codex"
    next_steps = "Codex skips a new or changed hook until you trust it: start Codex and review it under /hooks."
    first_step = "trust it under /hooks"
    # Its PreCompact cannot add text, so the summariser has only the block that is in the conversation.
    events: ClassVar[Mapping[str, Moment]] = {"SessionStart": "start", "PreToolUse": "call"}
    user_file = "hooks.json"
    project_files: ClassVar[Mapping[Scope, str]] = {"project": ".codex/hooks.json", "local": ".codex/hooks.json"}

    def home(self) -> Path:
        return folder_from("CODEX_HOME", ".codex")

    def for_one_run(self, command: Sequence[str], seconds: float, folder: Path) -> list[str]:
        # Ours alone is marked as trusted. `--dangerously-bypass-hook-trust` would start every unreviewed hook too.
        flags, trusted = [], []
        for event, [group] in self.entries(command, seconds).items():
            [handler] = group["hooks"]
            fields = ",".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in handler.items())
            flags += ["-c", f"hooks.{event}=[{{hooks=[{{{fields}}}]}}]"]
            name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
            identity = {"event_name": name, "hooks": [handler | {"async": False}]}
            digest = hashlib.sha256(
                json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
            )
            trusted.append(f'"/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{digest.hexdigest()}"}}')
        return [*flags, "-c", f"hooks.state={{{','.join(trusted)}}}"]

    def obstacle(self, place: Path) -> str | None:
        import tomllib

        path = self.home() / "config.toml"
        with suppress(ValueError, AttributeError):  # `lint` reports a file that is no TOML.
            if tomllib.loads(current_text(path) or "").get("features", {}).get("hooks") is False:
                return f"`features.hooks` is off: remove it from {path}"
        return None
