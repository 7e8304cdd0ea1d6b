"""Codex's compaction settings and their lint rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from compaction_audit.agents.shared import guess
from compaction_audit.agents.shared.config import Config, Kind, Misread, Schema, Setting, anything, exactly, one_of
from compaction_audit.agents.shared.document import Key, Remove, Set, dotted
from compaction_audit.agents.shared.findings import Effective, Hit, rule
from compaction_audit.agents.shared.rules import json_beside, runs_after_compaction

LIMIT = ("model_auto_compact_token_limit",)
SCOPE = ("model_auto_compact_token_limit_scope",)
AFTER_TURN = ("model_post_turn_compact_threshold_percent",)
WINDOW = ("model_context_window",)
PROMPTS = (("compact_prompt",), ("experimental_compact_prompt_file",))
RESETS = (("features", "token_budget"), ("features", "context_management"))
DOC_BYTES = ("project_doc_max_bytes",)

UNKNOWN_MODEL_WINDOW = 272_000

_REFUSED = "Codex refuses to load the file"
_SOURCE = "the source of June 2026"
_USABLE_PERCENT = 95

_WHOLE = exactly(int, "a whole number without quotes", _REFUSED, guess.whole_number)


_RESTART_TOKENS = (16_000, 37_000)
"""The range of sizes of the first request after a compaction, in public logs."""
_TOO_LOW_TRIGGER = 50_000


def _read_feature(value: Any) -> bool:
    """Read a feature's switch, which is a boolean or a table with `enabled`."""
    switch = value.get("enabled", False) if isinstance(value, dict) else value
    if not isinstance(switch, bool):
        raise Misread(_REFUSED)
    return switch


_NUMBERS: dict[Key, Setting] = {
    LIMIT: Setting(_WHOLE, None, ("auto_compact_token_limit", "model_auto_compact_limit")),
    SCOPE: Setting(one_of("total", "body_after_prefix", consequence=_REFUSED), "total"),
    WINDOW: Setting(_WHOLE, None, ("context_window", "model_context_length")),
    AFTER_TURN: Setting(_WHOLE, 0),
    DOC_BYTES: Setting(_WHOLE, 32 * 1024),
    **{key: Setting(Kind("true or false without quotes", _read_feature, guess.flag), False) for key in RESETS},
}
_SETTINGS = _NUMBERS | {key: Setting(exactly(str, "text in quotes", _REFUSED)) for key in PROMPTS}


class CodexConfig(Config):
    """A config.toml as Codex reads it."""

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

    @property
    def is_remote(self) -> bool:
        """Whether the provider compacts on its own servers, as OpenAI and Azure do."""
        provider = str(self.document.value("model_provider") or "openai")
        names = (provider, self.document.value("model_providers", provider, "name"))
        url = str(self.document.value("model_providers", provider, "base_url"))
        return any(str(name).lower() in ("openai", "azure") for name in names) or ".azure." in url

    @property
    def resets(self) -> list[Key]:
        """The switches that turn compaction into a reset."""
        keys = [(*key, "enabled") if isinstance(self.document.value(*key), dict) else key for key in RESETS]
        return [key for key in keys if self.document.value(*key) is True]

    @property
    def window(self) -> tuple[int, str] | None:
        """The window that Codex assumes, and its source. For a custom model it need not be the real one."""
        if (self.value(WINDOW) or 0) > 0:
            return self.value(WINDOW), WINDOW[0]
        if not self.is_remote:
            return UNKNOWN_MODEL_WINDOW, "Codex's default for a model that it does not know"
        return (self.target.window, "--window") if self.target.window else None

    @property
    def ceiling(self) -> int | None:
        """The highest trigger that Codex allows: 90% of the window."""
        return self.window[0] * 9 // 10 if self.window else None

    @property
    def trigger(self) -> int | None:
        return min((size for size in (self.value(LIMIT), self.ceiling) if size is not None), default=None)

    @property
    def after_turn(self) -> int | None:
        """The size in tokens from which Codex compacts after its final reply. 272K stands in for an unknown window."""
        percent, window = self.value(AFTER_TURN), self.window[0] if self.window else UNKNOWN_MODEL_WINDOW
        return window * _USABLE_PERCENT // 100 * percent // 100 if 0 < percent <= 100 else None

    def effective(self) -> Effective:
        model = self.document.value("model")
        if self.trigger is None:
            when = "Codex compacts at 90% of the model's window: at 244,800 tokens on 272K, which most have."
        else:
            counted = "" if self.value(SCOPE) == "total" else ", counted from the last compaction"
            when = f"Codex compacts at {self.trigger:,} tokens{counted}."
        if self.after_turn:
            assumed = "" if self.window else " on 272K"
            when += f" After a final reply it compacts from {self.after_turn:,} tokens{assumed}."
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


@rule("legacy-profile")
def legacy_profile(config: CodexConfig) -> Iterator[Hit]:
    """A profile is kept in config.toml, where Codex does not take it."""
    fix = "Move the profile's settings to `NAME.config.toml` beside this file, and run `codex --profile NAME`."
    if config.document.get(("profile",)):
        yield Hit("error", ("profile",), f"`profile` is not supported: {_REFUSED}.", f"Remove it. {fix}")
    elif config.document.children(("profiles",)):
        message = "The settings under `profiles` have no effect, and `--profile` refuses a name that stands there."
        yield Hit("info", ("profiles",), message, fix)


@rule("threshold-out-of-range")
def threshold_out_of_range(config: CodexConfig) -> Iterator[Hit]:
    """A threshold is outside the range that the agent takes."""
    if not 0 <= config.value(AFTER_TURN) <= 100:
        message = f"`{AFTER_TURN[0]}` takes 0 to 100: {_REFUSED}."
        yield Hit("error", AFTER_TURN, message, "Write a percentage, or remove it.", (Remove(AFTER_TURN),))


@rule("compaction-is-reset", checked_against=_SOURCE)
def compaction_is_reset(config: CodexConfig) -> Iterator[Hit]:
    """An experimental feature replaces compaction with a reset."""
    for key in config.resets:
        message = (
            f"With `{dotted(key)}` a compaction keeps no message of yours and writes no summary: the task and all "
            "rules are gone."
        )
        yield Hit("warning", key, message, "Set it to false.", (Set(key, False),))


@rule("threshold-ignored", checked_against=_SOURCE)
def threshold_ignored(config: CodexConfig) -> Iterator[Hit]:
    """A threshold is overruled, and has no effect."""
    limit, ceiling = config.value(LIMIT), config.ceiling or UNKNOWN_MODEL_WINDOW * 9 // 10
    if limit is None or limit <= ceiling or config.value(SCOPE) != "total":
        return
    condition = "" if config.ceiling else f"If the window is {UNKNOWN_MODEL_WINDOW:,} tokens, "
    yield Hit(
        "warning" if config.ceiling else "info",
        LIMIT,
        f"{condition}Codex lowers the limit of {limit:,} to {ceiling:,}, which is 90% of the window.",
        f"Write {ceiling} or less.",
        (Set(LIMIT, ceiling),),
    )


@rule("no-room-to-work", checked_against=_SOURCE)
def no_room_to_work(config: CodexConfig) -> Iterator[Hit]:
    """The trigger is so low that the agent compacts again right after a compaction."""
    if config.after_turn is not None and config.after_turn <= _RESTART_TOKENS[1]:
        message = (
            f"{'' if config.window else 'If the window is 272K, '}{config.value(AFTER_TURN)}% is {config.after_turn:,} "
            f"tokens. A session restarts at up to {_RESTART_TOKENS[1]:,}, so Codex can compact after every turn."
        )
        yield Hit(
            "warning" if config.window else "info", AFTER_TURN, message, "Raise or remove it.", (Remove(AFTER_TURN),)
        )
    if config.trigger is None or config.trigger > _TOO_LOW_TRIGGER or config.value(SCOPE) != "total":
        return
    message = (
        f"Codex compacts at {config.trigger:,} tokens. A session restarts at {_RESTART_TOKENS[0]:,} to "
        f"{_RESTART_TOKENS[1]:,} after a compaction, so it can compact again and again, and lose more each time."
    )
    if config.ceiling is not None and config.ceiling <= _TOO_LOW_TRIGGER:
        yield Hit("info", WINDOW, message, "Use a model with a larger window.")
    else:
        fix = f'Raise or remove the limit, or set `{SCOPE[0]} = "body_after_prefix"`.'
        yield Hit("warning", LIMIT, message, fix, (Remove(LIMIT),))


@rule("window-not-set", checked_against=_SOURCE)
def window_not_set(config: CodexConfig) -> Iterator[Hit]:
    """Codex assumes a window of 272,000 tokens for a model that it does not know."""
    real, trigger = config.target.window, config.trigger or 0
    if config.is_remote or config.value(WINDOW) is not None or (real and real > trigger):
        return
    assumed = f"For a model that it does not know, Codex assumes {UNKNOWN_MODEL_WINDOW:,} tokens"
    if real:
        message = f"{assumed}. It would compact at {trigger:,}, but the real window overflows at {real:,}."
        yield Hit("warning", WINDOW, message, f"Set `{WINDOW[0]} = {real}`.", (Set(WINDOW, real),))
    else:
        message = f"{assumed}. If the real window is under {trigger:,}, it overflows before compaction fires."
        yield Hit("info", WINDOW, message, f"Set `{WINDOW[0]}` to the model's window.")


@rule("compact-prompt-unused", checked_against=_SOURCE)
def compact_prompt_unused(config: CodexConfig) -> Iterator[Hit]:
    """A custom compaction prompt has no effect with OpenAI or Azure."""
    for key in PROMPTS:
        if config.is_remote and config.value(key):
            message = f"`{key[0]}` has no effect: this provider compacts on its own servers, with its own prompt."
            fix = "Remove it, and put standing rules in AGENTS.md, which is loaded again after a compaction."
            yield Hit("warning", key, message, fix, (Remove(key),))


@rule("compact-prompt-replaces-default", checked_against=_SOURCE)
def compact_prompt_replaces_default(config: CodexConfig) -> Iterator[Hit]:
    """A custom compaction prompt replaces one that asks for constraints and preferences."""
    for key in PROMPTS:
        if not config.is_remote and config.value(key):
            message = f"`{key[0]}` replaces the built-in prompt, which asks to keep constraints and preferences."
            yield Hit("info", key, message, "Check that yours asks for them too.")


@rule("instructions-cut-off", checked_against=_SOURCE)
def instructions_cut_off(config: CodexConfig) -> Iterator[Hit]:
    """Part of AGENTS.md lies past the size that Codex loads."""
    cap, folder = config.value(DOC_BYTES), config.target.folder
    paths = [folder / "AGENTS.md", folder.absolute().parent / "AGENTS.md"] if folder else []
    size = max((path.stat().st_size for path in paths if path.is_file()), default=0)
    if size > cap:
        enough = (size // 16384 + 1) * 16384
        message = (
            f"AGENTS.md has {size:,} bytes, and Codex loads {cap:,}. Rules past that point are never in the context."
        )
        fix = f"Shorten the file, or set `{DOC_BYTES[0]} = {enough}`."
        yield Hit("warning", DOC_BYTES, message, fix, (Set(DOC_BYTES, enough),))
    elif not size and cap < config.schema.settings[DOC_BYTES].default:
        message = f"Codex loads only the first {cap:,} bytes of AGENTS.md, the file that outlasts a compaction."
        yield Hit("info", DOC_BYTES, message, "Check that your rules fit, or remove the key.")


@rule("no-reinjection-hook", checked_against=_SOURCE)
def no_reinjection_hook(config: CodexConfig) -> Iterator[Hit]:
    """No hook puts your rules back after a compaction."""
    if not any(
        map(runs_after_compaction, [config.document.root.value, *json_beside(config.target.folder, "hooks.json")])
    ):
        message = "No `SessionStart` hook here matches `compact`, so nothing puts back what a compaction loses."
        yield Hit("info", ("hooks", "SessionStart"), message, "Run `audit-compaction setup codex`.")
