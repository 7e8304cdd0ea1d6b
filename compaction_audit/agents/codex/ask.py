"""Ask Codex one question."""

from __future__ import annotations

import json
import tomllib
from pathlib import Path

from compaction_audit.core.asking.errors import UnavailableError
from compaction_audit.core.asking.program import Call
from compaction_audit.core.files import read_text

# Codex has no one switch for its tools, and `--ignore-user-config` would lose the user's provider.
_FEATURES = """apps browser_use code_mode code_mode_only computer_use goals hooks image_generation memories multi_agent
    multi_agent_v2 plugins shell_snapshot shell_tool sleep_tool tool_suggest unbounded_connection_retries unified_exec
    view_image"""
_SETTINGS = (
    *(f"features.{name}=false" for name in _FEATURES.split()),
    "tools.update_plan.enabled=false",
    "tools.experimental_request_user_input.enabled=false",
    "skills.include_instructions=false",
    "web_search=disabled",
    "notify=[]",
)


def ask(call: Call, home: Path) -> str:
    answer = call.scratch / "answer.txt"
    servers = ",".join(f"{json.dumps(name)}={{enabled=false}}" for name in _mcp_servers(home / "config.toml"))
    settings = [f"--config={setting}" for setting in (*_SETTINGS, f"mcp_servers={{{servers}}}")]
    flags = ["--ephemeral", "--skip-git-repo-check", "-s", "read-only", *settings, *call.model_flag()]
    done = call.run(["codex", "exec", *flags, "-o", answer, "-"])
    if done.returncode or not answer.exists():
        raise call.failure(done.stderr)
    return answer.read_text("utf-8", "replace")


def _mcp_servers(path: Path) -> list[str]:
    try:
        return list(tomllib.loads(read_text(path)).get("mcp_servers", ())) if path.exists() else []
    except (ValueError, TypeError):
        raise UnavailableError(f"{path} is not valid TOML", hint="`audit-compaction lint` names the mistake") from None
