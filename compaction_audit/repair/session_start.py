"""The answer to the `SessionStart` hook of Claude Code and Codex."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from compaction_audit.errors import InputError
from compaction_audit.readers import read_traces
from compaction_audit.repair.delivery import block_for, note_on, required
from compaction_audit.repair.options import HookOptions


def answer(event: dict[str, Any], options: HookOptions) -> tuple[dict[str, Any] | None, str]:
    """What to print, and a note for the log. The new summary may not be in the log yet, so all live lines go in."""
    path = Path(required(event, "transcript_path")).expanduser().absolute()
    trace = next(read_traces(path), None)
    if trace is None:
        raise InputError("this log holds no conversation", path=path)
    if event.get("agent_id") or trace.source == "subagent":
        # The log may be the parent's, and a subagent must not take up the user's tasks.
        options = replace(options, only_probes=True)
    block = block_for(trace, options, event.get("cwd"))
    output = {"hookEventName": "SessionStart", "additionalContext": block.text}
    return {"hookSpecificOutput": output} if block.text else None, note_on(block, trace)
