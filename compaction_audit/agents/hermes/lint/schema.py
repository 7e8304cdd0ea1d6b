"""Hermes's versions, its trigger arithmetic, and its compaction settings with how 0.19.0 converts each."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from compaction_audit.agents.shared import guess
from compaction_audit.agents.shared.config import Kind, Misread, Schema, Setting, anything, exactly, one_of
from compaction_audit.agents.shared.document import Key
from compaction_audit.core.errors import InputError

_RELEASE = (0, 19, 0)
_RELEASE_DATE = (2026, 7, 20)
_WITHOUT_MAX_TOKENS = (0, 21, 4)
_WITHOUT_MAX_TOKENS_DATE = (2026, 9, 21)
"""The earliest build that is known not to read `model.max_tokens`."""

LATER_SOURCE = "the source of builds after 0.19.0"

LARGE_WINDOW = 512_000
SMALL_WINDOW_SHARE = 0.75
MINIMUM = 64_000
FALLBACK_SHARE = 0.85
TAIL_RATIOS = (0.10, 0.80)
TAIL_MESSAGES = (3, 8)

Cause = Literal["share", "minimum", "fallback", "cap", "summariser"]


_CRASH = "Hermes fails on it when a session starts"
_IGNORED = "Hermes ignores it"
_UNUSABLE = "Hermes cannot use it"
_AS_ONE_OR_ZERO = "Hermes takes true for 1 and false for 0"
_TEXT = exactly(str, "text", _UNUSABLE)
_LIMIT = exactly(int, "a whole number without quotes", "the memory tool fails on it", guess.whole_number)
_WINDOW_ALIASES = ("context_window", "context_size", "max_context", "max_context_tokens")

_LATER_BY_NAME = (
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


@dataclass(frozen=True)
class Version:
    """Which Hermes reads a config, 0.19 or a later build, and how that is known."""

    is_later: bool
    source: str
    given: str | None = None
    number: tuple[int, ...] = ()

    @property
    def reads_max_tokens(self) -> bool:
        """Whether `model.max_tokens` has an effect. A later build without a number counts as the newest."""
        if not self.number:
            return not self.is_later
        return self.number < (_WITHOUT_MAX_TOKENS_DATE if self.number[0] > 2000 else _WITHOUT_MAX_TOKENS)

    @property
    def name(self) -> str:
        return self.given or ("later than 0.19" if self.is_later else "0.19")


def parse_version(text: str) -> Version:
    """Parse `--agent-version`: a release number, a dated version, or `later`."""
    word = text.strip().lower()
    if word in ("later", "latest", "main"):
        return Version(True, "from --agent-version")
    match = re.fullmatch(r"v?((\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?)(?:[-+.a-z][\w.+-]*)?", word)
    if match is None:
        hint = "give the number that `hermes --version` prints, such as 0.19.0, or `later`"
        raise InputError("--agent-version is no version number", hint=hint)
    number = (int(match[2]), int(match[3]), int(match[4] or 0))
    return Version(number > (_RELEASE_DATE if number[0] > 2000 else _RELEASE), "from --agent-version", match[1], number)


@dataclass(frozen=True)
class Policy:
    """The settings that the trigger depends on."""

    threshold: float
    target_ratio: float = 0.2
    max_tokens: int | None = None
    is_later: bool = False
    cap: int | None = None
    is_lean: bool = False
    summariser_window: int | None = None


@dataclass(frozen=True)
class Trigger:
    """The size at which Hermes compacts, with the steps that lead to it."""

    tokens: int
    cause: Cause
    """The step that decided `tokens`."""
    share: float
    window: int
    usable: int
    """The window without the room for the reply."""
    by_share: int
    """The trigger before `threshold_tokens` and the summariser's window lower it."""
    before_summariser: int
    tail_tokens: int
    summary_tokens: int


def trigger(window: int, policy: Policy) -> Trigger:
    """Compute at how many tokens Hermes compacts on this window."""
    reserved = policy.max_tokens or 0
    usable = window - reserved if 0 < reserved < window else window
    share = max(policy.threshold, SMALL_WINDOW_SHARE) if window < LARGE_WINDOW else policy.threshold
    tokens, fallback = int(usable * share), max(1, int(usable * FALLBACK_SHARE))
    cause: Cause = "share"
    if max(tokens, MINIMUM) >= usable:
        tokens, cause = fallback, "fallback"
    elif tokens < MINIMUM:
        # Later builds do not let the minimum push the trigger to the edge of the window.
        ceiling = max(tokens, fallback) if policy.is_later else MINIMUM
        if ceiling >= MINIMUM:
            tokens, cause = MINIMUM, "minimum"
        elif ceiling > tokens:
            tokens, cause = fallback, "fallback"
    by_share = tokens
    if policy.cap and 0 < policy.cap < tokens:
        tokens, cause = policy.cap, "cap"
    before_summariser = tokens
    tail = min(max(int(window * 0.025), 10_000), 25_000) if policy.is_lean else int(tokens * tail_ratio(policy))
    if policy.summariser_window and MINIMUM <= policy.summariser_window < tokens:
        tokens, cause = policy.summariser_window, "summariser"
    summary = min(int(window * 0.05), 10_000)
    return Trigger(tokens, cause, share, window, usable, by_share, before_summariser, tail, summary)


def tail_ratio(policy: Policy) -> float:
    """Return `target_ratio`, clamped as Hermes clamps it."""
    return min(max(policy.target_ratio, TAIL_RATIOS[0]), TAIL_RATIOS[1])


def matches(key: str, model: str, provider: str | None) -> bool:
    """Whether a key of `model_thresholds` covers a model. Any colon is read as `provider:`."""
    scope, colon, part = key.partition(":")
    return (scope == provider and part in model) if colon else bool(key) and key in model


def matching_key(thresholds: Mapping[str, float], model: str, provider: str | None) -> str | None:
    """Return the most specific key of `model_thresholds` that covers a model, or None."""
    keys = [key for key in thresholds if matches(key, model, provider)]
    return max(keys, key=lambda key: (len(key.partition(":")[2] or key), ":" in key), default=None)


def built_in_threshold(threshold: float, model: str, provider: str | None, *, autoraise: bool) -> float:
    """Return Hermes's own threshold for the few models that have one, else `threshold`."""
    name = model.strip().lower().rpartition("/")[2]
    if name == "trinity-large-thinking":
        return 0.75
    if provider == "openai-codex" and autoraise and re.match(r"gpt-5\.[456](?:$|[-.])", name):
        return max(threshold, 0.85)
    return threshold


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

COMPRESSION = RELEASED | LATER | {name: Setting(anything()) for name in _LATER_BY_NAME}

SCHEMA = Schema(
    {("compression", name): setting for name, setting in COMPRESSION.items()} | _OTHER,
    section_aliases={("compression",): ("compaction", "compress", "compressor", "context_compression")},
)
