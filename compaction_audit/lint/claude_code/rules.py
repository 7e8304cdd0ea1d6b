"""The rules for Claude Code."""

from __future__ import annotations

import re
from collections.abc import Iterator

from compaction_audit.errors import InputError
from compaction_audit.files import read_text
from compaction_audit.lint.claude_code.config import (
    CLEANUP,
    ENABLED,
    LEVEL,
    LEVEL_VARIABLE,
    LEVELS,
    NO_COMPACT,
    OUTPUT,
    PERCENT,
    STANDARD_WINDOW,
    ClaudeCodeConfig,
)
from compaction_audit.lint.editing import Remove, Set
from compaction_audit.lint.hooks import json_beside, runs_after_compaction
from compaction_audit.lint.rule import Hit, count, rule

_RESTART_TOKENS = (27_000, 81_000)
"""The first request after a compaction, in public logs."""
_LATEST_PERCENT = 89
"""178,000 of 200,000: no automatic compaction in public logs came later."""
_SHORT_RETENTION_DAYS = 30


@rule("compaction-disabled")
def compaction_disabled(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """Automatic compaction is off."""
    for key in config.switched_off_by:
        manual = "/compact is off too" if key == NO_COMPACT else "/compact still works"
        message = f"`{key[-1]}` turns automatic compaction off: a full window stops the session. {manual}."
        if key == ENABLED:
            yield Hit("warning", key, message, "Set it to true.", (Set(key, True),))
        else:
            yield Hit("warning", key, message, 'Remove it, or set it to "0".', (Set(key, "0"),))


@rule("threshold-out-of-range")
def threshold_out_of_range(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """A threshold is outside the range that the agent takes."""
    for key in (LEVEL, LEVEL_VARIABLE):
        value = config.value(key)
        if value is not None and not LEVELS[0] <= value <= LEVELS[1]:
            nearest = min(max(value, LEVELS[0]), LEVELS[1])
            message = f"`{key[-1]}` takes {LEVELS[0]:,} to {LEVELS[1]:,} tokens, so {value:,} is not what applies."
            edit = Set(key, nearest if key == LEVEL else str(nearest))
            yield Hit("warning", key, message, f"Write {nearest}, or another value in that range.", (edit,))
    if config.value(PERCENT) is not None and config.percent is None:
        message = f"`{PERCENT[-1]}` takes 1 to 100, so {config.value(PERCENT):,} has no effect."
        yield Hit("warning", PERCENT, message, "Write a percentage, or remove it.", (Remove(PERCENT),))


@rule("threshold-ignored")
def threshold_ignored(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """A threshold is overruled, and has no effect."""
    if config.level_key == LEVEL_VARIABLE and config.value(LEVEL) not in (None, config.value(LEVEL_VARIABLE)):
        message = f"`{LEVEL_VARIABLE[-1]}` in `env` overrides `{LEVEL[-1]}`, and /autocompact with it."
        yield Hit("warning", LEVEL, message, "Keep one of the two.", (Remove(LEVEL),))
    if config.level_key and config.window and config.value(config.level_key) > config.window[0]:
        message = f"The window of {config.window[0]:,} tokens caps `{config.level_key[-1]}`."
        yield Hit("info", config.level_key, message, "Keep it only if you also use a model with a larger window.")
    if config.percent and config.percent > _LATEST_PERCENT and (config.base or 0) <= STANDARD_WINDOW:
        message = (
            f"`{PERCENT[-1]}` can only make compaction earlier. On a 200K window Claude Code compacts before "
            f"{config.percent}% anyway, so there it has no effect."
        )
        yield Hit("info", PERCENT, message, "Remove it, unless you use a larger window.")


@rule("no-room-to-work")
def no_room_to_work(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """The trigger is so low that the agent compacts again right after a compaction."""
    base = config.base or STANDARD_WINDOW
    if config.switched_off_by or not config.percent or base * config.percent // 100 > _RESTART_TOKENS[1]:
        return
    enough = -(-LEVELS[0] * 100 // base)
    yield Hit(
        "warning" if config.base else "info",
        PERCENT,
        f"{'' if config.base else 'If the window is 200K, '}{config.percent}% is {base * config.percent // 100:,} "
        f"tokens. A session restarts at {_RESTART_TOKENS[0]:,} to {_RESTART_TOKENS[1]:,} after a compaction, so it can "
        "compact again and again, and lose more each time.",
        f"Raise it to {enough} or more." if enough <= _LATEST_PERCENT else "Remove it.",
        (Set(PERCENT, str(enough)) if enough <= _LATEST_PERCENT else Remove(PERCENT),),
    )


@rule("output-reserve")
def output_reserve(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """Room that is reserved for the reply brings compaction forward."""
    if config.value(OUTPUT) and not config.switched_off_by:
        message = f"`{OUTPUT[-1]}` reserves {config.value(OUTPUT):,} tokens. The higher it is, the sooner it compacts."
        yield Hit("info", OUTPUT, message, "Keep it no higher than your longest reply needs.")


@rule("no-reinjection-hook")
def no_reinjection_hook(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """No hook puts your rules back after a compaction."""
    others = json_beside(config.target.folder, "settings.json", "settings.local.json")
    is_repeat = config.target.file.name == "settings.local.json" and len(others) > 1
    if is_repeat or any(map(runs_after_compaction, [config.document.root.value, *others])):
        return
    message = "No `SessionStart` hook here matches `compact`, so nothing puts back what a summary loses."
    if config.document.get(("hooks", "PreCompact")) or config.document.get(("hooks", "PostCompact")):
        message += " `PreCompact` and `PostCompact` hooks cannot add context."
    yield Hit("info", ("hooks", "SessionStart"), message, "Run `audit-compaction hook install claude-code`.")


@rule("no-compact-instructions")
def no_compact_instructions(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """CLAUDE.md does not tell the summariser what to keep."""
    folder = config.target.folder
    if folder is None or config.target.file.name == "settings.local.json":
        return
    texts = []
    for path in (folder / "CLAUDE.md", folder.absolute().parent / "CLAUDE.md"):
        try:
            texts.append(read_text(path))
        except InputError:
            continue
    if texts and not any(re.search(r"(?i)compact(?:ion)? instructions", text) for text in texts):
        yield Hit(
            "info",
            ("CLAUDE.md",),
            'CLAUDE.md has no "Compact instructions" section, so nothing steers the summary.',
            "Add one that asks to keep your rules and decisions word for word.",
        )


@rule("short-log-retention")
def short_log_retention(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """Logs are deleted before they can be audited."""
    if (days := config.value(CLEANUP)) < _SHORT_RETENTION_DAYS:
        message = f"Session logs are deleted after {count(days, 'day')}, and with them all that was compacted away."
        yield Hit("info", CLEANUP, message, "Raise it, or audit before then.")
