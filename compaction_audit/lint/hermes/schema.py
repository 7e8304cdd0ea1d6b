"""Hermes's compaction settings, their defaults, and how 0.19.0 converts each."""

from __future__ import annotations

import math
from typing import Any

from compaction_audit.lint import guess
from compaction_audit.lint.document import Key
from compaction_audit.lint.settings import Kind, Misread, Schema, Setting, anything, exactly, one_of

_CRASH = "Hermes fails on it when a session starts"
_IGNORED = "Hermes ignores it"
_UNUSABLE = "Hermes cannot use it"
_AS_ONE_OR_ZERO = "Hermes takes true for 1 and false for 0"


def _share(consequence: str) -> Kind:
    def read(value: Any) -> float:
        if isinstance(value, bool):
            raise Misread(_AS_ONE_OR_ZERO, float(value))
        try:
            share = float(value)
        except (TypeError, ValueError, OverflowError):
            raise Misread(consequence) from None
        if not math.isfinite(share * 1e15):
            raise Misread(consequence)
        return share

    return Kind("a number such as 0.75", read, guess.number)


def _whole(consequence: str) -> Kind:
    def read(value: Any) -> int:
        if isinstance(value, bool):
            raise Misread(_AS_ONE_OR_ZERO)
        try:
            number = int(value)
        except (TypeError, ValueError, OverflowError):
            raise Misread(consequence) from None
        if abs(number) > 10**15:
            raise Misread(_UNUSABLE)
        return number

    return Kind("a whole number in plain digits", read, guess.whole_number)


def _flag(*also_true: str) -> Kind:
    def read(value: Any) -> bool:
        text = str(value).lower()
        if text in ("true", "1", "yes", *also_true):
            return True
        if guess.flag(value) is not False:
            raise Misread("Hermes reads it as false", False)
        return False

    return Kind("true or false", read, guess.flag)


def _read_in_place(value: Any) -> bool:
    if isinstance(value, int | float):
        return bool(value)
    return bool(_flag("on").read(value.strip() if isinstance(value, str) else value))


def _read_thresholds(value: Any) -> dict[str, float]:
    if not isinstance(value, dict):
        raise Misread(_UNUSABLE)
    usable = {}
    for name, share in value.items():
        try:
            usable[str(name)] = _share(_UNUSABLE).read(share)
        except Misread:
            continue
    if len(usable) < len(value):
        raise Misread("Hermes cannot use the entries that are no numbers", usable)
    return usable


def _guess_thresholds(value: Any) -> dict[str, float] | None:
    if not isinstance(value, dict):
        return None
    return {str(name): share for name, text in value.items() if (share := guess.number(text)) is not None}


def _read_app_server(value: Any) -> str:
    # YAML reads a bare `off` as false, which Hermes takes for no value.
    if str(value).lower() not in ("native", "hermes", "off"):
        raise Misread("Hermes uses `native`")
    return str(value).lower()


def _guess_app_server(value: Any) -> str | None:
    return "off" if value is False else guess.near_miss(guess.bare(value), ("native", "hermes", "off"))


_FLAG = _flag()
_TEXT = exactly(str, "text", _UNUSABLE)
_LIMIT = exactly(int, "a whole number without quotes", "the memory tool fails on it", guess.whole_number)
_WINDOW_ALIASES = ("context_window", "context_size", "max_context", "max_context_tokens")

RELEASED: dict[str, Setting] = {
    "enabled": Setting(_FLAG, True),
    "threshold": Setting(_share(_CRASH), 0.5, ("threshold_percent", "threshold_ratio")),
    "target_ratio": Setting(_share(_CRASH), 0.2, ("summary_target_ratio",)),
    "protect_first_n": Setting(_whole(_CRASH), 3),
    "protect_last_n": Setting(_whole(_CRASH), 20),
    "in_place": Setting(Kind("true or false", _read_in_place, guess.flag), True),
    "abort_on_summary_failure": Setting(_FLAG, False, ("abort_on_failure", "abort_on_summary_error")),
    "hygiene_hard_message_limit": Setting(_whole(_IGNORED), 5000),
    "codex_gpt55_autoraise": Setting(_FLAG, True),
    "codex_gpt55_autoraise_notice": Setting(_FLAG, True),
    "codex_app_server_auto": Setting(Kind('native, hermes or "off"', _read_app_server, _guess_app_server), "native"),
}

LATER: dict[str, Setting] = {
    "threshold_tokens": Setting(_whole(_UNUSABLE)),
    "model_thresholds": Setting(Kind("a mapping of model names to numbers", _read_thresholds, _guess_thresholds), {}),
    "tail_mode": Setting(one_of("lean", "legacy", consequence=_UNUSABLE), "lean"),
    "min_tail_user_messages": Setting(_whole(_UNUSABLE), 1),
    "micro_compact": Setting(_FLAG, False, ("micro_compaction",)),
    "micro_compact_every_n_turns": Setting(_whole(_UNUSABLE), 1),
    "micro_compact_defrag_threshold_tokens": Setting(_whole(_UNUSABLE), 2000),
    "proactive_prune_tokens": Setting(_whole(_UNUSABLE), 0),
    "proactive_prune_min_result_chars": Setting(_whole(_UNUSABLE), 8000),
    "proactive_prune_min_reclaim_tokens": Setting(_whole(_UNUSABLE), 4096),
    "idle_compact_after_seconds": Setting(_whole(_UNUSABLE), 0),
    "max_attempts": Setting(_whole(_UNUSABLE), 3),
    "checkpoint_required": Setting(_FLAG, False),
    "prepare_ahead": Setting(_FLAG, False),
}

LATER_BY_NAME = (
    "progress_notices",
    "hygiene_timeout_seconds",
    "hygiene_total_ceiling_seconds",
    "hygiene_failure_cooldown_seconds",
    "hygiene_max_turn_hold_seconds",
    "context_timeout_seconds",
    "context_total_ceiling_seconds",
    "codex_responses_native",
    "codex_responses_compact_threshold",
)
"""Valid in later builds. Their types and defaults are not known here."""

_OTHER: dict[Key, Setting] = {
    ("model", "context_length"): Setting(_whole("Hermes ignores it and looks the window up"), None, _WINDOW_ALIASES),
    ("model", "max_tokens"): Setting(_whole(_IGNORED)),
    ("auxiliary", "compression", "model"): Setting(_TEXT, ""),
    ("auxiliary", "compression", "provider"): Setting(anything()),
    ("auxiliary", "compression", "context_length"): Setting(_whole(_IGNORED), None, _WINDOW_ALIASES),
    ("context", "engine"): Setting(anything(), "compressor"),
    ("memory", "memory_char_limit"): Setting(_LIMIT, 2200),
    ("memory", "user_char_limit"): Setting(_LIMIT, 1375),
    ("telemetry", "shared_metrics", "enabled"): Setting(_FLAG, False),
}

COMPRESSION = RELEASED | LATER | {name: Setting(anything()) for name in LATER_BY_NAME}

SCHEMA = Schema(
    {("compression", name): setting for name, setting in COMPRESSION.items()} | _OTHER,
    section_aliases={("compression",): ("compaction", "compress", "compressor", "context_compression")},
)
