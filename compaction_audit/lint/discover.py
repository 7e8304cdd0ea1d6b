"""Path -> the settings files that it stands for, and the agent that reads each."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.files import STDIN, unreadable
from compaction_audit.lint import common_rules
from compaction_audit.lint.claude_code.config import ClaudeCodeConfig
from compaction_audit.lint.codex.config import CodexConfig
from compaction_audit.lint.config import Config, Target
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.source import load, read_source
from compaction_audit.readers.hermes import profiles

HINT = "name a Hermes home or config.yaml, Claude Code's settings.json or Codex's config.toml"

_OTHER_FILES = ("settings.json", "settings.local.json", "config.toml")
_BY_SUFFIX: dict[str, type[Config]] = {
    ".yaml": HermesConfig,
    ".yml": HermesConfig,
    ".json": ClaudeCodeConfig,
    ".toml": CodexConfig,
}
_USUAL_KEYS = {
    HermesConfig: "_config_version providers custom_providers toolsets agent terminal display skills delegation",
    ClaudeCodeConfig: "permissions model statusLine enabledPlugins apiKeyHelper",
    CodexConfig: "model model_providers approval_policy sandbox_mode mcp_servers profiles projects",
}


def find_targets(path: Path, *, window: int | None, agent_version: str | None) -> list[Target]:
    try:
        found = _in_folder(path) if path.is_dir() else [_of_file(path)]
    except OSError as error:
        raise unreadable(path, error) from None
    if not found:
        raise InputError("there are no agent settings in this folder", path=path, hint=HINT)
    return [replace(target, window=window, agent_version=agent_version) for target in found]


def open_config(target: Target) -> Config:
    file = target.file
    in_home = target.profile is not None
    # A profile without a config runs on the defaults.
    text, encoding = ("", None) if in_home and not file.exists() else read_source(file)
    if not in_home and not text.strip("\ufeff \t\r\n"):
        raise InputError("this file is empty", path=file, hint=HINT)
    adapter = _BY_SUFFIX.get(file.suffix.lower()) or _by_content(text)
    config = load(adapter, target, text, encoding)
    if adapter is ClaudeCodeConfig and config.document.children(("compression",)):
        config = load(HermesConfig, target, text, encoding)
    if not (in_home or file.name in _OTHER_FILES or _is_recognised(config)):
        raise InputError("this file holds no settings of Hermes, Claude Code or Codex", path=file, hint=HINT)
    return config


def _in_folder(folder: Path) -> list[Target]:
    hermes = [Target(found.folder / "config.yaml", found.name, found.folder) for found in profiles(folder)]
    places = [folder, folder / ".claude", folder / ".codex"]
    others = [
        Target(place / name, None, place) for place in places for name in _OTHER_FILES if (place / name).is_file()
    ]
    if others:
        # Codex keeps a `memories` folder too.
        hermes = [target for target in hermes if target.file.exists() or target.file.with_name("state.db").exists()]
    return hermes + others


def _of_file(file: Path) -> Target:
    is_database = file.name == "state.db" and file.is_file()
    if is_database or (file.name == "config.yaml" and file.is_file() and _is_home(file.parent)):
        return Target(file.with_name("config.yaml"), profiles(file)[0].name, file.parent)
    is_in_place = str(file) != STDIN and file.name in (*_OTHER_FILES, "config.yaml")
    return Target(file, None, file.parent if is_in_place else None)


def _is_home(folder: Path) -> bool:
    return (folder / "state.db").is_file() or folder.absolute().parent.name == "profiles"


def _by_content(text: str) -> type[Config]:
    if re.match(r"[\ufeff\s]*\{", text):
        return ClaudeCodeConfig
    return CodexConfig if re.match(r"(?:[\ufeff\s]|#[^\n]*)*+(?:\[[\w.\"\[]|[\w.-]+\s*=)", text) else HermesConfig


def _is_recognised(config: Config) -> bool:
    known = {*config.schema.names_in(()), *_USUAL_KEYS[type(config)].split()}
    slips = (common_rules.misspelt_key, common_rules.misplaced_key)
    return not known.isdisjoint(config.document.root.children) or any(any(slip.check(config)) for slip in slips)
