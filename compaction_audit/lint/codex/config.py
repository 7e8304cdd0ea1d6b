"""The adapter for Codex. Its facts come from the source of June 2026."""

from __future__ import annotations

from typing import Any

from compaction_audit.lint import guess
from compaction_audit.lint.config import Config
from compaction_audit.lint.document import Key
from compaction_audit.lint.findings import Effective
from compaction_audit.lint.settings import Kind, Misread, Schema, Setting, anything, exactly, one_of

LIMIT = ("model_auto_compact_token_limit",)
SCOPE = ("model_auto_compact_token_limit_scope",)
WINDOW = ("model_context_window",)
PROMPTS = (("compact_prompt",), ("experimental_compact_prompt_file",))
RESETS = (("features", "token_budget"), ("features", "context_management"))
DOC_BYTES = ("project_doc_max_bytes",)

UNKNOWN_MODEL_WINDOW = 272_000

_REFUSED = "Codex refuses to load the file"


def _read_feature(value: Any) -> bool:
    """A feature is a switch, or a table with one."""
    switch = value.get("enabled", False) if isinstance(value, dict) else value
    if not isinstance(switch, bool):
        raise Misread(_REFUSED)
    return switch


_WHOLE = exactly(int, "a whole number without quotes", _REFUSED, guess.whole_number)
_NUMBERS: dict[Key, Setting] = {
    LIMIT: Setting(_WHOLE, None, ("auto_compact_token_limit", "model_auto_compact_limit")),
    SCOPE: Setting(one_of("total", "body_after_prefix", consequence=_REFUSED), "total"),
    WINDOW: Setting(_WHOLE, None, ("context_window", "model_context_length")),
    DOC_BYTES: Setting(_WHOLE, 32 * 1024),
    **{key: Setting(Kind("true or false without quotes", _read_feature, guess.flag), False) for key in RESETS},
}
_SETTINGS = _NUMBERS | {key: Setting(exactly(str, "text in quotes", _REFUSED)) for key in PROMPTS}


class CodexConfig(Config):
    agent = "codex"
    title = "Codex"
    syntax = "toml"
    schema = Schema(_SETTINGS | {("model_provider",): Setting(anything())})
    unreadable = "Codex cannot load it"
    bad_section = _REFUSED

    def intended_key(self, key: Key) -> Key | None:
        return key[-1:] if len(key) > 1 and key[0] != "profiles" and key[-1:] in _SETTINGS else None

    def value(self, key: Key) -> Any:
        return self.reading(key).value

    def in_profile(self, key: Key) -> Key:
        """The key of the active profile, where that overrides the plain one."""
        own = ("profiles", str(self.document.value("profile")), *key)
        return own if self.document.get(own) else key

    @property
    def is_remote(self) -> bool:
        """OpenAI and Azure compact on their own servers."""
        provider = str(self.document.value(*self.in_profile(("model_provider",))) or "openai")
        names = (provider, self.document.value("model_providers", provider, "name"))
        url = str(self.document.value("model_providers", provider, "base_url"))
        return any(str(name).lower() in ("openai", "azure") for name in names) or ".azure." in url

    @property
    def resets(self) -> list[Key]:
        """The switches that turn compaction into a reset."""
        keys = [self.in_profile(key) for key in RESETS]
        keys = [(*key, "enabled") if isinstance(self.document.value(*key), dict) else key for key in keys]
        return [key for key in keys if self.document.value(*key) is True]

    @property
    def window(self) -> tuple[int, str] | None:
        """The window that Codex believes in, which for a custom model need not be the real one."""
        if (self.value(WINDOW) or 0) > 0:
            return self.value(WINDOW), WINDOW[0]
        if not self.is_remote:
            return UNKNOWN_MODEL_WINDOW, "Codex's default for a model that it does not know"
        return (self.target.window, "--window") if self.target.window else None

    @property
    def ceiling(self) -> int | None:
        return self.window[0] * 9 // 10 if self.window else None

    @property
    def trigger(self) -> int | None:
        return min((size for size in (self.value(LIMIT), self.ceiling) if size is not None), default=None)

    def effective(self) -> Effective:
        model = self.document.value(*self.in_profile(("model",)))
        if self.trigger is None:
            when = "Codex compacts at 90% of the model's window: at 244,800 tokens on 272K."
        else:
            counted = "" if self.value(SCOPE) == "total" else ", counted from the last compaction"
            when = f"Codex compacts at {self.trigger:,} tokens{counted}."
        if self.resets:
            kept = "A compaction is a reset: it keeps no message of yours and writes no summary."
        elif self.is_remote:
            kept = "It keeps your newest 64,000 tokens of messages, and an encrypted summary. The oldest goes first."
        else:
            kept = "It keeps your newest 20,000 tokens of messages, and a summary. The oldest goes first."
        return self.described(
            model=model if isinstance(model, str) else None,
            window=self.window[0] if self.window else None,
            window_source=self.window[1] if self.window else None,
            trigger_tokens=self.trigger,
            settings=self.values(list(_NUMBERS)),
            behaviour=[when, kept, "AGENTS.md is loaded again afterwards."],
        )
