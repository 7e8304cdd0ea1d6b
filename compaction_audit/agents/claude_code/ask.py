"""Ask Claude Code one question."""

from __future__ import annotations

import json
import os

from compaction_audit.core.asking.program import Call

# Safe mode drops hooks, plugins and CLAUDE.md. `--bare` would too, but ignores a subscription's login.
_FLAGS = ("-p", "--safe-mode", "--tools", "", "--strict-mcp-config", "--no-session-persistence")


def ask(call: Call) -> str:
    # Its own ten retries would take minutes to report a refused key.
    retries = {"CLAUDE_CODE_MAX_RETRIES": os.environ.get("CLAUDE_CODE_MAX_RETRIES", "3")}
    done = call.run(["claude", *_FLAGS, "--output-format", "json", *call.model_flag()], retries)
    try:
        printed = json.loads(done.stdout)
        result = printed[-1] if isinstance(printed, list) else printed  # With `verbose` set, it prints every event.
        text, is_error = str(result["result"]), result.get("is_error")
    except (ValueError, LookupError, TypeError):
        raise call.failure(f"{done.stdout}\n{done.stderr}") from None
    if done.returncode or is_error:
        raise call.failure(text)
    return text
