"""Lint rules about when Hermes compacts (thresholds and windows), and about a summary call that fails."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.agents.hermes.lint.config import HermesConfig, describe_trigger, explain_trigger
from compaction_audit.agents.hermes.lint.evidence import Model
from compaction_audit.agents.hermes.lint.schema import LARGE_WINDOW, LATER_SOURCE, MINIMUM, SMALL_WINDOW_SHARE, matches
from compaction_audit.agents.shared.document import Edit, Key, Remove, Rename, Set
from compaction_audit.agents.shared.findings import Hit, listing, rule
from compaction_audit.core.text_page import count

_THRESHOLD = ("compression", "threshold")
_DEFAULT_THRESHOLD = 0.5


_MODEL_THRESHOLDS = ("compression", "model_thresholds")
_MOST_MODELS = 20


_SUMMARISER = ("auxiliary", "compression")
_SUMMARISER_WINDOW = (*_SUMMARISER, "context_length")
_NO_HEADROOM_SHARE = 0.9
_REPLY_TOKENS = 8192


@rule("summary-failure-drops-middle")
def summary_failure_drops_middle(config: HermesConfig) -> Iterator[Hit]:
    """One failed summary call loses the middle of the conversation."""
    if config.other_engine or config["compression.abort_on_summary_failure"]:
        return
    key = ("compression", "abort_on_summary_failure")
    if config.reading(key).from_environment:
        return
    default = "" if config.document.get(key) else " (the default)"
    earlier = "" if config.version.is_later else ", with all earlier summaries"
    message = (
        f"`abort_on_summary_failure` is false{default}: one failed summary call, such as a 429 or a 500, drops the "
        f"middle of the conversation for good{earlier}."
    )
    if history := config.home.history:
        happened = f"happened {count(len(history.fallbacks), 'time')}" if history.fallbacks else "not happened yet"
        message += f" That has {happened} in this home, in {count(history.compactions, 'compaction')}."
    fix = "Set it to true. Nothing is then dropped, and the context grows until a retry works."
    yield Hit("warning", key, message, fix, (Set(key, True),))


@rule("fallback-summary")
def fallback_summary(config: HermesConfig) -> Iterator[Hit]:
    """A summary call has failed in this home, and content was lost."""
    fallbacks = config.home.history.fallbacks if config.home.history else []
    parts = []
    if fallbacks:
        places = listing([f"session {session}, compaction {index}" for session, index in fallbacks])
        parts.append(f"Hermes has written {count(len(fallbacks), 'fallback')} in place of a summary ({places}).")
    if config.home.failing_sessions:
        sessions = count(config.home.failing_sessions, "session")
        parts.append(f"The latest compaction fell back in {sessions}; two in a row stop automatic compaction.")
    if parts:
        yield Hit(
            "info",
            ("auxiliary", "compression"),
            " ".join([*parts, "What was said before is no longer in the context."]),
            "Restate your rules there: `audit-compaction repair HOME --session ID` prints them. "
            "The summariser's error is in logs/agent.log.",
        )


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
        f"boundary, so it can fire in the middle of a task. Hermes compacts {describe_trigger(config)}.",
        "No setting changes that. Type /compress between tasks, or start each task in a new session.",
        detail=explain_trigger(config, config.trigger) if config.trigger else "",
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
        is_default = key == _THRESHOLD and value == _DEFAULT_THRESHOLD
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
    if (
        not fired
        or fired.window < 1_000_000
        or fired.share < _DEFAULT_THRESHOLD
        or fired.cause in ("cap", "summariser")
    ):
        return
    message = f"The first compaction comes at {fired.tokens:,} tokens, and every request until then pays for them all."
    if config.version.is_later:
        message += " Some builds since September 2026 cap it at 256,000 by default."
        fix = "Set `threshold_tokens`, for example to 256000."
    else:
        fix = "Lower `threshold`, which works on a window this large, or upgrade and set `threshold_tokens`."
    yield Hit("info", _THRESHOLD, message, fix)


@rule("cap-overrides-threshold", checked_against=LATER_SOURCE)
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


@rule("empty-model-thresholds", checked_against=LATER_SOURCE)
def empty_model_thresholds(config: HermesConfig) -> Iterator[Hit]:
    """One threshold serves every model."""
    if not config.is_automatic or config["compression.model_thresholds"]:
        return
    state = "is empty" if config.document.get(_MODEL_THRESHOLDS) else "is not set"
    message = f"`model_thresholds` {state}: one number serves every model, in every profile that has these settings."
    if config.models:
        label = "Models used in this home" if config.home.models else "Configured model"
        message += f" {label}: {listing([_describe_model(config, model) for model in config.models], _MOST_MODELS)}."
    if config.version.is_later:
        fix = "If a model needs its own, add a part of its name with a share: `model_thresholds: {sonnet: 0.8}`."
    else:
        fix = "Hermes 0.19 ignores this key. Give a model that needs its own threshold its own profile, or upgrade."
    yield Hit("info", _MODEL_THRESHOLDS, message, fix)


@rule("unmatched-model-threshold", checked_against=LATER_SOURCE)
def unmatched_model_threshold(config: HermesConfig) -> Iterator[Hit]:
    """A key of `model_thresholds` matches no model."""
    thresholds = config.later("model_thresholds") or {}
    for name in thresholds if config.models else ():
        if any(matches(name, model.name, model.provider) for model in config.models):
            continue
        key = (*_MODEL_THRESHOLDS, name)
        message = f"`{name}` matches no model that is configured or has been used here, so it has no effect."
        model = next((model for model in config.models if name and name.lower() in model.name.lower()), None)
        if model is None:
            known = listing([model.name for model in config.models], _MOST_MODELS)
            yield Hit("info", key, message, f"Use a part of a model's name ({known}), or keep it for a later one.")
            continue
        start = model.name.lower().index(name.lower())
        meant, why = model.name[start : start + len(name)], "Keys are case-sensitive."
        if ":" in meant:
            meant = f"{model.provider}:{meant}" if model.provider else max(meant.split(":"), key=len)
            why = "Hermes reads what stands before a colon as a provider."
        edit = Remove(key) if meant in thresholds else Rename(key, meant)
        yield Hit("warning", key, f"{message} {why}", f"Write `{meant}`.", (edit,))


@rule("window-too-small")
def window_too_small(config: HermesConfig) -> Iterator[Hit]:
    """Hermes refuses a model with a window under 64,000 tokens."""
    if config.window and config.window[0] < MINIMUM:
        yield Hit(
            "error",
            ("model", "context_length"),
            f"The window is {config.window[0]:,} tokens. Hermes does not start with less than {MINIMUM:,}.",
            "Use a model with a larger window, or correct `model.context_length` if the real one is larger.",
        )


@rule("no-headroom")
def no_headroom(config: HermesConfig) -> Iterator[Hit]:
    """The minimum trigger of 64,000 tokens lies at the very edge of the window."""
    fired = config.trigger
    if not fired or fired.cause != "minimum" or fired.tokens / fired.usable < _NO_HEADROOM_SHARE:
        return
    key, reply = ("model", "max_tokens"), max(fired.window - MINIMUM, _REPLY_TOKENS)
    name = config.document.value("model")
    edit = Set(key[:1], {"default": name, "max_tokens": reply}) if isinstance(name, str) else Set(key, reply)
    yield Hit(
        "warning",
        key,
        f"Hermes's minimum trigger of {MINIMUM:,} is {fired.tokens / fired.usable:.0%} of the {fired.usable:,} tokens "
        "that a prompt may use. One long tool result can overflow the window before compaction fires.",
        f"Set `model.max_tokens` to {reply}, which makes it fire at 85% of the rest, or upgrade.",
        (edit,),
    )


@rule("max-tokens-ignored", checked_against=LATER_SOURCE)
def max_tokens_ignored(config: HermesConfig) -> Iterator[Hit]:
    """Later builds do not read `model.max_tokens`."""
    if config["model.max_tokens"] and config.is_automatic and not config.version.reads_max_tokens:
        message = "Hermes 0.21.4 and later do not read `model.max_tokens`, so it does not bring compaction forward."
        fix = "Use `compression.threshold_tokens` for that. For an earlier build, give --agent-version."
        yield Hit("info", ("model", "max_tokens"), message, fix)


@rule("small-summariser")
def small_summariser(config: HermesConfig) -> Iterator[Hit]:
    """The summariser's window is smaller than the trigger."""
    window, fired = config.summariser_window, config.trigger
    if not window or not config.is_automatic:
        return
    if window < MINIMUM:
        consequence = f"Hermes refuses one with less than {MINIMUM:,}, so compaction fails"
    elif fired and fired.cause == "summariser":
        consequence = f"Hermes lowers the trigger from {fired.before_summariser:,} to that, and compacts more often"
    else:
        return
    edits: tuple[Edit, ...]
    if config["auxiliary.compression.model"] in ("", config.model.name):
        fix, edits = "The summariser is the main model: remove this `context_length`.", (Remove(_SUMMARISER_WINDOW),)
    else:
        fix = "Name a summariser with a larger window, or remove this one, so that the main model summarises."
        keys = [(*_SUMMARISER, name) for name in ("provider", "model", "base_url", "context_length")]
        edits = tuple(Remove(key) for key in keys if config.document.value(*key))
    yield Hit(
        "error" if window < MINIMUM else "warning",
        _SUMMARISER_WINDOW if config.document.get(_SUMMARISER_WINDOW) else (*_SUMMARISER, "model"),
        f"The summariser's window is {window:,} tokens. {consequence}.",
        fix,
        edits,
    )


def _thresholds(config: HermesConfig) -> Iterator[tuple[Key, float]]:
    """Yield each threshold in force with its key: the general one, then those per model."""
    if not config.is_automatic:
        return
    reading = config.reading(_THRESHOLD)
    if not reading.misread and not reading.from_environment:
        yield _THRESHOLD, reading.value
    for name, value in (config.later("model_thresholds") or {}).items():
        yield ("compression", "model_thresholds", name), value


def _describe_model(config: HermesConfig, model: Model) -> str:
    fired = config.trigger_of(model)
    return f"{model.name} ({f'compacts at {fired.tokens:,} of {fired.window:,}' if fired else 'window not known'})"
