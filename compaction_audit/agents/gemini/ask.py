"""Ask Gemini CLI one question. It saves every conversation, so it gets a home that shares only the user's login."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from compaction_audit.core.asking.errors import UnavailableError
from compaction_audit.core.asking.program import Call, link_entries
from compaction_audit.core.files import read_text, write_atomically

_LOGIN = ("oauth_creds.json", "gemini-credentials.json", "google_accounts.json", "installation_id", ".env")
_SHARED_SETTINGS = ("security", "selectedAuthType", "model", "modelConfigs", "general", "privacy", "billing", "admin")
# Google refuses a request whose list of tools is empty, so one stays. It sees only the empty folder.
_OWN_SETTINGS = {"tools": {"core": ["list_directory"], "useRipgrep": False}, "hooksConfig": {"enabled": False}}
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def ask(call: Call, user_home: Path) -> str:
    home = call.scratch / "home"
    link_entries(user_home, home, [".env"])
    link_entries(user_home / ".gemini", home / ".gemini", _LOGIN)
    settings = _shared_settings(user_home / ".gemini" / "settings.json") | _OWN_SETTINGS
    write_atomically(home / ".gemini" / "settings.json", json.dumps(settings))
    flags = ["-e", "none", "--allowed-mcp-server-names", "none", "--skip-trust", "-o", "json", *call.model_flag()]
    done = call.run(["gemini", *flags], {"GEMINI_CLI_HOME": str(home), "NO_BROWSER": "true"})
    try:
        response = json.loads(done.stdout)["response"]
    except (ValueError, LookupError, TypeError):
        response = None
    if done.returncode or not isinstance(response, str):
        raise call.failure(f"{done.stdout}\n{done.stderr}")
    return response


def _shared_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(_STRING_OR_COMMENT.sub(r"\1", read_text(path))) if path.exists() else {}
        return {key: settings[key] for key in _SHARED_SETTINGS if key in settings}
    except (ValueError, TypeError):
        raise UnavailableError(f"{path} is not valid JSON", hint="start Gemini CLI, which names the mistake") from None
