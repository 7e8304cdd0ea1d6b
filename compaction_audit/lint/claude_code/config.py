"""The adapter for Claude Code. Its facts come from the documentation of 2.1.239."""

from __future__ import annotations

import re
from typing import Any

from compaction_audit.lint import guess
from compaction_audit.lint.config import Config
from compaction_audit.lint.document import Key
from compaction_audit.lint.findings import Effective
from compaction_audit.lint.settings import Kind, Misread, Schema, Setting, anything, exactly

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

LEVELS = (100_000, 1_000_000)
STANDARD_WINDOW = 200_000

_NOT_TAKEN = "Claude Code does not take it as meant"


def _read_digits(value: Any) -> int:
    if not isinstance(value, str | int) or not re.fullmatch(r"[0-9]{1,15}", str(value)):
        raise Misread(_NOT_TAKEN)
    return int(value)


def _read_whole(value: Any) -> int:
    # To JavaScript, 300000.0 is a whole number.
    if type(value) not in (int, float) or not abs(value) < 10**15 or value != int(value):
        raise Misread(_NOT_TAKEN)
    return int(value)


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

_SETTINGS: dict[Key, Setting] = {
    ENABLED: Setting(exactly(bool, "true or false without quotes", _NOT_TAKEN, guess.flag), True, ("autoCompact",)),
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
    agent = "claude-code"
    title = "Claude Code"
    syntax = "json"
    schema = Schema(_SETTINGS | {("hooks", "SessionStart"): Setting(anything())})
    bad_section = _NOT_TAKEN

    def intended_key(self, key: Key) -> Key | None:
        home = next((known for known in _SETTINGS if known[-1] == key[-1].removeprefix("env.")), None)
        return home if home != key and len(key) <= 2 else None

    def value(self, key: Key) -> Any:
        return self.reading(key).value

    @property
    def switched_off_by(self) -> list[Key]:
        switches: list[Key] = [key for key in (NO_COMPACT, NO_AUTO) if self.value(key)]
        return switches if self.value(ENABLED) else [*switches, ENABLED]

    @property
    def window(self) -> tuple[int, str] | None:
        for size, source in (
            (self.target.window, "--window"),
            (self.value(ASSUMED_WINDOW), ASSUMED_WINDOW[-1]),
            (STANDARD_WINDOW if self.value(NO_MILLION) else None, NO_MILLION[-1]),
        ):
            if size:
                return min(size, STANDARD_WINDOW) if self.value(NO_MILLION) else size, source
        return None

    @property
    def level_key(self) -> Key | None:
        return next((key for key in (LEVEL_VARIABLE, LEVEL) if self.value(key) is not None), None)

    @property
    def base(self) -> int | None:
        """What the percentage is a share of."""
        sizes = [self.window[0]] if self.window else []
        if self.level_key:
            sizes.append(min(max(self.value(self.level_key), LEVELS[0]), LEVELS[1]))
        return min(sizes, default=None)

    @property
    def percent(self) -> int | None:
        value = self.value(PERCENT)
        return int(value) if value and value <= 100 else None

    @property
    def latest_trigger(self) -> int | None:
        """Claude Code keeps a margin that is not documented, so this is an upper bound."""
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
            settings=self.values(list(_SETTINGS)),
            behaviour=[
                when,
                "Afterwards it reads the root CLAUDE.md and its memory again. Nested CLAUDE.md files and path-scoped "
                "rules are gone until it reads a matching file, and your messages survive only through the summary.",
                "Other settings files and the shell's environment can override this file.",
            ],
        )
