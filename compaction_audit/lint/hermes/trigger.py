"""At how many tokens Hermes compacts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

LARGE_WINDOW = 512_000
SMALL_WINDOW_SHARE = 0.75
MINIMUM = 64_000
FALLBACK_SHARE = 0.85
TAIL_RATIOS = (0.10, 0.80)
TAIL_MESSAGES = (3, 8)

Cause = Literal["share", "minimum", "fallback", "cap", "summariser"]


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
    tokens: int
    cause: Cause
    """The step that decided `tokens`."""
    share: float
    window: int
    usable: int
    """The window without the room for the reply."""
    by_share: int
    """Before the cap and the summariser."""
    before_summariser: int
    tail_tokens: int
    summary_tokens: int


def trigger(window: int, policy: Policy) -> Trigger:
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
    return min(max(policy.target_ratio, TAIL_RATIOS[0]), TAIL_RATIOS[1])


def matches(key: str, model: str, provider: str | None) -> bool:
    """Whether a key of `model_thresholds` covers a model. Any colon is read as `provider:`."""
    scope, colon, part = key.partition(":")
    return (scope == provider and part in model) if colon else bool(key) and key in model


def matching_key(thresholds: Mapping[str, float], model: str, provider: str | None) -> str | None:
    keys = [key for key in thresholds if matches(key, model, provider)]
    return max(keys, key=lambda key: (len(key.partition(":")[2] or key), ":" in key), default=None)


def built_in_threshold(threshold: float, model: str, provider: str | None, *, autoraise: bool) -> float:
    """Hermes has its own threshold for a few models."""
    name = model.strip().lower().rpartition("/")[2]
    if name == "trinity-large-thinking":
        return 0.75
    if provider == "openai-codex" and autoraise and re.match(r"gpt-5\.[456](?:$|[-.])", name):
        return max(threshold, 0.85)
    return threshold
