"""Ask Hermes one question. It saves every conversation, so it gets a home that shares only the user's login."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compaction_audit.agents.hermes.home import DEFAULT_PROFILE, default_home
from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.asking.program import Call, link_entries
from compaction_audit.core.files import load_yaml, read_text, write_atomically

# Hermes writes through a link, so a refreshed token reaches the real home. A model provider may be among the plugins.
_SHARED = (".env", "auth.json", "auth.lock", "auth", "shared", ".anthropic_oauth.json", "plugins", ".update_check")
# A memory provider would keep the question, and a context engine could bring tools.
_OWN_SETTINGS = {
    "memory": {"memory_enabled": False, "user_profile_enabled": False},
    "context": {"engine": "compressor"},
    "compression": {"enabled": False},
}
_LONGEST_ARGUMENT = 131_000


def ask(call: Call) -> str:
    if len(call.question.encode()) > _LONGEST_ARGUMENT:
        hint = "give --ask its provider's URL"
        raise NoAnswerError("Hermes takes a question as an argument, and this one is over 128 KiB", hint=hint)
    usage = call.scratch / "usage.json"
    # The toolset is an empty one: `-t ""` would mean the usual tools.
    flags = ["-t", "context_engine", "--usage-file", str(usage), f"--oneshot={call.question}"]
    env = {"HERMES_HOME": str(_lend_home(call.scratch / "home", call.model)), "HERMES_SAFE_MODE": "1"}
    done = call.run(["hermes", *flags], env, stdin="")
    # It prints a provider's error as its answer, with status 0.
    if done.returncode or (usage.exists() and json.loads(read_text(usage)).get("failed")):
        raise call.failure(f"{done.stdout}\n{done.stderr}")
    return done.stdout


def _lend_home(root: Path, model: str | None) -> Path:
    """Build a home in `root` for the profile that Hermes would use, and return it."""
    real, home = _active_profile(), root
    if real.parent.name == "profiles":  # A profile falls back on the root's login.
        link_entries(real.parent.parent, root, _SHARED)
        home = root / "profiles" / real.name
    link_entries(real, home, _SHARED)
    path = real / "config.yaml"
    config: Any = load_yaml(read_text(path), path) if path.exists() else None
    settings = {**(config if isinstance(config, Mapping) else {}), **_OWN_SETTINGS}
    if model:  # Given `--model`, Hermes may pick another provider than the user's.
        section = settings.get("model")
        settings["model"] = {**(section if isinstance(section, Mapping) else {}), "default": model}
    write_atomically(home / "config.yaml", json.dumps(settings, default=str, ensure_ascii=False))
    return home


def _active_profile() -> Path:
    home = default_home()
    sticky = home / "active_profile"
    name = read_text(sticky).strip() if sticky.exists() and home.parent.name != "profiles" else ""
    return home if name in ("", DEFAULT_PROFILE) else home / "profiles" / name
