"""Ask OpenCode one question."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from compaction_audit.core.asking.errors import UnavailableError
from compaction_audit.core.asking.program import Call

_NAME = "compaction-audit"
# An agent's own permissions come last. OPENCODE_PERMISSION would lose to a tool that the user's settings allow.
_AGENT = {"mode": "primary", "prompt": "Answer the question.", "permission": {"*": "deny"}}
_SWITCHES = {
    "OPENCODE_DB": ":memory:",
    "OPENCODE_DISABLE_AUTOCOMPACT": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_SHARE": "1",
}


def ask(call: Call) -> str:
    # `--pure` leaves out the plugins, and a title spares the request that would make one up.
    flags = ["--pure", "--agent", _NAME, "--title", _NAME, "--format", "json", *call.model_flag()]
    done = call.run(["opencode", "run", *flags], _SWITCHES | {"OPENCODE_CONFIG_CONTENT": _with_agent()})
    texts, errors = [], []
    for row in done.stdout.split("\n"):
        with suppress(ValueError, LookupError, TypeError):
            event = json.loads(row)
            if event["type"] == "text":
                texts.append(str(event["part"]["text"]))
            elif event["type"] == "error":
                details = event["error"].get("data") or {}
                errors.append(f"{event['error']['name']} {details.get('statusCode', '')} {details.get('message', '')}")
    if done.returncode or errors or not texts:
        raise call.failure("\n".join(errors) or done.stderr)
    return "\n".join(texts)


def _with_agent() -> str:
    """Return the user's inline settings, if any, with our agent."""
    try:
        return json.dumps({**json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}"), "agent": {_NAME: _AGENT}})
    except (ValueError, TypeError):
        raise UnavailableError("OPENCODE_CONFIG_CONTENT holds no JSON object", hint="correct or unset it") from None
