"""Rules about the point at which compaction fires."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.document import Key
from compaction_audit.lint.editing import Set
from compaction_audit.lint.hermes.behaviour import when_it_fires, why_there
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.hermes.trigger import LARGE_WINDOW, SMALL_WINDOW_SHARE
from compaction_audit.lint.rule import Hit, rule

_THRESHOLD = ("compression", "threshold")
_DEFAULT = 0.5


@rule("compaction-disabled")
def compaction_disabled(config: HermesConfig) -> Iterator[Hit]:
    """Automatic compaction is off."""
    key = ("compression", "enabled")
    if config.is_set("compression.enabled") and not config["compression.enabled"]:
        message = "Automatic compaction is off: when the window is full, the turn fails. /compress still works."
        yield Hit("warning", key, message, "Set `enabled` to true.", (Set(key, True),))


@rule("fractional-threshold")
def fractional_threshold(config: HermesConfig) -> Iterator[Hit]:
    """Compaction cuts at a share of the window, never at a task boundary."""
    if not config.is_automatic:
        return
    default = "" if config.is_set("compression.threshold") else " (the default)"
    yield Hit(
        "info",
        _THRESHOLD,
        f"`threshold: {config['compression.threshold']:g}`{default} cuts at a share of the window, never at a task "
        f"boundary, so it can fire in the middle of a task. Hermes compacts {when_it_fires(config)}.",
        "No setting changes that. Type /compress between tasks, or start each task in a new session.",
        detail=why_there(config, config.trigger) if config.trigger else "",
    )


@rule("threshold-ignored")
def threshold_ignored(config: HermesConfig) -> Iterator[Hit]:
    """A threshold below 0.75 is ignored on a window under 512,000 tokens."""
    for key, value in _thresholds(config):
        if not 0 < value < SMALL_WINDOW_SHARE:
            continue
        models = [model for model in config.models or [config.model] if config.threshold_key(model) == key]
        windows = [config.window_of(model) for model in models]
        large = [window for window in windows if window and window >= LARGE_WINDOW]
        if not models or len(large) == len(windows):
            continue
        is_certain = windows[0] is not None and not large
        if is_certain:
            condition = f"The window of {windows[0]:,} tokens is under {LARGE_WINDOW:,}, so"
        else:
            condition = f"If a model's window is under {LARGE_WINDOW:,} tokens,"
        is_default = key == _THRESHOLD and value == _DEFAULT
        name = "the default threshold of 0.5" if is_default else f"`{key[-1]}: {value:g}`"
        earlier = "set `threshold_tokens`" + ("" if config.version.is_later else ", which needs a Hermes after 0.19")
        yield Hit(
            "warning" if is_certain and not is_default else "info",
            key,
            f"{condition} Hermes ignores {name} and uses 0.75.",
            f"{'Write' if is_certain else 'For such a model write'} 0.75, which is what happens. "
            f"To compact earlier, {earlier}.",
            (Set(key, SMALL_WINDOW_SHARE),),
        )


@rule("threshold-out-of-range")
def threshold_out_of_range(config: HermesConfig) -> Iterator[Hit]:
    """A threshold is no share between 0 and 1."""
    for key, value in _thresholds(config):
        if 0 < value < 1:
            continue
        result = "at 85% of the usable window" if value >= 1 else "as early as its floors allow"
        meant = round(value / 100, 4) if 1 < value < 100 else 0.85 if value >= 1 else SMALL_WINDOW_SHARE
        yield Hit(
            "warning",
            key,
            f"`{key[-1]}: {value:g}` is no share between 0 and 1. Hermes does not check that, and compacts {result}.",
            f"Write a share, such as {meant:g}.",
            (Set(key, meant),),
        )


@rule("late-compaction")
def late_compaction(config: HermesConfig) -> Iterator[Hit]:
    """On a window of a million tokens, compaction comes late and requests are costly."""
    fired = config.trigger
    if not fired or fired.window < 1_000_000 or fired.share < _DEFAULT or fired.cause in ("cap", "summariser"):
        return
    message = f"The first compaction comes at {fired.tokens:,} tokens, and every request until then pays for them all."
    if config.version.is_later:
        message += " Some builds since September 2026 cap it at 256,000 by default."
        fix = "Set `threshold_tokens`, for example to 256000."
    else:
        fix = "Lower `threshold`, which works on a window this large, or upgrade and set `threshold_tokens`."
    yield Hit("info", _THRESHOLD, message, fix)


@rule("cap-overrides-threshold")
def cap_overrides_threshold(config: HermesConfig) -> Iterator[Hit]:
    """`threshold_tokens` is lower than the share, so `threshold` has no effect."""
    cap, fired = config.later("threshold_tokens"), config.trigger
    if cap and fired and 0 < cap < fired.by_share:
        yield Hit(
            "info",
            ("compression", "threshold_tokens"),
            f"`threshold_tokens` fires at {cap:,} tokens, before the {fired.by_share:,} that the share gives, so "
            "`threshold` has no effect. Each extra compaction is another chance to lose a rule.",
            "Keep it if that is what you want; else raise or remove it.",
        )


def _thresholds(config: HermesConfig) -> Iterator[tuple[Key, float]]:
    if not config.is_automatic:
        return
    reading = config.reading(_THRESHOLD)
    if not reading.misread and not reading.from_environment:
        yield _THRESHOLD, reading.value
    for name, value in (config.later("model_thresholds") or {}).items():
        yield ("compression", "model_thresholds", name), value
