"""Claude Code's compaction settings and their lint rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from compaction_audit.agents.shared import guess
from compaction_audit.agents.shared.config import Config, Kind, Misread, Schema, Setting, Target, anything, exactly
from compaction_audit.agents.shared.document import Document, Key, Remove, Set, dotted
from compaction_audit.agents.shared.findings import Effective, Hit, rule
from compaction_audit.agents.shared.rules import json_beside, runs_after_compaction
from compaction_audit.agents.shared.values import as_dict
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import read_text
from compaction_audit.core.text_page import count

ENABLED = ("autoCompactEnabled",)
LEVEL = ("autoCompactWindow",)
NO_AUTO = ("env", "DISABLE_AUTO_COMPACT")
NO_COMPACT = ("env", "DISABLE_COMPACT")
LEVEL_VARIABLE = ("env", "CLAUDE_CODE_AUTO_COMPACT_WINDOW")
PERCENT = ("env", "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")
NO_MILLION = ("env", "CLAUDE_CODE_DISABLE_1M_CONTEXT")
ASSUMED_WINDOW = ("env", "CLAUDE_CODE_MAX_CONTEXT_TOKENS")
OUTPUT = ("env", "CLAUDE_CODE_MAX_OUTPUT_TOKENS")
CLEANUP = ("cleanupPeriodDays",)
IDLE = ("idleCompaction",)
PRECOMPUTE = ("precomputeCompactionEnabled",)
PER_MODEL = ("modelSettings",)

LOWEST_LEVEL = 100_000
STANDARD_WINDOW = 200_000

_NOT_TAKEN = "Claude Code does not take it as meant"
_DOCUMENTED = "the documentation of 2.1.239"

_RESTART_TOKENS = (27_000, 81_000)
"""The range of sizes of the first request after a compaction, in public logs."""
_LATEST_PERCENT = 89
"""178,000 of 200,000: no automatic compaction in public logs came later."""
_SHORT_RETENTION_DAYS = 30


def _read_digits(value: Any) -> int:
    if not isinstance(value, str | int) or not re.fullmatch(r"[0-9]{1,15}", str(value)):
        raise Misread(_NOT_TAKEN)
    return int(value)


def _read_whole(value: Any) -> int:
    # To JavaScript, 300000.0 is a whole number.
    if type(value) not in (int, float) or not abs(value) < 10**15 or value != int(value):
        raise Misread(_NOT_TAKEN)
    return int(value)


def _read_model_level(value: Any) -> int | str:
    return "auto" if value == "auto" else _read_whole(value)


def _guess_digits(value: Any) -> str | None:
    number = guess.whole_number(value)
    return str(number) if number and number > 0 else None


def _guess_percent(value: Any) -> str | None:
    share = guess.number(value)
    return str(round(share * 100)) if share and 0 < share < 1 else _guess_digits(value)


def _read_switch(value: Any) -> bool:
    if str(value).strip().lower() in ("1", "true", "yes", "on"):
        return True
    if value != "" and guess.flag(value) is not False:
        raise Misread(_NOT_TAKEN)
    return False


def _guess_switch(value: Any) -> str | None:
    return "1" if guess.flag(value) else None


_DIGITS = Kind("digits only", _read_digits, _guess_digits)
_SWITCH = Kind('"1" or "0"', _read_switch, _guess_switch)
_WHOLE = Kind("a whole number without quotes", _read_whole, guess.whole_number)
_MODEL_LEVEL = Kind('a whole number without quotes, or "auto"', _read_model_level, guess.whole_number)
_FLAG = exactly(bool, "true or false without quotes", _NOT_TAKEN, guess.flag)

_SETTINGS: dict[Key, Setting] = {
    ENABLED: Setting(_FLAG, True, ("autoCompact",)),
    IDLE: Setting(_FLAG, True),
    PRECOMPUTE: Setting(_FLAG),  # Its default depends on the user's plan.
    LEVEL: Setting(_WHOLE),
    CLEANUP: Setting(_WHOLE, 30),
    NO_AUTO: Setting(_SWITCH, False, ("CLAUDE_CODE_DISABLE_AUTO_COMPACT",)),
    NO_COMPACT: Setting(_SWITCH, False),
    LEVEL_VARIABLE: Setting(_DIGITS, None, ("CLAUDE_AUTO_COMPACT_WINDOW",)),
    PERCENT: Setting(
        Kind("digits only", _read_digits, _guess_percent), None, ("CLAUDE_CODE_AUTOCOMPACT_PCT_OVERRIDE",)
    ),
    NO_MILLION: Setting(_SWITCH, False),
    ASSUMED_WINDOW: Setting(_DIGITS),
    OUTPUT: Setting(_DIGITS),
}


class ClaudeCodeConfig(Config):
    """A settings.json as Claude Code reads it."""

    agent = "claude-code"
    title = "Claude Code"
    syntax = "json"
    schema = Schema(_SETTINGS | {("hooks", "SessionStart"): Setting(anything())})
    bad_section = _NOT_TAKEN

    def __init__(self, target: Target, document: Document, flaw: str | None = None) -> None:
        super().__init__(target, document, flaw)
        self.model_levels: list[Key] = [(*PER_MODEL, name, *LEVEL) for name in document.children(PER_MODEL)]
        """Where /autocompact saves each model's own window."""
        self.schema = Schema({**self.schema.settings, **dict.fromkeys(self.model_levels, Setting(_MODEL_LEVEL))})

    def intended_key(self, key: Key) -> Key | None:
        home = next((known for known in _SETTINGS if known[-1] == key[-1].removeprefix("env.")), None)
        return home if home != key and len(key) <= 2 else None

    def value(self, key: Key) -> Any:
        return self.reading(key).value

    @property
    def switched_off_by(self) -> list[Key]:
        """The keys that turn automatic compaction off."""
        switches: list[Key] = [key for key in (NO_COMPACT, NO_AUTO) if self.value(key)]
        return switches if self.value(ENABLED) else [*switches, ENABLED]

    @property
    def window(self) -> tuple[int, str] | None:
        """The window in tokens and where that figure comes from, if known."""
        for size, source in (
            (self.target.window, "--window"),
            (self.value(ASSUMED_WINDOW), ASSUMED_WINDOW[-1]),
            (STANDARD_WINDOW if self.value(NO_MILLION) else None, NO_MILLION[-1]),
        ):
            if size:
                return min(size, STANDARD_WINDOW) if self.value(NO_MILLION) else size, source
        return None

    @property
    def saved_levels(self) -> list[Key]:
        """The settings that give a compaction window, a model's own first. One that is too low is ignored."""
        values = {key: self.value(key) for key in (*self.model_levels, LEVEL)}
        return [key for key, value in values.items() if value == "auto" or (value or 0) >= LOWEST_LEVEL]

    @property
    def level_key(self) -> Key | None:
        """The key that sets the compaction window: the variable, else the model's own, else the one for all."""
        if self.value(LEVEL_VARIABLE) is not None:
            return LEVEL_VARIABLE
        key = next((key for key in self.saved_levels if key == LEVEL or self._is_the_model(key[1])), None)
        return None if key is None or self.value(key) == "auto" else key

    def _is_the_model(self, name: str) -> bool:
        """Whether `model` is this one, in its dated, `[1m]` or a cloud's spelling."""
        return re.search(rf"{re.escape(name)}(?!-\d\d?\b|\w)", str(self.document.value("model"))) is not None

    @property
    def base(self) -> int | None:
        """The number of tokens that the percentage is a share of."""
        sizes = [self.window[0]] if self.window else []
        if self.level_key:
            sizes.append(max(self.value(self.level_key), LOWEST_LEVEL))
        return min(sizes, default=None)

    @property
    def percent(self) -> int | None:
        value = self.value(PERCENT)
        return int(value) if value and value <= 100 else None

    @property
    def latest_trigger(self) -> int | None:
        """An upper bound on the trigger in tokens: Claude Code keeps a margin that is not documented."""
        if self.switched_off_by or self.base is None or not (self.level_key or self.percent):
            return None
        return self.base * (self.percent or 100) // 100

    def effective(self) -> Effective:
        if self.switched_off_by:
            when = "Claude Code never compacts by itself."
        elif self.latest_trigger:
            when = f"Claude Code compacts at {self.latest_trigger:,} tokens at the latest."
        elif self.percent:
            when = f"Claude Code compacts at {self.percent}% of the window at the latest. Give --window to see tokens."
        else:
            when = "Claude Code compacts when the window is nearly full: at 155,000 to 178,000 tokens on 200K."
        return self.described(
            enabled=not self.switched_off_by,
            window=self.window[0] if self.window else None,
            window_source=self.window[1] if self.window else None,
            threshold=self.percent / 100 if self.percent else None,
            trigger_tokens=self.latest_trigger,
            settings=self.values([*_SETTINGS, *self.model_levels]),
            behaviour=[
                when,
                *([] if self.switched_off_by else self._further_timing()),
                "Afterwards it reads the root CLAUDE.md (without one, AGENTS.md) and its memory again. Nested "
                "CLAUDE.md files and path-scoped rules are gone until it reads a matching file, and your messages "
                "survive only through the summary.",
                "Other settings files and the shell's environment can override this file.",
            ],
        )

    def _further_timing(self) -> Iterator[str]:
        for key in self.saved_levels if self.level_key != LEVEL_VARIABLE else ():
            if key not in (LEVEL, self.level_key):
                size = "the one tuned for it" if self.value(key) == "auto" else f"{self.value(key):,} tokens"
                yield f"With {key[1]}, the compaction window is {size}."
        if self.value(IDLE):
            yield f"It may also compact a long session that is idle or resumed, unless `{IDLE[0]}` is false."


@rule("compaction-disabled", checked_against=_DOCUMENTED)
def compaction_disabled(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """Automatic compaction is off."""
    for key in config.switched_off_by:
        manual = "/compact is off too" if key == NO_COMPACT else "/compact still works"
        message = f"`{key[-1]}` turns automatic compaction off: a full window stops the session. {manual}."
        if key == ENABLED:
            yield Hit("warning", key, message, "Set it to true.", (Set(key, True),))
        else:
            yield Hit("warning", key, message, 'Remove it, or set it to "0".', (Set(key, "0"),))


@rule("threshold-out-of-range", checked_against=f"2.1.358, and for variables {_DOCUMENTED}")
def threshold_out_of_range(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """A threshold is outside the range that the agent takes."""
    for key in (LEVEL, *config.model_levels, LEVEL_VARIABLE):
        value = config.value(key)
        if isinstance(value, int) and value < LOWEST_LEVEL:
            message = f"`{key[-1]}` takes at least {LOWEST_LEVEL:,} tokens, so {value:,} is not what applies."
            edit = Set(key, str(LOWEST_LEVEL) if key == LEVEL_VARIABLE else LOWEST_LEVEL)
            yield Hit("warning", key, message, f"Write {LOWEST_LEVEL} or more.", (edit,))
    if config.value(PERCENT) is not None and config.percent is None:
        message = f"`{PERCENT[-1]}` takes 1 to 100, so {config.value(PERCENT):,} has no effect."
        yield Hit("warning", PERCENT, message, "Write a percentage, or remove it.", (Remove(PERCENT),))


@rule("threshold-ignored", checked_against=f"2.1.358, and for variables {_DOCUMENTED}")
def threshold_ignored(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """A threshold is overruled, and has no effect."""
    for key in (LEVEL, *config.model_levels) if config.level_key == LEVEL_VARIABLE else ():
        if config.value(key) not in (None, config.value(LEVEL_VARIABLE)):
            message = f"`{LEVEL_VARIABLE[-1]}` in `env` overrides `{dotted(key)}`, and /autocompact with it."
            yield Hit("warning", key, message, "Keep one of the two.", (Remove(key),))
    if config.value(LEVEL) and config.level_key in config.model_levels:
        message = f"For this model, `{dotted(config.level_key)}` replaces `{LEVEL[-1]}`."
        yield Hit("info", LEVEL, message, "Keep it only if you also use other models.")
    if config.level_key and config.window and config.value(config.level_key) > config.window[0]:
        message = f"The window of {config.window[0]:,} tokens caps `{config.level_key[-1]}`."
        yield Hit("info", config.level_key, message, "Keep it only if you also use a model with a larger window.")
    if config.percent and config.percent > _LATEST_PERCENT and (config.base or 0) <= STANDARD_WINDOW:
        message = (
            f"`{PERCENT[-1]}` can only make compaction earlier. On a 200K window Claude Code compacts before "
            f"{config.percent}% anyway, so there it has no effect."
        )
        yield Hit("info", PERCENT, message, "Remove it, unless you use a larger window.")


@rule("no-room-to-work", checked_against=_DOCUMENTED)
def no_room_to_work(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """The trigger is so low that the agent compacts again right after a compaction."""
    base = config.base or STANDARD_WINDOW
    if config.switched_off_by or not config.percent or base * config.percent // 100 > _RESTART_TOKENS[1]:
        return
    enough = -(-LOWEST_LEVEL * 100 // base)
    yield Hit(
        "warning" if config.base else "info",
        PERCENT,
        f"{'' if config.base else 'If the window is 200K, '}{config.percent}% is {base * config.percent // 100:,} "
        f"tokens. A session restarts at {_RESTART_TOKENS[0]:,} to {_RESTART_TOKENS[1]:,} after a compaction, so it can "
        "compact again and again, and lose more each time.",
        f"Raise it to {enough} or more." if enough <= _LATEST_PERCENT else "Remove it.",
        (Set(PERCENT, str(enough)) if enough <= _LATEST_PERCENT else Remove(PERCENT),),
    )


@rule("output-reserve", checked_against=_DOCUMENTED)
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
        message += " A `PreCompact` hook can only steer the summary, and a `PostCompact` hook adds nothing."
    yield Hit("info", ("hooks", "SessionStart"), message, "Run `audit-compaction setup claude-code`.")


@rule("no-compact-instructions")
def no_compact_instructions(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """Neither the instruction file nor a hook tells the summariser what to keep."""
    folder = config.target.folder
    if folder is None or config.target.file.name == "settings.local.json":
        return
    hooks = (as_dict(as_dict(one).get("hooks")) for one in json_beside(folder, "settings.json", "settings.local.json"))
    if any(events.get("PreCompact") for events in hooks):
        return
    # AGENTS.md is loaded only where there is no CLAUDE.md.
    name = "CLAUDE.md" if _instruction_texts(folder, "CLAUDE.md") else "AGENTS.md"
    texts = _instruction_texts(folder, name)
    if texts and not any(re.search(r"(?i)compact(?:ion)? instructions", text) for text in texts):
        yield Hit(
            "info",
            (name,),
            f'{name} has no "Compact instructions" section, and no `PreCompact` hook here steers the summary.',
            "Add one that asks to keep your rules and decisions word for word.",
        )


def _instruction_texts(folder: Path, name: str) -> list[str]:
    texts = []
    for path in (folder / name, folder.absolute().parent / name):
        with suppress(InputError):
            texts.append(read_text(path))
    return texts


@rule("short-log-retention", checked_against=_DOCUMENTED)
def short_log_retention(config: ClaudeCodeConfig) -> Iterator[Hit]:
    """Logs are deleted before they can be audited."""
    if (days := config.value(CLEANUP)) < _SHORT_RETENTION_DAYS:
        message = f"Session logs are deleted after {count(days, 'day')}, and with them all that was compacted away."
        yield Hit("info", CLEANUP, message, "Raise it, or audit before then.")
