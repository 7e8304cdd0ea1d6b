"""The rules for Codex."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.codex.config import (
    DOC_BYTES,
    LIMIT,
    PROMPTS,
    SCOPE,
    UNKNOWN_MODEL_WINDOW,
    WINDOW,
    CodexConfig,
)
from compaction_audit.lint.document import dotted
from compaction_audit.lint.editing import Remove, Set
from compaction_audit.lint.hooks import json_beside, runs_after_compaction
from compaction_audit.lint.rule import Hit, rule

_RESTART_TOKENS = (16_000, 37_000)
"""The first request after a compaction, in public logs."""
_CRAMPED = 50_000


@rule("compaction-is-reset")
def compaction_is_reset(config: CodexConfig) -> Iterator[Hit]:
    """An experimental feature replaces compaction with a reset."""
    for key in config.resets:
        message = (
            f"With `{dotted(key)}` a compaction keeps no message of yours and writes no summary: the task and all "
            "rules are gone."
        )
        yield Hit("warning", key, message, "Set it to false.", (Set(key, False),))


@rule("threshold-ignored")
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


@rule("no-room-to-work")
def no_room_to_work(config: CodexConfig) -> Iterator[Hit]:
    """The trigger is so low that the agent compacts again right after a compaction."""
    if config.trigger is None or config.trigger > _CRAMPED or config.value(SCOPE) != "total":
        return
    message = (
        f"Codex compacts at {config.trigger:,} tokens. A session restarts at {_RESTART_TOKENS[0]:,} to "
        f"{_RESTART_TOKENS[1]:,} after a compaction, so it can compact again and again, and lose more each time."
    )
    if config.ceiling is not None and config.ceiling <= _CRAMPED:
        yield Hit("info", WINDOW, message, "Use a model with a larger window.")
    else:
        fix = f'Raise or remove the limit, or set `{SCOPE[0]} = "body_after_prefix"`.'
        yield Hit("warning", LIMIT, message, fix, (Remove(LIMIT),))


@rule("window-not-set")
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


@rule("compact-prompt-unused")
def compact_prompt_unused(config: CodexConfig) -> Iterator[Hit]:
    """A custom compaction prompt has no effect with OpenAI or Azure."""
    for key in PROMPTS:
        if config.is_remote and config.value(key):
            message = f"`{key[0]}` has no effect: this provider compacts on its own servers, with its own prompt."
            fix = "Remove it, and put standing rules in AGENTS.md, which is loaded again after a compaction."
            yield Hit("warning", key, message, fix, (Remove(key),))


@rule("compact-prompt-replaces-default")
def compact_prompt_replaces_default(config: CodexConfig) -> Iterator[Hit]:
    """A custom compaction prompt replaces one that asks for constraints and preferences."""
    for key in PROMPTS:
        if not config.is_remote and config.value(key):
            message = f"`{key[0]}` replaces the built-in prompt, which asks to keep constraints and preferences."
            yield Hit("info", key, message, "Check that yours asks for them too.")


@rule("instructions-cut-off")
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


@rule("no-reinjection-hook")
def no_reinjection_hook(config: CodexConfig) -> Iterator[Hit]:
    """No hook puts your rules back after a compaction."""
    if not any(
        map(runs_after_compaction, [config.document.root.value, *json_beside(config.target.folder, "hooks.json")])
    ):
        message = "No `SessionStart` hook here matches `compact`, so nothing puts back what a compaction loses."
        yield Hit("info", ("hooks", "SessionStart"), message, "Run `audit-compaction hook install codex`.")
