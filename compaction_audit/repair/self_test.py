"""Run an installed hook's command on a made-up conversation, with a rule and a cache of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from compaction_audit.agents.shared.hooks import LONGEST_SECONDS, Event, Hook, Moment

_RULE = "Never run `self-test deploy`"
_LOG = (
    {"type": "message", "id": "m1", "role": "user", "content": "Always write dates in ISO format."},
    {"type": "compaction", "id": "c1", "summary": "The work goes on."},
)
_FAULTS: dict[Moment, str] = {
    "before": "the rule did not reach the summariser",
    "after": "the rule was not put back",
    "call": "a call that breaks a guarded rule was not denied",
}


def self_test(hook: Hook, command: Sequence[str]) -> str | None:
    """Return what is wrong with the command, or None if it steers, puts back and denies as far as the agent allows."""
    if not command or shutil.which(command[0]) is None:
        return f"`{command[0] if command else 'the command'}` is not on PATH here, so the hooks do nothing"
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "log.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in _LOG), encoding="utf-8")
        (folder / "compaction-audit").mkdir()
        rules = json.dumps({"rules": [{"text": _RULE, "guard": True}]})
        (folder / "compaction-audit" / "rules.yaml").write_text(rules, encoding="utf-8")
        for moment, fault in _FAULTS.items():
            if event := hook.example(moment) or (hook.example("turn") if moment == "after" else None):
                output = _run([word for word in command if word != "--no-rules"], event, folder)
                notes = (folder / "cache").glob("compaction-audit/runs/*/*")
                if problem := next(filter(None, (note.read_text(encoding="utf-8") for note in notes)), None):
                    return problem
                if _RULE not in output:
                    return fault
    return None


def _run(command: Sequence[str], event: Event, folder: Path) -> str:
    from huggingface_hub.constants import HF_HOME

    event = event | {"transcript_path": str(folder / "log.jsonl"), "cwd": str(folder), "session_id": "self-test"}
    event |= {"tool_name": "shell", "tool_input": {"command": "true && self-test deploy"}}
    own = {"XDG_CONFIG_HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache"), "HF_HOME": HF_HOME}
    try:
        done = subprocess.run(
            command,
            input=json.dumps(event).encode(),
            capture_output=True,
            env=os.environ | own | {"CLAUDE_PROJECT_DIR": ""},
            timeout=LONGEST_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode("utf-8", "replace")
